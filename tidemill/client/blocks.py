"""dask's helpers for a block of the user's program."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import os
import sys
import uuid
from collections.abc import Callable, Iterator
from typing import Any, Self

from tornado.ioloop import IOLoop

from tidemill.client.current import get_client
from tidemill.config.units import Duration
from tidemill.model.arguments import timeout_seconds
from tidemill.protocol.connections.questions import Report
from tidemill.runtime.loops import asyncio_loop_of, running_loop


class performance_report:
    """At the end of a ``with`` block, save the dashboard's account of the run as one HTML file.

    It is what ``cluster.report`` writes, so it covers the cluster's whole life so far. With an
    asynchronous client, use ``async with``.

    Parameters
    ----------
    filename
        The file to write. If it exists, it is replaced.
    stacklevel, mode, storage_options
        Accepted for dask's sake. They have no effect.
    """

    def __init__(
        self,
        filename: str | os.PathLike[str] = "dask-report.html",
        stacklevel: int = 1,
        mode: str | None = None,
        storage_options: Any = None,
    ) -> None:
        self.filename = filename

    def __enter__(self) -> Self:
        self._client = get_client()
        if not os.path.isdir(folder := os.path.dirname(self._path)):  # Before the work, not after.
            raise FileNotFoundError(f"The report cannot be saved, since {folder} is not a folder.")
        return self

    def __exit__(self, *_: object) -> None:
        self._save(None)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        await self._save(True)

    @property
    def _path(self) -> str:
        return os.path.abspath(os.path.expanduser(self.filename))

    def _save(self, asynchronous: bool | None) -> Any:
        from tidemill.dashboard.document import save_report

        answer = self._client._ask(Report())
        return self._client._reply(
            answer, asynchronous, lambda story: save_report(story, self._path)
        )


@contextlib.contextmanager
def span(*tags: str) -> Iterator[str]:
    """Name a part of your program, as dask's annotation ``span``. Tidemill does not group by it.

    Parameters
    ----------
    *tags
        One name, or several for spans within each other.

    Yields
    ------
    str
        A new identifier.
    """
    if not tags:
        raise ValueError("Must specify at least one span tag, as in span('loading').")
    ids = tuple(str(uuid.uuid4()) for _ in tags)
    with contextlib.ExitStack() as stack:
        if dask := sys.modules.get("dask"):
            outer = dask.get_annotations().get("span", {"name": (), "ids": ()})
            inner = {"name": (*outer["name"], *tags), "ids": (*outer["ids"], *ids)}
            stack.enter_context(dask.annotate(span=inner))
        yield ids[-1]


def sync(
    loop: IOLoop,
    func: Callable[..., Any],
    *args: Any,
    callback_timeout: Duration | None = None,
    **kwargs: Any,
) -> Any:
    """Call a coroutine function on a loop that runs in another thread, and wait for its result.

    Parameters
    ----------
    loop
        Such as ``client.loop``.
    func, *args, **kwargs
        The call.
    callback_timeout
        How long to wait before the call is cancelled. By default there is no limit.
    """

    async def call() -> Any:
        async with asyncio.timeout(timeout_seconds(callback_timeout)):
            result = func(*args, **kwargs)
            return await result if inspect.isawaitable(result) else result

    if (inner := asyncio_loop_of(loop)).is_closed():
        raise RuntimeError("IOLoop is closed, so nothing can run on it.")
    if inner is running_loop():
        raise RuntimeError("sync() called from thread of running loop. Await the call instead.")
    outcome: concurrent.futures.Future[Any] = asyncio.run_coroutine_threadsafe(call(), inner)
    return outcome.result()
