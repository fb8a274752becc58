"""How a pool whose jobs may be of any size divides its workers into jobs, and for how long."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from tidemill.adaptive.demand.lookahead import Advice
from tidemill.adaptive.demand.profile import expected_maximum
from tidemill.adaptive.demand.worth import seconds_in_use
from tidemill.adaptive.pools import PoolView
from tidemill.model.resources import NODE_MEMORY, OUTLASTS
from tidemill.scheduler.core.demand import round_up

# Each job is a burden on the site and a turn in its queue, so it counts as this share of the bill.
_SHARE_FOR_A_JOB = 0.016
_MOST_WEIGHED = 24  # Any further jobs are as large as they can be.
_MEMORY_MARGIN = 1.2
_WALLTIME_MARGIN = 3.0
_WALLTIME_STEP_SECONDS = 600.0


class Quota(NamedTuple):
    """The work needs this many workers in jobs whose size is within these bounds."""

    least: int
    most: int
    workers: int

    def share_of(self, size: int) -> int:
        """The workers of such a job that count."""
        return size // self.least * self.least if self.least <= size <= self.most else 0


def largest_jobs(least: int, most: int, workers: int, room: float) -> Iterator[int]:
    """As few as can hold these workers, without going over ``room`` workers."""
    while workers > 0 and room >= least:
        size = int(min(max(workers, least), most, room))
        yield size
        workers, room = workers - size, room - size


def fitted_jobs(pool: PoolView, advice: Advice, workers: int, room: float) -> list[int]:
    """Workers share a job if they will fall idle at about the same time."""
    least, below, sizes = pool.least_job, pool.planned, list[int]()
    while min(workers, room) > least and len(sizes) < _MOST_WEIGHED:
        most = int(min(workers, room, pool.per_job))
        costs = {n: _overhead(pool, advice, below, n) for n in (most, *_doublings(least, most))}
        sizes.append(size := min(costs, key=costs.__getitem__))
        below, workers, room = below + size, workers - size, room - size
    return sorted([*sizes, *largest_jobs(least, pool.per_job, workers, room)], reverse=True)


def large_job_quota(pool: PoolView, advice: Advice, target: int, most: float) -> Quota | None:
    """For tasks that need more cores or memory than the smallest job has.

    ``most`` is how many workers the pool may have.
    """
    memory = ((pool.offer or {}).get(NODE_MEMORY) or math.inf) / pool.per_job
    least, workers = pool.least_job, 0.0
    for work in advice.works:
        release = advice.terms.rest.releases.get(work)
        is_near = release is not None and release.mean <= advice.terms.wait + advice.terms.launch
        tasks = work.runnable + work.blocked * is_near
        size = round_up(max(work.share, _MEMORY_MARGIN * work.peak_memory / memory))
        if tasks and size > pool.least_job and work.share <= most:
            least, workers = max(least, min(size, pool.per_job)), workers + tasks * work.share
    if pool.promised:  # The plan for a deadline counts on whole jobs.
        least, workers = pool.per_job, workers + pool.promised
    least = int(min(least, most))
    if not workers or not target or least <= pool.least_job:
        return None
    jobs = math.ceil(min(workers, target, most // least * least) / least)
    return Quota(least, pool.per_job, jobs * least)


def small_job_quota(pool: PoolView, advice: Advice) -> Quota | None:
    """For a tail or a chain that would leave a larger job mostly idle."""
    profile, smallest = advice.terms.rest, min(pool.sizes, default=0)
    for size in _doublings(pool.least_job, pool.per_job) if smallest else ():
        narrow = sum(span.seconds for span in profile.spans if 0 < span.workers <= size)
        if smallest <= size:  # It has such a job, which should be the last to leave.
            return Quota(smallest, size, 1) if narrow else None
        # A new one idles until the task that runs in the larger job has ended.
        begins = max(profile.first_free, advice.terms.wait)
        gain = (narrow - begins) * (smallest - size) - (begins - advice.terms.wait) * size
        if profile.peak <= size and gain > _burden(advice):
            return Quota(size, size, 1)
    return None


def walltime_for(advice: Advice, workers: int, busy_seconds: float) -> float:
    """``busy_seconds`` is how long the pool is likely to be given further work for."""
    if not advice.is_timed:
        return math.inf
    rest, needs = advice.terms.rest, (dict(work.stage.needs) for work in advice.works)
    declared = max((each.get("walltime", each.get(OUTLASTS, 0.0)) for each in needs), default=0)
    longest = rest.seconds + max(0.0, rest.work - rest.seconds) / max(1, workers)  # Graham's bound.
    seconds = max(longest, declared, busy_seconds)
    steps = _WALLTIME_MARGIN * (seconds + advice.terms.launch) / _WALLTIME_STEP_SECONDS
    return math.ceil(steps) * _WALLTIME_STEP_SECONDS


def _doublings(least: int, most: int) -> Iterator[int]:
    while least < most:
        yield least
        least *= 2


def _burden(advice: Advice) -> float:
    return _SHARE_FOR_A_JOB * (advice.terms.done + advice.terms.rest.work)


def _overhead(pool: PoolView, advice: Advice, below: int, size: int) -> float:
    """The worker-seconds that each worker of such a job costs beyond its work."""
    profile, terms = advice.on_arrival, advice.terms
    first, middle, last = (
        seconds_in_use(profile, terms, below + n) for n in (0, size // 2, size - 1)
    )
    outstayed = (first - (middle + last) / 2) * (size - 1) / size
    # Tasks are not sorted by their length, so a job also waits for the longest of its last ones.
    longest = max((span for span in profile.spans if span.workers > below), default=None)
    tail = longest.deviation * expected_maximum(round(size * pool.threads)) if longest else 0.0
    return _burden(advice) / size + outstayed + tail
