"""How far each kind of task has come, and how long the rest will take. No I/O and no clock."""

import heapq
import itertools
from collections import deque
from typing import Any

from tidemill.scheduler.core.durations import Kind
from tidemill.scheduler.core.state import SchedulerState

_MOST_SHOWN = 30
_MOST_WATCHED = 200
_MARKS = 12


class Kinds:
    def __init__(self, state: SchedulerState) -> None:
        self._state = state
        self._marks: dict[Kind, deque[tuple[float, int]]] = {}  # How many had finished, and when.

    def mark(self, now: float) -> None:
        stages = itertools.islice(self._state.stages.active, _MOST_WATCHED)
        self._marks = {s.kind: self._marks.get(s.kind) or deque(maxlen=_MARKS) for s in stages}
        for kind, marks in self._marks.items():
            if marks and marks[0][1] == kind.finished:
                marks.clear()  # The wait for a worker says nothing of the pace.
            marks.append((now, kind.finished))

    def rows(self, now: float) -> list[dict[str, Any]]:
        """Unfinished kinds and large ones, in the order in which they came."""
        kinds = [kind for kind in self._state.durations.kinds if _total(kind)]
        shown = set(heapq.nlargest(_MOST_SHOWN, kinds, lambda k: (k.unfinished > 0, _total(k))))
        return [
            {
                "name": kind.name,
                "finished": kind.finished,
                "failed": kind.failed,
                "cancelled": kind.cancelled,
                "unfinished": kind.unfinished,
                "running": len(kind.started),
                "mean": kind.seconds / kind.finished if kind.finished else None,
                "is_runnable": kind in self._marks or bool(kind.started),
                **self._outlook(kind, now),
            }
            for kind in kinds
            if kind in shown
        ]

    def _outlook(self, kind: Kind, now: float) -> dict[str, float | None]:
        """``overdue`` is for how long a run has gone on, if that leaves the time left in doubt."""
        left = self._seconds_left(kind, now)
        if left is not None and kind.is_overdue(now, self._state.durations.unknown, left):
            return {"left": None, "overdue": kind.longest_run(now)}
        return {"left": left, "overdue": None}

    def _seconds_left(self, kind: Kind, now: float) -> float | None:
        """At its present pace. None while it is not being worked on, or has not been timed."""
        if not kind.unfinished or kind.is_unseen or not self._state.roster.threads:
            return None
        since, finished = self._marks[kind][0] if kind in self._marks else (now, kind.finished)
        done = kind.finished - finished
        if now > since and done > 4 * len(kind.started):  # Quick tasks are mostly overhead.
            return kind.unfinished * (now - since) / done
        if not kind.started:
            return None
        each = kind.revised(now, self._state.durations.unknown)
        running = [max(0.0, each - (now - started)) for started in kind.started.values()]
        waiting = kind.unfinished - len(running)
        return max(*running, (sum(running) + waiting * each) / len(running))


def _total(kind: Kind) -> int:
    return kind.finished + kind.failed + kind.cancelled + kind.unfinished
