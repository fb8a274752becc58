"""Keeping long tasks together on few nodes, so that the others can leave sooner. No I/O."""

import itertools
import math

from tidemill.scheduler.core.entities import Node, Task
from tidemill.scheduler.core.placement.packing import totals_of
from tidemill.scheduler.core.placement.roster import Roster

_MOST_NODES_TRIED = 32


class Consolidation:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.busy_for: dict[Node, float] = {}  # Holds for one dispatch.

    def best_node(self, task: Task, now: float) -> Node:
        """Of those with a free slot, the one whose bill the task adds least to."""
        seconds = task.stage.outlook.seconds

        def added(node: Node) -> tuple[float, float]:
            busy_for = self._busy_for(node, now)
            return totals_of(node)["cores"] * math.exp(-busy_for / seconds), -busy_for

        best = min(itertools.islice(self._roster.free_nodes(), _MOST_NODES_TRIED), key=added)
        self.busy_for[best] = max(self.busy_for[best], seconds)
        return best

    def _busy_for(self, node: Node, now: float) -> float:
        if node not in self.busy_for:
            longest = 0.0
            for task in (each for worker in node.workers for each in worker.tasks_at_work()):
                age = now - task.stage.started.get(task.run, now)
                longest = max(longest, math.fabs(task.stage.outlook.seconds - age))
            self.busy_for[node] = longest
        return self.busy_for[node]
