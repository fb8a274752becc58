"""A run's course and its scaling decisions, however long it lasts. No I/O and no clock."""

from collections import deque
from typing import NamedTuple

_MOST_POINTS = 600
_FINEST_SECONDS = 0.05
_MOST_DECISIONS = 1000


class Point(NamedTuple):
    time: float
    # Levels. A point that stands for several has their peaks, so that no burst is lost.
    wanted: int
    requested: int
    running: int
    unfinished: int
    # Running totals, as they were at ``time``.
    finished: int
    used: float
    held: float


class Timeline:
    """The latest points as they came, and before them the whole run, ever more coarsely."""

    def __init__(self) -> None:
        self._latest: deque[Point] = deque()
        self._earlier: list[Point] = []
        self._grain = _FINEST_SECONDS

    def add(self, point: Point) -> None:
        self._latest.append(point)
        if len(self._latest) > _MOST_POINTS:
            self._file(self._latest.popleft())
        while len(self._earlier) > _MOST_POINTS:
            points, self._earlier = self._earlier, []
            self._grain *= 2
            for each in points:
                self._file(each)

    def points(self) -> list[Point]:
        return [*self._earlier, *self._latest]

    def _file(self, point: Point) -> None:
        last = self._earlier[-1] if self._earlier else None
        if last is None or last.time // self._grain != point.time // self._grain:
            self._earlier.append(point)
        else:
            self._earlier[-1] = last._replace(
                wanted=max(last.wanted, point.wanted),
                requested=max(last.requested, point.requested),
                running=max(last.running, point.running),
                unfinished=max(last.unfinished, point.unfinished),
            )


class Decision(NamedTuple):
    time: float
    pool: str
    before: int
    after: int
    reason: str


class Decisions:
    """Past the limit, the older half is thinned out evenly in time."""

    def __init__(self) -> None:
        self.kept: list[Decision] = []
        self.count = 0

    def add(self, decision: Decision) -> None:
        self.count += 1
        self.kept.append(decision)
        if len(self.kept) > _MOST_DECISIONS:
            older = self.kept[: _MOST_DECISIONS // 2]
            grain = older[-1].time / (len(older) // 2) or 1.0
            firsts: dict[float, Decision] = {}
            for each in older:
                firsts.setdefault(each.time // grain, each)
            self.kept[: len(older)] = firsts.values()
