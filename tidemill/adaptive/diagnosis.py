"""What gives a pool the size that it has. ``explanations`` puts that into words."""

import enum
import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tidemill.adaptive.demand.lookahead import Advice
from tidemill.adaptive.pools import PoolView
from tidemill.adaptive.sizing.planner import Planner
from tidemill.adaptive.sizing.resize_rule import Unit
from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.scheduler.core.demand import round_up

_AT_ONCE_SECONDS = 1.0  # Workers that leave sooner than this are not said to be kept.


class Need(enum.Enum):
    """What asks for the most workers."""

    NOTHING = enum.auto()
    TASKS = enum.auto()  # Those that run, or could.
    NAMED_WORKER = enum.auto()  # The only tasks are for workers that are not here.
    COMING_TASKS = enum.auto()  # Those that still wait for inputs.
    MEMORY = enum.auto()
    RESULTS = enum.auto()
    DEADLINE = enum.auto()
    OVERRIDE = enum.auto()
    MINIMUM = enum.auto()
    RESERVATION = enum.auto()
    FIXED = enum.auto()


class Limit(enum.Enum):
    """What allows fewer than that."""

    MAXIMUM = enum.auto()
    BUDGET = enum.auto()
    MACHINE = enum.auto()


class Trend(enum.Enum):
    GROWING = enum.auto()
    STEADY = enum.auto()
    SHRINKING = enum.auto()
    KEEPING_IDLE = enum.auto()
    KEEPING_REQUESTS = enum.auto()
    KEEPING_RESULTS = enum.auto()


class Load(NamedTuple):
    """A pool's tasks that have all their inputs."""

    running: int
    waiting: int
    seconds: float | None  # Of the waiting ones, unless some have never been timed.
    workers: int  # How many all of them could occupy at once.


@dataclass(frozen=True)
class Diagnosis:
    pool: PoolView
    scaler: PoolScaler | None
    load: Load
    need: Need
    asked: int  # The workers that the need asks for.
    limit: Limit | None
    trend: Trend
    size: int  # The workers that the pool is heading for.
    kept: int = 0  # Workers beyond those, which are kept for now.
    kept_seconds: float = 0.0

    @property
    def advice(self) -> Advice | None:
        """The default policy's, if that is what sizes the pool."""
        return self.scaler.advice if self.scaler and self.scaler.is_default else None


def diagnose_fixed(planner: Planner, pool: PoolView, now: float) -> Diagnosis:
    trend = Trend.GROWING if pool.live < pool.planned else Trend.STEADY
    load = _load_of(planner, pool, now)
    return Diagnosis(pool, None, load, Need.FIXED, pool.planned, None, trend, pool.planned)


def diagnose(
    scaler: PoolScaler,
    now: float,
    *,
    afresh: bool,
    units: Callable[[], Sequence[Unit]] = tuple,
) -> Diagnosis:
    """For the target as it is now, or else as the last step found it.

    ``units`` is only called if the pool has more workers than it needs.
    """
    pool, settings = scaler.pool, scaler.settings
    wanted = scaler.work_target(now) if afresh and not scaler.overruled_by else scaler.last_wanted
    load = _load_of(scaler.planner, pool, now)
    need, asked = _need_of(scaler, wanted, load)
    limits = {
        Limit.MAXIMUM: settings.maximum,
        Limit.BUDGET: scaler.planner.affordable(pool, now),
        Limit.MACHINE: max(wanted, _floor_of(scaler)) if scaler.beyond_machine else math.inf,
    }
    tightest = min(limits, key=limits.__getitem__)
    limit = tightest if limits[tightest] < asked else None
    step = pool.per_job if pool.least_job == pool.per_job else 1
    size = math.ceil(min(asked, limits[tightest]) / step) * step
    verdict = functools.partial(Diagnosis, pool, scaler, load, need, asked, limit)
    if pool.live < size:
        return verdict(Trend.GROWING, size)
    if pool.planned <= size:
        return verdict(Trend.STEADY, size)
    if pool.planned > min(limits[Limit.MAXIMUM], limits[Limit.BUDGET]):
        return verdict(Trend.SHRINKING, size)

    idle = [unit for unit in units() if unit.arrived and not unit.busy]
    free = min(pool.live - size, sum(len(unit.names) for unit in idle if not unit.pinned))
    if free or pool.planned > pool.live:
        ticks = scaler.rule.next_due or scaler.wait_counts(now)[0 if free else 1]
        if (seconds := ticks * settings.interval) < _AT_ONCE_SECONDS:
            return verdict(Trend.SHRINKING, pool.live - free)
        trend = Trend.KEEPING_IDLE if free else Trend.KEEPING_REQUESTS
        return verdict(trend, pool.live - free, free or pool.planned - pool.live, seconds)
    if pinned := min(pool.live - size, sum(len(unit.names) for unit in idle)):
        return verdict(Trend.KEEPING_RESULTS, pool.live - pinned, pinned)
    return verdict(Trend.STEADY, pool.live)  # The others are in the middle of tasks.


def _floor_of(scaler: PoolScaler) -> int:
    return max(scaler.settings.minimum, scaler.reservation.workers if scaler.reservation else 0)


def _need_of(scaler: PoolScaler, wanted: int, load: Load) -> tuple[Need, int]:
    wanted, floor = max(wanted, scaler.beyond_machine), _floor_of(scaler)
    if floor and floor >= wanted:
        return Need.MINIMUM if floor == scaler.settings.minimum else Need.RESERVATION, floor
    if scaler.overruled_by:
        return Need.OVERRIDE, wanted
    if not wanted:
        return Need.NOTHING, 0
    if wanted <= scaler.pool.promised:
        return Need.DEADLINE, wanted
    if wanted <= scaler.workers_for_results():
        return Need.RESULTS, wanted
    if scaler.lacks_memory:
        return Need.MEMORY, wanted
    planner, stages = scaler.planner, scaler.planner.stages
    stuck = planner.view.waiting_for_absent_workers(planner.tasks_of(scaler.pool))
    if not load.running and 0 < load.waiting <= stuck:
        return Need.NAMED_WORKER, wanted
    has_blocked = stages.unfinished > sum(stages.sample().values())
    looks_ahead = scaler.settings.target_duration is None
    is_coming = looks_ahead and has_blocked and wanted > load.workers
    return Need.COMING_TASKS if is_coming else Need.TASKS, wanted


def _load_of(planner: Planner, pool: PoolView, now: float) -> Load:
    at_work, owners = planner.view.running(), functools.cache(planner.owners)
    running, waiting, seconds, workers, is_timed = 0, 0, 0.0, 0.0, True
    for stage, count in planner.stages.sample().items():
        if pool in owners(stage.needs):
            started = min(count, max(at_work[stage], len(stage.started)))
            each = stage.kind.revised(now, planner.unknown_seconds)
            running, waiting = running + started, waiting + count - started
            seconds += (count - started) * each / pool.speed
            workers += count * pool.share(stage.needs)
            is_timed &= count == started or not stage.kind.is_unseen
    return Load(running, waiting, seconds if is_timed else None, round_up(workers))
