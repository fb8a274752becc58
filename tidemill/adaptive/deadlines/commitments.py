"""Plans the tasks that have deadlines, and says what each pool is to do."""

import math
import statistics
from collections import Counter, defaultdict
from collections.abc import Container, Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from tidemill.adaptive.deadlines import timetable
from tidemill.adaptive.deadlines.occupancy import Occupancy
from tidemill.adaptive.deadlines.timetable import Group, Timetable, Venue
from tidemill.adaptive.pools import PoolView, candidates
from tidemill.model.resources import deadline_of
from tidemill.model.tariffs import FREE
from tidemill.scheduler.core.deadlines import Deadline, Quota, Quotas
from tidemill.scheduler.core.demand import round_up
from tidemill.scheduler.core.durations import Kind
from tidemill.scheduler.core.stages import Stage
from tidemill.scheduler.port import SchedulerView

_WAIT_CAUTION = 1.5
_SPARE, _LEAST_SPARE_SECONDS, _MOST_SPARE = 0.05, 1.0, 0.2  # Of the time that was allowed.
_MOST_STAGES = 100  # Beyond this, those of one depth are planned as one.
_LOOK_SECONDS = 0.5  # Until the next plan has been made and acted on.
_LEAST_LEFT = 0.1
_RUNNING_GROUPS = 4


@dataclass
class Commitment:
    timetable: Timetable
    unfinished: int
    homeless: int  # Those of them that no pool may run.
    untimed: list[str]
    soonest: float | None  # If it cannot be met: when the work can be done, in seconds from now.
    quotas: Quotas


@dataclass
class Commitments:
    of: dict[Deadline, Commitment] = field(default_factory=dict)
    workers: dict[str, int] = field(default_factory=dict)  # That each pool is to have.
    # Each deadline's recent kinds that had a single task.
    loners: dict[Deadline, list[Kind]] = field(default_factory=dict)


class _Run(NamedTuple):
    pool: PoolView
    age: float


def commit(
    view: SchedulerView,
    most: Mapping[PoolView, float],
    last: Commitments,
    now: float,
    unix_now: float,
) -> Commitments:
    """Plan every deadline, the nearest first. ``most`` is each pool's largest size."""
    planning = _Planning(view, most, now, unix_now)
    stages = defaultdict[Deadline, list[Stage]](list)
    for stage in view.stages.open.values():
        if deadline := view.deadlines.get(deadline_of(stage.needs)):
            stages[deadline].append(stage)
    commitments = Commitments()
    commitments.loners = {each: last.loners.get(each, []) for each in view.deadlines.values()}
    for deadline in sorted(stages, key=lambda deadline: deadline.ends):
        loners = commitments.loners[deadline]
        commitments.of[deadline] = planning.plan(deadline, stages[deadline], loners)
    for pool, venue in planning.venues.items():
        soon = venue.wait + _LOOK_SECONDS
        commitments.workers[pool.name] = round_up(planning.wanted[venue].peak(0, soon))
    return commitments


class _Planning:
    def __init__(
        self, view: SchedulerView, most: Mapping[PoolView, float], now: float, unix_now: float
    ) -> None:
        self._view, self._now = view, now
        self.venues = {pool: _venue(pool, size, now, unix_now) for pool, size in most.items()}
        self.wanted = {venue: Occupancy() for venue in self.venues.values()}
        self._runs = defaultdict[Stage, list[_Run]](list)
        pools = {pool.name: pool for pool in most}
        for worker in view.workers.values():
            if worker.live_runs and (pool := pools.get(worker.pool or "")):
                for run, task in worker.runs().items():
                    if task.run == run and run not in worker.seceded:
                        age = now - task.stage.started.get(run, now)
                        self._runs[task.stage].append(_Run(pool, age))
        self._running_until = {stage: self._occupy(stage) for stage in self._runs}

    def plan(self, deadline: Deadline, stages: list[Stage], loners: list[Kind]) -> Commitment:
        members = defaultdict[object, list[Stage]](list)
        for stage in sorted(stages, key=lambda stage: stage.depth):
            is_merged = len(stages) > _MOST_STAGES
            members[(stage.depth, stage.needs) if is_merged else stage].append(stage)
        groups = self._groups(list(members.values()), self._typical_loner(loners, stages))
        venues, left = list(self.venues.values()), deadline.ends - self._now
        span = deadline.ends - deadline.began
        spare = min(max(_SPARE * span, _LEAST_SPARE_SECONDS), _MOST_SPARE * span)
        chosen, soonest = timetable.cheapest(groups, venues, left - spare), None
        if chosen.is_hurried and (finish := timetable.fastest(groups, venues, 1.0).finish) > left:
            soonest = finish
        quotas: dict[Group, Quota] = {group: Counter() for group in groups}
        for booking in chosen.bookings:
            booking.venue.taken.add(booking.start, booking.end, booking.workers)
            if not booking.group.release:  # Else nobody knows when its inputs will come.
                self.wanted[booking.venue].add(booking.start, booking.end, booking.workers)
            if not chosen.defers(booking):
                quotas[booking.group][booking.venue.name] += booking.tasks
        if chosen.bookings and not chosen.defers(last := chosen.bookings[-1]):
            # A deep graph is booked only so far, and must not then wait for the next plan.
            for group in set(groups).difference(booking.group for booking in chosen.bookings):
                quotas[group][last.venue.name] = group.count
        of_stages: Quotas = {}
        for group, its_stages in zip(groups, members.values(), strict=True):
            of_stages.update(dict.fromkeys(its_stages, quotas[group] if group.shares else None))
        untimed = list(dict.fromkeys(stage.kind.name for stage in stages if stage.kind.is_unseen))
        unfinished = sum(stage.unfinished for stage in stages)
        homeless = sum(group.count for group in groups if not group.shares)
        return Commitment(
            chosen, unfinished, homeless, untimed, None if homeless else soonest, of_stages
        )

    def _typical_loner(self, loners: list[Kind], stages: list[Stage]) -> float:
        """Where each task has a name of its own, those that have run speak for the rest."""
        running = [stage for stage in stages if _is_loner(stage) and stage in self._runs]
        loners[:] = list(dict.fromkeys([*loners, *(each.kind for each in running)]))[-_MOST_STAGES:]
        timed = [kind.mean for kind in loners if kind.finished]
        return statistics.median(timed or list(map(self._seconds, running)) or [0.0])

    def _groups(self, members: list[list[Stage]], loner: float) -> list[Group]:
        index_of = {stage: index for index, stages in enumerate(members) for stage in stages}
        parents, releases = [set[int]() for _ in members], [0.0] * len(members)
        outside = self._outside_ends(index_of)
        for stage in self._view.stages.open.values():
            for child in stage.children:
                index = index_of.get(child)
                if index is not None and child.unfinished > child.runnable:
                    if stage in index_of:
                        parents[index].add(index_of[stage])
                    elif not child.runnable:  # It waits for work that has no deadline, or another.
                        releases[index] = max(releases[index], outside[stage], _LOOK_SECONDS)
        groups = []
        for stages, before, release in zip(members, parents, releases, strict=True):
            counts = [stage.unfinished - len(self._runs.get(stage, ())) for stage in stages]
            each = (max(self._seconds(stage), loner * _is_loner(stage)) for stage in stages)
            work = sum(n * seconds for n, seconds in zip(counts, each, strict=True))
            groups.append(
                Group(
                    sum(counts),
                    work / max(1, sum(counts)),
                    self._shares(stages[0]),
                    list(before),
                    release,
                    max(self._running_until.get(stage, 0.0) for stage in stages),
                    any(stage.kind.is_unseen for stage in stages),
                )
            )
        return groups

    def _outside_ends(self, inside: Container[Stage]) -> dict[Stage, float]:
        """When the other stages should end, each alone on the first pool that fits it."""
        starts, ends = defaultdict[Stage, float](float), dict[Stage, float]()
        others = (stage for stage in self._view.stages.open.values() if stage not in inside)
        for stage in sorted(others, key=lambda stage: stage.depth):
            ends[stage] = starts[stage]
            for venue, share in list(self._shares(stage).items())[:1]:
                waves = math.ceil(stage.unfinished / (venue.workers // share))
                ends[stage] += waves * self._seconds(stage) / venue.speed
            for child in stage.children:
                starts[child] = max(starts[child], ends[stage])
        return ends

    def _shares(self, stage: Stage) -> dict[Venue, float]:
        pools = candidates(self.venues, stage.needs)
        shares = {self.venues[pool]: pool.share(stage.needs) for pool in pools}
        return {venue: share for venue, share in shares.items() if share <= venue.workers}

    def _seconds(self, stage: Stage) -> float:
        """At a speed of 1. Runs that overstay raise it."""
        kind, runs = stage.kind, self._runs.get(stage, ())
        longest = max((run.age * run.pool.speed for run in runs), default=0.0)
        usual = kind.expected(unknown=0.0)
        if longest <= usual:
            return usual
        # What earlier calls of a function took says little once none of these has ended.
        ended = stage.entered - stage.unfinished
        return usual + (longest - usual) * len(runs) / (len(runs) + min(ended, _MOST_STAGES))

    def _occupy(self, stage: Stage) -> float:
        """Note a stage's running tasks in their pools, and return when the last will end."""
        seconds, last = self._seconds(stage) * timetable.CAUTION, 0.0
        ages = defaultdict[PoolView, list[float]](list)
        for run in self._runs[stage]:
            ages[run.pool].append(run.age)
        for pool, its_ages in ages.items():
            usual, venue = seconds / pool.speed, self.venues[pool]
            for youngest, count in _bunches(its_ages):
                left = max(usual - youngest, _LEAST_LEFT * max(usual, youngest), 1e-3)
                last, workers = max(last, left), count * pool.share(stage.needs)
                venue.taken.add(0, left, min(workers, pool.live))
                if deadline_of(stage.needs):
                    self.wanted[venue].add(0, left, workers)
        return last


def _is_loner(stage: Stage) -> bool:
    return stage.entered == 1 and stage.kind.is_unseen


def _bunches(ages: list[float]) -> Iterable[tuple[float, int]]:
    ages, size = sorted(ages), math.ceil(len(ages) / _RUNNING_GROUPS)
    return ((ages[n], len(ages[n : n + size])) for n in range(0, len(ages), size))


def _venue(pool: PoolView, workers: float, now: float, unix_now: float) -> Venue:
    wait = _WAIT_CAUTION * pool.arrivals.cost(now)
    tariff = (pool.tariff or FREE).seen_from(unix_now)
    venue = Venue(pool.name, workers, pool.cores, pool.speed, tariff, wait)
    _, *coming = pool.capacity(now)
    unaccounted = max(0, workers - pool.live)
    # A request that is overdue may be so for as long again: else it would always be about to come.
    overdue = pool.arrivals.overdue(now)
    for seconds, count in coming:
        venue.taken.add(0, _WAIT_CAUTION * max(seconds, overdue), min(count, unaccounted))
        unaccounted -= min(count, unaccounted)
    venue.taken.add(0, wait, unaccounted)
    return venue
