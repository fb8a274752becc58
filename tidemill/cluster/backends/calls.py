"""Calling a back end's methods from the event loop, and checking what they return."""

import asyncio
import concurrent.futures
import errno
import inspect
import queue
import threading
from collections.abc import Awaitable, Callable, Sequence
from typing import TypeVar

from tidemill.cluster.backends.interface import JobBackend, JobRequest, alive_in
from tidemill.cluster.core.job_status import JobDeferred, JobPhase, JobRefused, JobStatus
from tidemill.config.errors import ConfigError

T = TypeVar("T")
_SHORTAGES = (errno.EMFILE, errno.ENFILE, errno.ENOMEM, errno.EAGAIN)  # Of this machine, for now.


class CommandThread:
    """Started early and not a pool's, since jobs must be cancellable as the interpreter exits."""

    def __init__(self, name: str) -> None:
        self._calls: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._serve, name=f"tidemill-{name}", daemon=True)
        self._thread.start()

    async def run(self, function: Callable[[], T]) -> T:
        outcome: concurrent.futures.Future[T] = concurrent.futures.Future()
        outcome.set_running_or_notify_cancel()

        def call() -> None:
            try:
                outcome.set_result(function())
            except (StopIteration, SystemExit) as error:  # A loop's future cannot carry these.
                outcome.set_exception(RuntimeError(f"it raised {error!r}"))
            except Exception as error:
                outcome.set_exception(error)

        self._calls.put(call)
        return await asyncio.wrap_future(outcome)

    def close(self) -> None:
        self._calls.put(None)
        self._thread.join(0.05)  # A command that hangs is left to its time limit.

    def _serve(self) -> None:
        while call := self._calls.get():
            call()


class BackendCalls:
    def __init__(self, backend: JobBackend, may_block: bool) -> None:
        """One thread for each kind of call, so that a slow poll delays no cancellation."""
        self._backend = backend
        kinds = ("submit", "poll", "cancel") if may_block else ()
        self._threads = {kind: CommandThread(kind) for kind in kinds}

    async def submit(self, prepare: Callable[[], JobRequest]) -> list[str]:
        try:
            request = await self._call("submit", prepare)
            answer = await self._call("submit", lambda: self._backend.submit(request))
        except (ConnectionError, TimeoutError):
            raise
        except (OSError, ConfigError, NotImplementedError) as error:  # No job came of these.
            if getattr(error, "errno", None) in _SHORTAGES:
                raise JobDeferred(str(error)) from None
            raise JobRefused(str(error)) from None
        ids = list(answer) if isinstance(answer, (list, tuple)) else [answer]
        if len(ids) != len(request.seats) or not all(isinstance(e, str) and e for e in ids):
            raise JobRefused(
                f"{self._name}.submit must return the job's id as text, not {answer!r}."
            )
        return list(map(str, ids))

    async def poll(self, expected: Sequence[str]) -> list[JobStatus]:
        statuses = list(await self._call("poll", lambda: self._backend.poll(expected)))
        for each in statuses:
            if not isinstance(each, JobStatus):
                raise TypeError(f"{self._name}.poll must return a list of JobStatus, not {each!r}.")
        return statuses

    async def cancel(self, ids: Sequence[str]) -> None:
        await self._call("cancel", lambda: self._backend.cancel(ids))

    async def log(self, job_id: str) -> str | None:
        return await self._call("submit", lambda: self._backend.log(job_id))

    async def cancel_all_of(self, folder: str) -> list[str]:
        """Returns the jobs of which it cannot be told whose they are."""
        statuses = await self.poll(())
        if alive := alive_in(folder, statuses):
            await self.cancel(alive)
        return [
            each.id for each in statuses if not each.script and each.phase is not JobPhase.ENDED
        ]

    def close(self) -> None:
        self._backend.close()
        for thread in self._threads.values():
            thread.close()

    @property
    def _name(self) -> str:
        return type(self._backend).__name__

    async def _call(self, kind: str, call: Callable[[], T | Awaitable[T]]) -> T:
        result = await self._threads[kind].run(call) if self._threads else call()
        return await result if inspect.isawaitable(result) else result
