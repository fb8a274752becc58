"""What each slot has done, from the start of the run on. No I/O and no clock.

A slot takes the lowest free lane. Quick tasks share a span, and old spans are joined.
"""

import heapq
from collections.abc import Hashable
from typing import TypeAlias

from tidemill.model.keys import Key

_LANES = 256
_MOST_SPANS = 6000
_FINEST_SECONDS = 0.1

Thread: TypeAlias = tuple[object, int]  # A worker's name, and which of its threads it is.


class Span:
    __slots__ = ("end", "failed", "key", "kind", "lane", "loss", "seconds", "start", "tasks", "who")

    def __init__(self, lane: int, who: Thread, kind: str, key: Key, start: float) -> None:
        self.lane = lane
        self.who = who
        self.kind = kind
        self.key = key  # Of one of its tasks.
        self.loss = ""  # Why that one was lost, if it was.
        self.start = self.end = start
        self.seconds = 0.0
        self.tasks = self.failed = 0

    def extend(self, end: float, seconds: float, tasks: int, failed: int) -> None:
        self.end = end
        self.seconds += seconds
        self.tasks += tasks
        self.failed += failed


class Stream:
    def __init__(self) -> None:
        self.spans: list[Span] = []
        self.lanes: dict[Hashable, int] = {}
        self.is_partial = False  # There have been more slots than lanes.
        self._free = list(range(_LANES))
        self._open: dict[Hashable, Span] = {}
        self._grain = _FINEST_SECONDS

    def join(self, slot: Hashable) -> bool:
        if self._free:
            self.lanes[slot] = heapq.heappop(self._free)
        else:
            self.is_partial = True
        return slot in self.lanes

    def leave(self, slot: Hashable) -> None:
        self._open.pop(slot, None)
        if slot in self.lanes:
            heapq.heappush(self._free, self.lanes.pop(slot))

    def add(
        self,
        slot: Hashable,
        who: Thread,
        kind: str,
        key: Key,
        now: float,
        seconds: float,
        tasks: int,
        failed: int,
    ) -> None:
        """The slot has just ended tasks that took ``seconds`` in all."""
        span = self._open.get(slot)
        if span is None or now - span.start > _FINEST_SECONDS or not _fits(span, kind, seconds):
            if slot not in self.lanes and not self.join(slot):
                return
            start = max(now - seconds, span.end if span else 0.0)
            span = self._open[slot] = Span(self.lanes[slot], who, kind, key, start)
            self.spans.append(span)
        span.extend(now, seconds, tasks, failed)
        if len(self.spans) > _MOST_SPANS:
            self._coarsen()

    def add_loss(
        self, slot: Hashable, who: Thread, kind: str, key: Key, now: float, seconds: float, why: str
    ) -> None:
        if slot in self.lanes:
            self.spans.append(span := Span(self.lanes[slot], who, kind, key, now - seconds))
            span.extend(now, seconds, 1, 0)
            span.loss = why
            if len(self.spans) > _MOST_SPANS:
                self._coarsen()

    def _coarsen(self) -> None:
        """Leave the newest third as it is, and bring the rest down to a third."""
        third = _MOST_SPANS // 3
        older = _joined(self.spans[:-third], self._grain)
        while len(older) > third:
            self._grain *= 2
            older = _joined(older, self._grain)
        self.spans[:-third] = older
        self._open.clear()


def _fits(span: Span, kind: str, seconds: float) -> bool:
    """Tasks too quick to be seen apart share a span even when their kinds differ."""
    return span.kind == kind or seconds < _FINEST_SECONDS / 20


def _joined(spans: list[Span], grain: float) -> list[Span]:
    cells: dict[tuple[int, float], Span] = {}
    for span in spans:
        first = cells.setdefault((span.lane, span.start // grain), span)
        if first is not span:
            if (bool(span.loss), span.seconds) > (bool(first.loss), first.seconds):
                first.kind, first.who, first.key, first.loss = (
                    span.kind,
                    span.who,
                    span.key,
                    span.loss,
                )
            first.extend(max(first.end, span.end), span.seconds, span.tasks, span.failed)
    return list(cells.values())
