"""The default policy: how many workers a pool should have, and why."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from tidemill.adaptive.demand.forecast import Forecast, Moment, Work
from tidemill.adaptive.pools import PoolView, Sharers
from tidemill.scheduler.core.demand import round_up

LEAST_TARGET_SECONDS = 1.0
# A worker is worth its wait if it then has work for this share of it.
_WORK_PER_WAIT = 0.05
# Work that turns up this little later than a worker does, as a share of its cost, counts too.
_ASK_SLACK = 0.1
# Looking further before letting go than before asking is what keeps the two from alternating.
_KEEP_SLACK = 0.25
# Where workers come faster than this, it pays to time a task before asking for more.
_QUICK_SECONDS = 1.5
_SOON_SECONDS = 3.0
# A bet is as wide as the stages in which all but this share of the untimed tasks run.
_NARROWEST = 0.25
# How long workers that came on a bet wait for its work: in seconds, or as a share of their cost.
_TRIAL_SECONDS, _TRIAL_PER_COST = 10.0, 0.02
_LONGEST_DELAY_SECONDS = 30.0  # Of tasks that wait for a slot rather than get a job to themselves.


@dataclass(frozen=True)
class Advice:
    target: int
    cost: float
    target_seconds: float
    now: Moment
    on_arrival: Moment  # The demand that a worker which is asked for now would meet.
    ahead: Moment  # The most demand before a released worker could be replaced.
    bet: int  # Workers for tasks that have never been timed.
    foresees: bool  # The work at hand shows what is to come, and will go on for a while.
    spared: int  # Workers that are not asked for, since their tasks will have a slot soon.


def target_seconds(pool: PoolView, now: float) -> float:
    arrivals = pool.arrivals
    return max(LEAST_TARGET_SECONDS, arrivals.import_seconds + _WORK_PER_WAIT * arrivals.wait(now))


def advise(
    pool: PoolView,
    pools: Sequence[PoolView],
    works: Sequence[Work],
    sharers: Sharers,
    now: float,
) -> Advice:
    helpers = sharers.before
    arrivals = pool.arrivals
    cost, seconds = arrivals.cost(now), target_seconds(pool, now)
    slack, keep_until = cost * _ASK_SLACK, cost * (1 + _KEEP_SLACK)
    capacity = {each.name: each.capacity(now) for each in pools}
    capacity[pool.name].append((0.0, helpers))
    forecast = Forecast(works, capacity, pool.name, seconds, (cost, keep_until))
    present, ahead = forecast.moments[0], forecast.peak(0, keep_until)
    on_arrival = forecast.peak(cost, cost + slack, sure=True)

    # Timing a task first and asking afterwards costs a second wait; a request costs nothing.
    # Once there are workers, though, a second is enough to tell a quick task from a slow one.
    untimed = _untimed(pool, forecast) if arrivals.wait(now) > _QUICK_SECONDS else []
    slow = (work for work in untimed if work.running and work.seconds > LEAST_TARGET_SECONDS)
    bet = _typical_width(slow if pool.live else untimed)
    asked = max(on_arrival.sure_workers, bet)
    full, rest = divmod(max(0, round_up(asked - helpers)), pool.per_job)
    full, spared = full * pool.per_job, 0
    if rest and full >= pool.planned and (delay := _fair_delay(pool, full, rest, now)) > slack:
        capacity[pool.name].append((cost, full - pool.planned))
        then = cost + delay
        later = Forecast(works, capacity, pool.name, seconds, (then,)).peak(then, then, sure=True)
        spared = rest if later.sure_workers <= full + helpers else 0

    hoped = max(ahead.workers, _typical_width(untimed))
    trial = max(_TRIAL_SECONDS, _TRIAL_PER_COST * cost)
    bet_is_lost = False
    if not arrivals.pending and now - arrivals.last_arrival > trial:
        bet_is_lost = bool(untimed) and pool.live - pool.most_used >= pool.per_job
        hoped = min(hoped, pool.most_used)
    kept = max(forecast.peak(0, keep_until, sure=True).sure_workers, hoped)

    shares = [work.share for work in works if work.pool == pool.name and work.runnable]
    target = max(
        sharers.leave_to(pool, round_up(asked - helpers) - spared),
        min(pool.planned, sharers.leave_to(pool, round_up(kept - helpers))),
        sharers.leave_to(pool, 0 if helpers else round_up(max(shares, default=0))),
    )
    is_deep = any(work.depth > 1 for work in works)
    foresees = forecast.ends > _SOON_SECONDS and (bet_is_lost or is_deep)
    bet = min(target, round_up(max(bet, min(hoped, _typical_width(untimed)))))
    return Advice(target, cost, seconds, present, on_arrival, ahead, bet, foresees, spared)


def _fair_delay(pool: PoolView, full: int, rest: int, now: float) -> float:
    """How long tasks for `rest` workers may wait, to spare a job that they would not fill.

    That adds as large a share to the work's time as the job's idle part would add to its cost.
    """
    if pool.busy_since is None:
        return 0.0
    idle_share = (pool.per_job - rest) / (full + pool.per_job)
    return min(_LONGEST_DELAY_SECONDS, idle_share * (now - pool.busy_since))


def _untimed(pool: PoolView, forecast: Forecast) -> list[Work]:
    """The pool's coming stages that may take any time."""
    found, hidden = [], set[Work]()
    for work in forecast.reached:
        if any(p in hidden or (p.is_guess and p.pool != pool.name) for p, _ in work.parents):
            hidden.add(work)  # Another pool's untimed stage may well take hours.
        elif work.is_untimed and work.pool == pool.name:
            found.append(work)
    return found


def _typical_width(works: Iterable[Work]) -> float:
    """The workers that these stages can use at once, without being led by the single widest."""
    widths = defaultdict[int, float](float)
    for work in works:
        widths[work.depth] += (work.runnable + work.blocked) * work.share
    passed, total = 0.0, sum(widths.values())
    for width in sorted(widths.values()):
        passed += width
        if passed >= _NARROWEST * total:
            return width
    return 0.0
