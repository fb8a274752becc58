"""Drives the real provisioner on the virtual clock, with a simulated batch system."""

import dataclasses
import functools
import itertools
import math
from collections import deque
from collections.abc import Hashable, Iterator, Mapping

from tidemill.adaptive.arrivals import Arrivals
from tidemill.adaptive.pools import MAIN, PoolView
from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.cluster.core import events
from tidemill.cluster.core.job_table import UNLIMITED, Cancel, JobTable, Poll, Submit, Traits
from tidemill.cluster.core.plan import JobShape, Plan, Spec
from tidemill.cluster.core.provisioner import Provisioner
from tidemill.scheduler import port
from tidemill.scheduler.core.expiry import expire_nodes
from tidemill.simulation.batch_system import BatchSystem, Partition
from tidemill.simulation.cluster import SimulatedCluster, simulated_shape
from tidemill.simulation.rules import Default, Fixed, Rule

_TRAITS = Traits("The simulation", has_arrays=True, has_dependencies=True)
_LIMITS = dataclasses.replace(UNLIMITED, poll_interval=10)
# While nothing happens, ticks are skipped for this share of the quiet time so far. Estimates move
# in proportion to that time, so a decision is late by no more than this share.
_DOZE = 0.2
# Far fewer while tasks wait for inputs, since the moment to ask for their workers must be met.
_DOZE_PER_COST, _DOZE_IN_GRAPH = 0.02, 0.05


class Site:
    def __init__(
        self, cluster: SimulatedCluster, partitions: Mapping[str, Partition], rule: Rule
    ) -> None:
        self.cluster, self.rule, self._clock = cluster, rule, cluster.clock
        self.jobs = BatchSystem(cluster, lambda: self.handle(events.JobsChanged()))
        table = JobTable(_LIMITS, _TRAITS, "/scripts")
        self.provisioner = Provisioner(port.SchedulerView(cluster.state), _describe, table)
        self.planner = self.provisioner.planner
        self.scalers: dict[str, PoolScaler] = {}
        self.log: list[tuple[float, str, float]] = []  # Each change of a plan, in whole jobs.
        self._events: deque[events.Event] = deque()
        self._is_handling = False
        self._stirred_at, self._tick_at, self._due_at = 0.0, math.inf, math.inf
        self._moments: set[float] = set()
        for name, partition in partitions.items():
            self._add_pool(name, partition)
        cluster.on_event, cluster.on_settled = self._on_scheduler_event, self._on_settled
        self.begin()

    def begin(self) -> None:
        self.handle(events.Started(self._clock.now))

    def decide(self, event: events.Event) -> list[events.Instruction]:
        return self.provisioner.handle(event, self._clock.now)

    def handle(self, event: events.Event) -> None:
        self._events.append(event)
        if self._is_handling:
            return
        self._is_handling = True
        while self._events:
            event = self._events.popleft()
            if not isinstance(event, (events.Tick, events.Polled)):
                self._stir()
            if instructions := self.decide(event):
                for instruction in instructions:
                    self._carry_out(instruction)
                self.cluster.settle()
        self._is_handling = False
        if (due_at := self.provisioner.due_at) < self._due_at:
            self._due_at = due_at
            self._clock.at(due_at, self._on_due)

    def ask_batch_system(self, instruction: events.BackendInstruction) -> events.Event:
        match instruction:
            case Submit():
                return events.Submitted(instruction, self.jobs.submit(instruction))
            case Poll():
                return events.Polled(instruction, self.jobs.poll())
            case Cancel(ids):
                self.jobs.cancel(ids)
                return events.Cancelled(ids, None)
            case events.ReadLog(job):
                return events.LogRead(job, "")

    def _add_pool(self, name: str, partition: Partition) -> None:
        pool = self.planner.main if name == MAIN else PoolView(name, Arrivals())
        pool.arrivals.usual_wait = 0.0 if partition.is_local else _TRAITS.least_wait
        group = [f"-{number}" for number in range(partition.cores)]
        template = {"pool": name, "partition": partition, "group": group}
        new_job = functools.partial(next, _jobs_like(template, self.provisioner.plan))
        self.scalers[name] = self.rule.scaler(
            self.planner, pool, partition.cores * partition.most_jobs
        )
        self.provisioner.handle(
            events.AddPool(pool, template, new_job, self.scalers[name]), self._clock.now
        )

    def _carry_out(self, instruction: events.Instruction) -> None:
        state, now = self.cluster.state, self._clock.now
        if isinstance(instruction, events.BackendInstruction):
            self.handle(self.ask_batch_system(instruction))
        elif isinstance(instruction, port.RecordDecision):
            per_job = self.planner.pools[instruction.pool].per_job
            self.log.append((now, instruction.pool, instruction.after / per_job))
            self._stir()
        elif isinstance(instruction, port.StateCommand):
            port.apply(state, instruction, now)
            if isinstance(instruction, port.UpdateJob):
                self._mark_moments(instruction.token)

    def _mark_moments(self, token: str) -> None:
        """No tick is skipped at which a job is renewed or emptied."""
        state, table = self.cluster.state, self.provisioner.table
        for life in filter(None, map(state.lifetimes.of.get, state.nodes_of(token))):
            moments = (table.renewal_of(table.jobs[token]), life.last_task_ends, life.cut_off)
            for moment in sorted({round(each, 3) + 1e-3 for each in moments} - self._moments):
                self._moments.add(moment)
                self._clock.at(moment, lambda: self.handle(events.JobsChanged()))

    def _on_scheduler_event(self, event: port.SchedulerEvent) -> None:
        if isinstance(event, port.NodeLeft):
            self._clock.after(0, functools.partial(self.jobs.end_job_of, event.node))
        if not (isinstance(event, port.DemandChanged) and self._is_at_rest()):
            self.handle(event)

    def _on_settled(self) -> None:
        if not self._is_handling and not self._is_at_rest():
            self._stir()

    def _stir(self) -> None:
        self._stirred_at = self._clock.now
        self._tick_by(self._ticks_from_now(1))

    def _ticks_from_now(self, count: int) -> float:
        interval = self.rule.interval
        return (math.floor(self._clock.now / interval + 1e-6) + count) * interval

    def _tick_by(self, when: float) -> None:
        if when < self._tick_at:
            self._tick_at = when
            self._clock.at(when, lambda: self._tick(when))

    def _on_due(self) -> None:
        self._due_at, state, now = math.inf, self.cluster.state, self._clock.now
        if state.lifetimes.of:  # As the scheduler's own timer does.
            self._is_handling = True
            expire_nodes(state, now)
            self.cluster.settle()
            self._is_handling = False
        self.handle(events.Tick(now))

    def _tick(self, when: float) -> None:
        if when != self._tick_at:
            return
        self._tick_at, state, table = math.inf, self.cluster.state, self.provisioner.table
        self._on_due()
        is_owed = state.stages.active and self.provisioner.plan.seats
        if (table.jobs or self.jobs.alive or is_owed) and not self._is_at_rest():
            due = (each.rule.next_due or math.inf for each in self.scalers.values())
            ticks = max(1, int(min(self._doze() / self.rule.interval, *due)))
            self._tick_by(self._ticks_from_now(ticks))

    def _doze(self) -> float:
        """For how many seconds ticks may be skipped."""
        planner, now = self.planner, self._clock.now
        seconds = 0.0 if planner.budget else _DOZE * (now - self._stirred_at)
        advice = self.scalers[MAIN].advice if len(self.scalers) == 1 else None
        is_blind = advice and all(work.is_guess for work in advice.works if work.running)
        may_grow = not is_blind and not self._is_full()
        if may_grow and any(stage.children for stage in planner.stages.active):
            cost = min(pool.arrivals.cost(now) for pool in planner.pools.values())
            seconds = min(seconds, max(_DOZE_PER_COST * cost, _DOZE_IN_GRAPH * seconds))
        reserved = (each.reservation for each in self.scalers.values())
        return min([seconds, *(each.until - now for each in reserved if each)])

    def _is_at_rest(self) -> bool:
        """Whether no step can change anything until a task comes or ends."""
        state, pool = self.cluster.state, self.planner.main
        if state.lifetimes.of or self.planner.budget or len(self.scalers) > 1:
            return False
        table, plan = self.provisioner.table, self.provisioner.plan
        if not len(self.jobs.alive) == len(table.jobs) == len(plan.seats):
            return False
        # Even in a full pool, the default policy's steps choose which stage goes first.
        is_ordering = type(self.rule) is Default and len(state.stages.open) > 1
        is_full = self._is_full() and not is_ordering
        return is_full or (isinstance(self.rule, Fixed) and pool.planned > 0)

    def _is_full(self) -> bool:
        pool, roster = self.planner.main, self.cluster.state.roster
        is_at_maximum = len(self.scalers) == 1 and pool.planned == pool.live == pool.ceiling
        return is_at_maximum and not roster.idle_slots


def _describe(spec: Spec) -> JobShape:
    partition: Partition = spec["partition"]
    resources = {"walltime": partition.walltime, **partition.resources}
    cores = len(spec["group"])

    @functools.cache
    def resized(workers: int) -> Spec:
        return spec if workers == cores else {**spec, "group": spec["group"][:workers]}

    return JobShape(
        worker=simulated_shape(cores, 1, resources, memory=cores / partition.cores),
        cores=cores,
        walltime=partition.walltime,
        label="" if partition.is_local else spec["pool"],
        may_be_shortened=partition.min_cores is not None,
        is_part=cores < partition.cores,
        fewest_workers=partition.min_cores,
        resized=resized if partition.min_cores else None,
    )


def _jobs_like(template: Spec, plan: Plan) -> Iterator[dict[Hashable, Spec]]:
    names = (f"{template['pool']}-{number}" for number in itertools.count())
    return ({name: template} for name in names if plan.is_free(name))
