"""The default policy: how many workers a pool should have, and why."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tidemill.adaptive.demand.bets import is_worth_betting, staged
from tidemill.adaptive.demand.forecast import forecast
from tidemill.adaptive.demand.outline import Work
from tidemill.adaptive.demand.profile import Profile, profile_of
from tidemill.adaptive.demand.worth import WEIGHTS, Terms, workers_worth_having
from tidemill.adaptive.pools import PoolView, Sharers
from tidemill.scheduler.core.demand import round_up

# A request is withdrawn only if it would not pay at this many times the price of a delay. That
# keeps asking and withdrawing from alternating.
_LOYALTY = 2.0
_SOON_SECONDS = 3.0
_MOST_ARRIVALS = 3


class Coming(NamedTuple):
    """A stage that is about to be released."""

    tasks: int
    name: str
    seconds: float


@dataclass(frozen=True)
class Advice:
    target: int
    works: Sequence[Work]  # The pool's own.
    terms: Terms
    on_arrival: Profile  # What a worker that is asked for now would meet.
    is_staged: bool  # More would be asked for, if the first tasks were not about to be timed.
    foresees: bool  # The work at hand shows what is to come, and will go on for a while.
    is_timed: bool  # All of the cluster's work is in sight, and none of it is a guess.

    @property
    def coming(self) -> Coming | None:
        """The widest that a worker which is asked for now could be in time for."""
        soon = (
            Coming(work.blocked, work.stage.kind.name, release.mean)
            for work, release in self.terms.rest.releases.items()
            if 0 < release.mean <= 2 * self.terms.wait + 1 and not release.is_guess
        )
        return max(soon, default=None)


class Lookahead:
    """One pool's view of the work at one moment."""

    def __init__(
        self,
        pool: PoolView,
        pools: Sequence[PoolView],
        works: Sequence[Work],
        sharers: Sharers,
        prefer: str,
        now: float,
    ) -> None:
        self._pool, self._pools, self._sharers, self._now = pool, pools, sharers, now
        self._works, self._own = works, [work for work in works if work.pool == pool.name]
        self._prefer, wait = prefer, pool.arrivals.cost(now)
        self._present = self._profile(works)
        self._terms = Terms(
            weight=WEIGHTS[prefer],
            step=pool.least_job,
            launch=pool.arrivals.launch(now),
            wait=wait,
            elapsed=pool.effort.seconds + wait * (not pool.live),
            done=pool.effort.worker_seconds,
            rest=self._present,
            helpers=sharers.before,
        )
        self._is_bet = any(work.is_untimed and work.queued for work in self._own)

    def advise(self, unfinished: int) -> Advice:
        pool, own, terms, present = self._pool, self._own, self._terms, self._present
        # Untimed tasks may still be waiting when a worker comes. If not, its request costs nothing.
        on_arrival = present if self._is_bet else self._after(terms.wait)
        asked = wanted = workers_worth_having(on_arrival, terms, terms.wait)
        if present.is_one_stage or not pool.live:
            asked = wanted = max(wanted, self._hedge())
        if self._prefer != "time":
            asked = staged(pool, own, wanted, present.seconds, self._now)
        widest = max((work.share for work in own if work.runnable and not terms.helpers), default=0)
        target = self._sharers.leave_to(pool, max(asked, round_up(widest)))
        if target < pool.planned:
            target = max(target, min(pool.planned, self._sharers.leave_to(pool, self._kept())))

        is_deep = any(work.stage.depth > 1 for work in self._works)
        is_unused = pool.live - pool.most_used >= pool.least_job and not pool.arrivals.pending
        foresees = present.seconds > _SOON_SECONDS and (is_deep or is_unused)
        timed = sum(work.runnable + work.blocked for work in self._works if not work.is_guess)
        is_timed = 0 < unfinished <= timed
        return Advice(target, own, terms, on_arrival, asked < wanted, foresees, is_timed)

    def _hedge(self) -> int:
        """A slot for each untimed task, since asking after their trial costs a second wait."""
        if (
            not self._is_bet
            or self._prefer == "cost"
            or not is_worth_betting(self._pool, self._now)
        ):
            return 0
        return self._for_runnable([work for work in self._own if work.is_untimed])

    def _kept(self) -> int:
        """How many of the workers that have come, or are on their way, are worth keeping."""
        pool, terms, present = self._pool, self._terms, self._present
        if self._is_bet and not pool.live:  # Nothing can be learned until the first of them comes.
            return round_up(present.peak - terms.helpers)
        kept = min(pool.live, workers_worth_having(present, terms, None))
        if pool.planned <= pool.live:
            return kept
        # A request costs nothing until it is due, so till then it stays if any task could use it.
        is_due = pool.live and pool.arrivals.is_due(self._now)
        kept = max(kept, self._hedge() if is_due else self._for_runnable(self._own))
        # It also stays if it pays when it is expected, or would at once.
        loyal = replace(terms, weight=terms.weight * _LOYALTY)
        for seconds in (0.0, *_expected_arrivals(pool, self._now)):
            if kept < pool.planned:
                then = self._after(seconds) if seconds else present
                kept = max(kept, workers_worth_having(then, loyal, seconds))
        return kept

    def _for_runnable(self, works: Sequence[Work]) -> int:
        workers = sum(work.runnable * work.share for work in works)
        return max(0, round_up(workers - self._terms.helpers))

    def _after(self, seconds: float) -> Profile:
        capacity = {each.name: each.capacity(self._now) for each in self._pools}
        capacity[self._pool.name].append((0.0, self._terms.helpers))
        return self._profile(forecast(_foreseeable(self._works), capacity, seconds))

    def _profile(self, works: Sequence[Work]) -> Profile:
        return profile_of(works, self._pool.name, {each.name: each.ceiling for each in self._pools})


def _expected_arrivals(pool: PoolView, now: float) -> list[float]:
    """In how many seconds its requests are granted: the last, and a few of the others."""
    times = sorted({seconds for seconds, workers in pool.capacity(now) if seconds and workers})
    return times[:: -math.ceil(len(times) / _MOST_ARRIVALS)] if times else []


def _foreseeable(works: Sequence[Work]) -> list[Work]:
    """Without the tasks that wait for one which may take any time."""
    found, sure = list[Work](), dict[Work, Work]()
    for work in works:
        if all(parent in sure for parent, _ in work.parents):
            found.append(replace(work, parents=[(sure[each], n) for each, n in work.parents]))
            sure.update({} if work.is_guess else {work: found[-1]})
        elif work.runnable:
            found.append(replace(work, blocked=0, parents=[]))
    return found
