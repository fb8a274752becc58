"""A Python environment for workers: the user's own, with more packages on top. Built once."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import site
import subprocess
import sys
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from tidemill.protocol.wire.connection_file import state_folder

_BUILD_SECONDS = 3600
_SHOWN_CHARACTERS = 2000


class Environment(NamedTuple):
    folder: Path

    @property
    def is_complete(self) -> bool:
        return (self.folder / "complete").exists()

    @property
    def programs(self) -> str:
        return str(self.folder / "bin")

    @property
    def python(self) -> str:
        return str(self.folder / "bin" / "python")

    @property
    def packages(self) -> str:
        folder = str(self.folder)
        return sysconfig.get_path("purelib", "venv", {"base": folder, "platbase": folder})


def requirements_of(environment: Any) -> tuple[str, ...]:
    wanted = environment.get("pip") if isinstance(environment, Mapping) else None
    is_list = isinstance(wanted, (list, tuple)) and all(isinstance(w, (str, Path)) for w in wanted)
    if not is_list or wanted is None or len(environment) > 1:
        raise ValueError(
            f"environment must be {{'pip': ['numpy==2.1', ...]}}, not {environment!r}."
        )
    return tuple(map(str, wanted))


def prepare(environment: Any, parent: str | os.PathLike[str] | None = None) -> Environment:
    """Blocks while it is built, by this program or by another that wants the same."""
    wanted = [
        os.path.abspath(w) if "/" in w and os.path.exists(w) else w
        for w in requirements_of(environment)
    ]
    files = [os.stat(each).st_mtime_ns for each in wanted if os.path.isfile(each)]
    name = hashlib.sha256(ascii((sys.prefix, sys.version, wanted, files)).encode()).hexdigest()[:16]
    home = (
        Path(os.path.expandvars(parent or state_folder())).expanduser().absolute() / "environments"
    )
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    built = Environment(home / name)
    with open(home / f"{name}.lock", "ab") as lock:
        try:
            fcntl.lockf(lock, fcntl.LOCK_EX)
        except OSError:  # Lustre and NFS may be mounted without locks.
            return built if built.is_complete else _build_beside_others(built, wanted)
        if not built.is_complete:
            _build(built, wanted)
    return built


def _build_beside_others(shared: Environment, wanted: list[str]) -> Environment:
    """An environment cannot be moved, so the first that is ready gets a link of the shared name."""
    own = Environment(shared.folder.with_suffix(f".{os.urandom(6).hex()}"))
    _build(own, wanted)
    with contextlib.suppress(OSError):  # Another was first, and ours serves this program alone.
        shared.folder.symlink_to(own.folder.name)
    return own


def _build(built: Environment, wanted: list[str]) -> None:
    try:
        _install(built, wanted)
    except BaseException:
        shutil.rmtree(built.folder, ignore_errors=True)
        raise


def _install(built: Environment, wanted: list[str]) -> None:
    print(
        f"tidemill: building an environment with {', '.join(wanted)}", file=sys.stderr, flush=True
    )
    _run(sys.executable, "-m", "venv", "--clear", "--without-pip", str(built.folder))
    ours = [
        each for each in (*site.getsitepackages(), site.getusersitepackages()) if each in sys.path
    ]
    # Ours come after its own, so it has Tidemill and whatever else it does not replace.
    lines = (f"import site; site.addsitedir({each!a})\n" for each in ours)
    Path(built.packages, "zz-tidemill.pth").write_text("".join(lines))
    if subprocess.run([built.python, "-m", "pip", "--version"], capture_output=True).returncode:
        _run(built.python, "-m", "ensurepip")
    if wanted:
        _run(
            built.python,
            "-m",
            "pip",
            "install",
            "--no-input",
            "--disable-pip-version-check",
            *wanted,
        )
    (built.folder / "complete").write_text("\n".join(wanted))


def _run(*command: str) -> None:
    done = subprocess.run(
        command,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=_BUILD_SECONDS,
    )
    if done.returncode:
        raise RuntimeError(
            f"The workers' environment could not be built. {command[2]} said:\n"
            f"{(done.stderr or done.stdout).strip()[-_SHOWN_CHARACTERS:]}"
        )
