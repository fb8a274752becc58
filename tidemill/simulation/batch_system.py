"""A batch system on the virtual clock, as a back end."""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tidemill.cluster.core.job_status import EndCause, JobPhase, JobStatus
from tidemill.cluster.core.job_table import Job, Submit
from tidemill.model.resources import Offer
from tidemill.scheduler.port import Node
from tidemill.simulation.cluster import SimulatedCluster


@dataclass(frozen=True)
class Partition:
    """A pool's jobs, each of which has one single-threaded worker for each core."""

    cores: int = 4
    most_jobs: int = 16
    queue_wait: float = 0.0
    launch: float = 1.0  # From a job's start, when its billing begins, to its workers' arrival.
    walltime: float = math.inf
    resources: Offer = field(default_factory=dict)
    is_local: bool = False  # A local cluster expects no wait until it has measured one.


@dataclass(eq=False)
class Allocation:
    id: str
    job: Job
    partition: Partition
    submitted: float
    after: list["Allocation"]
    started: float | None = None
    ended: float | None = None
    node: Node | None = None

    def core_seconds(self, until: float) -> float:
        end = until if self.ended is None else min(until, self.ended)
        return 0.0 if self.started is None else self.partition.cores * max(0.0, end - self.started)

    def status(self, now: float) -> JobStatus:
        script, index = self.job.script, self.job.index
        if self.started is None:
            return JobStatus(self.id, JobPhase.PENDING, "", "Priority", script=script, index=index)
        used, limit = now - self.started, self.partition.walltime
        return JobStatus(
            self.id, JobPhase.RUNNING, "", "", limit - used, limit, used, script, index
        )


class BatchSystem:
    def __init__(self, cluster: SimulatedCluster, on_change: Callable[[], None]) -> None:
        self._cluster, self._clock, self._on_change = cluster, cluster.clock, on_change
        self.history: list[Allocation] = []
        self.alive: dict[str, Allocation] = {}
        self._verdicts: list[JobStatus] = []  # Each is given once.
        self._ids = itertools.count()

    def submit(self, submission: Submit) -> list[str]:
        after = [self.alive[each] for each in submission.after if each in self.alive]
        return [self._queue(job, after) for job in submission.jobs]

    def poll(self) -> list[JobStatus]:
        verdicts, self._verdicts = self._verdicts, []
        return [*verdicts, *(each.status(self._clock.now) for each in self.alive.values())]

    def cancel(self, ids: Sequence[str]) -> None:
        for allocation in filter(None, map(self.alive.get, ids)):
            self.end(allocation, EndCause.OUTSIDE)

    def end_job_of(self, node: Node) -> None:
        """Its supervisor has exited."""
        for each in [each for each in self.alive.values() if each.node is node]:
            self.end(each, EndCause.ITSELF)

    def end(self, allocation: Allocation, cause: EndCause) -> None:
        if self.alive.pop(allocation.id, None) is None:
            return
        allocation.ended, job = self._clock.now, allocation.job
        verdict = JobStatus(
            allocation.id, JobPhase.ENDED, script=job.script, index=job.index, cause=cause
        )

        def conclude() -> None:
            self._verdicts.append(verdict)
            for waiting in [each for each in self.alive.values() if allocation in each.after]:
                self._start(waiting)
            self._on_change()

        if allocation.node is None:
            conclude()
        else:
            self._cluster.kill_node(allocation.node, then=conclude)

    def _queue(self, job: Job, after: list[Allocation]) -> str:
        partition: Partition = job.seat.spec["partition"]
        allocation = Allocation(str(next(self._ids)), job, partition, self._clock.now, after)
        self.alive[allocation.id] = allocation
        self.history.append(allocation)
        if partition.queue_wait < math.inf:
            self._clock.after(partition.queue_wait, lambda: self._start(allocation))
        return allocation.id

    def _start(self, allocation: Allocation) -> None:
        partition, now = allocation.partition, self._clock.now
        is_due = now >= allocation.submitted + partition.queue_wait
        is_waiting = allocation.id in self.alive and allocation.started is None
        if is_due and is_waiting and all(each.ended is not None for each in allocation.after):
            allocation.started, allocation.after = now, []
            self._clock.after(partition.launch, lambda: self._connect(allocation))
            if partition.walltime < math.inf:
                self._clock.after(partition.walltime, lambda: self.end(allocation, EndCause.TIME))

    def _connect(self, allocation: Allocation) -> None:
        if allocation.id in self.alive:
            job, partition = allocation.job, allocation.partition
            allocation.node = self._cluster.connect_node(job.token)
            if allocation.id in self.alive and job.nodes:
                resources = {"walltime": partition.walltime, **partition.resources}
                self._cluster.add_workers(allocation.node, job.seat.workers, 1, resources)
                self._on_change()
            else:  # It was turned away.
                self.end(allocation, EndCause.ITSELF)
