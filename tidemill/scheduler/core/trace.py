"""The tasks that have finished, each with its inputs and its duration. No I/O."""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tidemill.model.keys import Key
from tidemill.model.resources import Needs
from tidemill.scheduler.core.observer import RUN_FIELDS, Mishap, runs_in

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
        # Flat, so that a task costs the garbage collector nothing.
        self._runs: list[Any] = []
        self._inputs: list[tuple[Key, ...]] = []
        self._needs: list[Needs] = []

    def add(
        self, ended: list[Any], inputs: Mapping[Key, tuple[Key, ...]], needs: Needs, speed: float
    ) -> None:
        """A batch, as ``RunObserver.worked`` has it, with the inputs of the tasks that have any."""
        if speed != 1 or Mishap in map(type, ended[3::RUN_FIELDS]):
            runs = runs_in(ended)
            kept = ((key, kind, s * speed, end) for key, kind, s, end in runs if type(end) is int)
            ended = list(itertools.chain.from_iterable(kept))
        keys = ended[: self.room * RUN_FIELDS : RUN_FIELDS]
        self._inputs += [inputs.get(key, ()) for key in keys] if inputs else [()] * len(keys)
        self._needs += [needs] * len(keys)
        self._runs += ended[: self.room * RUN_FIELDS]
        weight = sum(len(each) // _INPUTS_FOR_A_TASK for each in inputs.values()) if inputs else 0
        self.room = max(0, self.room - len(keys) - weight)
        self.has_inputs |= bool(inputs)

    def tasks(self, first: int = 0) -> Iterator[Traced]:
        """In the order in which they finished. Any thread may ask."""
        runs = self._runs[first * RUN_FIELDS :]
        keys, kinds, seconds = (runs[field::RUN_FIELDS] for field in range(3))
        columns = (keys, kinds, self._needs[first:], seconds, self._inputs[first:])
        return map(Traced._make, zip(*columns, strict=False))
