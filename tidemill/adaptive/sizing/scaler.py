"""One pool's target, and whether to grow or shrink for it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tidemill.adaptive.demand.lookahead import Advice
from tidemill.adaptive.demand.worth import WEIGHTS
from tidemill.adaptive.limits.budget import Budget
from tidemill.adaptive.pools import PoolView
from tidemill.adaptive.sizing import flexible
from tidemill.adaptive.sizing.job_sizes import walltime_for
from tidemill.adaptive.sizing.planner import Planner
from tidemill.adaptive.sizing.resize_rule import Decision, ResizeRule, Situation, Unit
from tidemill.adaptive.sizing.units import WorkerKey
from tidemill.model.resources import Needs, deadline_of

LEAST_WAIT_COUNT = 3
_LONGEST_HOLD_SECONDS = 3600.0
# In the tail of a first graph, which may be the first round of a loop.
_CHANCE_OF_MORE, _LEAST_HOLD_SECONDS = 0.3, 120.0
# Through a lull, a request keeps its place for this share of the time that it has queued.
_LULL_PER_QUEUED = 0.3
_LULL_SECONDS = 10.0


@dataclass
class Reservation:
    workers: int
    until: float
    entered: int  # The tasks that had been submitted by then.


@dataclass
class ScalerSettings:
    interval: float = 0.25
    minimum: int = 0
    maximum: float = math.inf
    wait_count: int | None = None  # Unless it is set, it follows from what a new worker costs.
    target_duration: float | None = None  # If it is set, the base rule replaces the forecast.
    patience: float | None = None
    worker_key: WorkerKey | None = None
    prefer: str = "balanced"  # That of the main pool holds for all.


class PoolScaler:
    wakes = True  # New demand makes it step at once, rather than at its next tick.

    def __init__(self, planner: Planner, pool: PoolView, settings: ScalerSettings) -> None:
        self.planner, self.pool, self.settings = planner, pool, settings
        pool.patience = settings.patience
        self.rule = ResizeRule()
        self.budget: Budget | None = None
        self.reservation: Reservation | None = None
        self.overruled_by = ""  # The user's method that gives the target, if one does.
        # From the last step.
        self.advice: Advice | None = None
        self.last_wanted = self.last_target = 0
        self.lacks_memory = False  # It wanted a worker more than the tasks' time calls for.
        self.beyond_machine = 0  # What it wanted, if the machine had no room for that.

    @property
    def is_default(self) -> bool:
        """Whether the default policy is what sizes the pool."""
        return not self.overruled_by and self.settings.target_duration is None

    @property
    def may_grow(self) -> bool:
        return self.wakes and self.pool.planned < self.settings.maximum

    def work_target(self, now: float, by_base_rule: int | None = None) -> int:
        """How many workers the work calls for. A scheduler may have its own base rule."""
        planner, pool, seconds = self.planner, self.pool, self.settings.target_duration
        if seconds is None:
            self.advice = planner.advise(pool, now)
            wanted = self.advice.target
        elif by_base_rule is None:
            wanted = planner.view.base_target(now, seconds, pool.threads, planner.tasks_of(pool))
        else:
            wanted = by_base_rule
        if pool is planner.main and by_base_rule is None:
            for_time, wanted = wanted, planner.view.with_room_in_memory(wanted)
            self.lacks_memory = wanted > for_time
        if seconds is not None:
            if pool is planner.main:
                wanted = planner.sharers(pool).leave_to(pool, wanted)
            wanted = wanted and max(wanted, planner.widest(pool))  # That rule counts only cores.
        allowed = wanted
        if self.settings.maximum == math.inf:
            allowed = planner.within_machine(pool, wanted, now, cautious=seconds is None)
        self.beyond_machine = wanted if allowed < wanted and not self.overruled_by else 0
        return max(int(allowed), pool.promised)

    def workers_for_results(self) -> int:
        """How many must stay only to hold results."""
        return 0

    def bounded(self, wanted: int, now: float) -> int:
        self.last_wanted = wanted
        least, most = self._bounds(now)
        return int(max(least, min(most, wanted)))

    def decide(
        self, target: int, planned: int, units: Callable[[], Sequence[Unit]], ticks: int, now: float
    ) -> Decision:
        self.last_target = target = int(min(target, self.planner.affordable(self.pool, now)))
        situation = Situation(planned, target, *self._bounds(now), *self.wait_counts(now), ticks)
        if self.pool.fewest_in_job is None:
            return self.rule.decide(situation, units)
        advice = self.advice if self.is_default else None
        self.pool.walltime_needed = math.inf
        if advice is not None and not situation.minimum and not self.pool.promised:
            busy_seconds = self.planner.busy_seconds(self.pool)
            self.pool.walltime_needed = walltime_for(advice, target, busy_seconds)
        return flexible.decide(self.rule, situation, units, self.pool, advice)

    def owns(self, needs: Needs) -> bool:
        return self.pool in self.planner.owners(needs)

    def is_kept_by(self, needs: Needs) -> bool:
        """Whether running such a task is a reason for one of this pool's jobs to stay."""
        return bool(deadline_of(needs)) or self.owns(needs)

    def reserve(self, workers: int, until: float) -> None:
        self.reservation = Reservation(workers, until, self.planner.stages.entered)

    def _bounds(self, now: float) -> tuple[int, float]:
        """A reservation raises the minimum, and the budget overrules both bounds."""
        if self.reservation and (now >= self.reservation.until or self._work_has_come()):
            self.reservation = None
        most = min(self.settings.maximum, self.planner.affordable(self.pool, now))
        least = max(self.settings.minimum, self.reservation.workers if self.reservation else 0)
        if self.planner.view.is_held:
            least = max(least, self.pool.planned)
        return int(min(least, most)), most

    def hold_seconds(self, now: float) -> float:
        """How long an idle job stays."""
        keenness = math.sqrt(WEIGHTS[self.planner.prefer] / WEIGHTS["balanced"])
        cost = min(keenness * self.pool.arrivals.cost(now), _LONGEST_HOLD_SECONDS)
        if (advice := self.advice) is None or not self.planner.is_at_first_graph:
            return cost
        # Whoever has sent one graph and no more is unlikely to send another before it has ended.
        if advice.foresees or (advice.is_timed and advice.terms.rest.seconds > cost):
            return 0.0
        worth = advice.terms.patience(max(1, self.pool.live), _CHANCE_OF_MORE * advice.terms.wait)
        return min(cost, max(keenness * _LEAST_HOLD_SECONDS, worth))

    def lull_seconds(self, now: float) -> float:
        """How long a request outlives its work."""
        arrivals, waited = self.pool.arrivals, self.pool.arrivals.longest_pending(now)
        if self.pool.is_starved:
            return 0.0
        earned = max(_LULL_PER_QUEUED * waited, min(arrivals.usual_wait, _LULL_SECONDS))
        # Early in its wait it costs nothing, and the graph may soon want it again.
        early = _LULL_PER_QUEUED * arrivals.usual_wait * (self.planner.stages.unfinished > 0)
        return max(early, min(earned, self.hold_seconds(now)))

    def wait_counts(self, now: float) -> tuple[int, int]:
        """In ticks, for idle jobs and for requests."""
        interval, count = self.settings.interval, self.settings.wait_count
        if count is not None:
            return count, count
        hold, lull = self.hold_seconds(now) / interval, self.lull_seconds(now) / interval
        for_requests = 0 if self._is_about_to_pay(now) else max(LEAST_WAIT_COUNT, math.ceil(lull))
        return max(LEAST_WAIT_COUNT, math.ceil(hold)), for_requests

    def _is_about_to_pay(self, now: float) -> bool:
        """Whether a request for the first work may be granted at any moment, as others were."""
        pool, is_first = self.pool, self.planner.is_at_first_graph
        return self.is_default and is_first and pool.live > 0 and pool.arrivals.is_due(now)

    def _work_has_come(self) -> bool:
        """Whether new tasks have been submitted since, and none of them lacks a worker."""
        stages = self.planner.stages
        if self.reservation is None or stages.entered == self.reservation.entered:
            return False
        return all(stage.runnable <= len(stage.started) for stage in stages.sample())
