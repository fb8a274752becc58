"""A batch system on the virtual clock, as a back end."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tidemill.cluster.core.job_status import EndCause, JobPhase, JobStatus
from tidemill.cluster.core.job_table import Job, Submit
from tidemill.model.resources import Offer
from tidemill.scheduler.port import Node
from tidemill.simulation.cluster import SimulatedCluster
from tidemill.simulation.machine import Claim, Machine
from tidemill.workflows.swf import QueueLog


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
    min_cores: int | None = None
    # Other users' jobs, which ours join after their ``queue_wait``, and how far into them that is.
    queue_log: QueueLog | None = None
    queue_start: float = 0.0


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
    claim: Claim | None = None

    @property
    def cores(self) -> int:
        return len(self.job.seat.workers)

    @property
    def walltime(self) -> float:
        return self.job.walltime or self.partition.walltime

    def core_seconds(self, until: float) -> float:
        end = until if self.ended is None else min(until, self.ended)
        return 0.0 if self.started is None else self.cores * max(0.0, end - self.started)

    def status(self, now: float, starts_in: float | None = None) -> JobStatus:
        script, index = self.job.script, self.job.index
        if self.started is None:
            return JobStatus(
                self.id,
                JobPhase.PENDING,
                "",
                "Priority",
                script=script,
                index=index,
                seconds_to_start=starts_in,
            )
        used, limit = now - self.started, self.walltime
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
        self._machines: dict[str, Machine] = {}  # Of the pools that have a queue log.

    def submit(self, submission: Submit) -> list[str]:
        after = [self.alive[each] for each in submission.after if each in self.alive]
        return [self._queue(job, after) for job in submission.jobs]

    def poll(self) -> list[JobStatus]:
        verdicts, self._verdicts = self._verdicts, []
        starts: dict[Claim | None, float] = {}
        for machine in self._machines.values():
            starts.update((c, s) for c, s in machine.estimates().items() if s < math.inf)
        alive = (
            each.status(self._clock.now, starts.get(each.claim)) for each in self.alive.values()
        )
        return [*verdicts, *alive]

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
        if allocation.claim is not None:
            self._machines[job.seat.pool].release(allocation.claim)
        verdict = JobStatus(
            allocation.id, JobPhase.ENDED, script=job.script, index=job.index, cause=cause
        )

        def conclude() -> None:
            self._verdicts.append(verdict)
            for waiting in [each for each in self.alive.values() if allocation in each.after]:
                self._make_eligible(waiting)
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
            self._clock.after(partition.queue_wait, lambda: self._make_eligible(allocation))
        return allocation.id

    def _make_eligible(self, allocation: Allocation) -> None:
        partition, now = allocation.partition, self._clock.now
        is_due = now >= allocation.submitted + partition.queue_wait
        is_waiting = (
            allocation.id in self.alive and allocation.started is None and not allocation.claim
        )
        if not (is_due and is_waiting and all(each.ended is not None for each in allocation.after)):
            return
        if partition.queue_log is None:
            self._start(allocation)
            return
        pool, start = allocation.job.seat.pool, functools.partial(self._start, allocation)
        if pool not in self._machines:
            self._machines[pool] = Machine(partition.queue_log, partition.queue_start, self._clock)
        allocation.claim = Claim(allocation.cores, allocation.walltime, on_start=start)
        self._machines[pool].submit(allocation.claim)

    def _start(self, allocation: Allocation) -> None:
        if allocation.id in self.alive:
            allocation.started, allocation.after = self._clock.now, []
            self._clock.after(allocation.partition.launch, lambda: self._connect(allocation))
            if allocation.walltime < math.inf:
                self._clock.after(allocation.walltime, lambda: self.end(allocation, EndCause.TIME))

    def _connect(self, allocation: Allocation) -> None:
        if allocation.id in self.alive:
            job, partition = allocation.job, allocation.partition
            allocation.node = self._cluster.connect_node(job.token)
            if allocation.id in self.alive and job.nodes:
                resources = {"walltime": partition.walltime, **partition.resources}
                self._cluster.add_workers(
                    allocation.node,
                    job.seat.workers,
                    1,
                    resources,
                    memory=allocation.cores / partition.cores,
                )
                self._on_change()
            else:  # It was turned away.
                self.end(allocation, EndCause.ITSELF)
