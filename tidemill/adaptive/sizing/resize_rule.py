"""Given a target, whether to grow, and which workers should leave."""

import itertools
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple, TypeAlias


class Unit(NamedTuple):
    """Workers that can only leave together."""

    names: tuple[Hashable, ...]
    arrived: bool
    busy: bool
    runs_started: int  # Changes whenever one of them is given a task.
    pinned: bool = False  # It holds actors, or results that have nowhere else to go.


class Situation(NamedTuple):
    planned: int
    target: int
    minimum: int
    maximum: float
    wait_count: int
    request_wait_count: int  # The same, for workers that have not arrived.
    ticks: int  # How many have passed since the last decision.


class Grow(NamedTuple):
    total: int


class Shrink(NamedTuple):
    names: list[Hashable]


Decision: TypeAlias = Grow | Shrink | None


class ResizeRule:
    def __init__(self) -> None:
        # For each surplus unit: ticks in a row that it has been so, and its runs_started then.
        self._surplus: dict[tuple[Hashable, ...], tuple[int, int]] = {}
        self.next_due = 0  # Ticks until the first of them leaves.

    def decide(self, now: Situation, units: Callable[[], Sequence[Unit]]) -> Decision:
        """``units`` is only called when there is a surplus, since it visits every worker."""
        earlier, self._surplus, self.next_due = self._surplus, {}, 0
        if now.target >= now.planned:
            return Grow(now.target) if now.target > now.planned else None

        # Those that have not arrived, then the idle, then the busy; in each, the surplus first.
        ranks: list[list[tuple[Unit, int]]] = [[] for _ in range(6)]
        for unit in units():
            names, arrived, busy, runs_started, pinned = unit
            ticks, runs_then = earlier.get(names, (0, 0))
            ticks = ticks if runs_then == runs_started else 0
            counted = ticks + now.ticks if ticks else now.ticks and 1
            if not pinned:
                ranks[2 * (arrived + busy) + (not ticks)].append((unit, counted))
        leaving: list[Hashable] = []
        remaining, target, maximum = now.planned, now.target, now.maximum
        for (names, arrived, busy, runs_started, _), ticks in itertools.chain(*ranks):
            excess, left = remaining > maximum, remaining - len(names)
            if (left < now.minimum) if excess else (busy or left < target):
                continue
            remaining = left
            due_in = (now.wait_count if arrived else now.request_wait_count) - ticks
            if excess or due_in <= 0:
                leaving += names
            else:
                self._surplus[names] = (ticks, runs_started)
                if due_in < self.next_due or not self.next_due:
                    self.next_due = due_in
        return Shrink(leaving) if leaving else None

    @property
    def surplus(self) -> int:
        """Workers that will leave unless work comes."""
        return sum(map(len, self._surplus))

    def validate(self, wait_count: int) -> None:
        names = [name for unit in self._surplus for name in unit]
        assert len(names) == len(set(names)), "A worker is in two units"
        assert all(0 <= count < wait_count for count, _ in self._surplus.values())
