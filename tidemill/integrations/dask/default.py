"""dask's settings while a Tidemill client is the default, so that ``compute()`` runs on it."""

import contextlib
import os
import threading
from typing import Any

import dask
import dask.threaded
from dask import Expr  # noqa: F401 - An older dask, which has none, is refused here.

from tidemill.client.client import Client, default_clients
from tidemill.client.current import get_client
from tidemill.client.futures.nesting import futures_in
from tidemill.client.session.waiting import Waiter
from tidemill.integrations.dask import held_futures, locks
from tidemill.integrations.dask.building import building, methods
from tidemill.runtime.loops import running_loop
from tidemill.runtime.patches import Patch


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
        is_inner = building.client is not None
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
            return building.client or get_client()
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return type(None), ()  # Another process that inherits dask's settings has no client.

    def __repr__(self) -> str:
        return "<Tidemill's default client>"


class _Setting:
    """dask's choice of scheduler."""

    def __init__(self) -> None:
        self._clients = 0
        self._before: Any = None

    def update(self, clients: int) -> None:
        """A new default client replaces the user's scheduler, but not one that is set later."""
        config = Patch("dask.config:config").current
        if clients > self._clients and config.get("scheduler") is not SCHEDULER:
            self._before, config["scheduler"] = config.get("scheduler"), SCHEDULER
        elif not clients and config.get("scheduler") is SCHEDULER:
            config["scheduler"] = self._before
            if self._before is None:
                del config["scheduler"]
        self._clients = clients


SCHEDULER = _Scheduler()
_setting = _Setting()


def update() -> None:
    with methods.lock:
        _setting.update(len(default_clients))
        methods.update()


def _client_behind(scheduler: Any) -> Client | None:
    client = SCHEDULER.client() if scheduler is SCHEDULER else getattr(scheduler, "__self__", None)
    return client if isinstance(client, Client) else None


def _forget_after_fork() -> None:
    """The child has a copy of the client, but not its threads."""
    methods.lock, methods.builders = threading.RLock(), 0
    default_clients.clear()
    update()


os.register_at_fork(after_in_child=_forget_after_fork)
locks.install(_client_behind)
held_futures.install()
