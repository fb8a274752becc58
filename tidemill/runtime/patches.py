"""Everything that Tidemill changes in other libraries, and the only way to change it."""

import importlib
import sys
from typing import Any

# Each group of targets, as "module:attribute", with the reason for changing them.
PATCHES: dict[tuple[str, ...], str] = {
    # In any process that imports Tidemill.
    ("sys:meta_path",): (
        "An import hook adapts joblib, dask and xarray once the user imports them, so that "
        "Tidemill need not load them. In a task's own process it also restores module variables. "
        "With tidemill.compat, another answers for distributed and dask_jobqueue. In a campaign's "
        "workers, another gives the user's own modules as they were submitted."
    ),
    ("sys:modules",): (
        "Stored pickles name public objects by modules that have since moved, and "
        "tidemill.compat takes the place of distributed. A campaign's task in a sidecar "
        "drops other versions of the user's own modules."
    ),
    (
        "cloudpickle.cloudpickle:_DYNAMIC_CLASS_TRACKER_BY_CLASS",
        "cloudpickle.cloudpickle:_DYNAMIC_CLASS_TRACKER_BY_ID",
    ): "A class that Tidemill rebuilds must be the same class in the user's own pickles.",
    # In a process that has both a client and dask.
    ("dask.config:config",): (
        "While a client is the default it is dask's scheduler, and the methods for shuffling and "
        "rechunking stay 'tasks', since the others need dask's own workers."
    ),
    ("dask._task_spec:DataNode.__call__", "dask._task_spec:Task.__call__"): (
        "A future in a graph must give its value under any scheduler, such as the one in a task."
    ),
    (
        "dask.base:DaskMethodsMixin.__await__",
        "dask.base:wait",
        "distributed.client:fire_and_forget",
        "distributed.client:futures_of",
        "distributed.client:wait",
        "distributed.diagnostics.progressbar:progress",
    ): "They do not know Tidemill's futures, and would do nothing with them in silence.",
    ("dask.array.core:to_zarr",): "Workers would write to copies of an array that is in memory.",
    ("dask.array.rechunk:plan_rechunk",): (
        "While a client is the default, a rechunk goes through blocks of the size that it has."
    ),
    (
        "dask.utils:get_scheduler_lock",
        "xarray.backends.locks:get_dask_scheduler",
        "xarray.backends.locks:get_write_lock",
    ): "Writes need a lock across the cluster, but an unknown scheduler gets one for threads.",
    # In a process that submits or runs dask's graphs, and has xarray.
    (
        "xarray.backends.locks:SerializableLock._locks",
        "xarray.backends.locks:HDF5_LOCK.lock",
        "xarray.backends.locks:HDF5_LOCK.token",
        "xarray.backends.locks:NETCDFC_LOCK.lock",
        "xarray.backends.locks:NETCDFC_LOCK.token",
    ): "netCDF and HDF5 are not thread-safe, and a dataset from another process has other locks.",
    ("xarray.backends.netCDF4_:NetCDF4BackendEntrypoint.open_dataset",): (
        "netCDF is not thread-safe, and xarray reads a file's metadata without its lock."
    ),
    # Wherever tasks run, which with ``processes=False`` is the user's process.
    ("threading:Thread.start",): (
        "A thread that a task starts belongs to that task, and Python does not record who "
        "started a thread."
    ),
    ("importlib._bootstrap:_find_and_load", "builtins:__import__"): (
        "A worker's threads import one at a time, since Python gives a half-made module to one of "
        "two threads that enter a cycle of imports."
    ),
    # In a process whose only job is to run tasks.
    ("sys:stdout", "sys:stderr"): "What a task prints must reach the user before its result.",
    ("logging:Logger.callHandlers",): (
        "Records go to the user's loggers. A handler would disable basicConfig, or be removed."
    ),
    ("time:sleep",): "A cancelled task must wake, and only the main thread can be woken.",
    ("signal:alarm", "signal:setitimer"): "A task's timers must end with the task.",
    ("_signal:signal", "_signal:getsignal"): (
        "A task may set a signal handler off the main thread, and the worker gets its own back."
    ),
    ("tempfile:tempdir",): "A forked worker takes the user's TMPDIR, not the fork server's.",
}

# For each library, a requirement that is known to have all its targets.
_KNOWN_GOOD = {
    "cloudpickle": "cloudpickle==3.1.*",
    "dask": "dask==2026.11.*",
    "distributed": "distributed==2026.11.*",
    "xarray": "xarray==2026.9.*",
}
_REASONS = {target: reason for targets, reason in PATCHES.items() for target in targets}


class MissingPatchTarget(RuntimeError):
    """No ``ImportError``, which code that tries for an optional library would swallow."""


class Patch:
    """One listed target, which is known to exist."""

    def __init__(self, target: str, instance: object = None) -> None:
        """With an ``instance``, the attribute is that object's rather than the module's."""
        if target not in _REASONS:
            raise LookupError(f"{target} must be listed, with its reason, in {__name__}.")
        module, _, path = target.partition(":")
        *parents, self._attribute = path.split(".")
        self._library = module.partition(".")[0]
        try:
            owner = importlib.import_module(module) if instance is None else instance
            for parent in parents:
                owner = getattr(owner, parent)
        except (ImportError, AttributeError) as error:
            raise _missing(self._library, target) from error
        if not _has(owner, self._attribute):
            raise _missing(self._library, target)
        self._owner = owner

    @property
    def current(self) -> Any:
        return getattr(self._owner, self._attribute)

    def replace(self, value: object) -> None:
        setattr(self._owner, self._attribute, value)

    def replace_everywhere(self, value: object, in_any_module: bool = False) -> None:
        """Also in the modules, of its library or of any, that have imported it by name."""
        original = self.current
        for name, module in sys.modules.copy().items():
            is_inside = in_any_module or name.startswith(f"{self._library}.")
            if is_inside and getattr(module, "__dict__", {}).get(self._attribute) is original:
                setattr(module, self._attribute, value)


def _has(owner: object, attribute: str) -> bool:
    if isinstance(owner, type):  # ``hasattr`` would find the metaclass's ``__call__``.
        return any(attribute in vars(cls) for cls in owner.__mro__)
    return hasattr(owner, attribute)


def _missing(library: str, target: str) -> MissingPatchTarget:
    if library in _KNOWN_GOOD:
        version = getattr(sys.modules.get(library), "__version__", "(version unknown)")
        fix = f"run: pip install '{_KNOWN_GOOD[library]}'"
    else:
        library, version, fix = "Python", sys.version.split()[0], "use Python 3.11 to 3.15."
    return MissingPatchTarget(
        f"{library} {version} has no {target.replace(':', '.')}, which Tidemill has to patch. "
        f"{_REASONS[target]} Upgrade Tidemill, or {fix}"
    )
