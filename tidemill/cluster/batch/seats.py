"""The entries of a batch cluster's ``workers``."""

import dataclasses
from collections.abc import Hashable
from typing import Any

from tidemill.cluster.core.job_table import Job, JobTable
from tidemill.cluster.options.request import Request
from tidemill.model.shape import WorkerShape


class BatchSeat:
    """Shows whichever job fills one seat of the plan."""

    def __init__(self, name: Hashable, table: JobTable) -> None:
        self.name = name
        self._table = table

    @staticmethod
    def _shape_of(options: dict[str, Any]) -> WorkerShape:
        request: Request = options["request"]
        resources = {"walltime": request.expected.seconds, **request.shape.resources}
        return dataclasses.replace(request.shape, resources=resources)

    @property
    def job_id(self) -> str | None:
        return job.id if (job := self._job) else None

    @property
    def state(self) -> str:
        """In the batch system's words, or "UNSUBMITTED"."""
        return job.state if (job := self._job) else "UNSUBMITTED"

    @property
    def reason(self) -> str:
        return job.reason if (job := self._job) else ""

    @property
    def _job(self) -> Job | None:
        jobs = [job for job in list(self._table.jobs.values()) if job.seat.name == self.name]
        return min(jobs, key=lambda job: job.spent, default=None)

    def __repr__(self) -> str:
        return f"<Job {self.job_id or self.name}: {self.state} {self.reason}".strip() + ">"
