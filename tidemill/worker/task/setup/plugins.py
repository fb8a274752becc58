"""Code that prepares a worker before it takes tasks: plugins and preloaded modules."""

import importlib
import importlib.util
import inspect
import os
import sys
import traceback
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import Any

from tidemill.model.arguments import parameters_of
from tidemill.protocol.connections.control import HasPlugins
from tidemill.worker.task import forks
from tidemill.worker.task.context import WorkerContext, get_worker
from tidemill.worker.task.setup.calls import prepares_process

_attempts: dict[tuple[str, str], object] = {}  # The latest setup, by worker and plugin.


class WorkerPlugin:
    """Code that prepares each worker before it takes tasks, and tidies up when it leaves.

    Subclass this, and pass an instance to ``client.register_plugin``. Each worker gets a copy of
    the instance, including workers that arrive later. Either method may be ``async def``.

    Examples
    --------
    >>> import sqlite3
    >>> class Database(WorkerPlugin):
    ...     def setup(self, worker):
    ...         worker.db = sqlite3.connect(":memory:", check_same_thread=False)
    ...
    ...     def teardown(self, worker):
    ...         worker.db.close()
    >>> _ = client.register_plugin(Database())
    >>> client.submit(lambda: get_worker().db.execute("SELECT 6 * 7").fetchone()).result()
    (42,)
    """

    def setup(self, worker: Any) -> Any:
        """Prepare a worker. This is called once in each, before it takes another task.

        Parameters
        ----------
        worker
            What ``get_worker()`` returns in that worker's tasks, so they see the attributes that
            you set on it.
        """

    def teardown(self, worker: Any) -> Any:
        """Undo the setup, when the worker leaves in good order or the plugin is removed.

        Replacing the plugin removes it too. A worker that is leaving has only a few seconds for
        this, and one that crashes or is killed never gets here.

        Parameters
        ----------
        worker
            The same object that ``setup`` was given.
        """


class NannyPlugin:
    """A ``WorkerPlugin`` that can have the workers restarted when it is registered.

    With dask it runs in the process that watches over a worker. Here it runs in the worker, before
    any task, so the environment variables and paths that it sets apply to all that tasks import.

    Attributes
    ----------
    restart
        Set it to True to have the workers restarted. Their running tasks start again.
    """

    restart = False

    def setup(self, nanny: Any) -> Any:
        """Prepare a worker.

        Parameters
        ----------
        nanny
            What ``get_worker()`` returns in that worker.
        """

    def teardown(self, nanny: Any) -> Any:
        """Undo the setup, as a ``WorkerPlugin`` does.

        Parameters
        ----------
        nanny
            The same object that ``setup`` was given.
        """


class Callback(WorkerPlugin):
    def __init__(self, function: Callable[..., Any]) -> None:
        self._function = function

    def setup(self, worker: WorkerContext) -> Any:
        wants_it = "dask_worker" in parameters_of(self._function)
        return self._function(dask_worker=worker) if wants_it else self._function()


class _Preloaded(WorkerPlugin):
    def __init__(self, module: ModuleType) -> None:
        self._module = module

    def setup(self, worker: WorkerContext) -> Any:
        hook = getattr(self._module, "dask_setup", None)
        if hasattr(hook, "callback"):
            raise NotImplementedError("A dask_setup that is a click command is not supported")
        return hook and hook(worker)

    def teardown(self, worker: WorkerContext) -> Any:
        hook = getattr(self._module, "dask_teardown", None)
        return hook and hook(worker)


@prepares_process
def set_up(name: str, plugin: Any) -> None:
    worker = get_worker()
    tear_down(name)
    attempt = _attempts[worker.address, name] = object()
    _call(getattr(plugin, "setup", None), worker)
    if _attempts.get((worker.address, name)) is not attempt:  # Removed or replaced meanwhile.
        _call(getattr(plugin, "teardown", None), worker)
        return
    worker.plugins[name] = plugin
    worker._tell_supervisor(HasPlugins())


@prepares_process
def tear_down(name: str) -> None:
    worker = get_worker()
    _attempts.pop((worker.address, name), None)
    _call(getattr(worker.plugins.pop(name, None), "teardown", None), worker)


def tear_down_all() -> None:
    for name in reversed(list(get_worker().plugins)):
        try:
            tear_down(name)
        except Exception:
            traceback.print_exc()


def preload(sources: Sequence[str]) -> None:
    """Each is the name of a module, the path of a script, or Python code."""
    for number, source in enumerate(sources):
        with forks.ChildrenExit():
            module = _load(source, number)
        set_up(f"preload-{number}", _Preloaded(module))


def _load(source: str, number: int) -> ModuleType:
    if source.endswith(".py") and "\n" not in source:
        name = os.path.basename(source).removesuffix(".py")
        with open(source, "rb") as file:
            code = compile(file.read(), source, "exec")
    elif all(part.isidentifier() for part in source.split(".")):
        return importlib.import_module(source)
    else:
        name, code = f"preload_{number}", compile(source, "<preload>", "exec")
    module = ModuleType(name)
    module.__file__ = code.co_filename
    sys.modules.setdefault(name, module)
    exec(code, vars(module))
    return module


def _call(hook: Callable[[Any], Any] | None, worker: WorkerContext) -> None:
    with forks.ChildrenExit():
        result = hook and hook(worker)
    if inspect.iscoroutine(result):
        from tidemill.worker.task.event_loop import (
            run_coroutine,  # Most workers never need asyncio.
        )

        run_coroutine(result)
