"""The one loop of a worker's coroutines, on which what they open outlasts them."""

import asyncio
import contextlib
import contextvars
import logging
import os
import threading
import time
from collections.abc import Coroutine
from typing import Any

from tidemill.worker.task import forks
from tidemill.worker.task.context import TaskPlace, WorkerContext, coroutine_place, current
from tidemill.worker.task.interrupting import interrupt

_NAP_SECONDS = 0.05  # A thread that is blocked cannot be interrupted.
_BLOCKED_SECONDS = 1.0
_WARNING_SECONDS = 20.0
_BLOCKED = (
    "A coroutine is blocking its worker's event loop, and other async tasks cannot go on. If it "
    "is waiting for one of them, it never ends. Use await, or asyncio.to_thread, for that wait."
)


def run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    """Block until it has ended. If the calling thread is interrupted, it is cancelled."""
    job = _Job(coroutine)
    if (worker := current.worker) is None:  # A rank, whose process ends with its function.
        return job.run_alone()
    return loop_of(worker).run(job)


def loop_of(worker: WorkerContext) -> "WorkerLoop":
    with worker._loop_lock:
        if worker._loop is None:
            worker._loop = WorkerLoop(worker)
        loop: WorkerLoop = worker._loop
        return loop


class _Job:
    def __init__(self, coroutine: Coroutine[Any, Any, Any]) -> None:
        self.coroutine = coroutine
        self.place = current.place.passed_on(to_helper=False)
        self.context = contextvars.copy_context()
        self.context.run(coroutine_place.set, self.place)
        self.claim = threading.Lock()  # Whoever takes it disposes of the coroutine.
        self.task: asyncio.Task[None] | None = None
        self.is_done = False
        self._ended = threading.Lock()
        self._ended.acquire()
        self._value: Any = None
        self._error: BaseException | None = asyncio.CancelledError()

    @property
    def may_wait_for_tasks(self) -> bool:
        thread = self.place.thread
        return self.task is not None and (thread is None or bool(thread.outside))

    def start(self) -> None:
        if self.claim.acquire(blocking=False):
            self.task = asyncio.get_running_loop().create_task(self._run(), context=self.context)
            self.task.add_done_callback(self._end)

    def run_alone(self) -> Any:
        with asyncio.Runner() as runner:
            runner.run(self._run(), context=self.context)
        return self.result()

    def nap(self) -> None:
        self._ended.acquire(timeout=_NAP_SECONDS)

    def result(self) -> Any:
        if self._error is not None:
            raise self._error
        return self._value

    async def _run(self) -> None:
        try:
            with forks.ChildrenExit():
                self._value, self._error = await self.coroutine, None
        except BaseException as error:  # Even SystemExit, which would stop the loop.
            self._error = error

    def _end(self, _task: object) -> None:
        self.coroutine.close()  # In case it was cancelled before it began.
        self.is_done = True
        self._ended.release()


class _MarkingLoop(asyncio.SelectorEventLoop):
    """All tasks' programs descend from its thread, so only their environment tells them apart."""

    async def subprocess_exec(self, *args: Any, **options: Any) -> Any:
        return await super().subprocess_exec(*args, **_marked(options))

    async def subprocess_shell(self, *args: Any, **options: Any) -> Any:
        return await super().subprocess_shell(*args, **_marked(options))


def _marked(options: dict[str, Any]) -> dict[str, Any]:
    if (thread := current.place.thread) is None:
        return options
    given = options.get("env")
    return {**options, "env": {**(os.environ if given is None else given), **thread.slot.marker}}


class WorkerLoop:
    def __init__(self, worker: WorkerContext) -> None:
        self._worker = worker
        self._loop = _MarkingLoop()
        self._jobs: set[_Job] = set()
        self._spawned: set[object] = set()  # A loop holds its tasks only weakly.
        self._answered = 0.0
        self._is_closing = self._has_warned = False
        self._thread = threading.Thread(target=self._serve, name="tidemill-coroutines", daemon=True)
        self._thread.start()

    def run(self, job: _Job) -> Any:
        self._jobs.add(job)
        try:
            has_run = self._see_through(job)
        except BaseException:
            self._cancel(job)
            raise
        finally:
            self._jobs.discard(job)
        return job.result() if has_run else job.run_alone()

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> None:
        """For one that deals with its own errors. They start in the order of these calls."""
        self._spawned.add(done := asyncio.run_coroutine_threadsafe(coroutine, self._loop))
        done.add_done_callback(self._spawned.discard)

    def close(self, seconds: float) -> None:
        self._is_closing = True
        self._loop.call_soon_threadsafe(self._loop.stop)
        self._thread.join(seconds)

    def _see_through(self, job: _Job) -> bool:
        """False if the loop is blocked by code that may be waiting for this very job."""
        asked = time.monotonic()
        self._loop.call_soon_threadsafe(job.start)
        self._loop.call_soon_threadsafe(self._answer)
        while not job.is_done and self._thread.is_alive():
            job.nap()
            if (silence := time.monotonic() - asked) < _BLOCKED_SECONDS:
                continue
            if self._answered > asked and job.task is not None:
                asked = time.monotonic()
                self._loop.call_soon_threadsafe(self._answer)
            elif any(each.may_wait_for_tasks for each in list(self._jobs) if each is not job):
                if job.claim.acquire(blocking=False):
                    return False
                if silence > _WARNING_SECONDS and not self._has_warned:
                    self._has_warned = True
                    logging.getLogger("tidemill.worker").warning(_BLOCKED)
        return True

    def _answer(self) -> None:
        self._answered = time.monotonic()

    def _cancel(self, job: _Job) -> None:
        def cancel() -> None:
            assert job.task is not None
            heard.append(job.task.cancel())

        def is_blocking() -> bool:
            return not heard and asyncio.current_task(self._loop) is job.task

        if job.claim.acquire(blocking=False):
            job.coroutine.close()
            return
        heard, was_interrupted = list[bool](), False
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            self._loop.call_soon_threadsafe(cancel)
        while not job.is_done and self._thread.is_alive():
            job.nap()
            if not was_interrupted and job.task is not None and is_blocking():
                was_interrupted = True
                interrupt(self._thread.ident or 0, is_blocking, current.slot.doubt)

    def _serve(self) -> None:
        current.of_thread = TaskPlace(self._worker)
        with asyncio.Runner(loop_factory=lambda: self._loop):  # It cancels what is left.
            asyncio.set_event_loop(self._loop)
            while not self._is_closing:  # Whatever a coroutine does to stop it.
                with contextlib.suppress(BaseException), forks.ChildrenExit():
                    self._loop.run_forever()
