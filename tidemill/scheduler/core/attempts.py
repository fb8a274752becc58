"""Counting the runs of commands and of kept tasks, and telling their workers. No I/O."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Protocol

from tidemill.protocol.connections.slot import Label, RunRecord, RunSpec
from tidemill.protocol.messages import ATTEMPTED, Attempt, Outcome
from tidemill.scheduler.core.entities import Slot, Task, WorkerState


class Witness(Protocol):
    """Keeps the record of attempts, in a campaign."""

    numbers: dict[Task, int]  # Of the kept tasks that have not ended.

    def begun(self, slot: Slot, task: Task, started: float | None) -> None: ...

    def ended(self, slot: Slot, task: Task, attempt: Attempt, outcome: Outcome, cause: str) -> None:
        """``cause`` is why it was stopped, if it was."""

    def worker_gone(self, worker: WorkerState, was_lost: bool, reason: str) -> None: ...


class Attempts:
    def __init__(self) -> None:
        self.witness: Witness | None = None
        self.are_counted = False  # Most runs have no such task, and are spared a look for each.
        self.kept: dict[Task, int] = {}

    def watch(self, witness: Witness) -> None:
        self.witness, self.kept, self.are_counted = witness, witness.numbers, True

    def labels(self, slot: Slot, batch: Sequence[RunSpec]) -> list[Label]:
        kept, runs = self.kept, ((run, slot.runs[run]) for run, *_ in batch)
        return [
            (run, kept.get(task, 0), task.attempts + 1)
            for run, task in runs
            if task.attempts or task in kept
        ]

    def begun(self, slot: Slot, run: int, task: Task, started: float | None) -> None:
        """There is word that a run began. A batch may hold runs that never do."""
        if slot.counted != run and (task.options.is_program or task in self.kept):
            slot.counted, self.are_counted = run, True
            task.attempts += 1
            if self.witness is not None and task in self.kept:
                self.witness.begun(slot, task, started)

    def unwrap(self, slot: Slot, records: Iterable[RunRecord]) -> Iterator[RunRecord]:
        """The records with their plain outcomes."""
        assert self.witness is not None
        for run, seconds, outcome in records:
            if not isinstance(outcome, bytes) and outcome[0] == ATTEMPTED:
                attempt, outcome = Attempt(*outcome[1]), outcome[2]
                if task := slot.runs.get(run) or slot.worker.seceded.get(run):
                    slot.counted, task.attempts = run, max(task.attempts, attempt.number)
                    cause = slot.stops[run][0] if run in slot.stops else ""
                    self.witness.ended(slot, task, attempt, outcome, cause)
            yield run, seconds, outcome
