"""Objects in this process as a back end: a job is an instance of its specification's class."""

import asyncio
import contextlib
import inspect
import itertools
import logging
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from tidemill.cluster.backends.interface import JobBackend, JobRequest
from tidemill.cluster.core.job_status import EndCause, JobPhase, JobStatus
from tidemill.cluster.core.job_table import JobTable
from tidemill.cluster.core.plan import Seat
from tidemill.cluster.specs import class_of
from tidemill.protocol.failures import summarize
from tidemill.runtime.background import Background
from tidemill.scheduler.live_port import LivePort

# How long the scheduler may take to notice that the workers of an ended job have gone.
_DEPARTURE_SECONDS = 2.0


class InstanceBackend(JobBackend):
    def __init__(self, port: LivePort, table: JobTable, on_change: Callable[[], None]) -> None:
        self.instances: dict[Hashable, Any] = {}  # The users' own objects, by seat.
        self.errors: dict[str, Exception] = {}  # Why each pool's last job did not start.
        self._on_change = on_change
        self._port, self._table = port, table
        self._statuses: dict[str, JobStatus] = {}
        self._lives: dict[str, asyncio.Task[None]] = {}
        self._closing: set[str] = set()
        self._ids = itertools.count()
        self._background = Background(logging.getLogger("tidemill.cluster"))

    async def submit(self, request: JobRequest) -> list[str]:
        seats = {job.seat.name: job.seat for job in self._table.jobs.values()}
        ids = [str(next(self._ids)) for _ in request.seats]
        for job_id, name in zip(ids, request.seats, strict=True):
            self._lives[job_id] = self._background.spawn(self._live(job_id, seats[name]))
            self._report(JobStatus(job_id, JobPhase.UNKNOWN, "STARTING"))
        return ids

    async def poll(self, expected: Sequence[str]) -> list[JobStatus]:
        known = {job.id for job in self._table.jobs.values()} | self._lives.keys()
        self._statuses = {key: each for key, each in self._statuses.items() if key in known}
        return list(self._statuses.values())

    async def cancel(self, ids: Sequence[str]) -> None:
        await asyncio.sleep(0)  # A task that is cancelled before its first step would not clean up.
        lives = {job_id: self._lives[job_id] for job_id in ids if job_id in self._lives}
        for job_id in lives.keys() - self._closing:
            self._closing.add(job_id)
            lives[job_id].cancel()
        if lives:
            await asyncio.wait(lives.values())

    async def _live(self, job_id: str, seat: Seat) -> None:
        """A job's whole life. Cancelling it is how the job is ended."""
        instance, fault = None, ""
        try:
            options = {**seat.spec.get("options", {}), "name": seat.name}
            instance = class_of(seat.spec)(self._port.address, **options)
            self.instances[seat.name] = instance
            await instance
            self._report(JobStatus(job_id, JobPhase.RUNNING))
            await (instance.finished() if hasattr(instance, "finished") else asyncio.Future())
            fault = str(getattr(instance, "_fault", ""))
        except Exception as error:
            self.errors[seat.pool], fault = error, summarize(error)
        finally:
            self._closing.add(job_id)
            try:
                if instance is not None and inspect.isawaitable(closing := instance.close()):
                    await closing
                with contextlib.suppress(TimeoutError):  # Their names must be free again.
                    await asyncio.wait_for(self._port.until_gone(seat.workers), _DEPARTURE_SECONDS)
            finally:
                self.instances.pop(seat.name, None)
                del self._lives[job_id]
                self._closing.remove(job_id)
                state, cause = (
                    ("FAILED", EndCause.ITSELF) if fault else ("COMPLETED", EndCause.OUTSIDE)
                )
                self._report(JobStatus(job_id, JobPhase.ENDED, state, fault, cause=cause))

    def _report(self, status: JobStatus) -> None:
        self._statuses[status.id] = status
        self._on_change()
