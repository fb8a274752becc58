"""Simulated stores and slots, which keep to the same protocol as the real ones."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Literal, Protocol, TypeAlias

from tidemill.protocol.connections import slot as slot_messages
from tidemill.protocol.connections.slot import Leeway, RunRecord, RunSpec
from tidemill.protocol.messages import (
    FAILED,
    HELD,
    MISSING,
    NOT_READY,
    PASSED,
    STORED,
    Failure,
    Outcome,
)
from tidemill.simulation.clock import Clock, Link

_OVERDUE_SECONDS = 0.03
_BATCH_SECONDS = 0.025

Report: TypeAlias = Literal["results", "skipped", "stalled"]  # Each is a method of ``Runs``.


@dataclass(frozen=True)
class Result:
    """What running a task comes to. A value of None means that it raises."""

    seconds: float
    value: bytes | None
    nbytes: int = 0
    can_be_pickled: bool = True


class World(Protocol):
    clock: Clock
    stores: dict[str, dict[str, bytes]]  # The files of each live node, by its address.
    compute: Callable[[bytes, list[bytes]], Result]

    def new_link(self) -> Link: ...

    def report(
        self, slot: "SimulatedSlot", link: Link, report: Report, details: Sequence[Any]
    ) -> None: ...

    def pull(self, address: str, name: str, sources: Sequence[Any]) -> bool: ...


class SimulatedSlot:
    def __init__(self, world: World, node: str, supervisor: Link, held: dict[str, bytes]) -> None:
        self.held = held  # Its worker's results that cannot be pickled.
        self._world = world
        self._address = node
        self._supervisor = supervisor
        self.up, self.down = world.new_link(), world.new_link()
        self.alive = True
        self.running = 0
        self.unsent: list[RunRecord] = []
        self._batches: deque[tuple[int, int, Sequence[RunSpec], Leeway | None]] = deque()
        self._patience = _OVERDUE_SECONDS
        self._previous: bytes | None = None  # The value of the last run.
        self._barred = self._void = 0
        self._finish: Callable[[bool], None] = lambda _: None

    def receive(self, message: Any) -> None:
        """It needs no functions and no grants."""
        match message:
            case (slot_messages.RUN_TASKS, epoch, limit, runs, leeway) if self.alive:
                self._batches.append((epoch, limit, runs, leeway))
                self._next_batch()

    def interrupt(self, run: int) -> None:
        if self.running == run:
            self._finish(True)

    def recall(self, epoch: int) -> None:
        self._barred = max(self._barred, epoch)

    def _next_batch(self) -> None:
        while self._batches and not self.running:
            epoch, limit, batch, leeway = self._batches.popleft()
            if epoch > self._void:
                patience, seconds = leeway or (0.0, _BATCH_SECONDS)
                self._patience = patience + _OVERDUE_SECONDS
                self._next_task(epoch, limit, deque(batch), self._world.clock.now + seconds)

    def _next_task(self, epoch: int, limit: int, batch: deque[RunSpec], deadline: float) -> None:
        world = self._world
        self.running = 0
        if not batch or epoch <= self._barred or world.clock.now > deadline:
            self._send_unsent(self.up)
            self.unsent = []
            if batch:
                self._void = epoch
                self._tell(self.up, "skipped", epoch, batch[0][0])
            self._next_batch()
            return
        run, _, payload, references, may_pass = batch.popleft()
        self.running = run
        seconds, conclude = self._start(str(run), payload, references or (), limit)

        def finish(is_interrupted: bool = False) -> None:
            if self.alive and self.running == run:
                goes_on = epoch > self._barred and world.clock.now <= deadline
                outcome = NOT_READY if is_interrupted else conclude(may_pass and goes_on)
                if is_interrupted:
                    self._previous = None
                self._record(run, seconds, outcome)
                self._next_task(epoch, limit, batch, deadline)

        self._finish = finish
        world.clock.after(seconds, finish)
        if seconds > self._patience:
            started = world.clock.now
            world.clock.after(self._patience, lambda: self._report_stall(epoch, run, started))

    def _start(
        self, name: str, payload: bytes, references: Sequence[Any], limit: int
    ) -> tuple[float, Callable[[bool], Outcome]]:
        world, inputs = self._world, []
        store = world.stores[self._address]
        previous, self._previous = self._previous, None
        for reference in references:
            if (reference := previous if reference is None else reference) is None:
                return 0.0, lambda _: NOT_READY
            if isinstance(reference, bytes):
                inputs.append(reference)
                continue
            blob, _, sources, *_ = reference
            if not (world.pull(self._address, blob, sources) if sources else blob in self.held):
                missing = (MISSING, blob, [each.address for each in sources or ()], "nobody has it")
                return 0.0, lambda _: missing  # noqa: B023 - the loop ends here.
            inputs.append((store if sources else self.held)[blob])
        result = world.compute(payload, inputs)

        def conclude(passes: bool) -> Outcome:
            self._previous = result.value
            if result.value is None:
                return (FAILED, Failure("raised", "The task raised."))
            if not result.can_be_pickled:
                self.held[name], self._previous = result.value, None
                return (HELD, name, Failure("SerializationError", "It cannot be pickled."), b"")
            if result.nbytes <= limit:
                return result.value
            if passes:
                return (PASSED, result.nbytes)
            store[name] = result.value
            return (STORED, name, result.nbytes, b"")

        return result.seconds, conclude

    def _record(self, run: int, seconds: float, outcome: Outcome) -> None:
        self.unsent.append((run, seconds, outcome))

    def _report_stall(self, epoch: int, run: int, started: float) -> None:
        if self.alive:
            self.recall(epoch)
            self._send_unsent(self._supervisor)
            self._tell(self._supervisor, "stalled", epoch, run, started)

    def _send_unsent(self, link: Link) -> None:
        if self.unsent:
            self._tell(link, "results", list(self.unsent))

    def _tell(self, link: Link, report: Report, *details: Any) -> None:
        self._world.report(self, link, report, details)
