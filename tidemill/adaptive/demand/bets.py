"""Asking for workers for tasks that have never been timed."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tidemill.adaptive.demand.outline import Work
from tidemill.adaptive.pools import PoolView

# Such a task is taken to be short until it proves otherwise. But to go without workers for it is
# priced as if it lasted the geometric mean of this and their wait, since sites with long queues
# have long tasks.
_LONGEST_GUESS_SECONDS, _UPSIDE_SECONDS = 2.0, 6.0
# The share of a bet that is asked for within so many lags of its first request. A lag is the time
# that a job needs to launch and to give its tasks a trial.
_STAGES = ((1, 0.15), (3, 0.35))
# How long tasks must run to count as slow: in seconds, or as a share of a new worker's wait.
_TRIAL_SECONDS, _TRIAL_PER_WAIT = 0.5, 0.02
# Where workers come faster than this, with a queue or without, it pays to time a task first.
_QUICK_IN_QUEUE_SECONDS, _QUICK_SECONDS = 0.5, 1.5
_NEGLIGIBLE = 0.02  # History is put on trial too, if a lag is this small a share of the run.


class Guess(NamedTuple):
    seconds: float
    upside_seconds: float


def is_worth_betting(pool: PoolView, now: float) -> bool:
    has_queue = pool.arrivals.usual_launch < math.inf
    return pool.arrivals.wait(now) > (_QUICK_IN_QUEUE_SECONDS if has_queue else _QUICK_SECONDS)


def guess_for(pool: PoolView, unknown: float, now: float) -> Guess:
    wait = pool.arrivals.wait(now) if is_worth_betting(pool, now) else 0.0
    return Guess(max(unknown, min(wait, _LONGEST_GUESS_SECONDS)), math.sqrt(wait * _UPSIDE_SECONDS))


def staged(pool: PoolView, works: Sequence[Work], asked: int, rest: float, now: float) -> int:
    """How many of these workers to ask for now, so that quick timings can still stop the others.

    ``rest`` is the least time that the work is expected to take.
    """
    arrivals, launch = pool.arrivals, pool.arrivals.launch(now)
    lag = launch + 2 * _TRIAL_SECONDS
    is_wary = not pool.live and lag < _NEGLIGIBLE * (arrivals.wait(now) + rest)
    in_doubt = (w for w in works if w.is_untimed or (is_wary and w.stage.kind.is_unseen))
    waiting = [work for work in in_doubt if work.queued]
    since = pool.on_trial_since
    pool.on_trial_since = {w.stage: since.get(w.stage, now) for w in waiting if pool.live}
    if asked <= pool.planned or not waiting or not is_worth_betting(pool, now):
        return asked
    if pool.live:
        waited = now - min(pool.on_trial_since.values())
        is_on_trial = waited < max(_TRIAL_SECONDS, _TRIAL_PER_WAIT * arrivals.wait(now))
        return pool.planned if is_on_trial else asked
    waited = arrivals.longest_pending(now)
    share = next((share for lags, share in _STAGES if waited < lags * lag), math.inf)
    jobs = min(asked, share * min(asked, pool.ceiling)) / pool.per_job
    return max(pool.planned, min(asked, math.ceil(jobs) * pool.per_job))
