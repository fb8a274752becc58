"""The stacks that tasks were seen at, by time, worker and kind, in bounded room. No I/O."""

import math
from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from tidemill.protocol.stacks import Stack, remark

_MOST_CELLS = 20_000
_RARE = (remark("rare stacks"),)
_NARROWEST, _MOST_BOXES = 0.002, 1500


class Cell(NamedTuple):
    start: float
    address: str
    kind: str
    stack: Stack


class Profile:
    def __init__(self) -> None:
        self._seconds = defaultdict[Cell, float](float)
        self._stacks: dict[Stack, Stack] = {}
        self._grain = 0.25

    def add(self, now: float, address: str, kind: str, stack: Stack, seconds: float) -> None:
        stack = self._stacks.setdefault(stack, stack)
        self._seconds[Cell(now - now % self._grain, address, kind, stack)] += seconds
        if len(self._seconds) > _MOST_CELLS:
            self._coarsen(now)

    def select(
        self,
        kinds: Collection[str] | None = None,
        addresses: Collection[str] | None = None,
        start: float = -math.inf,
        stop: float = math.inf,
    ) -> list[tuple[str, str, Stack, float]]:
        """Each worker, kind and stack, with its seconds."""
        totals = defaultdict[tuple[str, str, Stack], float](float)
        for (time, address, kind, stack), seconds in self._seconds.items():
            is_chosen = (kinds is None or kind in kinds) and (
                addresses is None or address in addresses
            )
            if is_chosen and start < time + self._grain and time <= stop:
                totals[address, kind, stack] += seconds
        return [(*each, seconds) for each, seconds in totals.items()]

    def _coarsen(self, now: float) -> None:
        """Times give way first, then workers, and last the stacks that were seen least."""
        while len(self._seconds) > _MOST_CELLS // 2 and self._grain <= now:
            self._grain *= 4
            self._regroup(c._replace(start=c.start - c.start % self._grain) for c in self._seconds)
        if len(self._seconds) > _MOST_CELLS // 2:
            self._regroup(cell._replace(address="") for cell in self._seconds)
        if len(self._seconds) > _MOST_CELLS // 2:
            common = set(sorted(self._seconds, key=self._seconds.__getitem__)[-_MOST_CELLS // 4 :])
            kinds = {cell.kind for cell in common}
            self._regroup(
                c if c in common else Cell(0.0, "", c.kind if c.kind in kinds else "others", _RARE)
                for c in self._seconds
            )
        self._stacks = {cell.stack: cell.stack for cell in self._seconds}

    def _regroup(self, cells: Iterable[Cell]) -> None:
        merged = defaultdict[Cell, float](float)
        for cell, seconds in zip(cells, self._seconds.values(), strict=True):
            merged[cell] += seconds
        self._seconds = merged


def flame_graph(samples: Iterable[tuple[str, str, Stack, float]]) -> list[tuple[Any, ...]]:
    """Boxes, each before those that it calls: its depth, start, seconds, name and place."""
    rows = [((("", kind, 0, 0), *stack), seconds) for _, kind, stack, seconds in samples]
    least = _NARROWEST * sum(seconds for _, seconds in rows)
    boxes, todo = list[tuple[Any, ...]](), [(0, 0.0, rows)]
    for depth, start, among in todo:  # It grows, a level at a time, so a limit costs only depth.
        callees = defaultdict[tuple[str, str, int], list[tuple[Stack, float]]](list)
        for stack, seconds in among:
            if depth < len(stack):
                file, name, _, first = stack[depth]
                callees[file, name, first].append((stack, seconds))
        totals = {each: sum(seconds for _, seconds in own) for each, own in callees.items()}
        for callee in sorted(totals, key=lambda each: -totals[each]):
            if totals[callee] >= least and len(boxes) < _MOST_BOXES:
                place = (
                    callee[0] and f"{callee[0]}, mostly at line {_busiest(callees[callee], depth)}"
                )
                boxes.append((depth, round(start, 4), round(totals[callee], 4), callee[1], place))
                todo.append((depth + 1, start, callees[callee]))
            start += totals[callee]
    return boxes


def _busiest(rows: list[tuple[Stack, float]], depth: int) -> int:
    lines = defaultdict[int, float](float)
    for stack, seconds in rows:
        lines[stack[depth][2]] += seconds
    return max(lines, key=lines.__getitem__)
