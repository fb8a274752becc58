"""Whether a node has the same Python and packages as the scheduler, which pickles rely on."""

import contextlib
import functools
import platform
import sys
from collections.abc import Collection, Mapping
from typing import Any

# The packages whose objects most often travel in tasks, by the name under which they are imported.
_PACKAGES = {
    **{
        name: name
        for name in ("tidemill", "cloudpickle", "tblib", "numpy", "pandas", "scipy", "pyarrow")
    },
    **{name: name for name in ("xarray", "dask", "torch", "jax", "polars", "astropy")},
    "sklearn": "scikit-learn",
}


@functools.cache
def installed_versions() -> dict[str, str]:
    from importlib import metadata

    versions = {"Python": platform.python_version()}
    for package in _PACKAGES.values():
        with contextlib.suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    return versions


def describe_environment(more: Collection[str]) -> dict[str, Any]:
    """In the shape of dask's ``get_versions``. ``more`` may name packages or their modules."""
    from importlib import metadata

    packages: dict[str, str | None] = {"python": ".".join(map(str, sys.version_info))}
    for name in (*_PACKAGES.values(), "msgpack", "tornado", *more):
        try:
            packages[name] = metadata.version(name)
        except metadata.PackageNotFoundError:
            owners = metadata.packages_distributions().get(name) if name in more else None
            packages[name] = metadata.version(owners[0]) if owners else None
    system = platform.uname()
    host = {"python": packages["python"], "OS": system.system, "OS-release": system.release}
    return {"host": {**host, "machine": system.machine}, "packages": packages}


def describe_differences(theirs: Mapping[str, str]) -> str:
    """Compare with what this process has imported. Empty if nothing differs."""
    ours = installed_versions()
    in_use = ["Python", *(_PACKAGES[name] for name in _PACKAGES if name in sys.modules)]
    differences = [
        f"{f'{name} {theirs[name]}' if name in theirs else f'no {name}'} (here: {ours[name]})"
        for name in in_use
        if name in ours and theirs.get(name) != ours[name]
    ]
    if not differences:
        return ""
    return (
        f"Some workers have {', '.join(differences)}. Tasks may fail to unpickle or behave "
        "differently there. Start the workers in the same environment as this program."
    )
