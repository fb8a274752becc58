"""Waiting for several futures: ``wait``, ``as_completed`` and ``fire_and_forget``."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple, Self

from tidemill.client.future import Future, exception_of, value_of
from tidemill.client.futures.nesting import futures_in
from tidemill.client.session.states import (
    IS_CANCELLED,
    IS_ERROR,
    IS_PENDING,
    LOCK,
    FutureState,
    unwatch,
)
from tidemill.client.session.waiting import Signal, Waiter, yield_slot
from tidemill.model.errors import FutureCancelledError
from tidemill.protocol.connections.client import FireAndForget
from tidemill.protocol.failures import raisable
from tidemill.runtime.loops import running_loop


class DoneAndNotDoneFutures(NamedTuple):
    done: set[Future]
    not_done: set[Future]

    def __await__(self) -> Any:
        """An empty wait cannot tell which form its caller uses, so its result serves both."""
        yield from ()
        return self


def wait(fs: Any, timeout: Any = None, return_when: str = "ALL_COMPLETED") -> Any:
    """Wait until all the futures are done, or the first is. Returns ``(done, not_done)``."""
    if return_when not in ("ALL_COMPLETED", "FIRST_COMPLETED"):
        raise NotImplementedError("return_when must be 'ALL_COMPLETED' or 'FIRST_COMPLETED'.")
    futures = futures_in(fs)
    waiter = Waiter(bool(futures) and futures[0].client.asynchronous, timeout)
    return waiter.run(_wait(futures, return_when == "FIRST_COMPLETED", waiter))


async def _wait(futures: list[Future], first: bool, waiter: Waiter) -> DoneAndNotDoneFutures:
    await waiter.futures(futures, first=first)
    for future in futures:
        if future._state.status is IS_ERROR:
            future.client._session.check_not_inherited()
        elif future._state.status is IS_CANCELLED:
            await value_of(future, waiter)
    not_done = {future for future in futures if first and future._state.status is IS_PENDING}
    return DoneAndNotDoneFutures({each for each in futures if each not in not_done}, not_done)


def fire_and_forget(obj: Any) -> None:
    """Run these futures' tasks even if the futures are dropped or their client closes."""
    for future in futures_in(obj):
        future.client._session.outbox.send(FireAndForget([future.key]))


class as_completed:
    """Yields futures as they finish, with ``for`` or ``async for``. More may be added meanwhile."""

    def __init__(
        self,
        futures: Iterable[Future] | None = None,
        loop: Any = None,
        with_results: bool = False,
        raise_errors: bool = True,
        *,
        timeout: Any = None,
    ) -> None:
        self._with_results = with_results
        self._raise_errors = raise_errors
        self._blocking_waiter = Waiter(False, timeout)
        self._async_waiter = Waiter(True, timeout)
        self._pending: dict[FutureState, list[Future]] = {}
        self._ready: deque[Future] = deque()
        self._signals: list[Signal] = []
        self._watcher = _Arrivals(self._pending, self._ready, self._signals)
        self.update(() if futures is None else futures)

    def update(self, futures: Iterable[Future]) -> None:
        for future in futures:
            self.add(future)

    def add(self, future: Future) -> None:
        if not isinstance(future, Future):
            raise TypeError(f"as_completed takes futures, not {future!r}.")
        with LOCK:
            same_key = self._pending.setdefault(future._state, [])
            same_key.append(future)
            if len(same_key) == 1:
                future._state.watch(self._watcher)

    def count(self) -> int:
        """How many futures are still to be yielded."""
        with LOCK:
            return len(self._ready) + sum(map(len, self._pending.values()))

    def is_empty(self) -> bool:
        with LOCK:
            return not self._ready and not self._pending

    def has_ready(self) -> bool:
        return bool(self._ready)

    def clear(self) -> None:
        with LOCK:
            unwatch(self._pending, self._watcher)
            self._pending.clear()
            self._ready.clear()
            self._watcher.wake()

    def next_batch(self, block: bool = True) -> list[Any]:
        """All that have finished; with ``block``, at least one."""
        batch = [next(self)] if block else []
        while self._ready:
            batch.append(next(self))
        return batch

    def batches(self) -> "_Batches":
        return _Batches(self)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        item = self._blocking_waiter.run(self._next(self._blocking_waiter))
        if item is None:
            raise StopIteration
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Any:
        item = await self._next(self._async_waiter)
        if item is None:
            raise StopAsyncIteration
        return item

    def __del__(self) -> None:
        self._pending.clear()  # The states still watch, and would keep the futures alive.

    async def _next(self, waiter: Waiter) -> Any:
        while True:
            with LOCK:
                if self._ready:
                    future = self._ready.popleft()
                    break
                if not self._pending:
                    return None
                next(iter(self._pending.values()))[0].client._session.check_not_inherited()
                if waiter.blocking and (loop := running_loop()):
                    self._refuse_to_block(loop)
                self._signals.append(signal := Signal(waiter.blocking))
            yield_slot()
            await waiter.signal(signal, "the next future to finish")
        return (future, await self._result(future, waiter)) if self._with_results else future

    def _refuse_to_block(self, loop: object) -> None:
        if next(iter(self._pending.values()))[0].client._aio is loop:
            raise RuntimeError("These futures' client is asynchronous. Use 'async for', not 'for'.")

    async def _result(self, future: Future, waiter: Waiter) -> Any:
        try:
            return await value_of(future, waiter)
        except Exception as error:
            if isinstance(error, FutureCancelledError) and future.cancelled():
                return error
            if future._state.status is not IS_ERROR:
                raise
        raised = await exception_of(future, waiter)
        if raised is None:  # It has been retried meanwhile.
            return await self._result(future, waiter)
        if self._raise_errors:
            raise raisable(raised)
        return type(raised), raised, raised.__traceback__


class _Arrivals(NamedTuple):
    pending: dict[FutureState, list[Future]]
    ready: deque[Future]
    signals: list[Signal]

    def notify(self, state: FutureState) -> None:
        self.ready.extend(self.pending.pop(state, ()))
        self.wake()

    def wake(self) -> None:
        while self.signals:
            self.signals.pop().set()


class _Batches:
    def __init__(self, source: as_completed) -> None:
        self._source = source

    def __iter__(self) -> Iterator[list[Any]]:
        return self

    def __next__(self) -> list[Any]:
        return self._source.next_batch()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[Any]:
        batch = [await anext(self._source)]
        while self._source.has_ready():
            batch.append(await anext(self._source))
        return batch
