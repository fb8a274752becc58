"""A cluster or client, which any thread may use, in blocking or asynchronous form."""

import asyncio
import atexit
import concurrent.futures
import contextlib
import contextvars
import inspect
import logging
import os
import threading
from collections.abc import Awaitable, Callable, Generator
from typing import Any, Self

from tornado.ioloop import IOLoop

from tidemill.model.arguments import timeout_seconds
from tidemill.runtime.forks import INHERITED
from tidemill.runtime.life_cycle import LifeCycle
from tidemill.runtime.loops import LoopThread, asyncio_loop_of, call_on_loop, disown, running_loop

logger = logging.getLogger("tidemill")

# Services that have started and not closed, oldest first.
_open: dict["Service", None] = {}
_shielded: set[asyncio.Task[None]] = set()  # A loop holds its tasks only weakly.


class Done:
    """What an asynchronous method returns when awaiting it is optional."""

    def __await__(self) -> Generator[Any, None, Any]:
        yield from ()
        return None if type(self) is Done else self


class DoneDict(Done, dict[str, Any]):
    """The same, for a method whose result is a dict."""


class Service(LifeCycle):
    """Something that lives on an event loop and can be used from any thread or loop.

    Built outside a running loop, it starts at once on a thread of its own. Built inside one
    without ``asynchronous=True``, its first use decides: ``await`` and ``async with`` put it on
    that loop, and anything else gives the blocking form.
    """

    _seconds_to_close_at_exit: float | None = 10

    def __init__(self, asynchronous: bool, loop: IOLoop | asyncio.AbstractEventLoop | None) -> None:
        super().__init__()
        self._asynchronous = bool(asynchronous)
        self._given_loop = asyncio_loop_of(loop) if isinstance(loop, IOLoop) else loop
        self._io_loop = loop if isinstance(loop, IOLoop) else None
        self._aio: asyncio.AbstractEventLoop | None = None
        self._loop_thread: LoopThread | None = None
        self._starting: concurrent.futures.Future[None] | None = None
        self._closing: concurrent.futures.Future[None] | None = None
        self._guardian: asyncio.Task[None] | None = None
        self._life_lock = threading.RLock()
        self._built = False
        self._is_inherited = False

    def _launch(self) -> None:
        """End a constructor: start now, or as soon as it is clear on which loop."""
        self._built = True
        here = running_loop()
        if here is not None and (self._asynchronous or here is self._given_loop):
            self._asynchronous = True
            self._bind(self._given_loop or here)
            here.call_soon(self._start_unawaited)
        elif here is not None:
            here.call_soon(self._start_unawaited)
        elif not self._asynchronous:
            self._ensure_started()

    @property
    def asynchronous(self) -> bool:
        """Whether its methods, called from here, return awaitables rather than block."""
        here = running_loop()
        if here is not None:
            return self._asynchronous or here is self._aio
        return self._asynchronous and self._is_paused()

    @property
    def loop(self) -> IOLoop:
        """The Tornado ``IOLoop`` that it runs on. Its ``asyncio_loop`` is the asyncio loop."""
        self._check_not_inherited()
        self._ensure_started()
        assert self._io_loop is not None
        return self._io_loop

    def sync(
        self,
        func: Callable[..., Any],
        *args: Any,
        asynchronous: bool | None = None,
        callback_timeout: Any = None,
        **kwargs: Any,
    ) -> Any:
        """Call a function on the event loop that this runs on, and wait for the result.

        Parameters
        ----------
        func
            A coroutine function, or a plain function that does not block.
        *args
            Its positional arguments.
        asynchronous
            Pass True to get an awaitable in the blocking form too.
        callback_timeout
            How long to wait, in seconds or as text such as ``"1 minute"``. By default there is
            no limit.
        **kwargs
            Every other keyword goes to ``func``.

        Returns
        -------
        object
            The function's result, or in the asynchronous form an awaitable of it.

        Raises
        ------
        TimeoutError
            If the timeout passes first. The coroutine is then cancelled.
        """
        timeout = timeout_seconds(callback_timeout)

        async def call() -> Any:
            async with asyncio.timeout(timeout):
                result = func(*args, **kwargs)
                return await result if inspect.isawaitable(result) else result

        self._check_not_inherited()
        self._ensure_started()
        assert self._aio is not None
        if running_loop() is self._aio or self._is_paused():
            return call()
        if not self._aio.is_running():
            raise RuntimeError(f"This {type(self).__name__} is closed. Start a new one.")
        return self._deliver(asyncio.run_coroutine_threadsafe(call(), self._aio), asynchronous)

    def close(self, timeout: Any = None) -> Any:
        """Close it, as leaving its ``with`` block does. In the asynchronous form, await this.

        Closing a cluster ends its workers and batch jobs. Closing a client cancels its pending
        futures, and closes its cluster only if the client started that. It is safe to close
        either twice, and whatever is still open when your program ends is closed then.

        Parameters
        ----------
        timeout
            How long to wait, in seconds or as text such as ``"1 minute"``. By default there is
            no limit.

        Raises
        ------
        TimeoutError
            If it has not closed in time. It goes on closing.
        """
        if self._is_inherited:  # A child that leaves a ``with`` block leaves it to its parent.
            return Done() if self.asynchronous else None
        closing = self._begin_close()
        if self._is_paused():
            return self._await_close(closing, timeout_seconds(timeout))
        if self.asynchronous:
            return asyncio.ensure_future(self._await_close(closing, timeout_seconds(timeout)))
        closing.result(timeout_seconds(timeout))
        self._stop_loop()
        return None

    def __enter__(self) -> Self:
        if self.asynchronous:
            name = type(self).__name__
            self._begin_close()
            raise TypeError(f"This {name} is asynchronous. Use 'async with', not 'with'.")
        self._ensure_started()
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __await__(self) -> Generator[Any, None, Self]:
        return self._await_ready().__await__()

    async def __aenter__(self) -> Self:
        return await self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _await_ready(self) -> Self:
        self._asynchronous = True
        self._bind(self._given_loop or asyncio.get_running_loop())
        starting = self._begin_start()
        was_starting = not starting.done()
        try:
            await asyncio.wrap_future(starting)
        except BaseException:
            if was_starting:
                await self.close()
            raise
        return self

    def _check_not_inherited(self) -> None:
        if self._is_inherited:
            raise RuntimeError(f"This {type(self).__name__} cannot be used: {INHERITED}.")

    def _is_paused(self) -> bool:
        """Whether it lives on a loop of the user's that is between two ``run_until_complete``."""
        loop = self._aio if self._asynchronous and self._loop_thread is None else None
        return loop is not None and not loop.is_running() and not loop.is_closed()

    def _deliver(self, work: concurrent.futures.Future[Any], asynchronous: bool | None) -> Any:
        if asynchronous or self.asynchronous:
            return asyncio.wrap_future(work, loop=running_loop() or self._aio)
        try:
            return work.result()
        except KeyboardInterrupt:
            work.cancel()
            raise

    def _ensure_started(self) -> None:
        """In the blocking form, return once the service runs. The other form never waits."""
        starting = self._starting
        if not self._built or (starting and starting.done() and not starting.exception()):
            return
        starting = self._begin_start()
        if not self.asynchronous:
            try:
                starting.result()
            except BaseException:
                self.close()
                raise

    def _bind(self, loop: asyncio.AbstractEventLoop | None) -> asyncio.AbstractEventLoop:
        self._check_not_inherited()
        with self._life_lock:
            if self._aio is None:
                if loop is None or not loop.is_running():
                    self._loop_thread = LoopThread(loop)
                    self._io_loop = self._loop_thread.io_loop
                    loop = asyncio_loop_of(self._io_loop)
                elif self._io_loop is None:
                    self._io_loop = call_on_loop(loop, IOLoop.current)
                self._aio = loop
            return self._aio

    def _begin_start(self) -> concurrent.futures.Future[None]:
        self._check_not_inherited()
        with self._life_lock:
            if self._starting is None:
                if self._closing is not None:
                    raise RuntimeError(f"This {type(self).__name__} is closed. Start a new one.")
                default = running_loop() if self._asynchronous else None
                self._starting = _run_shielded(self._bind(self._given_loop or default), self._boot)
                _open[self] = None
            return self._starting

    def _start_unawaited(self) -> None:
        if self._starting is None and self._closing is None:
            self._begin_start().add_done_callback(self._report_failed_start)

    def _report_failed_start(self, starting: concurrent.futures.Future[None]) -> None:
        if starting.exception() and self._closing is None:
            logger.error("%s did not start: %s", type(self).__name__, starting.exception())
            self._begin_close()

    async def _boot(self) -> None:
        self._guardian = asyncio.create_task(self._close_before_the_loop_does())
        try:
            await super()._boot()
        except asyncio.CancelledError:
            raise RuntimeError(f"This {type(self).__name__} was closed as it started.") from None

    def _begin_close(self) -> concurrent.futures.Future[None]:
        with self._life_lock:
            if self._closing is None:
                _open.pop(self, None)
                self._mark_closing()
                if self._starting and self._aio and (self._aio.is_running() or self._is_paused()):
                    self._closing = _run_shielded(self._aio, self._shut_down)
                else:
                    self._closing = concurrent.futures.Future()
                    self._closing.set_result(None)
                    self._mark_closed()
                self._closing.add_done_callback(self._stop_loop_from_inside)
            return self._closing

    async def _close_before_the_loop_does(self) -> None:
        """``asyncio.run`` ends by cancelling every task and waiting for it. This takes its time."""
        while not self._has_closed.is_set():
            try:
                await self._has_closed.wait()
            except asyncio.CancelledError:
                self._begin_close()

    async def _shut_down(self) -> None:
        try:
            await super()._shut_down()
        finally:
            if self._guardian is not None:
                await asyncio.wait([self._guardian])

    async def _await_close(
        self, closing: concurrent.futures.Future[None], timeout: float | None
    ) -> None:
        await asyncio.wait_for(asyncio.wrap_future(closing), timeout)
        self._stop_loop()

    def _stop_loop_from_inside(self, _: object) -> None:
        if running_loop() is self._aio:
            self._stop_loop()

    def _stop_loop(self) -> None:
        if self._loop_thread is not None:
            self._loop_thread.stop()


def _run_shielded(
    loop: asyncio.AbstractEventLoop, work: Callable[[], Awaitable[None]]
) -> concurrent.futures.Future[None]:
    """Run ``work`` on the loop. Many may wait for the outcome, so none of them can cancel it."""
    outcome: concurrent.futures.Future[None] = concurrent.futures.Future()
    outcome.set_running_or_notify_cancel()

    async def run() -> None:
        try:
            await work()
        except BaseException as error:
            outcome.set_exception(error)
        else:
            outcome.set_result(None)

    def begin() -> None:
        task = loop.create_task(run())
        _shielded.add(task)
        task.add_done_callback(_shielded.discard)
        task.add_done_callback(lambda _: begin() if task.cancelled() else None)  # Before it began.

    # In its caller's context, a notebook would show all that it ever logs under that one cell.
    loop.call_soon_threadsafe(begin, context=contextvars.Context())
    return outcome


@atexit.register
def _close_all() -> None:
    for service in reversed(list(_open)):
        if not service._is_paused():
            with contextlib.suppress(TimeoutError):
                service.close(service._seconds_to_close_at_exit)


def _disown_all() -> None:
    """A forked child has copies of these objects but not their threads."""
    for service in _open:
        service._is_inherited = True
        if service._aio is not None:
            disown(service._aio)
    _open.clear()


os.register_at_fork(after_in_child=_disown_all)
