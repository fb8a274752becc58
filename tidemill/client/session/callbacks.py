"""Done-callbacks, run on one thread so that a slow one cannot hold up the client."""

from __future__ import annotations

import asyncio
import inspect
import logging
import queue
import threading
from collections.abc import Callable, Coroutine
from typing import Any, NamedTuple, TypeVar

from tidemill.client.session.states import LOCK, FutureState

logger = logging.getLogger("tidemill.client")

T = TypeVar("T")

_JOIN_SECONDS = 1.0


class _Callback(NamedTuple):
    runner: Callbacks
    function: Callable[[Any], Any]
    argument: object

    def notify(self, state: FutureState) -> None:
        self.runner.enqueue(self)

    def run(self) -> None:
        try:
            result = self.function(self.argument)
            if inspect.iscoroutine(result) and self.runner.spawn is not None:
                self.runner.spawn(result)
        except (Exception, asyncio.CancelledError, SystemExit):
            logger.exception("Error in the callback %r of %r", self.function, self.argument)


class Callbacks:
    def __init__(self, spawn: Callable[[Coroutine[Any, Any, Any]], None] | None = None) -> None:
        """``spawn`` takes the coroutine that an ``async def`` callback returns."""
        self.spawn = spawn
        self._due: queue.SimpleQueue[_Callback | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._closed = False

    def add(self, state: FutureState, function: Callable[[T], Any], argument: T) -> None:
        """Call ``function(argument)`` once the state is no longer pending."""
        if not callable(function):
            raise TypeError(f"A callback must be callable, not {function!r}.")
        with LOCK:
            state.watch(_Callback(self, function, argument))

    def enqueue(self, callback: _Callback) -> None:
        if self._thread is None or self._closed:
            self._due = queue.SimpleQueue()
            self._thread = threading.Thread(
                target=_serve, args=(self._due,), name="tidemill-callbacks", daemon=True
            )
            self._thread.start()
        self._due.put(callback)
        if self._closed:
            self._due.put(None)

    async def close(self) -> None:
        """Let the callbacks that are due run, and give them a moment to finish."""
        thread = self.stop()
        deadline = asyncio.get_running_loop().time() + _JOIN_SECONDS
        while thread and thread.is_alive() and asyncio.get_running_loop().time() < deadline:
            await asyncio.sleep(0.002)

    def stop(self) -> threading.Thread | None:
        with LOCK:
            self._closed = True
            self._due.put(None)
            return self._thread


def _serve(due: queue.SimpleQueue[_Callback | None]) -> None:
    while callback := due.get():
        callback.run()
        del callback  # Or its future would stay alive until the next one.
