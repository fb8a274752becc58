"""The PSI/J library as a back end."""

import math
import os
import re
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

from tidemill.cluster.backends import logs
from tidemill.cluster.backends.interface import JobBackend, JobRequest
from tidemill.cluster.core.job_status import JobDeferred, JobPhase, JobRefused, JobStatus
from tidemill.cluster.options.scripts import on_one_line
from tidemill.model.extras import require
from tidemill.runtime.patches import Patch

_PASSING = re.compile(r"connect|temporar|try again|timed out|would exceed|threshold", re.IGNORECASE)
_YEAR_SECONDS = 365 * 86400


class PsijBackend(JobBackend):
    def __init__(self, executor: str, launcher: str, folder: Path, poll_interval: float) -> None:
        psij = require("psij", "psij", "This cluster")
        from psij.executors.batch.batch_scheduler_executor import BatchSchedulerExecutorConfig

        self.name = executor
        self._psij: Any = psij
        self._launcher = launcher
        self._folder = folder
        seconds = max(1, math.ceil(poll_interval))
        config = BatchSchedulerExecutorConfig(work_directory=folder, queue_polling_interval=seconds)
        self._executor: Any = psij.JobExecutor.get_instance(executor, config=config)
        self._jobs: dict[str, Any] = {}
        self._logs: dict[str, Path] = {}

    def submit(self, request: JobRequest) -> str:
        psij, script = self._psij, Path(request.script)
        log = Path(request.log_directory, f"{self._folder.name}-{script.stem}.out")
        spec = psij.JobSpec(
            executable=_plain(str(script)),
            name=_plain(request.name),
            directory=_plain(os.getcwd()),
            stdout_path=log.with_suffix(".stdout"),
            stderr_path=log,
            launcher=self._launcher if request.nodes > 1 else "single",
            resources=psij.ResourceSpecV1(
                node_count=request.nodes,
                processes_per_node=1,
                cpu_cores_per_process=request.cores,
                memory=request.memory,
            ),
            attributes=psij.JobAttributes(
                duration=timedelta(seconds=min(request.walltime, _YEAR_SECONDS)),
                queue_name=_plain(request.queue) or None,
                account=_plain(request.account) or None,
                custom_attributes=dict(map(self._attribute, request.directives)),
            ),
        )
        _plain(str(log))
        job = psij.Job(spec)
        try:
            self._executor.submit(job)
        except (psij.SubmitException, psij.InvalidJobException) as error:
            raise (JobDeferred if _PASSING.search(str(error)) else JobRefused)(str(error)) from None
        job_id = str(job.native_id)
        self._jobs[job_id], self._logs[job_id] = job, log
        return job_id

    def poll(self, expected: Sequence[str] = ()) -> list[JobStatus]:
        """PSI/J also calls a job failed when its polls do. So ended jobs are only left out, which
        makes the job table cancel them before it replaces them."""
        states = {job_id: job.status.state for job_id, job in list(self._jobs.items())}
        active = self._psij.JobState.ACTIVE
        return [
            JobStatus(job_id, JobPhase.RUNNING if state == active else JobPhase.PENDING, str(state))
            for job_id, state in states.items()
            if not state.final
        ]

    def cancel(self, ids: Sequence[str]) -> None:
        for job_id in ids:
            job = self._jobs.get(job_id)
            if job is not None and job.status.state.final and self.name != "flux":
                job = self._psij.Job()  # PSI/J would not cancel a job that it believes ended.
                self._executor.attach(job, job_id)
            if job is not None and not job.status.state.final:
                self._executor.cancel(job)
            self._jobs.pop(job_id, None)

    def log(self, job_id: str) -> str | None:
        log = self._logs.get(job_id)
        return logs.tail(log) if log and log.exists() else None

    def close(self) -> None:
        from psij.executors.batch.batch_scheduler_executor import BatchSchedulerExecutor

        if isinstance(self._executor, BatchSchedulerExecutor):  # The others do not poll.
            Patch("psij:_queue_poll_thread.done", self._executor).replace(True)

    def _attribute(self, directive: str) -> tuple[str, str]:
        key, _, value = re.split(r"(=|\s+|$)", directive.strip().lstrip("-"), maxsplit=1)
        return f"{self.name}.{key}", value


def _plain(text: str) -> str:
    """PSI/J writes values into its scripts as they are."""
    if re.search(r"[\"'`$\\&<>;|]", on_one_line(text)):
        raise JobRefused(
            f"{text!r} holds a character that PSI/J cannot quote. Choose another value."
        )
    return text
