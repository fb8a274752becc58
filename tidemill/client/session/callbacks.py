"""Done-callbacks, run on one thread so that a slow one cannot hold up the client."""

from __future__ import annotations

import asyncio
import inspect
import logging
import queue
import threading
from collections.abc import Callable
from typing import Any

from tidemill.client.future import Future
from tidemill.client.session.states import LOCK, FutureState

logger = logging.getLogger("tidemill.client")

_JOIN_SECONDS = 1.0


class _Callback:
    def __init__(
        self, runner: Callbacks, future: Future, function: Callable[[Future], Any]
    ) -> None:
        self.runner, self.future, self.function = runner, future, function

    def notify(self, state: FutureState) -> None:
        self.runner.enqueue(self)

    def run(self) -> None:
        try:
            result = self.function(self.future)
            loop = self.future.client._aio
            if inspect.iscoroutine(result) and loop is not None:
                loop.call_soon_threadsafe(self.future.client._session.background.spawn, result)
        except (Exception, asyncio.CancelledError, SystemExit):
            logger.exception("Error in the callback %r of %r", self.function, self.future)


class Callbacks:
    def __init__(self) -> None:
        self._due: queue.SimpleQueue[_Callback | None] = queue.SimpleQueue()
        self._thread: threading.Thread | None = None
        self._closed = False

    def add(self, future: Future, function: Callable[[Future], Any]) -> None:
        if not callable(function):
            raise TypeError(f"A callback must be callable, not {function!r}.")
        with LOCK:
            future._state.watch(_Callback(self, future, function))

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
