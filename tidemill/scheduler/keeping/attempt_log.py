"""The journal's record of every attempt at a kept task."""

from collections.abc import Callable, Collection

from tidemill.model import campaigns
from tidemill.model.commands import describe_exit
from tidemill.protocol.messages import FAILED, MISSING, RESCHEDULED, Attempt, Failure, Outcome
from tidemill.protocol.receipts import Author
from tidemill.scheduler.core import interruptions
from tidemill.scheduler.core.entities import Slot, Task, WorkerState
from tidemill.scheduler.keeping import schema
from tidemill.scheduler.keeping.journal import Journal

_LONGEST_ERROR = 1000
_WHY_STOPPED = {
    interruptions.CANCELLED: "It was cancelled.",
    interruptions.EVICTED: "Its job was about to end, or the campaign was stopped.",
    interruptions.OVERRAN: "Its walltime was up.",
    "": "Its job was signalled, or an input was not there.",
}


class AttemptLog:
    def __init__(self, journal: Journal, unix_time: Callable[[float | None], float]) -> None:
        """``unix_time`` converts a time of the scheduler's clock, or gives the present."""
        self._journal, self._unix_time = journal, unix_time
        self.numbers: dict[Task, int] = {}
        # The attempts that have begun and not ended: by worker, each task's number and its own.
        self.open: dict[str, set[tuple[int, int]]] = {}
        self.exits: dict[int, str] = {}  # By task: how its last attempt failed, if by its status.
        self.paused: list[Task] = []  # They were running, and may not be now.

    def begun(self, slot: Slot, task: Task, started: float | None) -> None:
        attempt = Attempt(self.numbers[task], task.attempts, self._unix_time(started))
        self.put(author_of(slot.worker), attempt, campaigns.RUNNING)
        self.mark(task, campaigns.RUNNING)

    def ended(self, slot: Slot, task: Task, attempt: Attempt, outcome: Outcome, cause: str) -> None:
        self.conclude(author_of(slot.worker), attempt, outcome, cause)
        if not isinstance(outcome, bytes):
            self.paused.append(task)

    def worker_gone(self, worker: WorkerState, was_lost: bool, reason: str) -> None:
        state = campaigns.LOST if was_lost else campaigns.STOPPED
        self.close_open(worker.address, state, f"Its worker {reason or 'left'}.")
        self.paused += worker.runs().values()

    def conclude(self, author: Author, attempt: Attempt, outcome: Outcome, cause: str = "") -> None:
        self.exits.pop(attempt.task, None)
        if isinstance(outcome, bytes) or outcome[0] not in (FAILED, MISSING, RESCHEDULED):
            self.put(author, attempt, campaigns.FINISHED)
        elif outcome[0] == FAILED:
            if attempt.exit_status and not cause:
                self.exits[attempt.task] = describe_exit(attempt.exit_status)
            self.put(author, attempt, campaigns.FAILED, error_of(Failure(*outcome[1])))
        elif outcome[0] == RESCHEDULED:
            self.put(author, attempt, campaigns.STOPPED, "It asked to be rescheduled.")
        else:
            self.put(author, attempt, campaigns.STOPPED, _WHY_STOPPED[cause])

    def put(self, author: Author, attempt: Attempt, state: str, error: str | None = None) -> None:
        task, number, *facts, stdout, stderr = attempt
        if state == campaigns.RUNNING:
            self.open.setdefault(author.address, set()).add((task, number))
        elif author.address in self.open:
            self.open[author.address].discard((task, number))
        texts = map(schema.to_cell, (stdout, stderr, error))
        self._journal.add(schema.PUT_ATTEMPT, task, number, state, *author, *facts, *texts)

    def mark(self, task: Task, state: str) -> None:
        self._journal.add(schema.SET_STATE, state, task.attempts, task.retried, self.numbers[task])

    def close_open(
        self, address: str, state: str, why: str, but: Collection[tuple[int, int]] = ()
    ) -> None:
        """End the attempts of which a worker will report no more."""
        attempts = self.open.pop(address, set())
        if going_on := attempts.intersection(but):
            self.open[address] = going_on
        for task, number in sorted(attempts - going_on):
            row = (state, self._unix_time(None), schema.to_cell(why), task, number)
            self._journal.add(schema.END_ATTEMPT, *row)


def author_of(worker: WorkerState) -> Author:
    return Author(worker.node.job, worker.address, str(worker.name), worker.node.source.host)


def error_of(failure: Failure) -> str:
    name, found, rest = failure.message.partition(": ")
    if failure.error != "raised":
        name, found, rest = failure.error, ": ", failure.message
    elif name.startswith("tidemill."):
        name = name.rpartition(".")[2]
    return f"{name}{found}{rest}"[:_LONGEST_ERROR]
