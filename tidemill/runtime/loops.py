"""An event loop on a thread of its own."""

import asyncio
import contextlib
import threading
from collections.abc import Callable
from typing import TypeVar

from tornado.ioloop import IOLoop

from tidemill.runtime.fast_loop import new_fast_loop
from tidemill.runtime.forks import INHERITED

T = TypeVar("T")

# Also keeps them alive: closing one here would take its sockets from the parent's poller.
_inherited: set[asyncio.AbstractEventLoop] = set()


def disown(loop: asyncio.AbstractEventLoop) -> None:
    """Note, in a forked child, that this loop only seems to run."""
    _inherited.add(loop)


def running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


def asyncio_loop_of(loop: IOLoop) -> asyncio.AbstractEventLoop:
    inner: asyncio.AbstractEventLoop = loop.asyncio_loop  # type: ignore[attr-defined]
    return inner


def call_on_loop(loop: asyncio.AbstractEventLoop, function: Callable[[], T]) -> T:
    """Call a quick function in the loop's thread, and wait for its result."""
    if loop in _inherited:
        raise RuntimeError(f"This cluster cannot be used: {INHERITED}.")
    if loop is running_loop() or not loop.is_running():
        return function()

    async def call() -> T:
        return function()

    return asyncio.run_coroutine_threadsafe(call(), loop).result()


class LoopThread:
    """Runs a new loop, or a given one that is not running yet, until ``stop``."""

    def __init__(self, given: asyncio.AbstractEventLoop | None = None) -> None:
        self._owned = given is None
        self._loop = given or new_fast_loop()
        self._ready = threading.Event()
        self._first_stop = threading.Lock()
        self._thread = threading.Thread(target=self._run, name="tidemill-loop", daemon=True)
        self._thread.start()
        self._ready.wait()

    def stop(self) -> None:
        """Stop the loop, and wait for its thread unless that is the caller."""
        if self._first_stop.acquire(blocking=False):  # A second would cut the winding down short.
            with contextlib.suppress(RuntimeError):  # The loop has closed already.
                self._loop.call_soon_threadsafe(self._loop.stop)
        if threading.current_thread() is not self._thread:
            self._thread.join()

    def _run(self) -> None:
        self._loop.call_soon(self._announce)
        self._loop.run_forever()
        if self._owned:
            self._loop.run_until_complete(_wind_down())
            self.io_loop.close()

    def _announce(self) -> None:
        self.io_loop = IOLoop.current()
        self._ready.set()


async def _wind_down() -> None:
    left = asyncio.all_tasks() - {asyncio.current_task()}
    for task in left:
        task.cancel()
    await asyncio.gather(*left, return_exceptions=True)
    loop = asyncio.get_running_loop()
    await loop.shutdown_asyncgens()
    await loop.shutdown_default_executor()
