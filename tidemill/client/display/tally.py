"""How far some futures have come, by kind of task. No I/O and no clock."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import NamedTuple

from tidemill.client.future import Future
from tidemill.client.session.states import IS_CANCELLED, IS_ERROR, IS_FINISHED, IS_PENDING
from tidemill.config.units import format_duration
from tidemill.model.keys import kind_of
from tidemill.model.wording import counted

_MOST_ROWS = 12
_PACE_MARKS = 50


class Row(NamedTuple):
    name: str
    total: int
    finished: int
    failed: int
    cancelled: int

    @property
    def caption(self) -> str:
        others = (("failed", self.failed), ("cancelled", self.cancelled))
        remarks = "".join(f", {count:,} {word}" for word, count in others if count)
        return f"{self.finished:,} / {self.total:,}{remarks}"


class Tally:
    """Holds each future until it is done, so that showing work does not cancel it."""

    def __init__(self, futures: Iterable[Future], by_kind: bool, now: float) -> None:
        groups: dict[str, list[Future]] = {}
        for future in {future._state: future for future in futures}.values():
            groups.setdefault(kind_of(future.key) if by_kind else "tasks", []).append(future)
        if len(groups) > _MOST_ROWS:
            rest = sorted(groups, key=lambda name: -len(groups[name]))[_MOST_ROWS - 1 :]
            groups[f"{len(rest):,} other kinds"] = [f for name in rest for f in groups.pop(name)]
        self._pending = groups
        self._ended = {name: Counter[str]() for name in groups}
        self._total = self.unfinished = sum(map(len, groups.values()))
        self._began = self._now = now
        self._marks: deque[tuple[float, int]] = deque(maxlen=_PACE_MARKS)  # When it moved.

    def update(self, now: float) -> None:
        before = self.unfinished
        for name, futures in self._pending.items():
            ended, pending = self._ended[name], []
            for future in futures:
                if (status := future._state.status) is IS_PENDING:
                    pending.append(future)
                else:
                    ended[status] += 1
            self._pending[name] = pending
        self.unfinished = sum(map(len, self._pending.values()))
        if before:
            self._now = now
        if self.unfinished != before or not self._marks:
            self._marks.append((now, self.unfinished))

    def rows(self) -> list[Row]:
        return [
            Row(name, n.total() + len(self._pending[name]), *map(n.__getitem__, _ENDINGS))
            for name, n in self._ended.items()
        ]

    def headline(self) -> str:
        finished = sum(ended[IS_FINISHED] for ended in self._ended.values())
        text = f"{finished:,} of {counted(self._total, 'task')} finished"
        if (seconds := self._now - self._began) >= 0.1:
            text += f" in {format_duration(round(seconds, 1))}"
        if self.unfinished and len(self._marks) > 1:
            since, unfinished = self._marks[0]
            left = self.unfinished * (self._now - since) / (unfinished - self.unfinished)
            text += f", about {format_duration(max(1, round(left)))} left"
        return text


_ENDINGS = (IS_FINISHED, IS_ERROR, IS_CANCELLED)
