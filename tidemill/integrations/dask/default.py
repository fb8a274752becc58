"""dask's settings while a Tidemill client is the default, so that ``compute()`` runs on it."""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import Any

import dask
import dask.threaded
from dask import Expr  # noqa: F401 - An older dask, which has none, is refused here.

from tidemill.client.client import Client, default_clients
from tidemill.client.current import get_client
from tidemill.client.futures.nesting import futures_in
from tidemill.client.session.waiting import Waiter
from tidemill.integrations.dask import held_futures, locks
from tidemill.runtime.loops import running_loop
from tidemill.runtime.patches import Patch

_METHODS = (("dataframe", "shuffle"), ("array", "rechunk"))


class _Building(threading.local):
    client: Client | None = None


_building = _Building()


class _Scheduler:
    """What dask calls. It finds its client anew each time."""

    def __call__(self, source: Any, keys: Any, **options: Any) -> Any:
        client = self.client()
        if client is None:
            return dask.threaded.get(source, keys, **options)
        if not client.asynchronous or running_loop() not in (None, client._aio):
            from tidemill.integrations.dask import computing

            return computing.get(client, source, keys, Waiter(asynchronous=False), options)
        # While optimising, dask may compute something small, such as the divisions of an index.
        fallback = dask.config.get("admin.async-client-fallback", None)
        is_inner = _building.client is not None
        if (fallback or is_inner) and not futures_in(source):
            return dask.base.get_scheduler(scheduler=fallback or "threads")(source, keys, **options)
        advice = "" if is_inner else "'await client.compute(x)', or "
        raise RuntimeError(
            "dask wants to wait for a result, which would block the loop of its asynchronous "
            f"client. Use {advice}'await asyncio.to_thread(x.compute)'."
        )

    def persist(self, collections: Any, **options: Any) -> Any:
        client = self.client()
        if client is None:
            return dask.persist(*collections, scheduler="threads", **options)
        return client.persist(collections, **options)

    @staticmethod
    def client() -> Client | None:
        with contextlib.suppress(ValueError):
            return _building.client or get_client()
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Another process that inherits dask's settings has no client.

    def __repr__(self) -> str:
        return "<Tidemill's default client>"


class _TasksOnly(dict[str, Any]):
    """A section of dask's settings whose method stays "tasks", whatever the user sets.

    dask reads the method as a collection is built, long before any scheduler could step in.
    """

    def __init__(self, section: dict[str, Any]) -> None:
        super().__init__(section, method="tasks")
        self._original = self._wished = section.get("method")

    def __setitem__(self, name: str, value: Any) -> None:
        if name == "method":  # Leaving ``with dask.config.set`` puts back the "tasks" that it saw.
            self._wished = self._original if value == "tasks" else value
        else:
            super().__setitem__(name, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (self.as_wished(),)

    def as_wished(self) -> dict[str, Any]:
        return {**self, "method": self._wished}


class _Settings:
    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.builders = 0
        self._clients = 0
        self._before: Any = None

    def update(self, clients: int) -> None:
        """A new default client replaces the user's scheduler, but not one that is set later."""
        config, has_default = Patch("dask.config:config").current, clients > 0
        if clients > self._clients and config.get("scheduler") is not SCHEDULER:
            self._before, config["scheduler"] = config.get("scheduler"), SCHEDULER
        elif not has_default and config.get("scheduler") is SCHEDULER:
            config["scheduler"] = self._before
            if self._before is None:
                del config["scheduler"]
        self._clients = clients
        for library, name in _METHODS:
            section = config.setdefault(library, {}).setdefault(name, {})
            if (has_default or self.builders > 0) != isinstance(section, _TasksOnly):
                is_pinned = isinstance(section, _TasksOnly)
                config[library][name] = section.as_wished() if is_pinned else _TasksOnly(section)


SCHEDULER = _Scheduler()
_settings = _Settings()


def update() -> None:
    with _settings.lock:
        _settings.update(len(default_clients))


@contextlib.contextmanager
def building_for(client: Client) -> Iterator[None]:
    """While dask optimises for a client, which need not be the default one."""
    outer, _building.client = _building.client, client
    with _settings.lock:
        _settings.builders += 1
        update()
    try:
        yield
    finally:
        _building.client = outer
        with _settings.lock:
            _settings.builders -= 1
            update()


def _client_behind(scheduler: Any) -> Client | None:
    client = SCHEDULER.client() if scheduler is SCHEDULER else getattr(scheduler, "__self__", None)
    return client if isinstance(client, Client) else None


def _forget_after_fork() -> None:
    """The child has a copy of the client, but not its threads."""
    _settings.lock, _settings.builders = threading.RLock(), 0
    default_clients.clear()
    _settings.update(0)


os.register_at_fork(after_in_child=_forget_after_fork)
locks.install(_client_behind)
held_futures.install()
