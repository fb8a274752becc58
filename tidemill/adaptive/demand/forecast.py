"""Plays the outline of the graph forward on the workers at hand.

Tasks move in waves, so the cost depends on the number of stages and not on the number of tasks.
"""

import heapq
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tidemill.adaptive.demand.outline import Work

_MOST_EVENTS = 300
_STEPS_TO_HORIZON = 8
_ROUNDING = 1e-9


def forecast(
    works: Sequence[Work], capacity: Mapping[str, Iterable[tuple[float, float]]], seconds: float
) -> list[Work]:
    """The stages as they will stand then. ``capacity`` says when each pool gains what workers."""
    return _Playback(works, capacity, seconds).works()


@dataclass(eq=False, slots=True)
class _Progress:
    work: Work
    at_first: int  # Runnable now.
    queued: int
    children: list["_Progress"] = field(default_factory=list)
    parents: list[tuple["_Progress", float]] = field(default_factory=list)
    released: int = 0
    finished: int = 0

    def due(self) -> int:
        """How many of its blocked tasks have all their inputs, if inputs end in random order."""
        ready, partial_weight, partial_done = 1.0, 0.0, 0.0
        for parent, fan_in in self.parents:
            total = parent.at_first + parent.work.blocked
            done = parent.finished / total
            if fan_in >= 1:
                ready *= done ** min(fan_in, total)
            else:  # Only some of its tasks wait for this parent.
                partial_weight, partial_done = partial_weight + fan_in, partial_done + fan_in * done
        if partial_weight:
            ready *= partial_done / partial_weight
        return int(self.work.blocked * ready + _ROUNDING)


class _Playback:
    def __init__(
        self,
        works: Sequence[Work],
        capacity: Mapping[str, Iterable[tuple[float, float]]],
        horizon: float,
    ) -> None:
        self._horizon, self._now = horizon, 0.0
        self._free = dict.fromkeys([*capacity, *(work.pool for work in works)], 0.0)
        self._progress: dict[Work, _Progress] = {}
        self._waiting: dict[_Progress, None] = {}
        self._order = itertools.count()
        # When a pool gains workers, and the slots and tasks of the wave that then ends, if any.
        self._events: list[tuple[float, int, str, float, _Progress | None, int, int]] = []
        for pool, gains in capacity.items():
            for when, workers in gains:
                heapq.heappush(self._events, (when, next(self._order), pool, workers, None, 0, 0))
        self._begin(works)
        self._play()

    def works(self) -> list[Work]:
        running: dict[_Progress, list[tuple[float, int]]] = {}
        for ends, _, _, _, progress, slots, tasks in self._events:
            if progress is not None:
                # The wave may stand for several rounds of tasks.
                each, left = max(progress.work.seconds, _ROUNDING), ends - self._now
                ahead = min(tasks // slots - 1, int(left / each - _ROUNDING))
                running.setdefault(progress, []).append((left - ahead * each, slots))
                progress.queued += ahead * slots
        later: dict[_Progress, Work] = {}
        for work, progress in self._progress.items():
            blocked = work.blocked - progress.released
            if progress.queued or blocked or progress in running:
                later[progress] = replace(
                    work,
                    queued=progress.queued,
                    blocked=blocked,
                    running=running.get(progress, ()),
                    parents=[(later[each], n) for each, n in progress.parents if each in later],
                )
        return list(later.values())

    def _begin(self, works: Sequence[Work]) -> None:
        for work in works:
            progress = self._progress[work] = _Progress(work, work.runnable, work.queued)
            for parent_work, fan_in in work.parents:
                parent = self._progress[parent_work]
                parent.children.append(progress)
                progress.parents.append((parent, fan_in))
            if work.queued:
                self._waiting[progress] = None
            for ends, count in work.running:
                self._fly(progress, ends, count, count)

    def _play(self) -> None:
        """Where there are too many events, the work stays as it was at the last."""
        events, handled = self._events, 0
        while events and events[0][0] <= self._horizon:
            if handled >= _MOST_EVENTS:
                return
            self._now = now = events[0][0]
            while events and events[0][0] == now:
                _, _, pool, workers, progress, _, tasks = heapq.heappop(events)
                self._free[pool] += workers
                handled += 1
                if progress is not None:
                    self._land(progress, tasks)
            if now < self._horizon:
                for progress in list(reversed(self._waiting)):  # Work in progress goes first.
                    self._start(progress, now)
        self._now = self._horizon

    def _start(self, progress: _Progress, now: float) -> None:
        work = progress.work
        slots = min(progress.queued, int(self._free[work.pool] / work.share + _ROUNDING))
        if slots > 0:
            seconds = max(work.seconds, _ROUNDING)
            in_a_step = self._horizon / _STEPS_TO_HORIZON / seconds
            rounds = max(1, int(min(in_a_step, math.ceil(progress.queued // slots / 2))))
            progress.queued -= slots * rounds
            self._fly(progress, now + rounds * seconds, slots, slots * rounds)
            if not progress.queued:
                del self._waiting[progress]

    def _fly(self, progress: _Progress, ends: float, slots: int, tasks: int) -> None:
        pool, workers = progress.work.pool, slots * progress.work.share
        self._free[pool] -= workers
        event = (ends, next(self._order), pool, workers, progress, slots, tasks)
        heapq.heappush(self._events, event)

    def _land(self, progress: _Progress, tasks: int) -> None:
        progress.finished += tasks
        for child in progress.children:
            if (more := child.due() - child.released) > 0:
                child.released += more
                child.queued += more
                self._waiting[child] = None
