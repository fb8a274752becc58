"""Ordering of dependency graphs."""

from collections.abc import Hashable, Mapping, Sequence
from typing import TypeVar

T = TypeVar("T", bound=Hashable)


class CycleError(ValueError):
    """In `cycle`, each node is a parent of the next, and the last is a parent of the first."""

    def __init__(self, cycle: Sequence[Hashable]) -> None:
        super().__init__(cycle)
        self.cycle = tuple(cycle)

    def __str__(self) -> str:
        return "Dependency cycle: " + " -> ".join(map(repr, (*self.cycle, self.cycle[0])))


def topological_order(parents: Mapping[T, Sequence[T]]) -> list[T]:
    """List every node after its parents, in linear time. An order that is already valid is kept.

    Raises CycleError for a cycle, and KeyError for a parent that is not a node.
    """
    ordered: dict[T, None] = {}
    for start in parents:
        if start in ordered:
            continue
        # Each node on the path is a child of the next, and waits for its remaining parents.
        path = [(start, iter(parents[start]))]
        depth_of = {start: 0}
        while path:
            node, remaining = path[-1]
            for parent in remaining:
                if parent in depth_of:
                    descendants = [step for step, _ in path[depth_of[parent] + 1 :]]
                    raise CycleError([parent, *reversed(descendants)])
                if parent not in ordered:
                    depth_of[parent] = len(path)
                    path.append((parent, iter(parents[parent])))
                    break
            else:
                path.pop()
                del depth_of[node]
                ordered[node] = None
    return list(ordered)
