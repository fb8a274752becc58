"""Taking over from a scheduler that died: what its workers have done since, and are still at.

The journal may lack the last moments, so the workers' receipts decide. At first no task is started,
until every job that had workers is back or has ended. If that takes long, only the tasks that the
missing workers were at go on waiting.
"""

import functools
import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from tidemill.model import campaigns
from tidemill.model.resources import NODES
from tidemill.protocol.connections.hello import Claim, Comeback
from tidemill.protocol.messages import FAILED, GENERATION, STORED, Attempt, Failure, WorkerInfo
from tidemill.protocol.receipts import Author, Receipt, ReceiptReader, stem_of
from tidemill.scheduler.core import interruptions
from tidemill.scheduler.core.entities import (
    QUEUED,
    WAITING,
    Constraint,
    Node,
    Options,
    Slot,
    Task,
    WorkerState,
)
from tidemill.scheduler.core.state import SchedulerState
from tidemill.scheduler.keeping.attempt_log import AttemptLog
from tidemill.scheduler.keeping.journal import Journal
from tidemill.scheduler.keeping.kept import KeptTasks

_HOLD = "recovery"
_HOLD_SECONDS = 40.0  # By then a network file system shows what a silent node has written.
_GATHER_SECONDS = 10.0
_RUNNING = "SELECT job, address, worker, host, task, number FROM attempts WHERE state = 'running'"
_ENDED = "SELECT 1 FROM attempts WHERE task = ? AND number = ? AND state != 'running'"
_JOB_ENDED = "Its job ended while the scheduler was away."
_NOTHING = Comeback((), (), ())


class Arrival(NamedTuple):
    info: WorkerInfo
    claims: Sequence[Claim | None]  # Of each slot.
    join: Callable[[], WorkerState | None]  # Adds it to the state, without settling.
    then: Callable[[], None]  # Hears what its slots have said meanwhile.


@dataclass
class _Absent:
    """A worker of the earlier scheduler."""

    author: Author
    stored: list[Receipt] = field(default_factory=list)  # Their values are on its node.
    reserved: dict[Task, Constraint] = field(default_factory=dict)  # With where else they may run.


@dataclass
class _Gathering:
    """A job's workers join together, since a task may have borrowed from any of them."""

    since: float
    nodes: dict[Node, Comeback] = field(default_factory=dict)
    arrivals: dict[str, Arrival] = field(default_factory=dict)

    @property
    def is_complete(self) -> bool:
        awaited = {worker for each in self.nodes.values() for worker in each.workers}
        return self.has_every_node and awaited <= self.arrivals.keys()

    @property
    def has_every_node(self) -> bool:
        return all(len(self.nodes) >= each.info.offer[NODES] for each in self.arrivals.values())


class Recovery:
    def __init__(
        self,
        state: SchedulerState,
        journal: Journal,
        kept: KeptTasks,
        attempts: AttemptLog,
        receipts: ReceiptReader,
    ) -> None:
        self._state, self._journal, self._kept = state, journal, kept
        self._attempts, self._receipts = attempts, receipts
        self.awaited: set[str] = set()  # Jobs.
        self._absent: dict[str, _Absent] = {}
        self._gatherings: dict[str, _Gathering] = {}
        self._stragglers: dict[str, Node] = {}  # Workers that are late, though their node is back.
        self._brought: dict[Node, Comeback] = {}  # Until all its workers are back.
        self._hold_ends = math.inf

    @property
    def is_over(self) -> bool:
        return not (self.awaited or self._absent or self._gatherings or self._stragglers)

    def begin(self, jobs: set[str], now: float) -> None:
        """``jobs`` are those that are known to have had workers."""
        self.awaited, self._hold_ends = jobs | self._receipts.jobs(), now + _HOLD_SECONDS
        for *author, task, number in self._journal.rows(_RUNNING):
            self._absent.setdefault(author[1], _Absent(Author(*author)))
            self._attempts.open.setdefault(author[1], set()).add((task, number))
            self.awaited.add(author[0])
        if self.awaited:
            self._state.holds.add(_HOLD)
            self._read("")

    def review(self, is_alive: Callable[[str], bool], now: float) -> None:
        """Call now and then, and settle afterwards."""
        jobs = self.awaited | {each.author.job for each in self._absent.values()}
        for job in sorted(job for job in jobs if not is_alive(job)):
            self._read(f"{job}@")
            for address in [each for each, its in self._absent.items() if its.author.job == job]:
                self._settle_up(address, None, _JOB_ENDED)
            self.awaited.discard(job)
        for job, gathering in list(self._gatherings.items()):
            if now > gathering.since + _GATHER_SECONDS:
                self._admit(job, now)
        if _HOLD in self._state.holds and (not self.awaited or now > self._hold_ends):
            self._state.holds.discard(_HOLD)
            self._read("")
            for absent in self._absent.values():
                self._reserve(absent)
        if self.is_over and _HOLD not in self._state.holds:
            vars(self).pop("_tasks", None)

    def node_joined(self, node: Node, age: float, comeback: Comeback | None, now: float) -> None:
        node.joined = now - age  # Or what is left of its job would be taken for a whole one.
        if comeback is not None:
            self._brought[node] = comeback
        if comeback is not None or node.job in self.awaited:
            gathering = self._gatherings.setdefault(node.job, _Gathering(now))
            gathering.nodes[node] = comeback or _NOTHING
            if gathering.is_complete:
                self._admit(node.job, now)

    def expects(self, node: Node, address: str) -> bool:
        """Whether a worker that connects is one of the earlier scheduler's."""
        gathering = self._gatherings.get(node.job)
        is_named = (
            gathering and node in gathering.nodes and address in gathering.nodes[node].workers
        )
        return bool(is_named) or address in self._stragglers

    def worker_back(self, node: Node, arrival: Arrival, now: float) -> None:
        if self._stragglers.pop(arrival.info.address, None):
            self._adopt([arrival], now)
            self._tidy(node)
            return
        gathering = self._gatherings[node.job]
        gathering.arrivals[arrival.info.address] = arrival
        if gathering.is_complete:
            self._admit(node.job, now)

    def worker_exited(self, node: Node, address: str, now: float) -> None:
        """Before it had come back."""
        if gathering := self._gatherings.get(node.job):
            if comeback := gathering.nodes.get(node):
                workers = [each for each in comeback.workers if each != address]
                gathering.nodes[node] = comeback._replace(workers=workers)
            gathering.arrivals.pop(address, None)
            if gathering.is_complete:
                self._admit(node.job, now)
        if self._stragglers.pop(address, None):
            self._tidy(node)

    def node_left(self, node: Node) -> None:
        self._brought.pop(node, None)
        self._stragglers = {k: home for k, home in self._stragglers.items() if home is not node}
        if gathering := self._gatherings.get(node.job):
            for address in gathering.nodes.pop(node, _NOTHING).workers:
                gathering.arrivals.pop(address, None)
            if not gathering.nodes:
                del self._gatherings[node.job]

    @functools.cached_property
    def _tasks(self) -> dict[int, Task]:
        return {number: task for task, number in self._kept.numbers.items()}

    def _idle_task(self, number: int) -> Task | None:
        """Unless it has ended, or has been started again."""
        task = self._tasks.get(number)
        return task if task is not None and task.state in (QUEUED, WAITING) else None

    def _read(self, prefix: str, claimed: Sequence[int] | None = None) -> None:
        """``claimed`` is given for a worker that is joining. Those runs' outcomes come by wire."""
        attempts, first_run = self._attempts, self._state.generation * GENERATION
        for author, receipt in self._receipts.read(prefix):
            run, attempt, outcome = receipt
            is_back = claimed is None and author.address in self._state.roster.workers
            if is_back or run > first_run or (outcome is not None and run in (claimed or ())):
                continue
            is_open = attempt[:2] in attempts.open.get(author.address, ())
            is_stored = isinstance(outcome, tuple) and outcome[0] == STORED
            # The journal has an attempt's end before it has a large value.
            if not is_open and (
                attempt.task not in self._tasks or (not is_stored and self._has_ended(attempt))
            ):
                continue
            absent = self._absent.setdefault(author.address, _Absent(author))
            if task := self._idle_task(attempt.task):
                task.attempts = max(task.attempts, attempt.number)
            if outcome is None:
                attempts.put(author, attempt, campaigns.RUNNING)
            elif is_stored:
                attempts.conclude(author, attempt, outcome)
                absent.stored.append(receipt)
            else:
                self._conclude(absent, receipt, None)

    def _has_ended(self, attempt: Attempt) -> bool:
        return bool(self._journal.value(_ENDED, attempt.task, attempt.number))

    def _conclude(self, absent: _Absent, receipt: Receipt, node: Node | None) -> None:
        runs, (_, attempt, outcome) = self._state.runs, receipt
        assert outcome is not None
        self._attempts.conclude(absent.author, attempt, outcome)
        if (task := self._idle_task(attempt.task)) is None:
            return
        self._release(absent, task)
        self._attempts.paused.append(task)
        if isinstance(outcome, bytes) or node is not None:
            runs.finished_elsewhere(task, outcome, node, (attempt.ended or 0) - attempt.started)
        elif outcome[0] == FAILED:
            runs.raised(task, Failure(*outcome[1]))

    def _admit(self, job: str, now: float) -> None:
        gathering = self._gatherings.pop(job)
        for node, comeback in gathering.nodes.items():
            late = (each for each in comeback.workers if each not in gathering.arrivals)
            self._stragglers.update(dict.fromkeys(late, node))
        self._adopt(list(gathering.arrivals.values()), now)
        for node in gathering.nodes:
            self._tidy(node)
        if gathering.has_every_node:
            self.awaited.discard(job)

    def _adopt(self, arrivals: list[Arrival], now: float) -> None:
        state = self._state
        joined = [(worker, each) for each in arrivals if (worker := each.join())]
        granted: list[tuple[Slot, Claim, Task]] = []
        for worker, arrival in joined:
            claimed = [claim.run for claim in arrival.claims if claim]
            self._read(stem_of(worker.node.job, worker.address), claimed)
            still_at = {(each.task, each.attempt) for each in arrival.claims if each}
            self._settle_up(worker.address, worker.node, "It was given up.", still_at)
            state.prepare(worker, True)
            for slot, claim in zip(worker.slots, arrival.claims, strict=True):
                if claim is not None:
                    granted.append((slot, claim, self._seat(slot, claim, now)))
            state.prepare(worker, False)
        for slot, claim, task in granted:
            if claim.grant is not None and (needs := task.options.constraint.needs):
                state.placement.packing.take_again(claim.run, needs, slot, claim.grant)
        for _, arrival in joined:
            arrival.then()

    def _seat(self, slot: Slot, claim: Claim, now: float) -> Task:
        state = self._state
        if task := self._idle_task(claim.task):
            state.placement.seat(slot, claim.run, task)
            task.kind.started[claim.run] = task.stage.started[claim.run] = now - claim.age
            task.attempts = max(task.attempts, claim.attempt)
            self._attempts.begun(slot, task, now - claim.age)
            return task
        task = Task(("unwanted", claim.run), state.durations.kind("task"), None, b"", (), Options())
        state.placement.seat(slot, claim.run, task)
        state.stop_run(slot, claim.run, interruptions.CANCELLED)
        return task

    def _tidy(self, node: Node) -> None:
        """Conclude for the node's workers that will not come, and delete what nobody claims."""
        self._read(f"{node.job}@")
        for address, absent in list(self._absent.items()):
            if address in self._stragglers:
                self._reserve(absent)
            elif address.startswith(f"{node.source.address}/"):
                self._settle_up(address, node, "Its worker died while the scheduler was away.")
        if node not in self._stragglers.values():
            brought = set(self._brought.pop(node, _NOTHING).blobs)
            for name in sorted(brought - node.blobs.keys() - node.incoming):
                self._state.replicas.delete_file(node, name)

    def _settle_up(
        self, address: str, node: Node | None, why: str, still_at: Collection[tuple[int, int]] = ()
    ) -> None:
        if (absent := self._absent.pop(address, None)) is None:
            return
        brought = self._brought.get(node, _NOTHING) if node else _NOTHING
        blobs = set(brought.blobs if absent.stored else ())
        for receipt in absent.stored:
            assert isinstance(receipt.outcome, tuple)
            if receipt.outcome[1] in blobs or receipt.run in brought.runs:
                self._conclude(absent, receipt, node)
        for task in list(absent.reserved):
            self._release(absent, task)
        self._attempts.close_open(address, campaigns.LOST, why, but=still_at)

    def _reserve(self, absent: _Absent) -> None:
        """Keep the tasks that it was at from any other worker."""
        begun = [number for number, _ in self._attempts.open.get(absent.author.address, ())]
        for number in sorted({*begun, *(each.attempt.task for each in absent.stored)}):
            task = self._idle_task(number)
            if task and not any(task in each.reserved for each in self._absent.values()):
                absent.reserved[task] = task.options.constraint
                self._state.graph.change_workers(task, (absent.author.address,), loose=False)

    def _release(self, absent: _Absent, task: Task) -> None:
        if (own := absent.reserved.pop(task, None)) and task.state in (QUEUED, WAITING):
            self._state.graph.change_workers(task, own.workers, own.loose)
