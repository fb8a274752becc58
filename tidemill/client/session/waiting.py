"""Waiting, written once for both forms.

Operations are coroutines that wait only through a ``Waiter``. In the blocking form it blocks
instead of suspending, so the coroutine runs to its end in the caller's thread with no loop.
"""

import asyncio
import concurrent.futures
import contextlib
import threading
import time
from collections.abc import Coroutine, Sequence
from typing import Any, Protocol, TypeVar

from tidemill.client.session.states import LOCK, FutureState, unwatch
from tidemill.model.arguments import timeout_seconds
from tidemill.worker.task.context import current

T = TypeVar("T")

_WATCHES_PER_LOCK = 5000
_YIELD_SECONDS = 0.0001


class Watchable(Protocol):
    """A future, as far as waiting for it goes."""

    _state: FutureState


class Signal:
    """Set once, from any thread, for one waiter."""

    __slots__ = ("_future", "_lock", "is_set")

    def __init__(self, blocking: bool) -> None:
        self.is_set = False
        self._future = None if blocking else asyncio.get_running_loop().create_future()
        self._lock = threading.Lock()
        self._lock.acquire()

    def set(self) -> None:
        if not self.is_set:
            self.is_set = True
            self._lock.release()
            if self._future is not None:
                with contextlib.suppress(RuntimeError):  # The waiter's loop has closed.
                    self._future.get_loop().call_soon_threadsafe(_resolve, self._future)

    async def wait(self, seconds: float | None) -> bool:
        if self._future is None:
            return self._lock.acquire(timeout=-1 if seconds is None else seconds)
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._future
        return self.is_set


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class _Countdown:
    __slots__ = ("remaining", "signal", "stop_on_error")

    def __init__(self, remaining: int, stop_on_error: bool, signal: Signal) -> None:
        self.remaining = remaining
        self.stop_on_error = stop_on_error
        self.signal = signal

    def notify(self, state: FutureState) -> None:
        self.remaining -= 1
        if self.remaining <= 0 or (
            self.stop_on_error and type(state.outcome) is not bytes and state.has_no_value
        ):
            self.signal.set()


def yield_slot(*, to_wait: bool = False) -> None:
    """A task that waits for others gives up its slot, or they might never get one."""
    if current.secede is not None:
        current.secede(to_wait)


class Waiter:
    """Whether one operation blocks or suspends, and until when."""

    __slots__ = ("_deadline", "_timeout", "blocking")

    def __init__(self, asynchronous: bool, timeout: Any = None) -> None:
        self.blocking = not asynchronous
        self._timeout = None if timeout is None else timeout_seconds(timeout)
        self._deadline = None if self._timeout is None else time.monotonic() + self._timeout

    def run(self, operation: Coroutine[Any, Any, Any]) -> Any:
        """The operation's result in the blocking form, and the operation itself in the other."""
        if not self.blocking:
            return operation
        try:
            operation.send(None)
        except StopIteration as finished:
            return finished.value
        raise AssertionError("A blocking operation suspended.")

    async def signal(self, signal: Signal, what: object, at_most: float | None = None) -> None:
        """After ``at_most`` seconds it returns, whether or not the signal is set."""
        left = None if self._deadline is None else max(0.0, self._deadline - time.monotonic())
        is_a_pause = at_most is not None and (left is None or at_most < left)
        report = current.report_wait
        try:
            if report is not None:
                report(True)
            is_set = signal.is_set or await signal.wait(at_most if is_a_pause else left)
            if not is_set and not is_a_pause:
                raise TimeoutError(f"Timed out after {self._timeout:g} s waiting for {what}.")
        finally:
            if report is not None:
                report(False)

    async def futures(
        self, futures: Sequence[Watchable], *, first: bool = False, stop_on_error: bool = False
    ) -> None:
        """Wait until all the futures are done, or the first is, or one has not succeeded."""
        countdown = _Countdown(1 if first else len(futures), stop_on_error, Signal(self.blocking))
        try:
            for start in range(0, len(futures), _WATCHES_PER_LOCK):
                if start and self.blocking:
                    time.sleep(_YIELD_SECONDS)  # Locks are not fair, and the loop needs this one.
                with LOCK:
                    for future in futures[start : start + _WATCHES_PER_LOCK]:
                        future._state.watch(countdown)
            if futures and not countdown.signal.is_set:
                yield_slot(to_wait=True)
                what = f"{len(futures)} futures" if len(futures) > 1 else futures[0]._state.key
                await self.signal(countdown.signal, what)
        finally:
            if first or countdown.remaining > 0:
                unwatch((future._state for future in futures), countdown)

    async def answer(self, future: concurrent.futures.Future[T], what: str) -> T:
        signal = Signal(self.blocking)
        future.add_done_callback(lambda _: signal.set())
        try:
            await self.signal(signal, what)
        finally:
            future.cancel()
        return future.result()
