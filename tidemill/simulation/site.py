"""An adaptive cluster on the virtual clock: the real scheduler state, planner and ledger."""

import itertools
import math
from collections.abc import Callable, Mapping

from tidemill.adaptive.arrivals import Arrivals
from tidemill.adaptive.pools import MAIN, PoolView
from tidemill.adaptive.sizing.planner import Planner
from tidemill.adaptive.sizing.resize_rule import Grow, Shrink, Situation, Unit
from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.adaptive.sizing.units import group_into_units
from tidemill.cluster.core.job_table import LEAST_WAIT_SECONDS, Job
from tidemill.simulation.batch_system import BatchSystem, Partition
from tidemill.simulation.cluster import SimulatedCluster, simulated_shape
from tidemill.simulation.rules import Fixed, Rule

# While nothing happens, ticks are skipped for this share of the quiet time so far. Estimates move
# in proportion to that time, so a decision is late by no more than this share.
_DOZE = 0.2
# Far fewer while tasks wait for inputs, since the moment to ask for their workers must be met.
_DOZE_PER_COST, _DOZE_IN_GRAPH = 0.02, 0.05


class Site:
    def __init__(
        self, cluster: SimulatedCluster, partitions: Mapping[str, Partition], rule: Rule
    ) -> None:
        self.cluster = cluster
        self.rule = rule
        self.jobs = BatchSystem(cluster, partitions, self.wake, self._on_arrival)
        self.planner = planner = Planner(_arrivals(partitions[MAIN]))
        planner.stages, planner.unknown_seconds = (
            cluster.state.stages,
            cluster.state.durations.unknown,
        )
        self.scalers: dict[str, PoolScaler] = {}
        for name, partition in partitions.items():
            pool = planner.main if name == MAIN else PoolView(name, _arrivals(partition))
            pool.per_job, pool.ceiling = partition.cores, partition.cores * partition.most_jobs
            resources = {"walltime": partition.walltime, **partition.resources}
            pool.offer = simulated_shape(partition.cores, 1, resources).offer
            planner.pools[name], self.scalers[name] = pool, PoolScaler(planner, pool)
        cluster.state.set_supply([pool.offer or {} for pool in planner.pools.values()])
        self.log: list[tuple[float, str, int]] = []  # Each change of a pool's plan, in jobs.
        self._clock = cluster.clock
        self._seat_numbers = itertools.count()
        self._stirred_at = 0.0
        self._last_tick = self._next_tick = 0
        self._is_woken = self._is_stepping = False
        cluster.on_settled = self._on_settled
        self.wake()

    def wake(self) -> None:
        """Take a step that is not a tick, as the controller does on new demand."""
        self._stir()
        if not self._is_woken:
            self._is_woken = True
            self._clock.after(0, self._on_wake)

    def _on_wake(self) -> None:
        self._is_woken = False
        self._step(ticks=0)

    def _on_arrival(self, job: Job) -> None:
        if job.seat in self.jobs.seats:
            for name in self.jobs.workers_of(job.seat):
                self.planner.pools[job.pool].arrivals.arrived(name, self._clock.now)

    def _on_settled(self, has_left: bool) -> None:
        placement = self.cluster.state.placement
        has_demand, placement.enqueued = placement.enqueued and placement.queues, 0
        if has_left:
            self._clock.after(0, self.jobs.end_emptied)
        if self._is_stepping or self._is_at_rest():
            return
        if has_demand and self.rule.wakes:
            self.wake()
        else:
            self._stir()

    def _stir(self) -> None:
        self._stirred_at = self._clock.now
        self._tick_by(math.floor(self._clock.now / self.rule.interval + 1e-6) + 1)

    def _tick_by(self, tick: int) -> None:
        if self._next_tick <= self._last_tick or tick < self._next_tick:
            self._next_tick = tick
            self._clock.at(tick * self.rule.interval, lambda: self._on_tick(tick))

    def _on_tick(self, tick: int) -> None:
        if tick != self._next_tick or tick <= self._last_tick:
            return
        passed, self._last_tick = tick - self._last_tick, tick
        self._step(passed)
        if self.jobs.alive and not self._is_at_rest():
            due = (each.policy.next_due or math.inf for each in self.scalers.values())
            self._tick_by(tick + max(1, int(min(self._doze() / self.rule.interval, *due))))

    def _doze(self) -> float:
        """For how many seconds ticks may be skipped."""
        planner, now = self.planner, self._clock.now
        seconds = 0.0 if planner.budget else _DOZE * (now - self._stirred_at)
        if any(stage.children for stage in planner.stages.active):
            cost = min(pool.arrivals.cost(now) for pool in planner.pools.values())
            seconds = min(seconds, max(_DOZE_PER_COST * cost, _DOZE_IN_GRAPH * seconds))
        reserved = (each.reservation for each in self.scalers.values())
        return min([seconds, *(each.until - now for each in reserved if each)])

    def _is_at_rest(self) -> bool:
        """Whether no step can change anything until a task comes or ends."""
        state, pool = self.cluster.state, self.planner.main
        if state.lifetimes.of or self.planner.budget or len(self.scalers) > 1:
            return False
        is_full = pool.planned == pool.live == pool.ceiling and not state.roster.idle_slots
        return is_full or (isinstance(self.rule, Fixed) and pool.planned > 0)

    def _step(self, ticks: int) -> None:
        self._is_stepping, now, planner = True, self._clock.now, self.planner
        self.jobs.step()
        self._survey()
        if planner.budget and planner.budget.update(self.jobs.ledger.spending(now)):
            self.jobs.seats.clear()
            self.cluster.state.retire(
                list(self.cluster.state.roster.workers.values()), force=True, wait=False
            )
            self.jobs.step()
            self._survey()
        for scaler in self.scalers.values():
            if self._steer(scaler, ticks):
                self.jobs.step()
                self._survey()
                self.log.append((now, scaler.pool.name, scaler.pool.planned // scaler.pool.per_job))
                self._stir()
        self._is_stepping = False

    def _survey(self) -> None:
        jobs, present, now = self.jobs, self.cluster.state.roster.by_name, self._clock.now
        asked = {job.seat for job in jobs.ledger.jobs.values() if not job.spent}
        for name, pool in self.planner.pools.items():
            seats = [seat for seat, owner in jobs.seats.items() if owner == name]
            plan = set(itertools.chain.from_iterable(map(jobs.workers_of, seats)))
            live = plan & present.keys()
            coming = (jobs.workers_of(seat) for seat in seats if seat in asked)
            pool.follow(plan, set(itertools.chain.from_iterable(coming)) - live, live, now)
        self.planner.review_starvation(now)

    def _steer(self, scaler: PoolScaler, ticks: int) -> bool:
        pool, seats, now = scaler.pool, self.jobs.seats, self._clock.now
        least, most = scaler.bounds(0, pool.ceiling, now)
        target = int(max(least, min(most, self.rule.target(scaler, self.cluster.state, now))))
        waits = self.rule.wait_counts(scaler, now)
        situation = Situation(pool.planned, target, least, most, *waits, ticks)
        match scaler.policy.decide(situation, self._units_of(scaler)):
            case Grow(total):
                for _ in range(math.ceil((total - pool.planned) / pool.per_job)):
                    seats[f"{pool.name}-{next(self._seat_numbers)}"] = pool.name
            case Shrink(names):
                for seat in [each for each in seats if self.jobs.workers_of(each)[0] in names]:
                    del seats[seat]
            case None:
                return False
        return True

    def _units_of(self, scaler: PoolScaler) -> Callable[[], list[Unit]]:
        def units() -> list[Unit]:
            seats = (
                seat for seat, pool in reversed(self.jobs.seats.items()) if pool == scaler.pool.name
            )
            state, is_own = self.cluster.state, scaler.owns if len(self.scalers) > 1 else None
            present = state.roster.by_name.keys()
            return group_into_units(map(self.jobs.workers_of, seats), present, state, None, is_own)

        return units


def _arrivals(partition: Partition) -> Arrivals:
    return Arrivals(0.0 if partition.is_local else LEAST_WAIT_SECONDS)
