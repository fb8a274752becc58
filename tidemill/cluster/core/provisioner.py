"""Everything that a cluster decides. Events and the time go in, and instructions come out.

It owns the plan, the pools, the jobs, the budget and the deadlines. After each event, its driver
carries out the instructions, and sends a ``Tick`` at ``next_tick``.
"""

import contextlib
import math
from collections.abc import Callable, Hashable, Iterator, Sequence

from tidemill.adaptive import explanations
from tidemill.adaptive.arrivals import Arrivals
from tidemill.adaptive.limits.budget import Budget
from tidemill.adaptive.sizing.planner import Planner
from tidemill.adaptive.sizing.resize_rule import Grow, Shrink
from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.cluster.core.adoption import Adopt, adopt
from tidemill.cluster.core.costs import Accounts
from tidemill.cluster.core.deadlines import DeadlineController
from tidemill.cluster.core.events import (
    AddPool,
    AttachScaler,
    BackendEvent,
    DetachScaler,
    DropJobs,
    Event,
    Instruction,
    Refresh,
    Release,
    Remember,
    ReplacePlan,
    Revive,
    Scale,
    Started,
    Survey,
    Suspend,
    Tick,
    UserEvent,
    WakeControllers,
)
from tidemill.cluster.core.job_table import DIRECT, UNLIMITED, JobTable
from tidemill.cluster.core.jobs import Jobs
from tidemill.cluster.core.plan import JobShape, Plan, Spec
from tidemill.cluster.core.pools import Pools
from tidemill.cluster.core.reports import Reports
from tidemill.scheduler.port import (
    DeadlineOpened,
    DeadlineProgressed,
    DemandChanged,
    ImportsTimed,
    Membership,
    NodeJoined,
    NodeLeft,
    Notify,
    RecordDecision,
    Retire,
    SchedulerView,
    SetOutlooks,
    SetRemembered,
    SetSupply,
)

_REVIEW_SECONDS = 0.1  # While the jobs or the budget depend on the time.
_STRANDED_SECONDS = 5.0
_JOIN_SECONDS = 0.01  # Demand that comes this soon after a wake waits for one more.


class Provisioner:
    def __init__(
        self,
        view: SchedulerView,
        describe: Callable[[Spec], JobShape],
        table: JobTable | None = None,
        idle_timeout: float = math.inf,
    ) -> None:
        """Until it is ``Started`` it only keeps the plan, for whoever runs the jobs."""
        self.runs_jobs = table is not None
        self.table = table = table or JobTable(UNLIMITED, DIRECT)
        self.view, self.plan = view, Plan(describe)
        self.planner = Planner(view, Arrivals(table.traits.least_wait))
        self.pools = Pools(self.planner, self.plan, table)
        self.pools.add(AddPool(self.planner.main, None, dict))
        self.jobs = Jobs(table, self.plan, view, idle_timeout)
        self.accounts = Accounts(self.planner, table)
        self.deadlines = DeadlineController(self.planner, self.accounts)
        self.reports = Reports(
            self.planner, self.pools, self.plan, table, self.deadlines, runs_jobs=self.runs_jobs
        )
        self._instructions: list[Instruction] = []
        self._is_started = False
        self._is_stale = True  # Something has happened since the last review.
        self._is_calm = False  # Each seat has a job, and there is no other.
        self._surveyed: object = None
        self._changes = 0
        self._supply: SetSupply | None = None
        self._reviewed_at = self._woken_at = self._checked_at = -math.inf
        self._wake_at = math.inf
        self._last_ticks: dict[PoolScaler, int] = {}  # Of the pools that scale by themselves.
        self._released: list[Sequence[Hashable]] = []
        self._stranded_checks = 0
        self._budget_used = 0.0  # By earlier runs.

    @property
    def due_at(self) -> float:
        """When something that has happened is to be acted on."""
        return -math.inf if self._is_stale else min(self._wake_at, self.deadlines.due_at)

    @property
    def next_tick(self) -> float:
        """That, or the next of the regular reviews and steps."""
        steps = ((tick + 1) * each.settings.interval for each, tick in self._last_ticks.items())
        return min(self.due_at, self._next_review, *steps)

    @property
    def is_settled(self) -> bool:
        """Whether direct jobs are up as planned, or else all that can be submitted has been."""
        jobs = self.table.jobs.values()
        if not self.table.traits.is_direct:
            return not (self.plan.seats and (self._is_stale or self.table.may_submit_more))
        return len(jobs) == len(self.plan.seats) and all(j.is_up and not j.spent for j in jobs)

    @property
    def is_stuck(self) -> bool:
        """Whether a pool that has broken down has a seat with no job that is up."""
        filled = {job.seat.name for job in self.table.jobs.values() if job.is_up and not job.spent}
        empty = (seat for seat in self.plan.seats.values() if seat.name not in filled)
        return bool(self.breakdown) and any(self.table.pools[each.pool].stopped for each in empty)

    @property
    def breakdown(self) -> str:
        return self._supply.breakdown if self._supply else ""

    def handle(self, event: Event, now: float) -> list[Instruction]:
        match event:
            case DemandChanged():
                self._on_demand(now)
            case Survey():
                self._survey(now)
            case Tick():
                self._tick(event, now)
            case Started(unix_time):
                self._start(unix_time, now)
            case Membership() | NodeJoined() | NodeLeft():
                self._on_arrival_or_departure(event, now)
            case ImportsTimed(worker):
                if pool := self.planner.pools.get(worker.pool or ""):
                    pool.arrivals.import_seconds = worker.import_seconds
            case DeadlineOpened(deadline):
                self._instructions += self.deadlines.open(deadline, now)
            case Release(groups):  # Not yet, since a hook is about to drop their jobs.
                self._released += groups
                self._is_stale = True
            case DeadlineProgressed():
                self.deadlines.on_progress()
            case _ if isinstance(event, BackendEvent):
                self._is_stale = True
                self._instructions += self.jobs.on_backend(event, now)
            case _ if isinstance(event, UserEvent):
                self._on_request(event, now)
        if self._is_started and isinstance(event, Started | Remember):
            kinds = self.planner.estimates.history.kinds.items()
            self._instructions.append(SetRemembered({(n, k.version): k.seconds for n, k in kinds}))
        if self.planner.outlooks and self._is_started:
            self._instructions.append(SetOutlooks(self.planner.outlooks))
            self.planner.outlooks = {}
        instructions, self._instructions = self._instructions, []
        return instructions

    def validate(self) -> None:
        self.plan.validate()
        self.jobs.validate()
        if not self._is_stale:
            assert self.pools.sizes() == {n: p.planned for n, p in self.planner.pools.items()}
            assert all(j.spent or j.is_planned(self.plan.seats) for j in self.table.jobs.values())

    @property
    def _next_review(self) -> float:
        is_calm = self.table.traits.is_direct and not self.planner.budget and self._is_calm
        return self._reviewed_at + (_STRANDED_SECONDS / 2 if is_calm else _REVIEW_SECONDS)

    def _start(self, unix_time: float, now: float) -> None:
        self._is_started, self._checked_at = True, now
        self.accounts.set_calendar(unix_time, now)
        self.jobs.note_activity(now)
        self._record_changes({}, "The cluster was created with this size.")
        self._surveyed = None
        self._review(now)

    def _on_request(self, event: UserEvent, now: float) -> None:
        self._is_stale = True
        self.plan.take_in_edits()
        match event:
            case AddPool(scaler=scaler):
                self.pools.add(event)
                self._changes += 1
                if scaler is not None:
                    self._last_ticks[scaler] = _tick_of(scaler, now) - 1
            case Scale(workers, reason, pool):
                with self._deciding(reason):
                    self.pools.resize(pool, workers)
                self.table.dormant.clear()  # Asking for workers counts as activity.
                self.table.revive([pool])
                self.jobs.note_activity(now)
            case DropJobs(names, reason):
                with self._deciding(reason):
                    self.pools.drop(names)
            case ReplacePlan(specs, reason):
                with self._deciding(reason):
                    self.plan.replace(specs)
            case AttachScaler(scaler, limit):
                self.pools.scalers[scaler] = None
                scaler.budget = None if limit is None else Budget(limit, self.jobs.spending(now))
            case DetachScaler(scaler):
                self.pools.scalers.pop(scaler, None)
            case Adopt():
                templates = {k: v.template for k, v in self.pools.added.items() if v.template}
                adopt(event, self.table, self.plan, self.planner, templates, now)
            case Remember(history, budget_used):
                self.planner.remember(history)
                self._budget_used = budget_used
            case Revive():
                self.table.revive(list(self.table.pools))
            case Suspend(is_on):
                self.table.is_suspended = is_on
            case Refresh():
                self._changes += not self._is_started  # Nobody reports arrivals then.
        self._review(now)
        if isinstance(event, Refresh) and event.replan and self.deadlines.has_any:
            self._plan_deadlines(now)
        if isinstance(event, AddPool):
            self._wake_soon(now)

    def _on_arrival_or_departure(
        self, event: Membership | NodeJoined | NodeLeft, now: float
    ) -> None:
        self._is_stale = True
        self._changes += 1
        if not isinstance(event, Membership):
            self._instructions += self.jobs.on_node(event, now)
            return
        self.jobs.on_membership(event)
        self.deadlines.on_membership()
        if event.change == "joined" and (pool := self.planner.pools.get(event.worker.pool or "")):
            pool.arrivals.arrived(event.worker.name, now)

    def _on_demand(self, now: float) -> None:
        self.deadlines.on_demand()
        if self._wake_at == math.inf and any(each.may_grow for each in self.pools.scalers):
            self._wake_soon(now)

    def _wake_soon(self, now: float) -> None:
        self._wake_at = max(now, self._woken_at + _JOIN_SECONDS)

    def _tick(self, tick: Tick, now: float) -> None:
        self.accounts.set_calendar(tick.unix_time, now)
        self.deadlines.rest_after(tick.last_took)
        self._is_stale |= now >= self._next_review
        self._survey(now)
        is_woken = now >= self._wake_at
        if is_woken:
            self._wake_at, self._woken_at = math.inf, now
            self._instructions.append(WakeControllers())
        for scaler, last in list(self._last_ticks.items()):
            self._last_ticks[scaler] = tick_now = _tick_of(scaler, now)
            if tick_now > last or (is_woken and scaler.wakes):
                self._step(scaler, tick_now - last, now)
        if now >= self._checked_at + _STRANDED_SECONDS / 2:
            self._checked_at = now
            self._speak_up_for_stranded_tasks(now)
        if now >= self.deadlines.due_at:
            self._plan_deadlines(now)

    def _step(self, scaler: PoolScaler, ticks: int, now: float) -> None:
        """What a controller does through the cluster's hooks, for a pool that has none."""
        planned = self.plan.workers[scaler.pool.name]
        target = scaler.bounded(scaler.work_target(now), now)
        decision = scaler.decide(
            target, len(planned), lambda: self.pools.units(scaler, planned), ticks, now
        )
        if decision is None:
            return
        reason = explanations.describe_decision(scaler, decision, self.view.workers.keys(), now)
        with self._deciding(reason):
            match decision:
                case Grow(total):
                    self.pools.resize(scaler.pool.name, total)
                case Shrink(names):
                    self.pools.drop(set(names))
        self._review(now)

    def _survey(self, now: float) -> None:
        if self._is_stale:
            self._review(now)
        else:
            self.planner.review_starvation(now)

    def _review(self, now: float) -> None:
        """Bring the jobs in line with the plan, and the policy and the scheduler with both."""
        plan, planner, table = self.plan, self.planner, self.table
        plan.take_in_edits()
        scalers = list(self.pools.scalers)
        planner.budget = next((each.budget for each in reversed(scalers) if each.budget), None)
        if planner.budget is not None:
            planner.budget.earlier = self._budget_used
        if main := self.pools.scaler_of(planner.main):
            planner.prefer = main.settings.prefer
        if planner.budget is not None and planner.budget.update(self.jobs.spending(now)):
            with self._deciding("The budget has run out, so every job stops."):
                plan.replace({})
            self._instructions += self.jobs.evict_all()
        self.pools.exchange_estimates()
        if refused := self.pools.refused_seats(now):
            with self._deciding("The site calls for larger jobs."):
                self.pools.drop(refused)
        requested, released, self._released = set(plan.seats), self._released, []
        if self._is_started:
            present = (filter(None, map(self.view.workers.get, each)) for each in released)
            self._instructions += (Retire(list(group)) for group in present)
            for instruction in self.jobs.follow_plan(now):  # One by one, so that none is lost.
                self._instructions.append(instruction)
            requested = {job.seat.name for job in table.jobs.values() if not job.spent}
        self._is_calm = len(table.jobs) == len(requested) == len(plan.seats)
        bounds = [(each.settings.minimum, each.settings.maximum) for each in scalers]
        records = [
            (p.stopped, p.explaining, p.walltime, p.cores, p.fewest_cores_at(now))
            for p in table.pools.values()
        ]
        standing = (plan.version, self._changes, requested, bounds, records)
        if standing != self._surveyed:  # Only a survey visits the workers.
            self.pools.survey(requested, now)
            self._publish_supply()
            self._surveyed = standing
        planner.review_starvation(now)
        if any(planner.affordable(pool, now) < pool.planned for pool in planner.pools.values()):
            self._wake_soon(now)
        self._is_stale, self._reviewed_at = False, now

    def _publish_supply(self) -> None:
        supply = self.pools.supply()
        if self._is_started and (supply != self._supply or supply.breakdown != self.view.breakdown):
            self._supply = supply
            self._instructions += [Notify(supply.breakdown), supply]

    def _plan_deadlines(self, now: float) -> None:
        pools = list(self.planner.pools.values())
        before = [pool.promised for pool in pools]
        self._instructions += self.deadlines.plan(now)
        if [pool.promised for pool in pools] != before:
            self._wake_soon(now)

    def _speak_up_for_stranded_tasks(self, now: float) -> None:
        no_workers = not self.plan.seats and not self.view.workers
        booked = self.deadlines.booked_stages() if no_workers else ()
        is_stranded = no_workers and any(each not in booked for each in self.view.stages.sample())
        self._stranded_checks = self._stranded_checks + 1 if is_stranded else 0
        if self._stranded_checks == 2:
            text = f"Tasks are waiting, but no worker is on its way. {self.reports.explain(now)}"
            self._instructions.append(Notify(text, once=False))
        elif not is_stranded and len(self.planner.pools) > 1:
            lines = self.reports.lack_of_room(None)
            self._instructions += (Notify(f"Tasks are waiting. {line}") for line in lines)

    @contextlib.contextmanager
    def _deciding(self, reason: str) -> Iterator[None]:
        """Put whatever becomes of the plan meanwhile into the run's history."""
        before = self.pools.sizes()
        yield
        self._record_changes(before, reason)

    def _record_changes(self, before: dict[str, int], reason: str) -> None:
        for pool, after in self.pools.sizes().items():
            if self._is_started and after != before.get(pool, 0):
                self._instructions.append(RecordDecision(pool, before.get(pool, 0), after, reason))


def _tick_of(scaler: PoolScaler, now: float) -> int:
    return math.floor(now / scaler.settings.interval + 1e-6)
