"""What to do about workers that use too much memory. No I/O and no clock."""

import enum
from collections.abc import Sequence
from typing import NamedTuple

_PATIENCE_SECONDS = 2.0


class Measure(NamedTuple):
    used: int
    limit: int  # Zero for none.
    node_limit: float  # If not zero, it may pass its own limit while its node is within this.
    is_busy: bool
    has_worked: bool
    has_rested: bool  # It was paused, and idle, at the last look too.


class Remedy(enum.Enum):
    NONE = enum.auto()
    PAUSE = enum.auto()
    RECYCLE = enum.auto()  # Its tasks have ended, and left the memory in use.
    KILL = enum.auto()


def remedies(
    measures: Sequence[Measure], pause: float | None, terminate: float | None
) -> list[Remedy]:
    """``pause`` and ``terminate`` are shares of a limit, or None to do without."""
    total = sum(each.used for each in measures)
    largest = max(measures, key=lambda each: each.used, default=None)

    def is_over(each: Measure, share: float | None) -> bool:
        if share is None or not each.limit or each.used <= share * each.limit:
            return False
        return total > share * each.node_limit

    def remedy(each: Measure) -> Remedy:
        if not each.has_worked:  # A fresh one would be no smaller, so it must try.
            return Remedy.NONE
        if is_over(each, terminate) and each.is_busy and (each is largest or not each.node_limit):
            return Remedy.KILL
        if not is_over(each, pause or terminate):
            return Remedy.NONE
        return Remedy.RECYCLE if each.has_rested and not each.is_busy else Remedy.PAUSE

    return list(map(remedy, measures))


class StorePause:
    """Holds a node's workers while the results that it keeps in memory take it over its mark.

    Replacing a worker frees none of them, and they may be waiting for the very tasks that are held
    back. So the pause lasts only while they are being used up.
    """

    def __init__(self) -> None:
        self._stored = 0
        self._ends: float | None = None  # None while the node is under its mark.

    def holds(self, stored: int, is_over: bool, now: float) -> bool:
        has_shrunk, self._stored = stored < self._stored, stored
        if not is_over:
            self._ends = None
            return False
        if self._ends is None or (has_shrunk and now < self._ends):
            self._ends = now + _PATIENCE_SECONDS
        return now < self._ends
