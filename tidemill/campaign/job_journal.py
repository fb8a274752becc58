"""Keeps the journal's jobs in step with the provisioner's."""

import math

from tidemill.cluster.core.adoption import Adopt, SavedJob, saved
from tidemill.cluster.core.job_table import Job, JobTable, billed
from tidemill.scheduler.keeping import schema
from tidemill.scheduler.keeping.journal import Journal

_TIME_STEP_SECONDS = 20.0  # A job's times are written again only when they have moved this far.


class JobJournal:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        rows = journal.rows("SELECT record FROM jobs WHERE NOT has_ended ORDER BY rowid")
        self.unended = [SavedJob(*schema.unpack(record)) for (record,) in rows]
        self._written: dict[str, tuple[Job, object, object]] = {}
        self._is_behind = False

    @property
    def with_workers(self) -> set[str]:
        return {job.token for job in self.unended if job.has_nodes}

    def adoption(
        self, generation: int, unix_time: float, patience: float, are_outdated: bool
    ) -> Adopt:
        spent = "SELECT pool, total(core_seconds) FROM jobs WHERE has_ended GROUP BY pool"
        jobs = sorted(self.unended, key=lambda job: job.submitted)
        return Adopt(
            jobs, dict(self._journal.rows(spent)), generation, unix_time, patience, are_outdated
        )

    def follow(self, table: JobTable, now: float, unix_time: float) -> None:
        """Call after each event, before its instructions: no job may exist that is not written."""
        for token in self._written.keys() - table.jobs.keys():
            self._put(self._written.pop(token)[0], True, now, unix_time)
        for token, job in table.jobs.items():
            facts = (job.id, job.is_up, job.spent, bool(job.nodes))
            ends = job.ends if job.ends and job.ends < math.inf else 0.0
            times = (now // _TIME_STEP_SECONDS if job.is_up else 0, ends // _TIME_STEP_SECONDS)
            details = (job.state, job.not_started_at // _TIME_STEP_SECONDS, times)
            if (before := self._written.get(token)) != (job, facts, details):
                self._is_behind |= before is None or before[1] != facts
                self._written[token] = (job, facts, details)
                self._put(job, False, now, unix_time)
        if self._is_behind:
            self._journal.commit_jobs()
            self._is_behind = False

    def _put(self, job: Job, has_ended: bool, now: float, unix_time: float) -> None:
        record = schema.pack(saved(job, unix_time - now))
        row = (job.token, job.id, job.seat.pool, has_ended, billed(job, now), record)
        self._journal.add(schema.PUT_JOB, *row)
