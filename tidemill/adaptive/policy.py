"""Given a target, whether to grow, and which workers should leave. No I/O and no clock."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias


class Unit(NamedTuple):
    """Workers that can only leave together."""

    names: tuple[Hashable, ...]
    arrived: bool
    busy: bool
    runs_started: int  # Changes whenever one of them is given a task.
    pinned: bool = False  # It holds results that have nowhere else to go.


@dataclass(frozen=True)
class Situation:
    planned: int
    target: int
    minimum: int
    maximum: float
    wait_count: int
    is_tick: bool


@dataclass(frozen=True)
class Grow:
    total: int


@dataclass(frozen=True)
class Shrink:
    names: list[Hashable]


Decision: TypeAlias = Grow | Shrink | None


class Policy:
    def __init__(self) -> None:
        # For each surplus unit: ticks in a row that it has been so, and its runs_started then.
        self._surplus: dict[tuple[Hashable, ...], tuple[int, int]] = {}

    def decide(self, now: Situation, units: Callable[[], Sequence[Unit]]) -> Decision:
        """``units`` is only called when there is a surplus, since it visits every worker."""
        earlier, self._surplus = self._surplus, {}
        if now.target >= now.planned:
            return Grow(now.target) if now.target > now.planned else None

        def ticks(unit: Unit) -> int:
            count, runs_started = earlier.get(unit.names, (0, 0))
            return count if runs_started == unit.runs_started else 0

        leaving: list[Hashable] = []
        remaining = now.planned
        for unit in sorted(units(), key=lambda unit: (unit.arrived, unit.busy, -ticks(unit))):
            excess = remaining > now.maximum
            floor = now.minimum if excess else now.target
            if unit.pinned or remaining - len(unit.names) < floor or (unit.busy and not excess):
                continue
            remaining -= len(unit.names)
            count = ticks(unit) + now.is_tick
            if excess or count >= now.wait_count:
                leaving += unit.names
            else:
                self._surplus[unit.names] = (count, unit.runs_started)
        return Shrink(leaving) if leaving else None

    def validate(self, wait_count: int) -> None:
        names = [name for unit in self._surplus for name in unit]
        assert len(names) == len(set(names)), "A worker is in two units"
        assert all(0 <= count < wait_count for count, _ in self._surplus.values())
