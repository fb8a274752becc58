"""Plays the outline of the graph forward on the workers at hand.

Tasks move in waves, so the cost depends on the number of stages and not on the number of tasks.
"""

import heapq
import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

_MOST_EVENTS = 300
_STEPS_TO_HORIZON = 8
_ROUNDING = 1e-9


@dataclass(eq=False, slots=True)
class Work:
    """A stage as it stands. Times are seconds from now."""

    name: str
    pool: str
    share: float  # Of a worker, for each task.
    seconds: float
    queued: int
    blocked: int = 0
    running: Sequence[tuple[float, int]] = ()  # When how many will end.
    is_untimed: bool = False  # Nothing says how long its tasks take.
    is_overdue: bool = False  # One has run for so long that the estimate does not hold for it.
    depth: int = 0
    # Its unfinished parents, each with how many of them one of its tasks needs.
    parents: list[tuple["Work", float]] = field(default_factory=list)

    @property
    def is_guess(self) -> bool:
        return self.is_untimed or self.is_overdue

    @property
    def runnable(self) -> int:
        return self.queued + sum(count for _, count in self.running)


class Moment(NamedTuple):
    when: float
    workers: float  # What the tasks that are runnable then call for.
    sure_workers: float  # The same, without blocked tasks whose start or length is a guess.
    tasks: int
    seconds: float  # Their remaining work.
    widest: str


@dataclass(eq=False, slots=True)
class _Progress:
    work: Work
    at_first: int  # Runnable now.
    queued: int
    is_sure: bool
    children: list["_Progress"] = field(default_factory=list)
    parents: list[tuple["_Progress", float]] = field(default_factory=list)
    released: int = 0
    finished: int = 0
    flying: int = 0  # Slots in use, and the sum of the times at which they will be free.
    landings: float = 0.0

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


class Forecast:
    """The demand on one pool at each moment when it changes, and at each of the ``marks``."""

    def __init__(
        self,
        works: Sequence[Work],
        capacity: Mapping[str, Iterable[tuple[float, float]]],
        pool: str,
        target_seconds: float,
        marks: Sequence[float],
    ) -> None:
        """Parents come first in ``works``. ``capacity`` says when each pool gains what workers."""
        self.moments: list[Moment] = []
        self.reached: dict[Work, None] = {}  # The stages that get a runnable task, in order.
        self._last_landing = 0.0
        self._pool = pool
        self._target_seconds = target_seconds
        self._horizon = max(marks)
        self._free = dict.fromkeys([*capacity, *(work.pool for work in works)], 0.0)
        self._active: dict[_Progress, None] = {}
        self._order = itertools.count()
        self._events: list[tuple[float, int, str, float, _Progress | None, int, int]] = []
        for owner, gains in [*capacity.items(), (pool, [(when, 0) for when in (0, *marks)])]:
            for when, workers in gains:
                self._at(when, owner, workers)
        self._begin(works)
        self._play()
        self.ends = math.inf if self._active else self._last_landing  # Of all the work.

    def peak(self, since: float, until: float, *, sure: bool = False) -> Moment:
        """The moment of most demand. Where the forecast was cut short, its last moment stands."""
        within = [each for each in self.moments if since <= each.when <= until]
        return max(within or self.moments[-1:], key=lambda m: m.sure_workers if sure else m.workers)

    def _begin(self, works: Sequence[Work]) -> None:
        progress_of: dict[Work, _Progress] = {}
        for work in works:
            progress = progress_of[work] = _Progress(work, work.runnable, work.queued, True)
            for parent_work, fan_in in work.parents:
                parent = progress_of[parent_work]
                parent.children.append(progress)
                progress.parents.append((parent, fan_in))
                progress.is_sure &= parent.is_sure and not parent_work.is_guess
            if progress.at_first:
                self._active[progress] = self.reached[work] = None
            for ends, count in work.running:
                self._fly(progress, ends, count, count)

    def _play(self) -> None:
        events, handled = self._events, 0
        while events and events[0][0] <= self._horizon and handled < _MOST_EVENTS:
            now = events[0][0]
            while events and events[0][0] == now:
                _, _, pool, workers, progress, slots, tasks = heapq.heappop(events)
                self._free[pool] += workers
                handled += 1
                if progress is not None:
                    self._land(progress, now, slots, tasks)
            self._note(now)
            for progress in reversed(self._active):  # Work in progress goes first.
                if progress.queued:
                    self._start(progress, now)

    def _at(
        self,
        when: float,
        pool: str,
        workers: float,
        progress: _Progress | None = None,
        slots: int = 0,
        tasks: int = 0,
    ) -> None:
        event = (when, next(self._order), pool, workers, progress, slots, tasks)
        heapq.heappush(self._events, event)

    def _start(self, progress: _Progress, now: float) -> None:
        work = progress.work
        slots = min(progress.queued, int(self._free[work.pool] / work.share + _ROUNDING))
        if slots > 0:
            seconds = max(work.seconds, _ROUNDING)
            in_a_step = self._horizon / _STEPS_TO_HORIZON / seconds
            rounds = max(1, int(min(in_a_step, math.ceil(progress.queued // slots / 2))))
            progress.queued -= slots * rounds
            self._fly(progress, now + rounds * seconds, slots, slots * rounds)

    def _fly(self, progress: _Progress, ends: float, slots: int, tasks: int) -> None:
        work = progress.work
        self._free[work.pool] -= slots * work.share
        progress.flying += slots
        progress.landings += slots * ends
        self._at(ends, work.pool, slots * work.share, progress, slots, tasks)

    def _land(self, progress: _Progress, now: float, slots: int, tasks: int) -> None:
        progress.flying -= slots
        progress.landings -= slots * now
        progress.finished += tasks
        self._last_landing = now
        if not progress.flying and not progress.queued:
            del self._active[progress]
        for child in progress.children:
            if (more := child.due() - child.released) > 0:
                child.released += more
                child.queued += more
                self._active[child] = self.reached[child.work] = None

    def _note(self, now: float) -> None:
        workers = sure = seconds = most = 0.0
        tasks, widest = 0, ""
        for progress in self._active:
            work = progress.work
            if work.pool != self._pool:
                continue
            count = progress.at_first + progress.released - progress.finished
            left = progress.queued * work.seconds + progress.landings - progress.flying * now
            # Each stage for itself: one long task is no reason for a slot for each tiny one.
            wanted = min(count, left / self._target_seconds) * work.share
            if work.share > 1:  # A part of such a task's workers would be of no use.
                wanted = max(1, math.ceil(wanted / work.share)) * work.share
            is_sure = progress.is_sure and not work.is_untimed
            known = count if is_sure else max(0, progress.at_first - progress.finished)
            workers, sure = workers + wanted, sure + wanted * known / count
            tasks, seconds = tasks + count, seconds + left
            if wanted >= most:
                most, widest = wanted, work.name
        self.moments.append(Moment(now, workers, sure, tasks, seconds, widest))
