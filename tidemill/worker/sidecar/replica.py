"""What makes a sidecar look like its worker: the worker's set-up, variables and attributes."""

import contextlib
import functools
import io
import os
import pickle
import sys
import traceback
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from tidemill.protocol.connections.launch import Assignment
from tidemill.protocol.connections.sidecar import WorkerSetup
from tidemill.protocol.failures import summarize
from tidemill.protocol.pickling import PROTOCOL, Pickler, dumps
from tidemill.runtime.imports import when_imported
from tidemill.worker.sidecar import randomness
from tidemill.worker.task.context import WorkerContext, get_worker
from tidemill.worker.task.setup import plugins
from tidemill.worker.task.setup.calls import make_call
from tidemill.worker.task.setup.snapshots import version_of

# A sidecar that has made its own value of an attribute is not sent a larger one for each task.
_WORTH_COPYING_BYTES = 2**20
_LIBRARIES = (os.path.dirname(os.__file__) + os.sep, __file__.rsplit(os.sep, 3)[0] + os.sep)
_USED_FOR_SETTINGS = ("__main__", "builtins", "dask.config", "warnings")
_DEFINITIONS = (type, types.FunctionType, types.BuiltinFunctionType)


def setup_of(worker: WorkerContext) -> WorkerSetup:
    modules = {
        name: (id(names.get("__spec__")), version_of(names), _pickled_variables(names))
        for name, names in users_modules()
    }
    prepared = dict(worker._classes.prepared)
    added = {name: _pickled_variables(each) for name, each in prepared.items()}
    return WorkerSetup(list(worker._preparations.values()), modules, added)


def repeat_setup(setup: WorkerSetup, preloads: Sequence[str]) -> None:
    steps = [functools.partial(make_call, call) for call in setup.calls]
    for step in (functools.partial(plugins.preload, preloads), *steps):
        try:
            step()
        except Exception:  # Such as for a port that the worker has. The task may not need it.
            print("A plugin or preload failed in a task's own process:", file=sys.stderr)
            traceback.print_exc()
    for cls, attributes in setup.class_attributes.items():
        for name, pickled in attributes.items():
            with contextlib.suppress(Exception):
                get_worker()._classes.prepared[cls].setdefault(name, pickle.loads(pickled))
    for name, (_, version, variables) in setup.modules.items():
        when_imported(name, functools.partial(_adopt_variables, name, version, variables))


def users_modules() -> Iterator[tuple[str, dict[str, Any]]]:
    """The name and namespace of each module whose variables are the user's to set."""
    for name, module in list(sys.modules.items()):
        if type(module) is types.ModuleType:
            file = vars(module).get("__file__")
            is_users = isinstance(file, str) and not file.startswith(_LIBRARIES)
            if name in _USED_FOR_SETTINGS or (is_users and "-packages/" not in str(file)):
                yield name, vars(module)


def _pickled_variables(names: dict[str, Any]) -> dict[str, bytes]:
    pickles = {}
    for name, value in list(names.items()):
        with contextlib.suppress(Exception):  # The sidecar keeps what its own import has made.
            is_imported = isinstance(value, _DEFINITIONS) and value.__module__ != "__main__"
            if not (name.startswith("__") or is_imported or isinstance(value, types.ModuleType)):
                pickles[name] = dumps(value)
    return pickles


def _adopt_variables(module: str, version: int, pickles: dict[str, bytes]) -> None:
    """Only those that differ, since code may rely on which object a variable is."""
    names = vars(sys.modules[module])
    if version and version != version_of(names):
        return
    own = _pickled_variables(names)
    for name, pickled in pickles.items():
        if own.get(name) != pickled:
            with contextlib.suppress(Exception):
                value, before = pickle.loads(pickled), names.get(name)
                randomness.renew(value)
                if type(before) is type(value) is dict:
                    before.clear()
                    before.update(value)
                elif type(before) is type(value) is list:
                    before[:] = value
                else:
                    names[name] = value


def worker_state(worker: WorkerContext) -> tuple[str, list[str], list[str], dict[str, int] | None]:
    """The worker's folder, path, attributes and log levels, which any task may have changed."""
    try:
        folder = os.getcwd()
    except FileNotFoundError:
        folder = os.sep
    levels = None
    if (logging := sys.modules.get("logging")) and hasattr(logging, "root"):
        loggers = {"": logging.root, **logging.root.manager.loggerDict}
        levels = {name: each.level for name, each in loggers.items() if getattr(each, "level", 0)}
    return folder, [each for each in sys.path if isinstance(each, str)], list(vars(worker)), levels


class _Limited(io.BytesIO):
    def write(self, data: Any, /) -> int:
        if self.tell() + memoryview(data).nbytes > _WORTH_COPYING_BYTES:
            raise OverflowError
        return super().write(data)


def pickled_attribute(worker: WorkerContext, name: str, has_own: bool) -> bytes | str:
    """Its pickle, or why there is none."""
    file = _Limited() if has_own else io.BytesIO()
    try:
        Pickler(file, PROTOCOL).dump(getattr(worker, name))
    except Exception as error:
        return summarize(error)
    return file.getvalue()


class WorkerReplica(WorkerContext):
    """What ``get_worker`` returns in a sidecar. It copies an attribute when that is first read."""

    def __init__(self, assignment: Assignment) -> None:
        super().__init__(assignment, True, lambda *_: None)
        self._unread: set[str] = set()
        self._own: dict[str, Any] = {}  # What plugins have set in this process.
        self._fetch: Callable[[str, bool], bytes | str]
        self._fixed = {*vars(self), "_fixed", "_fetch"} - {"plugins"}

    @contextlib.contextmanager
    def _following(
        self, names: Sequence[str], fetch: Callable[[str, bool], bytes | str]
    ) -> Iterator[None]:
        """For one task, with which its changes end."""
        attributes = vars(self)
        self._own = {name: attributes[name] for name in attributes.keys() - self._fixed}
        self._fetch, self._unread = fetch, set(names) - self._fixed
        for name in self._unread:
            attributes.pop(name, None)
        try:
            yield
        finally:
            attributes.update(self._own)
            self._unread = set()
            for name in attributes.keys() - self._fixed - self._own.keys():
                del attributes[name]

    def __getattr__(self, name: str) -> Any:
        if name not in vars(self).get("_unread", ()):
            raise AttributeError(f"The worker has no attribute {name!r}.", name=name)
        try:
            if isinstance(pickled := self._fetch(name, name in self._own), str):
                raise pickle.PicklingError(pickled)
            value = pickle.loads(pickled)
        except Exception as error:
            if name not in self._own:
                raise AttributeError(
                    f"This task runs in a process of its own, to which the worker's {name!r} "
                    f"cannot be copied ({error}). Set it in a plugin, which that process runs too."
                ) from None
            value = self._own[name]
        randomness.renew(value)
        return vars(self).setdefault(name, value)
