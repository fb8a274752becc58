"""The variables that a process reads only as it starts, and that a fork cannot take on."""

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING

from tidemill.protocol.connections.launch import ProcessEnvironment

if TYPE_CHECKING:  # A worker never loads the settings.
    from tidemill.config.settings import Settings

HASH_SEED = "PYTHONHASHSEED"
# Workers that hashed strings differently would split a group-by's groups. dask's use this too.
_DEFAULT_SEED = "6640"
_READ_AT_START = (
    *("PYTHON", "COVERAGE_PROCESS_"),
    *("LD_", "DYLD_", "GLIBC_", "MALLOC_", "MIMALLOC_", "Malloc", "OPENSSL_"),
    *("LC_", "LANG", "LOCPATH", "GCONV_PATH", "TZ"),
)


def with_hash_seed(environment: Mapping[str, str]) -> dict[str, str]:
    return {**environment, HASH_SEED: environment.get(HASH_SEED) or _DEFAULT_SEED}


def hash_seed_of(environment: Mapping[str, str]) -> str:
    seed = environment.get(HASH_SEED, "")
    return seed if seed.isdigit() else f"a random one in process {os.getpid()}"


def read_at_start(environment: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in environment.items() if name.startswith(_READ_AT_START)}


def current_environment(
    settings: "Settings", extra: Mapping[str, str] | None = None
) -> ProcessEnvironment:
    """What a worker is to take over from this process, as that is now."""
    environment = {
        **settings["nanny.pre-spawn-environ"],
        **os.environ,
        **settings["nanny.environ"],
        **(extra or {}),
    }
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        folder = os.sep
    path = [entry for entry in sys.path if isinstance(entry, str)]
    wanted = environment.get("PYTHONPATH", "")
    added = [os.path.abspath(os.path.join(folder, each)) for each in wanted.split(os.pathsep)]
    if wanted and wanted != os.environ.get("PYTHONPATH"):
        path[:0] = added
    elif wanted:  # It may have been set since this process started.
        path += [each for each in added if each not in path]
    return ProcessEnvironment(with_hash_seed(environment), folder, path)
