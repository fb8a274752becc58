"""One controller's decisions for one pool, live or simulated. No I/O and no clock."""

import math
from dataclasses import dataclass

from tidemill.adaptive.demand.lookahead import Advice
from tidemill.adaptive.pools import PoolView
from tidemill.adaptive.sizing.planner import Planner
from tidemill.adaptive.sizing.resize_rule import ResizeRule
from tidemill.model.resources import Needs, deadline_of

LEAST_WAIT_COUNT = 3
_LONGEST_HOLD_SECONDS = 3600.0
# Through a lull, a request keeps its place for this share of the time that it has queued.
_LULL_PER_QUEUED = 0.3
_LULL_SECONDS = 10.0


@dataclass
class Reservation:
    workers: int
    until: float
    entered: int  # The tasks that had been submitted by then.


class PoolScaler:
    def __init__(self, planner: Planner, pool: PoolView) -> None:
        self.planner = planner
        self.pool = pool
        self.policy = ResizeRule()
        self.advice: Advice | None = None
        self.reservation: Reservation | None = None

    def target(self, now: float) -> int:
        self.advice = self.planner.advise(self.pool, now)
        return self.advice.target

    def owns(self, needs: Needs) -> bool:
        return self.pool in self.planner.owners(needs)

    def is_kept_by(self, needs: Needs) -> bool:
        """Whether running such a task is a reason for one of this pool's jobs to stay."""
        return bool(deadline_of(needs)) or self.owns(needs)

    def reserve(self, workers: int, until: float) -> None:
        self.reservation = Reservation(workers, until, self.planner.stages.entered)

    def bounds(self, minimum: int, maximum: float, now: float) -> tuple[int, float]:
        """A reservation raises the minimum, and the budget overrules both bounds."""
        if self.reservation and (now >= self.reservation.until or self._work_has_come()):
            self.reservation = None
        most = min(maximum, self.planner.affordable(self.pool, now))
        least = max(minimum, self.reservation.workers if self.reservation else 0)
        return int(min(least, most)), most

    def hold_seconds(self, now: float) -> float:
        """How long an idle job stays."""
        cost = min(self.pool.arrivals.cost(now), _LONGEST_HOLD_SECONDS)
        # Whoever has sent one graph and no more has shown what is to come. The forecast keeps
        # what that needs, and holding the rest would be a bet on nothing.
        is_foreseen = self.advice and self.advice.foresees and self.planner.stages.rounds < 2
        return 0.0 if is_foreseen else cost

    def lull_seconds(self, now: float) -> float:
        """How long a request outlives its work."""
        arrivals = self.pool.arrivals
        if self.pool.is_starved:
            return 0.0
        earned = _LULL_PER_QUEUED * arrivals.longest_pending(now)
        return min(max(earned, min(arrivals.usual_wait, _LULL_SECONDS)), self.hold_seconds(now))

    def wait_counts(self, interval: float, now: float) -> tuple[int, int]:
        """In ticks, for idle jobs and for requests."""
        hold, lull = self.hold_seconds(now) / interval, self.lull_seconds(now) / interval
        return max(LEAST_WAIT_COUNT, math.ceil(hold)), max(LEAST_WAIT_COUNT, math.ceil(lull))

    def _work_has_come(self) -> bool:
        """Whether new tasks have been submitted since, and none of them lacks a worker."""
        stages = self.planner.stages
        if self.reservation is None or stages.entered == self.reservation.entered:
            return False
        return all(stage.runnable <= len(stage.started) for stage in stages.sample())
