"""One cluster's pools, work and budget, and the advice that follows."""

import functools
import math
from collections.abc import Callable

from tidemill.adaptive.arrivals import Arrivals
from tidemill.adaptive.demand.bets import guess_for
from tidemill.adaptive.demand.estimates import Estimates
from tidemill.adaptive.demand.lookahead import Advice, Lookahead
from tidemill.adaptive.demand.ordering import outlooks
from tidemill.adaptive.demand.outline import Place, outline
from tidemill.adaptive.demand.worth import LEAST_WORK_SECONDS
from tidemill.adaptive.history import History, PoolHistory
from tidemill.adaptive.limits.budget import Budget
from tidemill.adaptive.limits.headroom import Headroom
from tidemill.adaptive.limits.reach import reach_of
from tidemill.adaptive.pools import MAIN, PoolView, Sharers, candidates, owners
from tidemill.model.resources import Needs, deadline_of
from tidemill.scheduler.core.demand import round_up
from tidemill.scheduler.core.stages import Outlook, Stage
from tidemill.scheduler.port import SchedulerView

_SUBMITTING_SECONDS = 5.0  # Tasks that come this soon after work began are of the same graph.


class Planner:
    def __init__(self, view: SchedulerView, arrivals: Arrivals) -> None:
        self.view = view
        self.main = PoolView(MAIN, arrivals)
        self.pools = {MAIN: self.main}
        self.stages, self.unknown_seconds = view.stages, view.unknown_seconds
        self.estimates = Estimates(view.unknown_seconds)
        self.prefer = "balanced"
        self.outlooks: dict[Stage, Outlook] = {}  # Those that the scheduler has yet to be told of.
        self.budget: Budget | None = None
        self.machine_cores = 0  # Of the one machine that all pools share, if they do.
        self.headroom: Headroom | None = None  # With it, the main pool may outgrow those cores.
        self._entered, self._has_had_more = 0, False

    def remember(self, history: History) -> None:
        self.estimates.history = history
        for pool in self.pools.values():
            self.recall(pool)

    def recall(self, pool: PoolView) -> None:
        known = self.estimates.history.pools.get(pool.label)
        if known is not None and not pool.arrivals.is_measured:
            pool.arrivals.usual_wait, pool.arrivals.usual_launch = known.wait, known.launch

    def learned(self) -> History:
        """What this run has to add to the history."""
        pools = {
            pool.label: PoolHistory(
                pool.arrivals.usual_wait, pool.arrivals.usual_launch, pool.effort.busy_seconds
            )
            for pool in self.pools.values()
            if pool.label and pool.arrivals.is_measured
        }
        return History(self.estimates.history.learned_from(self.view.kinds), pools)

    def owners(self, needs: Needs) -> list[PoolView]:
        """None if no pool can grow for such tasks, or if their deadline has a plan for them."""
        if needs and deadline_of(needs):
            return []
        if len(self.pools) == 1:
            return [self.main] if self.main.takes(needs) else []
        return owners(self.pools.values(), needs)

    def tasks_of(self, pool: PoolView) -> Callable[[Needs], bool] | None:
        """Tells which tasks are the pool's, unless nothing else could have any."""
        is_alone = len(self.pools) == 1 and not self.view.deadlines
        return None if is_alone else lambda needs: pool in self.owners(needs)

    def within_machine(self, pool: PoolView, wanted: int, now: float, *, cautious: bool) -> int:
        """Cap a target that the user has not capped."""
        if not self.machine_cores:
            return wanted
        if pool is not self.main or self.headroom is None:
            return min(wanted, max(1, int(self.machine_cores // pool.threads)))
        ours = (each for each in self.view.workers.values() if each.pool is not None)
        load = self.headroom.load_of(ours if wanted > pool.planned else ())
        return self.headroom.limit(wanted, pool.planned, load, now, cautious=cautious)

    def advise(self, pool: PoolView, now: float) -> Advice:
        @functools.cache
        def place(needs: Needs) -> Place:
            if not (chosen := self.owners(needs)):
                return Place("", 1.0, 1.0, self.unknown_seconds, 0.0)
            owner = pool if pool in chosen else chosen[-1]
            guess = guess_for(owner, self.unknown_seconds, now)
            return Place(owner.name, owner.share(needs), owner.speed, *guess)

        works = outline(self.stages, now, self.estimates, place)
        if not works:
            pool.arrivals.waited_in_vain = 0.0  # The next work may meet another queue.
        at_work = min(pool.live, sum(w.runnable * w.share for w in works if w.pool == pool.name))
        pool.effort.note(bool(works), at_work, now)
        pool.most_used = max(pool.most_used, at_work)
        self._note_submissions(pool)
        pools, unfinished = list(self.pools.values()), self.stages.unfinished
        if pool is self.main:
            expected = outlooks(works, sum(each.planned for each in pools))
            self.outlooks = {s: new for s, new in expected.items() if s.outlook != new}
        return Lookahead(pool, pools, works, self.sharers(pool), self.prefer, now).advise(
            unfinished
        )

    @property
    def is_at_first_graph(self) -> bool:
        """Whether all the work so far came in one go, and some of it is left."""
        return self.stages.rounds < 2 and not self._has_had_more and self.stages.unfinished > 0

    def _note_submissions(self, pool: PoolView) -> None:
        is_late = pool.effort.busy_seconds > _SUBMITTING_SECONDS
        self._has_had_more |= is_late and self.stages.entered > self._entered
        self._entered = self.stages.entered

    def busy_seconds(self, pool: PoolView) -> float:
        """For how long more work may follow that in sight, as it has so far or did last time."""
        earlier, so_far = self.estimates.history.pools.get(pool.label), pool.effort.busy_seconds
        return max(
            so_far * (not self.is_at_first_graph), earlier.busy_seconds - so_far if earlier else 0
        )

    def review_reach(self) -> None:
        """Work out which tasks each pool can run."""
        for pool in self.pools.values() if self.machine_cores else ():
            pool.reach = reach_of(pool, self.pools.values(), self.machine_cores)

    def review_starvation(self, now: float) -> None:
        if len(self.pools) == 1:
            return
        for pool in self.pools.values():
            pending = pool.arrivals.longest_pending(now)
            if pool.has_stopped or pending > pool.seconds_of_patience:
                pool.is_starved = True
            elif pool.is_starved:
                is_wanted = any(pool in candidates(self.pools.values(), n) for n in self.shapes())
                was_relieved = self.sharers(pool).after > 0
                pool.is_starved = is_wanted and was_relieved

    def affordable(self, pool: PoolView, now: float) -> float:
        """The most workers that the budget leaves this pool, in steps of its smallest job."""
        if self.budget is None:
            return math.inf
        durations = (s.kind.expected(self.unknown_seconds) for s in self.stages.sample())
        seconds = max(LEAST_WORK_SECONDS, min(durations, default=0.0))
        others = sum(each.planned * each.cores for each in self.pools.values() if each is not pool)

        def workers(cores: float) -> int:
            return max(0, int((cores - others) / pool.cores)) // pool.least_job * pool.least_job

        growing = self.budget.affordable_cores(seconds + pool.arrivals.import_seconds, new=True)
        staying = self.budget.affordable_cores(seconds, new=False)
        return max(workers(growing), min(pool.planned, workers(staying)))

    def widest(self, pool: PoolView) -> int:
        """The most workers of a local pool that one of its runnable tasks needs."""
        own = (needs for needs in self.shapes() if pool.reach and pool in self.owners(needs))
        return round_up(max(map(pool.share, own), default=0))

    def shapes(self) -> set[Needs]:
        return {stage.needs for stage in self.stages.sample()}

    def sharers(self, pool: PoolView) -> Sharers:
        before, after = set[PoolView](), set[PoolView]()
        for needs in self.shapes() if len(self.pools) > 1 else ():
            if pool in (chosen := self.owners(needs)):
                before.update(chosen[: chosen.index(pool)])
                after.update(chosen[chosen.index(pool) + 1 :])
        return Sharers(_live(before, pool), _live(after, pool))


def _live(pools: set[PoolView], like: PoolView) -> float:
    return sum(pool.live * pool.threads for pool in pools) / like.threads
