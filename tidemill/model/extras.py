"""Other libraries: those that only some features need, and the oldest versions that work.

pip's bounds do not settle it, since a site's modules and PYTHONPATH come before what pip installs.
"""

import contextlib
import functools
import importlib
import importlib.util
import os
import re
import shlex
import sys
from typing import Any

# By the name under which each is imported. A test holds both tables to pyproject.toml.
DEPENDENCIES = {
    "click": "click>=8.1",
    "cloudpickle": "cloudpickle>=3.0",
    "cryptography": "cryptography>=42",
    "msgpack": "msgpack>=1.1",
    "psutil": "psutil>=5.9.4",
    "rich": "rich>=13.0",
    "tblib": "tblib>=3.2",
    "threadpoolctl": "threadpoolctl>=3.1",
    "tornado": "tornado>=6.4",
    "uvloop": "uvloop>=0.19",
    "xxhash": "xxhash>=3.1",
    "yaml": "pyyaml>=6.0",
}
OPTIONAL = {
    "dask": "dask>=2026.1.1",
    "distributed": "distributed>=2026.1.1",
    "fsspec": "fsspec>=2021.9",
    "joblib": "joblib>=1.3",
    "matplotlib": "matplotlib>=3.7",
    "mpi4py": "mpi4py>=4",
    "numpy": "numpy>=1.26",
    "parsl": "parsl>=2025.1.6",
    "prometheus_client": "prometheus-client>=0.17",
    "torch": "torch>=2.4",
    "wfcommons": "wfcommons>=1.6",
}


def require(module: str, extra: str, purpose: str) -> Any:
    """Import a module of an optional library, or say how to get a version that works."""
    library = module.partition(".")[0]
    check_version(library, purpose)
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise missing(f"{library} ({error})", extra, purpose) from None


def missing(library: str, extra: str, purpose: str) -> ImportError:
    return ImportError(
        f"{purpose} needs {library}. In Tidemill's folder, run: pip install '.[{extra}]'"
    )


def check_dependencies() -> None:
    if problems := [each for name in DEPENDENCIES if (each := describe_too_old(name, "Tidemill"))]:
        raise ImportError("\n".join(problems))


def check_version(library: str, purpose: str) -> None:
    if problem := describe_too_old(library, purpose):
        raise ImportError(problem)


def describe_too_old(library: str, purpose: str) -> str:
    """Empty if the copy that Python would import will do, is absent, or has no known version."""
    requirement = DEPENDENCIES.get(library) or OPTIONAL.get(library)
    if requirement is None or (folder := _folder_of(library)) is None:
        return ""
    package, _, oldest = requirement.partition(">=")
    found = _stated_version(library) or _listed_version(package, folder) or _import_version(library)
    if not any(numbers := _numbers(found)) or numbers >= _numbers(oldest):
        return ""
    problem = f"{purpose} needs {package} {oldest} or later, but found {found} in {folder}."
    entries = os.environ.get("PYTHONPATH", "").split(os.pathsep)
    if folder in map(os.path.abspath, filter(None, entries)):
        problem += (
            " PYTHONPATH puts that folder before what pip installs, so first take it out, or "
            "unload the module that adds it."
        )
    return f"{problem} Run: {shlex.quote(sys.executable)} -m pip install --upgrade '{requirement}'"


def _folder_of(library: str) -> str | None:
    """The entry of ``sys.path`` that it comes from."""
    try:
        spec = importlib.util.find_spec(library)
    except (ImportError, ValueError):
        return None
    if spec is None or spec.origin is None:
        return None
    folder = os.path.dirname(spec.origin)
    return os.path.dirname(folder) if spec.submodule_search_locations else folder


def _stated_version(library: str) -> str:
    # Not by getattr, for which click gives a warning.
    names = getattr(sys.modules.get(library), "__dict__", {})
    version = names.get("__version__", names.get("version"))
    return version if isinstance(version, str) else ""


def _listed_version(package: str, folder: str) -> str:
    """From the name of its metadata's folder: importlib.metadata would take 30 ms to load."""
    versions = _metadata_in(folder).get(package.replace("-", "_"), [])
    return versions[0] if len(versions) == 1 else ""  # ``pip --target`` leaves old ones behind.


@functools.cache
def _metadata_in(folder: str) -> dict[str, list[str]]:
    versions: dict[str, list[str]] = {}
    with contextlib.suppress(OSError):
        for name in os.listdir(folder):
            if name.endswith((".dist-info", ".egg-info")):
                package, *rest = name.rpartition(".")[0].split("-")
                versions.setdefault(package.lower(), []).extend(rest[:1])
    return versions


def _import_version(library: str) -> str:
    with contextlib.suppress(Exception):  # Whatever uses it will meet the error.
        importlib.import_module(library)
    return _stated_version(library)


def _numbers(version: str) -> list[int]:
    """Of the release alone, and padded, so that 1.1 and 1.1.0 are equal."""
    release = re.match(r"\d+(\.\d+)*", version)
    return [*(map(int, release[0].split(".")) if release else ()), 0, 0, 0, 0][:4]
