"""Keeps what is stored only for the sake of recomputing within bounds. No I/O.

A large value keeps its ancestors' calls and scattered inputs, in case its node is lost. In a long
loop those pile up. Once they outweigh the values that they could bring back, the values are copied
to the scheduler's store instead, and their ancestry goes.
"""

from tidemill.scheduler.core.entities import MEMORY, RELEASED, Blob, ClientState, Task
from tidemill.scheduler.core.graph import TaskGraph, weight_of_ancestor
from tidemill.scheduler.core.replicas import Replicas

_LEAST_BETWEEN_LOOKS = 16 * 2**20
_BETWEEN_LOOKS_FOR_EACH_SEEN = 2000  # So that looking costs each task a constant.
_MOST_SEEN = 50_000
_LEAST_SAVING = 2**18
_WORTHWHILE = 2


class Checkpoints:
    def __init__(self, graph: TaskGraph, replicas: Replicas) -> None:
        self._graph = graph
        self._replicas = replicas
        self._holder = ClientState(uses_keys=False)  # Wants a value until it is copied.
        self._copying: dict[str, Task] = {}
        self.due_at = _LEAST_BETWEEN_LOOKS  # Of the graph's ``left_behind``.

    def look(self) -> None:
        seen: set[Task] = set()
        for blob in list(self._replicas.blobs.values()):
            if blob.task.dependencies and blob.task not in seen and len(seen) < _MOST_SEEN:
                self._save(*_ancestry_around(blob.task, seen))
        effort = _BETWEEN_LOOKS_FOR_EACH_SEEN * (len(seen) + len(self._replicas.blobs))
        self.due_at = self._graph.left_behind + max(_LEAST_BETWEEN_LOOKS, effort)

    def copied(self, name: str) -> None:
        """A copy to the scheduler's store has ended, well or not."""
        if task := self._copying.pop(name, None):
            if isinstance(task.value, Blob) and self._replicas.spill in task.value.holders:
                self._graph.drop_ancestry(task)
            self._graph.unwant([task], self._holder)

    def _save(self, blobs: list[Blob], ancestry: int) -> None:
        if ancestry < max(_LEAST_SAVING, _WORTHWHILE * sum(blob.nbytes for blob in blobs)):
            return
        for blob in blobs:
            if self._replicas.spill in blob.holders:
                self._graph.drop_ancestry(blob.task)
            elif blob.holders and blob.name not in self._copying:
                self._copying[blob.name] = blob.task
                self._graph.want(blob.task, self._holder)
                self._replicas.copy(blob, self._replicas.spill)


def _ancestry_around(start: Task, seen: set[Task]) -> tuple[list[Blob], int]:
    """The live values that share ancestors with this one, and the bytes of those ancestors."""
    blobs, ancestry, stack = [], 0, [start]
    seen.add(start)
    while stack and len(seen) < _MOST_SEEN:
        task = stack.pop()
        neighbours = [each for each in task.dependencies if _is_only_an_ancestor(each)]
        if _is_only_an_ancestor(task):
            ancestry += weight_of_ancestor(task)
            neighbours += task.dependents or ()
        elif isinstance(task.value, Blob):
            blobs.append(task.value)
        stack += (each for each in neighbours if each not in seen)
        seen.update(neighbours)
    return blobs, ancestry


def _is_only_an_ancestor(task: Task) -> bool:
    return task.state is RELEASED or (
        task.state is MEMORY and not (task.wanted_by or task.needed_by)
    )
