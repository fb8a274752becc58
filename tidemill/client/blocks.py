"""dask's helpers for a block of the user's program."""

import asyncio
import concurrent.futures
import contextlib
import inspect
import sys
import uuid
from collections.abc import Callable, Iterator
from typing import Any

from tornado.ioloop import IOLoop

from tidemill.config.units import Duration
from tidemill.model.arguments import timeout_seconds
from tidemill.runtime.loops import asyncio_loop_of, running_loop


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
