"""All that a cluster may see of its scheduler, and do to it. No I/O and no clock.

The scheduler tells its cluster of *events* and obeys its *commands*. In between, the cluster may
read a ``SchedulerView``. It never changes the workers, nodes and stages that it finds there.
"""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol, TypeAlias

from tidemill.model.resources import Needs, Offer
from tidemill.protocol.connections.node import Death
from tidemill.scheduler.core import demand
from tidemill.scheduler.core.deadlines import Deadline, Quotas
from tidemill.scheduler.core.demand import round_up
from tidemill.scheduler.core.durations import Kind
from tidemill.scheduler.core.entities import Constraint, Node, WorkerState
from tidemill.scheduler.core.expiry import cut_off
from tidemill.scheduler.core.lifetimes import JobTerms, hand_over_seconds
from tidemill.scheduler.core.stages import Outlook, Stage
from tidemill.scheduler.core.state import Membership, Rules, SchedulerState
from tidemill.scheduler.core.supply import Member, Reach, reason_to_wait
from tidemill.scheduler.core.trace import Traced

__all__ = [
    "Deadline",
    "JobTerms",
    "Member",
    "Membership",
    "Node",
    "Reach",
    "Stage",
    "Traced",
    "WorkerState",
    "round_up",
]


class NodeJoined(NamedTuple):
    node: Node


class NodeLeft(NamedTuple):
    node: Node
    in_order: bool  # All its workers had left before it.
    was_silent: bool = False  # The scheduler hung up on it.


class ImportsTimed(NamedTuple):
    worker: WorkerState


class DemandChanged:
    """Tasks have joined a queue."""


class DeadlineOpened(NamedTuple):
    deadline: Deadline


class DeadlineProgressed:
    """A task with a deadline has ended."""


SchedulerEvent: TypeAlias = (
    Membership
    | NodeJoined
    | NodeLeft
    | ImportsTimed
    | DemandChanged
    | DeadlineOpened
    | DeadlineProgressed
)


class SetSupply(NamedTuple):
    """What workers the scheduler can count on. ``Supply`` explains the fields."""

    offers: Sequence[Offer] | None
    healthy: Sequence[Offer]
    breakdown: str
    expected: int
    members: Mapping[Hashable, Member]
    reach: Reach | None
    pool_offers: Sequence[Offer]
    hoped_for: Sequence[Offer] = ()


class Retire(NamedTuple):
    """These workers leave together."""

    workers: Sequence[WorkerState]
    force: bool = False  # Even if their results have nowhere to go.
    at_once: bool = False  # Even in the middle of a task.


class UpdateJob(NamedTuple):
    token: str
    terms: JobTerms


class EndJob(NamedTuple):
    """The batch system's verdict. The job's nodes are given up, if they are still there."""

    token: str
    reason: str
    is_out_of_time: bool
    blames_tasks: bool
    for_memory: bool


class TurnAway(NamedTuple):
    node: Node


class SetQuotas(NamedTuple):
    quotas: Mapping[Deadline, Quotas]


class SetOutlooks(NamedTuple):
    outlooks: Mapping[Stage, Outlook]


class SetRemembered(NamedTuple):
    seconds: Mapping[tuple[str, str], float]  # Of each kind, by its name and version.


class ForgetDeadline(NamedTuple):
    deadline: Deadline


class Notify(NamedTuple):
    """Tell the users."""

    text: str
    once: bool = True


class Log(NamedTuple):
    name: Hashable
    text: str
    job: str = ""  # If this job has lost running tasks, it is a warning.


class RecordDecision(NamedTuple):
    pool: str
    before: int
    after: int
    reason: str


StateCommand: TypeAlias = (
    SetSupply
    | Retire
    | UpdateJob
    | EndJob
    | SetQuotas
    | SetOutlooks
    | SetRemembered
    | ForgetDeadline
)
Command: TypeAlias = StateCommand | TurnAway | Notify | Log | RecordDecision


def apply(state: SchedulerState, command: StateCommand, now: float) -> None:
    """Settle afterwards. After ``EndJob``, also hang up on the job's nodes."""
    state.lifetimes.now = now
    match command:
        case SetSupply(offers, healthy, breakdown):
            supply = state.supply
            supply.expected, supply.members = command.expected, command.members
            supply.reach, supply.hoped_for = command.reach, command.hoped_for
            state.stages.divide_by(command.pool_offers)
            if (offers, breakdown, healthy) != (supply.offers, supply.breakdown, supply.healthy):
                state.set_supply(offers, breakdown, healthy)
        case Retire(workers, force, at_once):
            if present := [each for each in workers if each.address in state.roster.workers]:
                state.retire(present, force=force, wait=not at_once, grace=0)
        case UpdateJob(token, terms):
            state.update_job(token, terms)
        case EndJob(token, reason):
            for node in state.nodes_of(token) if command.is_out_of_time else ():
                if node in state.lifetimes.of:
                    cut_off(state, node)
            death = Death(reason, for_memory=command.for_memory)
            state.end_job(token, death if command.blames_tasks else None)
        case SetQuotas(quotas):
            for deadline in state.deadlines.of.values():
                deadline.quotas = quotas.get(deadline, {})
            state.placement.look_afresh()
        case SetOutlooks(outlooks):
            state.placement.expect(outlooks)
        case SetRemembered(seconds):
            state.durations.remembered = seconds
        case ForgetDeadline(deadline):
            state.deadlines.forget(deadline)


class Activity(NamedTuple):
    is_busy: bool
    runs_started: int  # Changes whenever it is given a task.
    is_pinned: bool  # It holds actors, or results that have nowhere else to go.


class SchedulerView:
    """Without a state, it is that of a scheduler with no tasks and no workers."""

    def __init__(
        self, state: SchedulerState | None = None, memory_target: float | None = None
    ) -> None:
        self._state = state = state or SchedulerState(Rules())
        self._memory_target = memory_target
        self.stages, self.trace = state.stages, state.runs.trace
        self.unknown_seconds = state.durations.unknown
        self.workers: Mapping[Hashable, WorkerState] = state.roster.by_name
        self.deadlines: Mapping[float, Deadline] = state.deadlines.of

    @property
    def finished(self) -> int:
        return self._state.runs.finished

    @property
    def kinds(self) -> Iterable[Kind]:
        return self._state.durations.kinds

    @property
    def has_work(self) -> bool:
        return bool(self.stages.active or self._state.supply.awaited)

    @property
    def is_held(self) -> bool:
        """Whether no task may start for now, so that idle workers are no sign of too many."""
        return bool(self._state.holds)

    @property
    def breakdown(self) -> str:
        """As last set, until a worker arrives."""
        return self._state.supply.breakdown

    def activity(self, worker: WorkerState, is_own: Callable[[Needs], bool] | None) -> Activity:
        """Tasks that fail ``is_own`` do not count."""
        state = self._state
        is_pinned = (
            bool(worker.held)
            or worker.actors > 0
            or worker in state.whereabouts.promises
            or (bool(worker.node.nbytes) and not state.retirements.can_hand_over(worker))
        )
        if is_own is None:
            return Activity(worker.is_busy, worker.runs_started, is_pinned)
        runs = worker.runs().items() if worker.live_runs else ()
        runs_own = any(task.run == run and is_own(task.stage.needs) for run, task in runs)
        return Activity(worker.lent > 0 or runs_own, 0, is_pinned)

    def running(self) -> Counter[Stage]:
        """How many tasks of each stage are at work. It visits every slot."""
        workers = self._state.roster.workers.values()
        return Counter(task.stage for worker in workers for task in worker.tasks_at_work())

    def waiting_for_absent_workers(self, counts: Callable[[Needs], bool] | None) -> int:
        """How many tasks may only run on workers that they name and that are not here."""
        roster, queues = self._state.roster, self._state.placement.queues.values()
        stuck = (each for each in queues if roster.restricted_to(each.constraint) == [])
        return sum(each.count for each in stuck if counts is None or counts(each.constraint.needs))

    def has_worker_for(self, needs: Needs) -> bool:
        return not reason_to_wait(Constraint(needs), self._state.roster)

    def hand_over_seconds(self, node: Node) -> float:
        return hand_over_seconds(node)

    def base_target(
        self, now: float, seconds: float, threads: float, counts: Callable[[Needs], bool] | None
    ) -> int:
        """The base rule. If all tasks count, the workers at hand stand for new ones."""
        roster = self._state.roster
        if counts is None and roster.workers:
            threads = roster.threads / len(roster.workers)
        return demand.workers_wanted(self._state, now, seconds, threads, counts)

    def with_room_in_memory(self, wanted: int) -> int:
        return wanted and max(wanted, demand.workers_for_memory(self._state, self._memory_target))


class Standing(NamedTuple):
    wanted: int
    requested: int
    core_seconds: float


class Ceiling(NamedTuple):
    """A pool that has all the workers that its maximum allows, and work for more."""

    pool: str  # Empty for the main one.
    maximum: int
    wanted: int


class JobWaits(NamedTuple):
    """How long the latest jobs took to bring their workers, in seconds for all together."""

    jobs: int = 0
    queued: float = 0.0
    starting: float = 0.0
    unexplained: float = 0.0  # Of these, what the batch system has not said to be either.


class Provider(Protocol):
    """What a scheduler asks of the cluster that brings it its workers."""

    def explain(self, needs: Needs | None) -> str:
        """The pools that are to run such tasks, or all of them."""

    def explain_lack(self, needs: Needs) -> str:
        """Why it has brought no worker for such tasks, to follow "because". It may not know."""

    def explain_deadline(self, deadline: Deadline) -> str: ...

    def main_pool(self) -> tuple[float, Callable[[Needs], bool] | None]:
        """The threads of its workers, and which tasks are its own unless all are."""

    def free_disk(self) -> float:
        """On the one node of a local cluster."""

    def standing(self) -> Standing: ...

    def ceiling(self) -> Ceiling | None: ...

    def is_elastic(self) -> bool:
        """Whether it would have several workers if there were work for them."""

    def job_waits(self) -> JobWaits: ...

    def summary(self) -> dict[str, Any]:
        """Its ``title``, ``explanation`` and ``pools``."""

    def jobs(self) -> list[dict[str, Any]]: ...
