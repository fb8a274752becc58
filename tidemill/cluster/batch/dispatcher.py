"""Carries out a ledger's orders with a back end, and tells the ledger what came of them."""

import asyncio
import concurrent.futures
import contextlib
import itertools
import logging
import os
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from tidemill.cluster.backends import logs
from tidemill.cluster.backends.command_thread import CommandThread
from tidemill.cluster.backends.interface import (
    Doubtful,
    JobBackend,
    JobDeferred,
    JobRefused,
    TooMany,
)
from tidemill.cluster.core.job_table import Ending, JobTable, Orders, Submission
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.scripts import worker_command
from tidemill.config.errors import ConfigError
from tidemill.runtime.background import Background, GiveUp

logger = logging.getLogger("tidemill.cluster")

_LOG_TAIL_BYTES = 2000
_JOBS_REMEMBERED = 1000
_CLOSE_SECONDS = 120.0
_CLOSE_RETRY_SECONDS = 2.0


class Dispatcher:
    def __init__(
        self,
        backend: JobBackend,
        ledger: JobTable,
        requests: Mapping[str, Request],
        folder: Path,
        notify: Callable[[str], None],
        on_change: Callable[[Sequence[Ending]], None],
        give_up: GiveUp,
    ) -> None:
        self._backend = backend
        self._ledger = ledger
        self._requests = requests
        self._folder = folder
        self._notify = notify
        self._on_change = on_change
        # The ledger waits for word of each order, so it is stuck if one ends without.
        self._background = Background(logger, give_up)
        self._lanes = {name: CommandThread(name) for name in ("submit", "poll", "cancel")}
        self._numbers = itertools.count()
        self._in_flight: concurrent.futures.Future[list[str]] | None = None
        self._was_uncertain = False
        self.submitted: deque[tuple[Request, str]] = deque(maxlen=_JOBS_REMEMBERED)

    def obey(self, orders: Orders) -> None:
        if orders.submit is not None:
            self._background.spawn(self._submit(orders.submit))
        if orders.cancel:
            self._background.spawn(self._cancel(orders.cancel))
        if orders.poll:
            self._background.spawn(self._poll())

    async def close(self) -> None:
        """Leave no job, not even one whose submission is still on its way."""
        await self._background.close()
        ids = {job.id for job in self._ledger.jobs.values() if job.id} | self._ledger.strays
        if self._in_flight is not None:
            try:
                ids.update(await asyncio.wrap_future(self._in_flight))
            except Exception as error:
                self._was_uncertain |= not isinstance(error, (JobRefused, JobDeferred))
        deadline = time.monotonic() + _CLOSE_SECONDS
        while ids or self._was_uncertain:
            try:
                await self._lanes["cancel"].run(self._sweep, sorted(ids))
                break
            except Exception as error:
                if time.monotonic() > deadline:
                    logger.error("Cancel these jobs by hand: %s. %s", " ".join(sorted(ids)), error)
                    break
                self._notify(f"Still trying to cancel the cluster's jobs: {error}")
                await asyncio.sleep(_CLOSE_RETRY_SECONDS)
        self._ledger.jobs.clear()
        self._in_flight, self._was_uncertain = None, False
        self._backend.close()
        for lane in self._lanes.values():
            lane.close()

    def _sweep(self, ids: list[str]) -> None:
        if ids:
            self._backend.cancel(ids)
        if self._was_uncertain:
            self._backend.cancel_all_of(str(self._folder))

    @property
    def _prefix(self) -> str:
        return f"{self._folder}{os.sep}"

    async def _submit(self, submission: Submission) -> None:
        ledger, script = self._ledger, self._folder / f"job-{next(self._numbers)}.sh"
        for job in submission.jobs:
            job.script = str(script)
        self._in_flight = self._lanes["submit"].start(self._write_and_submit, submission, script)
        try:
            ledger.submitted(
                submission, await asyncio.wrap_future(self._in_flight), time.monotonic()
            )
        except JobRefused as error:
            ledger.not_submitted(submission, time.monotonic(), f"Its job was refused: {error}")
        except JobDeferred as error:
            ledger.not_submitted(submission, time.monotonic(), too_many=isinstance(error, TooMany))
            if str(error) and not (isinstance(error, TooMany) and len(submission.jobs) > 1):
                self._note_fault(submission, "A job could not be submitted", error)
        except Exception as error:
            self._was_uncertain = True
            ledger.submitted(submission, None, time.monotonic())
            self._note_fault(submission, "A submission got no clear answer", error)
        self._in_flight = None
        self._on_change(())

    def _note_fault(self, submission: Submission, what: str, error: Exception) -> None:
        self._ledger.pools[submission.pool].last_fault = f"{what}: {error}"
        self._notify(f"{what}, and will be tried again if no job came of it: {error}")
        if isinstance(error, Doubtful):
            self._ledger.doubt(submission.pool, str(error))

    def _write_and_submit(self, submission: Submission, script: Path) -> list[str]:
        request, tokens = self._requests[submission.pool], [job.token for job in submission.jobs]
        command = worker_command(request, self._folder / "scheduler.json", tokens)
        try:
            script.write_text(self._backend.script(request, command), errors="surrogateescape")
            Path(request.log_directory).mkdir(mode=0o700, parents=True, exist_ok=True)
            ids = self._backend.submit(request, script, len(tokens), submission.after)
        except (OSError, ConfigError) as error:
            raise JobRefused(str(error)) from None
        self.submitted.extend((request, job_id) for job_id in ids)
        return ids

    async def _cancel(self, ids: list[str]) -> None:
        succeeded = True
        try:
            await self._lanes["cancel"].run(self._backend.cancel, ids)
        except Exception as error:
            succeeded = False
            self._notify(f"Jobs could not be cancelled, and will be tried again: {error}")
        await self._conclude(self._ledger.cancelled(ids, succeeded, time.monotonic()))

    async def _poll(self) -> None:
        asked, listings = time.monotonic(), None
        try:
            expected = [job.id for job in self._ledger.jobs.values() if job.id and not job.nodes]
            listings = await self._lanes["poll"].run(self._backend.poll, expected)
        except Exception as error:
            self._notify(f"{self._backend.name} did not list the jobs; work goes on. {error}")
        await self._conclude(self._ledger.listed(listings, asked, time.monotonic(), self._prefix))

    async def _conclude(self, endings: Sequence[Ending]) -> None:
        for pool, job in {
            each.job.pool: each.job for each in endings if each.died_at_start
        }.items():
            health = self._ledger.pools[pool]
            health.explaining = True
            tail = await self._lanes["submit"].run(self._log_tail, self._requests[pool], job.id)
            why = f"{job.state}, {job.reason}" if job.reason else job.state
            report = f"Job {job.id} ended ({why}) before its workers connected. {tail}"
            health.explaining, health.last_fault = False, report
            if health.stopped:
                health.stopped = f"Its jobs keep ending at the start. {report}"
            else:
                self._notify(f"{report}\nIt will be replaced.")
        self._on_change(endings)

    def _log_tail(self, request: Request, job_id: str) -> str:
        with contextlib.suppress(Exception):
            if path := self._backend.log_of(request, job_id):
                text = logs.tail(path, _LOG_TAIL_BYTES).strip()
                return f"The end of its log:\n{text}" if text else "Its log is empty."
        return (
            f"It left no log. Check that the nodes can write {request.log_directory}, or set "
            "shared_temp_directory to a folder that they share with this machine."
        )
