"""A batch system on the virtual clock, driven by the real ledger."""

import functools
import itertools
import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from tidemill.cluster.backends.interface import EndCause, JobPhase, JobStatus
from tidemill.cluster.core.job_table import Job, JobTable, Limits, PoolRecord
from tidemill.model.resources import Offer
from tidemill.scheduler.core.entities import Node
from tidemill.scheduler.core.expiry import expire_nodes
from tidemill.simulation.cluster import SimulatedCluster

_NEVER_TOO_MANY = 10**9


@dataclass(frozen=True)
class Partition:
    """A pool's jobs, each of which has one single-threaded worker for each core."""

    cores: int = 4
    most_jobs: int = 16
    queue_wait: float = 0.0
    launch: float = (
        1.0  # From the start of a job, when its billing begins, to its workers' arrival.
    )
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


class BatchSystem:
    def __init__(
        self,
        cluster: SimulatedCluster,
        partitions: Mapping[str, Partition],
        on_change: Callable[[], None],
        on_arrival: Callable[[Job], None],
    ) -> None:
        self._cluster = cluster
        self._clock = cluster.clock
        self._partitions = partitions
        self._on_change = on_change
        self._on_arrival = on_arrival
        self.ledger = JobTable(
            Limits(submit_interval=0, cancel_interval=0, max_pending=_NEVER_TOO_MANY)
        )
        for pool, partition in partitions.items():
            self.ledger.pools[pool] = PoolRecord(
                partition.walltime, _NEVER_TOO_MANY, partition.cores
            )
        self.seats: dict[str, str] = {}
        self.history: list[Allocation] = []
        self.alive: dict[str, Allocation] = {}
        self._ids = itertools.count()
        self._worked_at = 0.0

    def workers_of(self, seat: str) -> tuple[str, ...]:
        return _names(seat, self._partitions[self.seats[seat]].cores)

    def step(self) -> None:
        """Bring the jobs in line with the seats."""
        state, ledger, now = self._cluster.state, self.ledger, self._clock.now
        self._worked_at = now if state.stages.active else self._worked_at
        while True:
            orders = ledger.plan(now, self.seats, idle_for=now - self._worked_at)
            if orders.submit:
                after = [
                    self.alive[each] for each in (orders.submit.after or "").split(":") if each
                ]
                ids = [self._submit(job, after) for job in orders.submit.jobs]
                ledger.submitted(orders.submit, ids, now)
            if orders.cancel:
                ledger.cancelled(orders.cancel, True, now)
                for job_id in orders.cancel:
                    self.end(self.alive[job_id], EndCause.OUTSIDE)
            if orders.poll:
                self._list()
            if not (orders.submit or orders.cancel):
                break
        for each in self.alive.values():
            if each.node and each.job.spent and each.node.staying:
                state.retire(list(each.node.workers), force=True)
        if state.lifetimes.of:
            self._cluster.settle()
            expire_nodes(state, now)
        self._cluster.settle()

    def end_emptied(self) -> None:
        for each in [each for each in self.alive.values() if each.node and not each.node.workers]:
            self.end(each, EndCause.ITSELF)

    def end(self, allocation: Allocation, blame: EndCause) -> None:
        if self.alive.pop(allocation.id, None) is None:
            return
        allocation.ended = now = self._clock.now
        if node := allocation.node:
            self._cluster.kill_node(node)
            self.ledger.disconnected(
                allocation.job, now, expired=node.expired, in_order=not node.workers
            )
        self._list(JobStatus(allocation.id, JobPhase.ENDED, blame=blame))
        for waiting in [each for each in self.alive.values() if allocation in each.after]:
            self._clock.after(0, functools.partial(self._start, waiting))
        self._on_change()

    def _submit(self, job: Job, after: list[Allocation]) -> str:
        partition = self._partitions[job.pool]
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
        partition, state = allocation.partition, self._cluster.state
        if allocation.id not in self.alive:
            return
        if self.ledger.connected(allocation.job.token) is None:
            self.end(allocation, EndCause.OUTSIDE)
            return
        self._list()
        names, ends = (
            _names(allocation.job.seat, partition.cores),
            self.ledger.end_of(allocation.job),
        )
        resources = {"walltime": partition.walltime, **partition.resources}
        allocation.node = self._cluster.add_node(names, resources=resources, ends=ends)[0].node
        if life := state.lifetimes.of.get(allocation.node):
            for moment in (
                self.ledger.renewal_of(allocation.job),
                life.last_task_ends,
                life.cut_off,
            ):
                self._clock.at(moment + 1e-6, self._on_change)
        self._on_arrival(allocation.job)

    def _list(self, *ended: JobStatus) -> None:
        now, listings = self._clock.now, list(ended)
        for each in self.alive.values():
            if each.started is None:
                listings.append(JobStatus(each.id, JobPhase.PENDING, "PENDING", "Priority"))
            else:
                used, limit = now - each.started, each.partition.walltime
                listings.append(
                    JobStatus(each.id, JobPhase.RUNNING, "RUNNING", "", limit - used, limit, used)
                )
        self.ledger.listed(listings, now, now, "/")


@functools.lru_cache(maxsize=4096)
def _names(seat: str, cores: int) -> tuple[str, ...]:
    return tuple(f"{seat}-{number}" for number in range(cores))
