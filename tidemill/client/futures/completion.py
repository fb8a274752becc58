"""Waiting for several futures: ``wait``, ``as_completed`` and ``fire_and_forget``."""

from __future__ import annotations

from collections import deque
from collections.abc import Generator, Iterable
from typing import Any, Generic, Literal, NamedTuple, Self, TypeVar, overload

from tidemill.client.future import Future, cancellation_of, exception_of, value_of
from tidemill.client.futures.nesting import futures_in
from tidemill.client.hints import Form, T, T_co
from tidemill.client.session.states import (
    IS_CANCELLED,
    IS_ERROR,
    IS_PENDING,
    LOCK,
    FutureState,
    unwatch,
)
from tidemill.client.session.waiting import Signal, Waiter, yield_slot
from tidemill.config.units import Duration
from tidemill.model.errors import FutureCancelledError, FuturesCancelledError
from tidemill.protocol.connections.client import FireAndForget
from tidemill.protocol.failures import raisable
from tidemill.runtime.loops import running_loop

F = TypeVar("F", bound=Future)


class DoneAndNotDoneFutures(NamedTuple, Generic[F]):
    """What ``wait`` returns.

    Attributes
    ----------
    done
        The set of futures that have finished or failed.
    not_done
        The set of futures that are still pending.
    """

    done: set[F]
    not_done: set[F]

    def __await__(self) -> Generator[Any, None, Self]:
        """An empty wait cannot tell which form its caller uses, so its result serves both."""
        yield from ()
        return self


@overload
def wait(
    fs: F | Iterable[F], timeout: Duration | None = None, return_when: str = "ALL_COMPLETED"
) -> DoneAndNotDoneFutures[F]: ...
@overload
def wait(
    fs: object, timeout: Duration | None = None, return_when: str = "ALL_COMPLETED"
) -> DoneAndNotDoneFutures[Future]: ...
def wait(fs: Any, timeout: Duration | None = None, return_when: str = "ALL_COMPLETED") -> Any:
    """Wait until futures are done, without fetching their results.

    A task that failed counts as done, and its exception is not raised here. With an
    asynchronous client, await this call.

    Parameters
    ----------
    fs
        A future, any collection of futures, or a persisted dask collection.
    timeout
        How long to wait, in seconds or as text such as ``"5 minutes"``. By default there is no
        limit.
    return_when
        ``"ALL_COMPLETED"``, the default, or ``"FIRST_COMPLETED"``.

    Returns
    -------
    tuple
        A named tuple of two sets of futures, ``done`` and ``not_done``.

    Raises
    ------
    TimeoutError
        If the timeout passes first. The tasks go on.
    CancelledError
        If one of the futures was cancelled.
    NotImplementedError
        If ``return_when`` is anything else, such as ``"FIRST_EXCEPTION"``.

    Examples
    --------
    >>> futures = client.map(divmod, [1, 1], [1, 0])
    >>> done, not_done = wait(futures)
    >>> [future.status for future in futures]
    ['finished', 'error']
    """
    if return_when not in ("ALL_COMPLETED", "FIRST_COMPLETED"):
        raise NotImplementedError("return_when must be 'ALL_COMPLETED' or 'FIRST_COMPLETED'.")
    if isinstance(timeout, Future):
        raise TypeError("wait's timeout got a future. Pass a list: wait([x, y]), not wait(x, y).")
    futures = futures_in(fs)
    waiter = Waiter(bool(futures) and futures[0].client.asynchronous, timeout)
    return waiter.run(_wait(futures, return_when == "FIRST_COMPLETED", waiter))


async def _wait(
    futures: list[Future], first: bool, waiter: Waiter
) -> DoneAndNotDoneFutures[Future]:
    await waiter.futures(futures, first=first)
    for future in futures:
        if future._state.status is IS_ERROR:
            future.client._session.check_not_inherited()
        elif future._state.status is IS_CANCELLED:
            raise cancellation_of(future, FuturesCancelledError)
    not_done = {future for future in futures if first and future._state.status is IS_PENDING}
    return DoneAndNotDoneFutures({each for each in futures if each not in not_done}, not_done)


def futures_of(o: Any, client: Any = None) -> list[Future]:
    """Return the futures in something, each once.

    Parameters
    ----------
    o
        A persisted dask collection, or any collection of those and of futures.
    client
        If one is given, a future that was cancelled raises ``CancelledError``.

    Examples
    --------
    >>> import dask.array as da
    >>> len(futures_of(da.ones(6, chunks=2).persist()))
    3
    """
    futures = list(dict.fromkeys(futures_in(o)))
    for future in futures if client is not None else ():
        if future.cancelled():
            raise cancellation_of(future, FuturesCancelledError)
    return futures


def fire_and_forget(obj: Any) -> None:
    """Have tasks run even if their futures are dropped, or their client closes.

    Tidemill normally skips a task whose result nobody wants. Use this for one that you run for
    its effect, such as writing a file. The cluster must stay open until the task has run, and a
    client that started its own cluster closes that too.

    Parameters
    ----------
    obj
        A future, or any collection of futures.

    Examples
    --------
    >>> from pathlib import Path
    >>> fire_and_forget(client.submit(Path("marker").absolute().touch))
    """
    for future in futures_in(obj):
        future.client._session.outbox.send(FireAndForget([future.key]))


class as_completed(Generic[T_co]):
    """Iterate over futures in the order in which they finish.

    Use ``for`` with a blocking client, and ``async for`` with an asynchronous one. You can add
    more futures as you go, and the loop ends when none is left.

    Parameters
    ----------
    futures
        The futures to begin with. By default there are none.
    loop
        Accepted for dask's sake. It has no effect.
    with_results
        Pass True to get ``(future, result)`` pairs instead of futures. A cancelled future has
        its ``CancelledError`` in place of a result, which a type checker cannot know.
    raise_errors
        With ``with_results``, a failed task raises its exception from the loop. Pass False to
        get ``(type, exception, traceback)`` in place of its result instead.
    timeout
        How long the whole iteration may take, counted from this call, in seconds or as text
        such as ``"5 minutes"``. By default there is no limit.

    Raises
    ------
    TimeoutError
        From the loop, if it would have to wait beyond the timeout.

    Examples
    --------
    >>> futures = client.map(abs, [-1, -2, -3])
    >>> sorted(future.result() for future in as_completed(futures))
    [1, 2, 3]

    Here each result decides whether there is more to do:

    >>> def halve(n):
    ...     return n // 2
    >>> running = as_completed([client.submit(halve, 8)], with_results=True)
    >>> for future, n in running:
    ...     print(n)
    ...     if n > 1:
    ...         running.add(client.submit(halve, n))
    4
    2
    1
    """

    @overload
    def __init__(
        self: as_completed[F],
        futures: Iterable[F],
        loop: Any = None,
        with_results: Literal[False] = False,
        raise_errors: bool = True,
        *,
        timeout: Duration | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: as_completed[tuple[Future[T, Form], T]],
        futures: Iterable[Future[T, Form]],
        loop: Any = None,
        *,
        with_results: Literal[True],
        raise_errors: Literal[True] = True,
        timeout: Duration | None = None,
    ) -> None: ...
    @overload
    def __init__(
        self: as_completed[Any],
        futures: Iterable[Future] | None = None,
        loop: Any = None,
        with_results: bool = False,
        raise_errors: bool = True,
        *,
        timeout: Duration | None = None,
    ) -> None: ...
    def __init__(
        self,
        futures: Iterable[Future] | None = None,
        loop: Any = None,
        with_results: bool = False,
        raise_errors: bool = True,
        *,
        timeout: Duration | None = None,
    ) -> None:
        self._with_results = with_results
        self._raise_errors = raise_errors
        self._blocking_waiter = Waiter(False, timeout)
        self._async_waiter = Waiter(True, timeout)
        self._pending: dict[FutureState, list[Future]] = {}
        self._ready: deque[Future] = deque()
        self._signals: list[Signal] = []
        self._watcher = _Arrivals(self._pending, self._ready, self._signals)
        # joblib's back end for dask empties it through these.
        self.lock, self.futures, self.queue = LOCK, self._pending, _ReadyQueue(self._ready)
        self.update(() if futures is None else futures)

    def update(self, futures: Iterable[Future]) -> None:
        """Add several futures, also while a loop is iterating.

        Parameters
        ----------
        futures
            An iterable of futures.
        """
        for future in futures:
            self.add(future)

    def add(self, future: Future) -> None:
        """Add a future, also while a loop is iterating. Any thread may do so.

        Parameters
        ----------
        future
            The future. If you add it twice, it is yielded twice.

        Raises
        ------
        TypeError
            If it is not a Tidemill future.
        """
        if not isinstance(future, Future):
            raise TypeError(f"as_completed takes futures, not {future!r}.")
        with LOCK:
            same_key = self._pending.setdefault(future._state, [])
            same_key.append(future)
            if len(same_key) == 1:
                future._state.watch(self._watcher)

    def count(self) -> int:
        """Return how many futures are still to be yielded, whether they are done or not."""
        with LOCK:
            return len(self._ready) + sum(map(len, self._pending.values()))

    def is_empty(self) -> bool:
        """Return whether every future has been yielded."""
        with LOCK:
            return not self._ready and not self._pending

    def has_ready(self) -> bool:
        """Return whether a future is done, and can be yielded without waiting."""
        return bool(self._ready)

    def clear(self) -> None:
        """Forget the futures that have not been yielded. This does not cancel them."""
        with LOCK:
            unwatch(self._pending, self._watcher)
            self._pending.clear()
            self._ready.clear()
            self._watcher.wake()

    def next_batch(self, block: bool = True) -> list[T_co]:
        """Take all the futures that are done and have not been yielded.

        Parameters
        ----------
        block
            By default this waits until there is at least one. Pass False to return at once.

        Returns
        -------
        list
            The futures, or pairs if ``with_results`` was given.

        Raises
        ------
        StopIteration
            If it is to wait, but no future is left.
        """
        batch = [next(self)] if block else []
        while self._ready:
            batch.append(next(self))
        return batch

    def batches(self) -> _Batches[T_co]:
        """Iterate over lists, each with all the futures that have finished since the last.

        This suits a loop that has a cost for each turn, such as a write to a database. It works
        with ``for`` and with ``async for``.
        """
        return _Batches(self)

    def __iter__(self) -> Self:
        return self

    def next(self) -> T_co:
        """Return what ``next(self)`` does."""
        return next(self)

    def __next__(self) -> T_co:
        item: T_co | None = self._blocking_waiter.run(self._next(self._blocking_waiter))
        if item is None:
            raise StopIteration
        return item

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> T_co:
        item: T_co | None = await self._next(self._async_waiter)
        if item is None:
            raise StopAsyncIteration
        return item

    def __repr__(self) -> str:
        return f"<as_completed: waiting={len(self._pending)} done={len(self._ready)}>"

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


class _ReadyQueue(NamedTuple):
    queue: deque[Future]

    def empty(self) -> bool:
        return not self.queue

    def get(self) -> Future:
        return self.queue.popleft()


class _Batches(Generic[T]):
    def __init__(self, source: as_completed[T]) -> None:
        self._source = source

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> list[T]:
        return self._source.next_batch()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> list[T]:
        batch = [await anext(self._source)]
        while self._source.has_ready():
            batch.append(await anext(self._source))
        return batch
