"""Turns the scheduler's stages into work with estimated durations."""

import heapq
import itertools
from collections.abc import Callable
from typing import NamedTuple

from tidemill.adaptive.demand.forecast import Work
from tidemill.model.resources import Needs
from tidemill.scheduler.core.stages import Stage, Stages

_MOST_STAGES = 200
_RUNNING_GROUPS = 4
# A task that nothing is known about is taken to last this many times as long as it has so far.
_OVERSTAY = 1.75
# A run this much longer than expected shows that the estimate does not hold for it.
_OVERDUE = 1.25
_UNLIKE, _UNLIKE_SECONDS = 4.0, 0.5
_LEAST_LEFT = 0.1


class Place(NamedTuple):
    pool: str
    share: float  # Of a worker, for each task.
    speed: float


def outline(
    stages: Stages, now: float, unknown: float, place: Callable[[Needs], Place]
) -> list[Work]:
    """The nearest stages, parents first."""
    sample, order = stages.sample(), itertools.count()
    heap = [(stage.depth, next(order), stage) for stage in list(sample)[:_MOST_STAGES]]
    heapq.heapify(heap)
    parents: dict[Stage, list[tuple[Work, float]]] = {stage: [] for *_, stage in heap}
    works: dict[Stage, Work] = {}
    while heap and len(works) < _MOST_STAGES:
        *_, stage = heapq.heappop(heap)
        work = works[stage] = _estimate(stage, now, unknown, place(stage.needs))
        work.parents = parents[stage]
        for child, edges in list(itertools.islice(stage.children.items(), _MOST_STAGES)):
            if child.unfinished > child.runnable:
                if child not in parents:
                    parents[child] = []
                    heapq.heappush(heap, (child.depth, next(order), child))
                parents[child].append((work, edges / child.entered))
    rest = {stage: n - stage.runnable * (stage in works) for stage, n in sample.items()}
    return [*works.values(), *_lumped(rest, now, unknown, place)]


def _estimate(stage: Stage, now: float, unknown: float, place: Place) -> Work:
    pool, share, speed = place
    kind, starts, running = stage.kind, list(stage.started.values()), []
    longest, usual = now - starts[0] if starts else 0.0, kind.expected(unknown) / speed
    far = max(_UNLIKE * usual, _UNLIKE_SECONDS)
    # What earlier calls of a function took says nothing once its first new ones far outlast that.
    is_unlike_before = stage.unfinished == stage.entered and longest > far
    if is_untimed := kind.is_unseen or is_unlike_before:
        usual = seconds = max(unknown, _OVERSTAY * kind.longest_run(now))
    else:
        seconds = kind.revised(now, unknown) / speed
    size = -(-len(starts) // _RUNNING_GROUPS) or 1
    for first in range(0, len(starts), size):
        age = now - starts[first]
        left = max(usual - age, _LEAST_LEFT * usual, age - usual)
        running.append((left, min(size, len(starts) - first)))
    queued, blocked = max(0, stage.runnable - len(starts)), stage.unfinished - stage.runnable
    work = Work(kind.name, pool, share, seconds, queued, blocked, running, depth=stage.depth)
    work.is_untimed, work.is_overdue = is_untimed, longest > _OVERDUE * usual
    return work


def _lumped(
    counts: dict[Stage, int],
    now: float,
    unknown: float,
    place: Callable[[Needs], Place],
) -> list[Work]:
    """Where every task has a name of its own, the runnable ones count together."""
    totals: dict[tuple[Place, bool], tuple[int, float]] = {}
    for stage, more in counts.items():
        if more > 0:
            kind, needs, _ = stage.key
            count, seconds = totals.get(key := (place(needs), kind.is_unseen), (0, 0.0))
            each = kind.revised(now, unknown) if kind.started else kind.expected(unknown)
            totals[key] = (count + more, seconds + more * each)
    return [
        Work("other tasks", pool, share, seconds / count / speed, count, is_untimed=is_unseen)
        for ((pool, share, speed), is_unseen), (count, seconds) in totals.items()
    ]
