"""A thread on which blocking commands run, one after another."""

import asyncio
import concurrent.futures
import queue
import threading
from collections.abc import Callable
from typing import Any, TypeVar

T = TypeVar("T")


class CommandThread:
    """Started early and not a pool's, since jobs must be cancellable as the interpreter exits."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=f"tidemill-{name}", daemon=True)
        self._thread.start()

    def start(self, function: Callable[..., T], *args: Any) -> concurrent.futures.Future[T]:
        outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
        outcome.set_running_or_notify_cancel()
        self._calls.put((outcome, function, args))
        return outcome

    async def run(self, function: Callable[..., T], *args: Any) -> T:
        return await asyncio.wrap_future(self.start(function, *args))

    def close(self) -> None:
        self._calls.put(None)
        self._thread.join(0.05)  # A command that hangs is left to its time limit.

    def _serve(self) -> None:
        while call := self._calls.get():
            outcome, function, args = call
            try:
                outcome.set_result(function(*args))
            except Exception as error:
                outcome.set_exception(error)
