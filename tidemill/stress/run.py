"""One run of the test: start the work, watch Slurm, and leave no job."""

import logging
import subprocess
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from tidemill.config.units import format_duration
from tidemill.model.wording import counted
from tidemill.runtime.scratch import Scratch
from tidemill.stress.census import Census
from tidemill.stress.direct import Direct
from tidemill.stress.pilots import Pilots
from tidemill.stress.site import Site
from tidemill.stress.slurm import Job, Slurm
from tidemill.stress.verdict import Plan, Record, Sample, errors_in
from tidemill.stress.work import Folder, Work

_REPEAT_SECONDS = 30.0
_FAULTS = (OSError, RuntimeError, subprocess.SubprocessError)


class Run:
    """Building one reads the settings and Slurm's nodes, and submits nothing."""

    def __init__(self, plan: Plan, say: Callable[[str], None]) -> None:
        self._plan, self._say = plan, say
        self._site = site = Site()
        self._scratch = Scratch("stress", site.shared)
        self._folder = Folder(Path(self._scratch.path))
        self._slurm = Slurm(self._folder.path, site.timeout)
        self._partition = partition = self._slurm.partition(site.queue)
        if plan.nodes > len(partition.nodes):
            raise ValueError(
                f"The partition {partition.name} has {counted(len(partition.nodes), 'node')}, "
                f"not {plan.nodes}. Lower --nodes, or set jobqueue.slurm.queue to a larger one."
            )
        self._census = Census(partition.nodes, self._slurm.node_states())
        self._record = Record(plan, partition.name, partition.slots)
        self._began = time.monotonic()
        self._news, self._said_at = "", 0.0
        self._is_seen = False  # Whether Slurm answered the last time.

    def carry_out(self, stop: threading.Event) -> Record:
        record, work, own_log = self._record, self._make_work(), _Log()
        self._sample({}, {})
        logging.getLogger("tidemill").addHandler(own_log)
        try:
            work.start()
            self._watch(work, stop)
        except _FAULTS as error:
            record.cut_short = str(error)
        finally:
            try:
                work.close()
                if record.cut_short:
                    self._sample(self._slurm.jobs(), self._slurm.node_states())
            except _FAULTS as error:
                record.errors.append(f"Jobs may be left, so look at squeue. {error}")
            logging.getLogger("tidemill").removeHandler(own_log)
        record.seconds = self._now()
        record.gate_nodes, record.files = self._folder.nodes_at_gate(), self._folder.files()
        record.logs |= self._folder.read_logs()
        record.errors += [*own_log.errors, *errors_in(record.logs)]
        self._scratch.remove()
        return record

    def _make_work(self) -> Work:
        plan, site, partition = self._plan, self._site, self._partition

        def job_of(nodes: int, slots: int) -> dict[str, Any]:
            return site.arguments(partition, nodes, slots, plan.max_time, self._folder.logs)

        whole = job_of(plan.nodes, partition.slots)
        if not plan.is_direct:
            return Pilots(self._record, self._folder, whole, site.mpi_launcher)
        gate, piece = site.request(whole), site.request(job_of(1, 1))
        return Direct(self._record, self._folder, self._slurm, partition.nodes, gate, piece)

    def _watch(self, work: Work, stop: threading.Event) -> None:
        plan, record = self._plan, self._record
        while not self._step(work):
            end = plan.max_time
            if record.work_seconds is not None:
                end = min(end, record.work_seconds + plan.idle_time)
            if self._now() >= plan.max_time:
                limit = format_duration(plan.max_time)
                raise RuntimeError(f"--max-time of {limit} ran out, with {self._news}.")
            if self._now() >= end:
                if not self._is_seen:
                    raise RuntimeError(f"--idle-time ran out, with {self._news}.")
                return
            if stop.wait(min(self._site.poll_interval, end - self._now())):
                raise RuntimeError("The test was interrupted.")

    def _step(self, work: Work) -> bool:
        """Look once, and say whether the test is over."""
        record = self._record
        # Read before Slurm is asked, so that its answer shows the gate's nodes and every job.
        was_submitted, arrived = work.is_submitted(), self._folder.nodes_at_gate()
        try:
            jobs, states = self._slurm.jobs(), self._slurm.node_states()
        except OSError as error:  # A busy controller is a part of the test.
            self._is_seen = False
            self._tell(f"no answer from Slurm ({error})")
            return False
        self._is_seen = True
        if was_submitted and arrived >= self._plan.nodes and record.gate_seconds is None:
            self._folder.open_gate()
            record.gate_seconds = self._now()
        try:
            if work.update(jobs, was_submitted) and record.work_seconds is None:
                record.work_seconds = self._now()
        finally:
            self._sample(jobs, states)
        alive = [job.listing for job in jobs.values() if not job.has_ended]
        kinds = Counter(f"{job.state} {job.reason}".strip() for job in alive)
        queue = ", ".join(f"{count} {kind}" for kind, count in sorted(kinds.items())) or "no job"
        self._tell(
            f"{record.final_nodes} of {counted(self._plan.nodes, 'node')}, {arrived} at the gate, "
            f"{record.completed:,} of {record.expected:,} jobs done; in Slurm {queue}"
        )
        return record.work_seconds is not None and not record.final_nodes and not alive

    def _sample(self, jobs: Mapping[str, Job], states: Mapping[str, str]) -> None:
        held = {node for job in jobs.values() for node in job.nodes}
        nodes = self._census.count(held, states)
        self._record.samples.append(Sample(self._now(), nodes, len(held), self._record.completed))

    def _tell(self, news: str) -> None:
        now = self._now()
        if news != self._news or now - self._said_at >= _REPEAT_SECONDS:
            self._news, self._said_at = news, now
            self._say(f"{now:6.0f} s  {news}")

    def _now(self) -> float:
        return round(time.monotonic() - self._began, 2)


class _Log(logging.Handler):
    """Keeps the errors of the scheduler and the client."""

    def __init__(self) -> None:
        super().__init__(logging.ERROR)
        self.errors: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.errors.append(f"Tidemill: {record.getMessage()}")
