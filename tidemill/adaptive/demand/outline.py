"""Turns the scheduler's stages into work with estimated durations."""

import heapq
import itertools
import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tidemill.adaptive.demand.estimates import USUAL_SPREAD, Estimate, Estimates
from tidemill.model.resources import Needs
from tidemill.scheduler.core.stages import Stage, Stages

_MOST_STAGES = 200
_RUNNING_GROUPS = 4
_MANY_LONE_TASKS = 4
# A task that nothing is known about is taken to last this many times as long as it has so far.
_OVERSTAY = 1.75
# A run this much longer than expected shows that the estimate does not hold for it.
_OVERDUE = 1.25
_UNLIKE, _UNLIKE_SECONDS = 4.0, 0.5
_LEAST_LEFT = 0.1
_LEAST_GUESS_SECONDS = 0.001
_BETWEEN_KINDS = 2.0  # The deviation among tasks of different kinds, as a share of their mean.


class Place(NamedTuple):
    """Where tasks with certain needs are to run."""

    pool: str
    share: float  # Of a worker, for each task.
    speed: float
    guess: float  # The seconds that a task is taken to last there, if it has never been timed.
    upside_seconds: float  # What it may well take instead.


@dataclass(eq=False, slots=True)
class Work:
    """A stage as it stands. Times are seconds from now."""

    stage: Stage
    pool: str
    share: float
    seconds: float
    deviation: float
    queued: int
    blocked: int = 0
    running: Sequence[tuple[float, int]] = ()  # When how many will end.
    is_untimed: bool = False  # Nothing says how long its tasks take.
    is_overdue: bool = False  # One has run for so long that the estimate does not hold for it.
    upside: float = 1.0  # Its tasks may well take this many times as long.
    peak_memory: float = 0.0
    # Its unfinished parents, each with how many of them one of its tasks needs.
    parents: list[tuple["Work", float]] = field(default_factory=list)

    @property
    def is_guess(self) -> bool:
        return self.is_untimed or self.is_overdue

    @property
    def unlikeness(self) -> float:
        """The deviation among the tasks in one job. A few untimed ones share it with any others."""
        return self.deviation + self.is_untimed * _BETWEEN_KINDS * self.seconds / (
            self.runnable + self.blocked
        )

    @property
    def runnable(self) -> int:
        return self.queued + sum(count for _, count in self.running)


def outline(
    stages: Stages, now: float, estimates: Estimates, place: Callable[[Needs], Place]
) -> list[Work]:
    """The nearest stages, parents first."""
    sample, order = stages.sample(), itertools.count()
    heap = [(stage.depth, next(order), stage) for stage in list(sample)[:_MOST_STAGES]]
    heapq.heapify(heap)
    parents: dict[Stage, list[tuple[Work, float]]] = {stage: [] for *_, stage in heap}
    works: dict[Stage, Work] = {}
    estimates.review()
    place = _informed(place, sample, now)
    while heap and len(works) < _MOST_STAGES:
        *_, stage = heapq.heappop(heap)
        work = works[stage] = _work_of(stage, now, estimates, place(stage.needs))
        work.parents = parents[stage]
        for child, edges in list(itertools.islice(stage.children.items(), _MOST_STAGES)):
            if child.unfinished > child.runnable:
                if child not in parents:
                    parents[child] = []
                    heapq.heappush(heap, (child.depth, next(order), child))
                parents[child].append((work, edges / child.entered))
    rest = {stage: n - stage.runnable * (stage in works) for stage, n in sample.items()}
    return [*works.values(), *_lumped(rest, now, estimates, place)]


def _informed(
    place: Callable[[Needs], Place], stages: Iterable[Stage], now: float
) -> Callable[[Needs], Place]:
    """Where every task has a name of its own, those that run are all that tells of the others."""
    lone = (s for s in stages if s.started and s.entered == 1 and s.kind.is_unseen)
    ages = [stage.kind.longest_run(now) for stage in lone]
    if len(ages) < _MANY_LONE_TASKS:
        return place
    guess = _OVERSTAY * statistics.median(ages)

    def informed(needs: Needs) -> Place:
        where = place(needs)
        return where._replace(guess=max(guess, where.guess))

    return informed


def _estimate(stage: Stage, now: float, estimates: Estimates, place: Place) -> Estimate:
    """At the speed of its pool."""
    kind, known = stage.kind, estimates.of(stage.kind, now)
    age, guess = kind.longest_run(now), place.guess
    if known is not None and not known.is_timed:
        guess = known.seconds / place.speed
    elif known is not None:
        # What earlier calls took says nothing once most of those that run far outlast it, or the
        # first new ones do.
        has_finished = stage.unfinished < stage.entered
        later = itertools.islice(
            stage.started.values(), has_finished * len(stage.started) // 2, None
        )
        age = now - next(later, now)
        usual = (kind.expected(known.seconds) + has_finished * kind.deviation) / place.speed
        if age <= max(_UNLIKE * usual, _UNLIKE_SECONDS):
            return Estimate(known.seconds / place.speed, known.deviation / place.speed, True)
    seconds = max(guess, _OVERSTAY * age, _LEAST_GUESS_SECONDS)
    return Estimate(seconds, USUAL_SPREAD * seconds, False)


def _work_of(stage: Stage, now: float, estimates: Estimates, place: Place) -> Work:
    seconds, deviation, is_timed = _estimate(stage, now, estimates, place)
    starts, running = list(stage.started.values()), []
    # Runs that overstay have raised the estimate, so it cannot tell whether they are overdue.
    usual = seconds if not is_timed else stage.kind.expected(seconds * place.speed) / place.speed
    usual = min(usual, seconds)
    size = -(-len(starts) // _RUNNING_GROUPS) or 1
    for first in range(0, len(starts), size):
        age = now - starts[first]
        left = max(seconds - age, min(_LEAST_LEFT * seconds, deviation), age - usual)
        running.append((left, min(size, len(starts) - first)))
    queued, blocked = max(0, stage.runnable - len(starts)), stage.unfinished - stage.runnable
    work = Work(stage, place.pool, place.share, seconds, deviation, queued, blocked, running)
    work.is_untimed, work.peak_memory = not is_timed, estimates.peak_memory(stage.kind)
    work.upside = 1.0 if is_timed else max(1.0, place.upside_seconds / seconds)
    work.is_overdue = bool(starts) and now - starts[0] > _OVERDUE * usual + deviation
    return work


def _lumped(
    counts: dict[Stage, int], now: float, estimates: Estimates, place: Callable[[Needs], Place]
) -> list[Work]:
    """Where every task has a name of its own, the runnable ones count together."""
    lumps: dict[tuple[Place, bool], Work] = {}
    for stage, more in counts.items():
        if more > 0:
            seconds, _, is_timed = _estimate(stage, now, estimates, where := place(stage.needs))
            empty = Work(stage, where.pool, where.share, 0, 0, 0, is_untimed=not is_timed)
            lump = lumps.setdefault((where, is_timed), empty)
            lump.queued += more
            lump.seconds += (seconds - lump.seconds) * more / lump.queued
            lump.deviation = USUAL_SPREAD * lump.seconds
            lump.upside = 1.0 if is_timed else max(1.0, where.upside_seconds / lump.seconds)
    return list(lumps.values())
