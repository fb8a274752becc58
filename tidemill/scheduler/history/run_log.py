"""The latest runs, one by one, and the slowest of all. No I/O and no clock."""

import bisect
import heapq
import itertools
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from tidemill.model.keys import Key
from tidemill.scheduler.core.entities import Slot
from tidemill.scheduler.core.observer import OK, RUN_FIELDS, Mishap

MOST_RUNS = 100_000
_RUNS_IN_A_PAGE = 5000
_MOST_SLOW, _TINY_SECONDS = 50, 0.001
_BATCH_FIELDS = 7


class Run(NamedTuple):
    number: int  # They count from zero, in the order in which they ended.
    key: Key
    kind: str
    worker: Any  # Its name.
    address: str
    thread: int
    start: float
    seconds: float
    loading: float
    status: str
    cause: str
    nbytes: int


class _Page:
    """Both lists are flat, so that a run costs the garbage collector nothing."""

    def __init__(self, first: int) -> None:
        self.first = first
        self.runs: list[Any] = []
        self.batches: list[Any] = []

    def newest_first(self) -> Iterator[Run]:
        for at in reversed(range(0, len(self.batches), _BATCH_FIELDS)):
            yield from self.batch(at)

    def batch(self, at: int, longer_than: float = -1.0) -> Iterator[Run]:
        """Only its end is known, so its runs are laid end to end before that, the last first."""
        begin, name, address, thread, time, loading, storing = self.batches[at : at + _BATCH_FIELDS]
        is_last = at + _BATCH_FIELDS == len(self.batches)
        end = len(self.runs) if is_last else self.batches[at + _BATCH_FIELDS]
        loading, storing = (each * RUN_FIELDS / (end - begin) for each in (loading, storing))
        time += loading
        for place in reversed(range(begin, end, RUN_FIELDS)):
            time -= loading + storing + (seconds := self.runs[place + 2])
            if seconds > longer_than:
                key, kind, _, result = self.runs[place : place + RUN_FIELDS]
                ending = (*result, 0) if type(result) is Mishap else (OK, "", result)
                number = self.first + place // RUN_FIELDS
                yield Run(number, key, kind, name, address, thread, time, seconds, loading, *ending)


class RunLog:
    def __init__(self) -> None:
        self._pages = deque([_Page(0)], maxlen=MOST_RUNS // _RUNS_IN_A_PAGE + 1)
        self._slowest: list[tuple[float, int, Run]] = []
        self._slow_from = 0.0

    @property
    def count(self) -> int:
        return self._pages[-1].first + len(self._pages[-1].runs) // RUN_FIELDS

    def add(
        self, slot: Slot, ended: list[Any], now: float, loading: float = 0.0, storing: float = 0.0
    ) -> None:
        """``ended`` is as ``RunObserver.worked`` has it, and not empty."""
        page, worker = self._pages[-1], slot.worker
        if len(page.runs) >= _RUNS_IN_A_PAGE * RUN_FIELDS:
            self._pages.append(page := _Page(self.count))
        place = (len(page.runs), worker.name, worker.address, slot.index)
        page.batches += (*place, now, loading, storing)
        page.runs += ended
        if max(ended[2::RUN_FIELDS]) > self._slow_from:
            for run in page.batch(len(page.batches) - _BATCH_FIELDS, self._slow_from):
                self._note_slow(run)

    def newest_first(self) -> Iterator[Run]:
        return itertools.chain.from_iterable(page.newest_first() for page in reversed(self._pages))

    def with_keys(self, is_sought: Callable[[Key], bool]) -> Iterator[Run]:
        """Newest first. Only the batches that have one are laid out."""
        for page in reversed(self._pages):
            begins = page.batches[::_BATCH_FIELDS]
            found = [place for place, key in enumerate(page.runs[::RUN_FIELDS]) if is_sought(key)]
            for batch in sorted({bisect.bisect(begins, RUN_FIELDS * e) - 1 for e in found})[::-1]:
                yield from (run for run in page.batch(batch * _BATCH_FIELDS) if is_sought(run.key))

    def slowest(self) -> list[Run]:
        return [run for *_, run in sorted(self._slowest, reverse=True)]

    def _note_slow(self, run: Run) -> None:
        heapq.heappush(self._slowest, (run.seconds, run.number, run))
        if len(self._slowest) > _MOST_SLOW:
            # Among very many tiny runs, one in each batch would be a little slower than those.
            self._slow_from = max(_TINY_SECONDS, heapq.heappop(self._slowest)[0])
