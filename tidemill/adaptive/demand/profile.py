"""How many workers a pool could keep busy over time, if every task started as soon as it can."""

import functools
import math
import operator
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from tidemill.adaptive.demand.outline import Work

_HALF = 0.7  # Half of a stage's tasks end this many deviations early, and the others as late.
_LEAST_SECONDS = 1e-3


class Span(NamedTuple):
    """A stretch of time in which the demand stays the same."""

    seconds: float
    workers: float
    deviation: float  # Of the durations of the tasks that run then.
    upside: float  # They may well take this many times as long.
    is_untimed: bool  # Most of them are.
    is_guess: bool  # When it begins depends on a task that may take any time.


class Release(NamedTuple):
    """When the blocked tasks of a stage can start."""

    mean: float
    deviation: float
    is_guess: bool


@dataclass(frozen=True)
class Profile:
    spans: Sequence[Span]
    peak: float
    work: float  # Worker-seconds.
    seconds: float  # Along the critical path, through all pools.
    first_free: float  # When the first of the running tasks ends. Zero if there is none.
    queued_seconds: float  # The mean of the tasks that wait for a slot now.
    is_one_stage: bool  # All of its runnable tasks are.
    releases: Mapping[Work, Release]


class _Ending(NamedTuple):
    """When the tasks of a stage end."""

    mean: float
    deviation: float
    tasks: int
    is_guess: bool

    def of_the_last(self, among: float) -> float:
        return self.mean + self.deviation * expected_maximum(round(min(among, self.tasks)))


_AT_ONCE = Release(0.0, 0.0, False)
_Batch: TypeAlias = tuple[Release, float, int]  # With the seconds and the number of its tasks.
_Change: TypeAlias = tuple[float, float, Work, bool]  # When, by how many workers, and if a guess.


@functools.lru_cache(maxsize=1024)
def expected_maximum(samples: int) -> float:
    """Of this many from a normal distribution, in deviations above its mean, by Blom's formula."""
    if samples < 2:
        return 0.0
    return statistics.NormalDist().inv_cdf((samples - 0.375) / (samples + 0.25))


def profile_of(works: Sequence[Work], pool: str, ceilings: Mapping[str, float]) -> Profile:
    """Other pools' stages take as long as they would on the most workers that those may have."""
    changes, endings, releases = list[_Change](), dict[Work, _Ending](), dict[Work, Release]()
    for work in works:
        batches = [(_AT_ONCE, left, count) for left, count in work.running]
        if work.queued:
            batches.append((_AT_ONCE, work.seconds, work.queued))
        release = _release(work, pool, endings) if work.blocked else None
        if release is not None:
            batches.append((release, work.seconds, work.blocked))
        if work.pool == pool:
            changes += (change for batch in batches for change in _changes(work, *batch))
            releases.update({work: release} if release else {})
        else:
            most = max(1.0, ceilings.get(work.pool, math.inf)) / work.share
            batches = [(start, each * max(1, n / most), n) for start, each, n in batches]
        if batches and (release or not work.blocked):
            endings[work] = _ending(work, batches)
    spans = list(_spans(sorted(changes, key=operator.itemgetter(0))))
    running = (left for work in works if work.pool == pool for left, _ in work.running)
    queued = [work for work in works if work.pool == pool and work.queued]
    return Profile(
        spans,
        peak=max((span.workers for span in spans), default=0.0),
        work=sum(span.seconds * span.workers for span in spans),
        seconds=max((each.of_the_last(each.tasks) for each in endings.values()), default=0.0),
        first_free=min(running, default=0.0),
        queued_seconds=sum(w.queued * w.seconds for w in queued)
        / max(1, sum(w.queued for w in queued)),
        is_one_stage=sum(work.pool == pool and work.runnable > 0 for work in works) == 1,
        releases=releases,
    )


def _release(work: Work, pool: str, endings: Mapping[Work, _Ending]) -> Release | None:
    """None if it is out of sight: another pool's untimed stage may well take hours."""
    start, deviation, is_guess = 0.0, 0.0, False
    for parent, fan_in in work.parents:
        if parent not in endings or (parent.pool != pool and parent.is_guess):
            return None
        ending = endings[parent]
        is_guess |= ending.is_guess
        if (when := ending.of_the_last(fan_in)) > start:
            start = when
            deviation = ending.deviation * max(0.0, 1 - max(1.0, fan_in) / ending.tasks)
    return Release(start, deviation, is_guess)


def _deviation(work: Work, start: Release, seconds: float, tasks: int) -> float:
    """Of the times at which the tasks of a batch end."""
    return math.hypot(start.deviation, min(work.deviation, seconds / 2) if tasks > 1 else 0.0)


def _ending(work: Work, batches: Sequence[_Batch]) -> _Ending:
    tasks, total, deviation, first, last, is_guess = 0, 0.0, 0.0, math.inf, 0.0, work.is_guess
    for start, seconds, count in batches:
        ends = start.mean + seconds
        tasks, total, first, last = (
            tasks + count,
            total + count * ends,
            min(first, ends),
            max(last, ends),
        )
        deviation = max(deviation, _deviation(work, start, seconds, count))
        is_guess |= start.is_guess
    return _Ending(total / tasks, math.hypot(deviation, (last - first) / 3), tasks, is_guess)


def _changes(work: Work, start: Release, seconds: float, tasks: int) -> Iterator[_Change]:
    deviation = _deviation(work, start, seconds, tasks)
    for offset, count in _groups(tasks):
        begins = max(0.0, start.mean + offset * start.deviation)
        ends = max(begins + _LEAST_SECONDS, start.mean + seconds + offset * deviation)
        yield begins, count * work.share, work, start.is_guess
        yield ends, -count * work.share, work, False


@functools.lru_cache(maxsize=1024)
def _groups(tasks: int) -> list[tuple[float, int]]:
    """The early tasks, the late ones and the straggler, each at so many deviations."""
    last, early = expected_maximum(tasks), tasks // 2
    half = min(_HALF, last)
    groups = [(-half, early), (half if tasks > 3 else 0.0, tasks - early - 1), (last, 1)]
    return [(offset, count) for offset, count in groups if count]


def _spans(changes: Sequence[_Change]) -> Iterator[Span]:
    since = workers = deviations = upsides = untimed = 0.0  # The last three weighted by workers.
    is_guess = False
    for when, more, work, begins_at_a_guess in changes:
        if when > since + 1e-9:
            present = round(workers, 6)
            deviation, upside = (deviations / present, upsides / present) if present else (0, 1)
            yield Span(when - since, present, deviation, upside, 2 * untimed > present, is_guess)
            since = when
        workers += more
        deviations += more * work.unlikeness
        upsides += more * work.upside
        untimed += more * work.is_untimed
        is_guess |= begins_at_a_guess
