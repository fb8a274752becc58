"""What workers report of their runs, and what follows for the tasks and their values. No I/O."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

from tidemill.model.keys import Key
from tidemill.protocol.connections.slot import NO_COSTS, Costs, RunRecord
from tidemill.protocol.messages import (
    ACTOR,
    FAILED,
    HELD,
    MISSING,
    PASSED,
    RESCHEDULED,
    STORED,
    Failure,
    Lineage,
    Outcome,
)
from tidemill.protocol.storage.blobs import DELETED
from tidemill.scheduler.core import interruptions
from tidemill.scheduler.core.actors import Actors
from tidemill.scheduler.core.blame import Blame
from tidemill.scheduler.core.entities import (
    ACTIVE,
    Blob,
    ClientState,
    Held,
    Instruction,
    Node,
    Slot,
    Task,
    WorkerState,
)
from tidemill.scheduler.core.graph import TaskGraph
from tidemill.scheduler.core.observer import UNWANTED, RunObserver, result_of
from tidemill.scheduler.core.placement.placement import Placement
from tidemill.scheduler.core.replicas import Replicas
from tidemill.scheduler.core.residents import Residents
from tidemill.scheduler.core.trace import Trace

_STAYS = (
    "Tasks can use it on the worker that made it, but it cannot go to you, to another worker or "
    "to a task's own process."
)


@dataclass
class Recording:
    """The results of pure tasks on their way to a run directory."""

    small: list[tuple[Key, Lineage, bytes]] = field(default_factory=list)
    # Wants a large one until it is copied.
    holder: ClientState = field(default_factory=lambda: ClientState(uses_keys=False))
    on_large: Callable[[Task, Blob], None] = lambda *_: None


class Runs:
    def __init__(
        self,
        graph: TaskGraph,
        placement: Placement,
        replicas: Replicas,
        residents: Residents,
        actors: Actors,
        blame: Blame,
        outbox: list[Instruction],
    ) -> None:
        self._graph = graph
        self._placement = placement
        self._replicas = replicas
        self._residents = residents
        self._actors = actors
        self._blame = blame
        self._outbox = outbox
        self.recording = Recording()
        self.attempts = placement.batcher.attempts
        self.finished = 0
        self.trace = Trace()
        self.observer = RunObserver()

    def results(self, slot: Slot, records: Iterable[RunRecord], costs: Costs = NO_COSTS) -> None:
        end_run, finish = self._placement.end_run, self._graph.finish
        last, raised, busy = None, 0, 0.0
        speed, trace, kinds = slot.worker.speed, self.trace, self.observer.kinds_of_runs
        ended: list[Any] = []
        inputs: dict[Key, tuple[Key, ...]] = {}
        if self.attempts.witness is not None:
            records = self.attempts.unwrap(slot, records)
        for run, seconds, outcome in records:
            task = end_run(slot, run)
            if task is None:
                continue
            last = task
            busy += seconds
            if kinds is not None:
                kinds[run] = task.kind.name
            if task.run != run:  # Nobody wants it any more.
                ended += (task.key, task.kind.name, seconds, UNWANTED) if seconds else ()
                self._discard(slot.worker, outcome)
                continue
            if task.dependencies and trace.room:
                inputs[task.key] = tuple([each.key for each in task.dependencies])
            if isinstance(outcome, bytes):
                self.finished += 1
                ended += (task.key, task.kind.name, seconds, len(outcome))
                task.kind.observe(seconds * speed)
                if task.options.lineage.packages is not None:
                    self._record(task, outcome)
                finish(task, outcome)
                continue
            if seconds or outcome[0] != MISSING:  # Else it never began.
                ended += (task.key, task.kind.name, seconds, result_of(outcome))
            if outcome[0] == STORED:
                self.finished += 1
                blob = self.keep(task, outcome, slot.worker.node)
                task.kind.observe(seconds * speed, outcome[2])
                if task.options.lineage.packages is not None:
                    self._record(task, blob)
                finish(task, blob)
            elif outcome[0] == PASSED:
                task.kind.observe(seconds * speed, outcome[1])
                self._passed(task, slot.runs.get(run + 1))
            elif outcome[0] == HELD:
                task.kind.observe(seconds * speed)
                self._hold(task, slot.worker, *outcome[1:])
            elif outcome[0] == FAILED:
                raised += 1
                self.attempts.begun(slot, run, task, None)
                self.raised(task, Failure(*outcome[1]))
            elif outcome[0] == ACTOR:
                self.finished += 1
                task.kind.observe(seconds * speed)
                self._actors.arrived(task, slot.worker, *outcome[1:])
            elif outcome[0] == RESCHEDULED:
                self._graph.reschedule(task, slot.worker)
            else:
                self._input_missing(task, *outcome[1:])
        self._placement.refresh(slot)
        if last is not None:
            if trace.room:
                trace.add(ended, inputs, last.options.constraint.needs, speed)
            self.observer.worked(slot, last, ended, raised, busy, costs)

    def stalled(self, slot: Slot, epoch: int, run: int, started: float | None) -> None:
        """The supervisor saw a run take long, and has barred those behind it from starting."""
        task = slot.runs.get(run)
        if task is not None:
            slot.stalled = True
            if started is not None:
                slot.long_run = (run, started)
            if started is not None and task.run == run:
                task.kind.started[run] = task.stage.started[run] = started
                task.kind.pace = float("inf")
                self.attempts.begun(slot, run, task, started)
            if run in slot.stops:
                interruptions.pass_on(self._outbox, slot, run)
        self._take_back(slot, epoch, run + 1)

    def overran(self, slot: Slot, run: int) -> None:
        """The supervisor is stopping a run whose walltime is up, perhaps with its worker."""
        if run in slot.runs:
            slot.stops[run] = (interruptions.OVERRAN, 0.0)

    def skipped(self, slot: Slot, epoch: int, run: int) -> None:
        """The worker did not start this run, nor will it any later one of the epoch."""
        if epoch < slot.epoch:  # The supervisor took back the rest, and thought this one running.
            self._void(slot, [run])
        self._take_back(slot, epoch, run)

    def seceded(self, slot: Slot, epoch: int, run: int) -> None:
        """A run waits for other tasks, and its slot goes on without it."""
        if task := slot.runs.pop(run, None):
            slot.worker.seceded[run] = task
            self._placement.give_back_cores(run)
            if run in slot.stops:
                interruptions.pass_on(self._outbox, slot, run)
        self._take_back(slot, epoch, run + 1)

    def finished_elsewhere(
        self, task: Task, outcome: Outcome, node: Node | None, seconds: float
    ) -> None:
        """It is queued or waiting here, but an earlier scheduler's worker has run it."""
        self.finished += 1
        task.kind.observe(seconds)
        self._graph.finish(task, self.keep(task, outcome, node or self._replicas.spill))

    def raised(self, task: Task, failure: Failure) -> None:
        """It may also have run for an earlier scheduler, and so be in line here already."""
        if task.retried < task.options.retries:
            task.retried += 1
            self.observer.retried(task, failure)
            if task.run:
                self._graph.requeue(task)
        elif failure.error == "raised":
            self._graph.fail(task, failure)
        else:
            self._graph.fail(task, failure._replace(message=f"{task.key!r}: {failure.message}"))

    def keep(self, task: Task, outcome: Outcome, node: Node) -> bytes | Blob:
        if isinstance(outcome, bytes):
            return outcome
        blob = Blob(task, *outcome[1:])
        self._replicas.add(blob, node)
        return blob

    def unreadable(self, blob: Blob, tried: Sequence[str]) -> None:
        """Give up copies that could not be read, if the value can be computed again."""
        if blob.task.function is not None:
            holders = [node for node in blob.holders if node.source.address in tried]
            self.drop_replicas([(blob, node) for node in holders])

    def drop_replicas(self, replicas: list[tuple[Blob, Node]]) -> None:
        for blob, node in replicas:
            self._replicas.remove(blob, node)
        self._graph.lose(list({blob.task: None for blob, _ in replicas if not blob.holders}))

    def drop_held(self, worker: WorkerState, *, has_died: bool) -> None:
        """Compute again what only this worker had. A value may be what keeps killing workers."""
        gone = list(worker.held.values())
        for held in gone:
            held.task.losses += has_died
        self._graph.lose([held.task for held in gone])
        for held in gone:
            if held.task.losses > self._blame.allowed_failures and held.task.state in ACTIVE:
                lost = f"It was lost with {held.task.losses} workers, so it may be too large."
                failure = held.failure._replace(message=f"{held.failure.message} {lost}")
                self._graph.fail(held.task, failure)

    def _discard(self, worker: WorkerState, outcome: Outcome) -> None:
        if isinstance(outcome, bytes):
            return
        if outcome[0] == STORED:
            self._replicas.delete_file(worker.node, outcome[1])
        elif outcome[0] in (HELD, ACTOR):
            self._residents.forget(worker, outcome[1])

    def _passed(self, task: Task, reader: Task | None) -> None:
        if reader and reader.run == task.run + 1 and task.needed_by == 1 and not task.wanted_by:
            self.finished += 1
            self._graph.pass_on(task, reader)
        else:  # Others have come to need it meanwhile.
            self._graph.requeue(task)

    def _hold(
        self, task: Task, worker: WorkerState, name: str, fields: Any, pickled_type: bytes
    ) -> None:
        failure = Failure(*fields)
        failure = failure._replace(message=f"{task.key!r}: {failure.message}. {_STAYS}")
        self._residents.hold(held := Held(task, worker, name, failure, pickled_type))
        self.finished += 1
        self._graph.finish(task, held)

    def _record(self, task: Task, value: bytes | Blob) -> None:
        if task in self._graph.carried.in_values:  # Its futures mean nothing to another run.
            return
        if task in self.attempts.kept:  # The journal has it.
            return
        if isinstance(value, bytes):
            self.recording.small.append((task.key, task.options.lineage, value))
        else:
            self._graph.want(task, self.recording.holder)
            self.recording.on_large(task, value)

    def _input_missing(self, task: Task, name: str, tried: Sequence[str], detail: str) -> None:
        if held := self._residents.held.get(name):
            self._graph.fail(task, held.failure)
            return
        blob = self._replicas.blobs.get(name)
        at_fault = [node for node in blob.holders if node.source.address in tried] if blob else []
        # A cleaner may have taken many inputs, which are found missing one at a time.
        is_remade = blob is not None and blob.task.function is not None and DELETED in detail
        task.losses += bool(at_fault) and not is_remade
        if blob and at_fault and task.losses > self._blame.allowed_failures:
            fix = (
                "Send the data again, and set temporary-directory to a folder that is left alone."
                if DELETED in detail
                else "Check that the nodes can reach each other and the scheduler."
            )
            message = (
                f"Task {task.key!r} could not get its input {blob.task.key!r} ({detail}). {fix}"
            )
            self._graph.fail(task, Failure("OSError", message))
            return
        self._graph.requeue(task)
        if blob:
            self.unreadable(blob, tried)

    def _take_back(self, slot: Slot, epoch: int, first: int) -> None:
        if epoch == slot.epoch:
            slot.epoch += 1
            self._void(slot, [run for run in slot.runs if run >= first])
        self._placement.refresh(slot)

    def _void(self, slot: Slot, runs: list[int]) -> None:
        for run in reversed(runs):
            task = self._placement.end_run(slot, run)
            if task is not None and task.run == run:
                self._graph.requeue(task)
