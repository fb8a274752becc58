"""A client as a ``concurrent.futures.Executor``."""

from __future__ import annotations

import concurrent.futures
import contextlib
import functools
import os
import threading
import weakref
from collections.abc import Callable, Coroutine, Iterable, Iterator
from typing import Any, overload

from tidemill.client.future import Future, value_of
from tidemill.client.hints import T
from tidemill.client.session.callbacks import Callbacks
from tidemill.client.session.session import INHERITED_FUTURE
from tidemill.client.session.waiting import Waiter, yield_slot
from tidemill.client.submission.submitter import Submitter
from tidemill.protocol.connections.questions import Processing
from tidemill.runtime import stand_in
from tidemill.runtime.loops import running_loop

_Standard = concurrent.futures.Future[Any]
_executors: weakref.WeakSet[ClientExecutor] = weakref.WeakSet()


class ClientExecutor(concurrent.futures.Executor):
    """A ``concurrent.futures.Executor`` whose calls run on a cluster.

    ``Client.get_executor`` returns one. Its futures are the standard library's, so they work
    with ``concurrent.futures.wait`` and ``loop.run_in_executor``, and results come to your
    program as soon as they exist. A future counts as pending until it is done, so ``running()``
    is never true, and ``cancel()`` also stops a task that has started.
    """

    def __init__(self, submitter: Submitter, pure: bool, options: tuple[Any, ...]) -> None:
        self._submitter = submitter
        self._client = submitter.client
        self._pure = pure
        self._options = options
        self._unfinished: dict[_Standard, Future] = {}
        self._is_shut_down = False
        self._lock = threading.RLock()
        # A thread of its own fetches results, so that other users of the client never wait for it.
        self._callbacks = Callbacks()
        weakref.finalize(self, self._callbacks.stop).atexit = False
        _executors.add(self)

    @overload
    def submit(
        self, fn: Callable[..., Coroutine[Any, Any, T]], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[T]: ...
    @overload
    def submit(
        self, fn: Callable[..., T], /, *args: Any, **kwargs: Any
    ) -> concurrent.futures.Future[T]: ...
    def submit(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> _Standard:
        """Run ``fn(*args, **kwargs)`` on a worker.

        Parameters
        ----------
        fn
            The function to call, which may be ``async def``.
        *args
            Its positional arguments.
        **kwargs
            Its keywords. None of them is taken for an option of the task.

        Returns
        -------
        concurrent.futures.Future
            The call's future.

        Raises
        ------
        RuntimeError
            If the executor has been shut down, or its client is closed.
        """
        with self._lock:
            if self._is_shut_down:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._client._require_open()
            future = self._submitter.submit(fn, args, kwargs, None, self._pure, self._options)
            return self.adopt(future)

    @overload
    def map(
        self,
        fn: Callable[..., Coroutine[Any, Any, T]],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **options: Any,
    ) -> Iterator[T]: ...
    @overload
    def map(
        self,
        fn: Callable[..., T],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **options: Any,
    ) -> Iterator[T]: ...
    def map(
        self,
        fn: Callable[..., Any],
        *iterables: Iterable[Any],
        timeout: float | None = None,
        chunksize: int = 1,
        **options: Any,
    ) -> Iterator[Any]:
        """Submit one call of ``fn`` for each item, and iterate over the results in order.

        Parameters
        ----------
        fn
            The function to call, which may be ``async def``.
        *iterables
            One for each positional argument of ``fn``.
        timeout
            How many seconds all the results may take, counted from this call. By default there
            is no limit.
        chunksize
            It has no effect, because batching is automatic.
        **options
            Any further option that your Python's ``Executor.map`` has, such as ``buffersize``.

        Raises
        ------
        TimeoutError
            From the iterator, if a result is not there in time.
        """
        return super().map(fn, *iterables, timeout=timeout, chunksize=chunksize, **options)

    def adopt(self, future: Future) -> _Standard:
        """Return a standard future that takes over from one of the client's.

        Parameters
        ----------
        future
            A future of this executor's client. It is released once its result has been fetched.
        """
        yield_slot()  # A task's wait for a standard future cannot be seen.
        loop = running_loop()
        is_on_loop = loop is not None and loop is self._client._aio
        standard: _Standard = _OnLoop(loop) if is_on_loop else concurrent.futures.Future()
        self._unfinished[standard] = future
        standard.add_done_callback(self._let_go)
        self._callbacks.add(future._state, functools.partial(_hand_over, standard), future)
        return standard

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Take no more calls. The client stays open.

        Parameters
        ----------
        wait
            Whether to return only once all its futures are done. It does by default.
        cancel_futures
            Pass True to cancel the calls that have not started. On the event loop of an
            asynchronous client, this stops the running ones too.

        Raises
        ------
        RuntimeError
            If waiting would block the event loop of an asynchronous client.
        """
        with self._lock:
            self._is_shut_down = True
        can_block = running_loop() is not self._client._aio
        if stand_in.is_installed and not wait:
            self.cancel_all(spare=set())
        elif cancel_futures:
            self.cancel_all(spare=self._running() if can_block else set())
        self._stop_if_finished()
        unfinished = [each for each in self._unfinished.copy() if not each.done()]
        if wait and unfinished:
            if not can_block:
                raise RuntimeError(
                    "Waiting for this executor would block its client's loop. "
                    "Await its futures first, or call shutdown(wait=False)."
                )
            concurrent.futures.wait(unfinished)

    def cancel_all(self, spare: set[Any]) -> None:
        """Cancel the executor's unfinished calls, including those that are running.

        Parameters
        ----------
        spare
            The keys of tasks to leave alone.
        """
        # The last first, so that the slot of a cancelled task does not start another.
        for standard, future in reversed(self._unfinished.copy().items()):
            if future.key not in spare and not future.done():
                standard.cancel()

    def _disown(self) -> None:
        """In a forked child, fail its futures without running the parent's callbacks."""
        self._lock = threading.RLock()
        while self._unfinished:
            standard = self._unfinished.popitem()[0]
            if standard._state == "PENDING":  # Its own lock may be held, so it is made anew.
                concurrent.futures.Future.__init__(standard)
                standard.set_exception(RuntimeError(INHERITED_FUTURE))

    def _running(self) -> set[Any]:
        with contextlib.suppress(RuntimeError, ConnectionError):  # The client has closed.
            if self._unfinished and not self._client._is_paused():
                by_worker = self._client._session.ask(Processing(None)).result()
                return {key for keys in by_worker.values() for key in keys}
        return set()

    def _let_go(self, standard: _Standard) -> None:
        future = self._unfinished.pop(standard)
        if standard.cancelled():
            standard.set_running_or_notify_cancel()  # Wakes ``wait`` and ``as_completed``.
            if not self._pure:  # Otherwise another future may share the task.
                with contextlib.suppress(RuntimeError):  # The client has closed.
                    self._client._session.cancel([future._state], False, "cancel() was called")
        future.release()
        self._stop_if_finished()

    def _stop_if_finished(self) -> None:
        if self._is_shut_down and not self._unfinished:
            self._callbacks.stop()


def _hand_over(standard: _Standard, future: Future) -> None:
    if standard.cancelled():
        return
    waiter = Waiter(asynchronous=False)
    settle: Callable[[Any], None] = standard.set_result
    try:
        outcome = waiter.run(value_of(future, waiter))
    except BaseException as error:
        outcome, settle = error, standard.set_exception
    with contextlib.suppress(concurrent.futures.InvalidStateError):  # It was cancelled meanwhile.
        settle(outcome)


class _OnLoop(_Standard):
    """Made on its client's own loop, where blocking for it would never end."""

    def __init__(self, loop: object) -> None:
        super().__init__()
        self._loop = loop

    def result(self, timeout: float | None = None) -> Any:
        self._refuse_to_block()
        return super().result(timeout)

    def exception(self, timeout: float | None = None) -> BaseException | None:
        self._refuse_to_block()
        return super().exception(timeout)

    def _refuse_to_block(self) -> None:
        if not self.done() and running_loop() is self._loop:
            raise RuntimeError(
                "Blocking here would stop this future's asynchronous client. "
                "Use 'await asyncio.wrap_future(future)' or loop.run_in_executor."
            )


def _disown_all() -> None:
    for executor in list(_executors):
        executor._disown()


os.register_at_fork(after_in_child=_disown_all)
