"""What dask takes for its scheduler while a Tidemill client is the default."""

import contextlib
from typing import Any

import dask
import dask.threaded

from tidemill.client.client import Client
from tidemill.client.current import get_client
from tidemill.client.futures.nesting import futures_in
from tidemill.client.session.waiting import Waiter
from tidemill.integrations.dask import held_futures, helpers, locks
from tidemill.integrations.dask.building import building
from tidemill.runtime.loops import running_loop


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


SCHEDULER = _Scheduler()


def _client_behind(scheduler: Any) -> Client | None:
    client = SCHEDULER.client() if scheduler is SCHEDULER else getattr(scheduler, "__self__", None)
    return client if isinstance(client, Client) else None


locks.install(_client_behind)
held_futures.install()
helpers.install(lambda: _client_behind(dask.config.get("scheduler", None)) is not None)
