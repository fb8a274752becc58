"""The tasks that have finished, each with its inputs and its duration. No I/O."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from tidemill.model.keys import Key
from tidemill.model.resources import Needs
from tidemill.scheduler.core.entities import Task

MOST_TASKS = 100_000
_INPUTS_FOR_A_TASK = 10  # This many take as much room as one more task.


class Traced(NamedTuple):
    key: Key
    kind: str
    needs: Needs
    seconds: float
    inputs: Sequence[Key]


class Trace:
    def __init__(self) -> None:
        self.room = MOST_TASKS
        self.has_inputs = False
        self._fields: list[Any] = []  # Flat, so that a task costs the garbage collector nothing.

    def add(self, task: Task, seconds: float) -> None:
        """Call only while there is room, and before the task is finished."""
        inputs: tuple[Key, ...] = ()
        if task.dependencies:
            self.has_inputs = True
            inputs = tuple([each.key for each in task.dependencies])
            self.room = max(1, self.room - len(inputs) // _INPUTS_FOR_A_TASK)
        self.room -= 1
        self._fields += (task.key, task.kind.name, task.options.constraint.needs, seconds, inputs)

    def tasks(self, first: int = 0) -> Iterator[Traced]:
        """In the order in which they finished. Any thread may ask."""
        fields = [iter(self._fields[first * len(Traced._fields) :])] * len(Traced._fields)
        return map(Traced._make, zip(*fields, strict=True))
