"""Growing and shrinking a pool whose jobs differ in size."""

import math
from collections.abc import Callable, Hashable, Sequence

from tidemill.adaptive.demand.lookahead import Advice
from tidemill.adaptive.pools import PoolView
from tidemill.adaptive.sizing.job_sizes import (
    Quota,
    fitted_jobs,
    large_job_quota,
    largest_jobs,
    small_job_quota,
)
from tidemill.adaptive.sizing.resize_rule import Decision, ResizeRule, Shrink, Situation, Unit


def decide(
    rule: ResizeRule,
    now: Situation,
    units: Callable[[], Sequence[Unit]],
    pool: PoolView,
    advice: Advice | None,
) -> Decision:
    """Sets the pool's ``next_sizes`` if it is to grow. Without advice, jobs are whole."""
    room, quota = now.maximum - now.planned - pool.leaving, None
    if advice is None or now.planned > now.maximum:
        whole = max(1, int(min(pool.per_job, now.maximum)))
        sizes = list(largest_jobs(whole, whole, now.target - now.planned, room))
    elif min(pool.sizes, default=math.inf) < pool.least_job and any(w.queued for w in advice.works):
        return _give_up(units(), pool.least_job, now.planned)  # The site calls for larger ones.
    elif (quota := large_job_quota(pool, advice, now.target, now.maximum)) is None:
        sizes = _more_jobs(now, pool, advice, room)
        quota = small_job_quota(pool, advice) if now.target else None
        if quota is not None and not sizes and _lacking(pool, quota) and room >= quota.most:
            sizes = [quota.most]
    elif lacking := _lacking(pool, quota):
        sizes = list(largest_jobs(quota.least, quota.share_of(quota.most), lacking, room))
        if not sizes and (short := lacking - room - pool.leaving) > 0:
            return _give_up(units(), quota.least, short)
    else:
        sizes = _more_jobs(now, pool, advice, room)
    pool.next_sizes = sizes
    target = now.planned + sum(sizes) if sizes else min(now.target, now.planned)
    return rule.decide(now._replace(target=target), lambda: _protected(units(), quota))


def _more_jobs(now: Situation, pool: PoolView, advice: Advice, room: float) -> list[int]:
    workers = now.target - now.planned
    if advice.target < now.target:  # They are for a minimum, and so have no work to be fitted to.
        return list(largest_jobs(pool.least_job, pool.per_job, workers, room))
    # While others are on their way, a trickle of demand is saved up for a larger job.
    is_trickle = workers < min(pool.per_job, room, len(pool.arrivals.pending))
    return [] if is_trickle else fitted_jobs(pool, advice, workers, room)


def _lacking(pool: PoolView, quota: Quota) -> int:
    planned = sum(quota.share_of(size) * jobs for size, jobs in pool.sizes.items())
    return max(0, quota.workers - planned)


def _give_up(units: Sequence[Unit], least: int, workers: float) -> Decision:
    """Jobs that are too small make way, the idle ones first. The others finish their tasks."""
    names: list[Hashable] = []
    for unit in sorted(units, key=_readiness):
        if len(unit.names) < least and not unit.pinned and len(names) < workers:
            names += unit.names
    return Shrink(names) if names else None


def _protected(units: Sequence[Unit], quota: Quota | None) -> list[Unit]:
    """Those that meet the quota count as busy. Of the others, the largest are to leave first."""
    found, lacking = sorted(units, key=_readiness), quota.workers if quota else 0
    for index, unit in reversed(list(enumerate(found))):
        if quota is not None and lacking > 0 and (share := quota.share_of(len(unit.names))):
            found[index], lacking = unit._replace(busy=True), lacking - share
    return sorted(found, key=lambda unit: -len(unit.names) * unit.arrived)


def _readiness(unit: Unit) -> tuple[bool, bool]:
    return unit.arrived, unit.busy
