"""Users' code in the scheduler's own process: plugins, and ``run_on_scheduler``."""

import inspect
import logging
import os
import pickle
from typing import Any

from tidemill.model.arguments import parameters_of
from tidemill.protocol.events import unpack_event
from tidemill.protocol.failures import capture, serialization_failure
from tidemill.protocol.messages import FAILED, Outcome
from tidemill.protocol.pickling import dumps
from tidemill.runtime.background import Background
from tidemill.scheduler.core.state import Membership

logger = logging.getLogger("tidemill.scheduler")

# dask calls these for every task or graph, which here would cost more than the task does.
_UNSUPPORTED_HOOKS = (
    "transition",
    "update_graph",
    "add_client",
    "remove_client",
    "valid_workers_downscaling",
)


class SchedulerPlugin:
    """Code that runs in the scheduler's process as workers come and go, and events are logged.

    Subclass this, and pass an instance to ``client.register_plugin``. Any method may be
    ``async def``. The scheduler waits while one runs, so keep them short. An error in ``start`` is
    raised to whoever registers the plugin, and any other is logged.

    A plugin that has one of dask's other hooks, such as ``transition``, is refused.

    Examples
    --------
    >>> class Tally(SchedulerPlugin):
    ...     seen = 0
    ...     def log_event(self, topic, msg):
    ...         self.seen += 1
    >>> client.register_plugin(Tally(), name="tally")
    >>> client.log_event("runs", "begun")
    >>> client.run_on_scheduler(lambda dask_scheduler: dask_scheduler.plugins["tally"].seen)
    1
    """

    def start(self, scheduler: Any) -> Any:
        """Called when the plugin is registered.

        Parameters
        ----------
        scheduler
            The ``Scheduler``.
        """

    def add_worker(self, scheduler: Any, worker: str) -> Any:
        """Called when a worker has joined.

        Parameters
        ----------
        scheduler, worker
            The ``Scheduler``, and the worker's address.
        """

    def remove_worker(self, scheduler: Any, worker: str, **kwargs: Any) -> Any:
        """Called when a worker has left, or was lost.

        Parameters
        ----------
        scheduler, worker
            The ``Scheduler``, and the worker's address.
        **kwargs
            ``stimulus_id``, which says why.
        """

    def log_event(self, topic: str, msg: Any) -> Any:
        """Called for each event that a client or a task logs.

        Parameters
        ----------
        topic, msg
            As they were given to ``log_event``.
        """

    def restart(self, scheduler: Any) -> Any:
        """Called by ``client.restart()``.

        Parameters
        ----------
        scheduler
            The ``Scheduler``.
        """

    def before_close(self) -> Any:
        """Called when the scheduler is about to close."""

    def close(self) -> Any:
        """Called after ``before_close``, or when the plugin is replaced or unregistered."""


def check_hooks(plugin: Any) -> None:
    for cls in type(plugin).__mro__:
        for hook in _UNSUPPORTED_HOOKS if cls.__name__ != "SchedulerPlugin" else ():
            if hook in vars(cls):
                raise NotImplementedError(
                    f"A SchedulerPlugin's {hook} method is not supported. To follow tasks, use "
                    "future.add_done_callback or log_event."
                )


def checked_name(plugin: Any, name: str | None) -> str:
    check_hooks(plugin)
    name = name or getattr(plugin, "name", None)
    return str(name or f"{type(plugin).__name__}-{os.urandom(8).hex()}")


class SchedulerPlugins:
    def __init__(self, scheduler: Any, background: Background) -> None:
        self._scheduler = scheduler
        self._background = background
        self.of: dict[str, Any] = {}

    async def add(self, plugin: Any, name: str | None, idempotent: bool) -> None:
        name = checked_name(plugin, name)
        if not (idempotent and name in self.of):
            await _resolved(getattr(plugin, "start", lambda _: None)(self._scheduler))
            earlier, self.of[name] = self.of.get(name), plugin
            await self._call(earlier, "close")

    def take(self, name: str) -> Any:
        if name not in self.of:
            raise ValueError(f"Could not find plugin {name!r} among the scheduler's plugins.")
        return self.of.pop(name)

    async def remove(self, name: str) -> None:
        await self._call(self.take(name), "close")

    async def close(self) -> None:
        for hook in ("before_close", "close"):
            for plugin in list(self.of.values()):
                await self._call(plugin, hook)
        self.of.clear()

    def on_change(self, event: object) -> None:
        if isinstance(event, Membership) and event.change == "joined":
            self._tell_all("add_worker", scheduler=self._scheduler, worker=event.worker.address)
        elif isinstance(event, Membership) and event.change != "stays":
            where = {"scheduler": self._scheduler, "worker": event.worker.address}
            self._tell_all("remove_worker", **where, stimulus_id=f"worker-{event.change}")

    def on_event(self, topic: str, packed: bytes) -> None:
        if self.of:
            self._tell_all("log_event", topic, unpack_event(packed))

    def on_restart(self) -> None:
        self._tell_all("restart", self._scheduler)

    def _tell_all(self, hook: str, *args: Any, **kwargs: Any) -> None:
        for plugin in list(self.of.values()):
            if inspect.isawaitable(result := _attempt(plugin, hook, args, kwargs)):
                self._background.spawn(_resolved(result))

    async def _call(self, plugin: Any, hook: str) -> None:
        try:
            await _resolved(_attempt(plugin, hook, (), {}))
        except Exception:
            logger.exception("The plugin %r failed in %s", plugin, hook)


async def run_call(scheduler: Any, pickled: bytes, background: Background) -> Outcome:
    try:
        function, args, kwargs, wait = pickle.loads(pickled)
        if "dask_scheduler" in parameters_of(function):
            kwargs["dask_scheduler"] = scheduler
        value = function(*args, **kwargs)
        if inspect.isawaitable(value) and not wait:
            background.spawn(_resolved(value))
            value = None
        value = await value if inspect.iscoroutine(value) else value
    except (Exception, SystemExit) as error:
        return (FAILED, capture(error))
    try:
        return dumps(value)
    except Exception as error:
        return (FAILED, serialization_failure("The result could not be pickled", error))


def _attempt(plugin: Any, hook: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    try:
        return getattr(plugin, hook)(*args, **kwargs) if hasattr(plugin, hook) else None
    except Exception:
        logger.exception("The plugin %r failed in %s", plugin, hook)
        return None


async def _resolved(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result
