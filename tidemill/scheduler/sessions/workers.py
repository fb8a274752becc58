"""The scheduler's side of its connections with supervisors and with workers' slots."""

import functools
import logging
import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, assert_never

from tidemill.protocol.connections import slot as slot_messages
from tidemill.protocol.connections.control import (
    ActorAnswered,
    ActorPacked,
    CallAnswered,
    Imported,
    RelayedResults,
    Reloaded,
    Sampled,
)
from tidemill.protocol.connections.hello import Claim, NodeHello, SlotHello
from tidemill.protocol.connections.node import (
    FROM_NODE,
    BlobCopied,
    Doomed,
    Exited,
    FromNode,
    Leave,
    NodePrinted,
    NodeWelcome,
    NoticeGiven,
    OutputEnds,
    OutputHeard,
    OutputLeftOut,
    Overran,
    Paused,
    Stalled,
    Usage,
    UsageSample,
    Versions,
    WorkerAdmitted,
    WorkerRefused,
    WorkerReport,
    WorkerUnreachable,
)
from tidemill.protocol.connections.slot import FROM_SLOT, FromSlot, Seceded, Skipped
from tidemill.protocol.messages import GENERATION, Outcome, WorkerInfo
from tidemill.protocol.versions import describe_differences
from tidemill.protocol.wire.channel import Channel
from tidemill.protocol.wire.framing import decode_records
from tidemill.scheduler.core.entities import Slot, WorkerState
from tidemill.scheduler.core.expiry import cut_off, notice_given
from tidemill.scheduler.driver.driver import SchedulerDriver
from tidemill.scheduler.port import ImportsTimed, NodeJoined, NodeLeft
from tidemill.scheduler.reporting.explanations import explain_reloading

if TYPE_CHECKING:
    from tidemill.scheduler.keeping.recovery import Arrival, Recovery

# How long a dead worker's sockets may stay open, with results still in them.
_LAST_RESULTS_SECONDS = 1.0


class SlotSession:
    def __init__(
        self,
        driver: SchedulerDriver,
        channel: Channel,
        node: "NodeSession",
        address: str,
        claim: Claim | None,
    ) -> None:
        self._driver = driver
        self._node = node
        self._address = address
        self.channel = channel
        self.slot: Slot | None = None
        self.claim = claim
        self.early: list[Any] = []  # From one that has come back in the middle of a run.

    def received(self, messages: Sequence[Any]) -> None:
        if self.slot is None:
            self.early += messages
        else:
            self.take(messages)
            self._driver.settle()

    def take(self, messages: Sequence[Any]) -> None:
        state, slot = self._driver.state, self.slot
        assert slot is not None
        for raw in messages:
            match raw:
                case (slot_messages.RESULTS, n_records, records, costs):
                    state.runs.results(slot, decode_records(n_records, records), costs)
                case _:
                    self._take_back(slot, FROM_SLOT.parse(raw))

    def _take_back(self, slot: Slot, message: FromSlot) -> None:
        match message:
            case Skipped(epoch, run):
                self._driver.state.runs.skipped(slot, epoch, run)
            case Seceded(epoch, run):
                self._driver.state.runs.seceded(slot, epoch, run)
            case _:
                assert_never(message)

    def disconnected(self) -> None:
        self._node.slot_closed(self._address, self.slot)


class NodeSession:
    def __init__(
        self,
        driver: SchedulerDriver,
        channel: Channel,
        hello: NodeHello,
        recovery: "Recovery | None",
    ) -> None:
        self._recovery = recovery
        self._driver = driver
        self._channel = channel
        self._arriving: dict[str, dict[int, SlotSession]] = {}
        self._exit_reports: dict[str, Exited] = {}
        self.node = driver.state.add_node(hello.source, hello.is_persistent, hello.job)
        self.node.grace = hello.grace
        driver.channels[self.node] = channel
        driver.silence[self.node] = 0.0
        last_epoch = (driver.state.generation + 1) * GENERATION - 1
        store = driver.state.replicas.spill.source.address
        channel.send(NodeWelcome(driver.heartbeat, store, last_epoch))
        if recovery is not None:
            recovery.node_joined(self.node, hello.age, hello.comeback, time.monotonic())
        driver.emit(NodeJoined(self.node))

    def admit_slot(self, channel: Channel, hello: SlotHello) -> SlotSession:
        """A worker joins once all of its slots have connected."""
        info, recovery = hello.worker, self._recovery
        session = SlotSession(self._driver, channel, self, info.address, hello.claim)
        sessions = self._arriving.setdefault(info.address, {})
        sessions[hello.slot] = session
        if len(sessions) < info.nthreads:
            return session
        if recovery is not None and recovery.expects(self.node, info.address):
            recovery.worker_back(self.node, self._arrival(info, sessions), time.monotonic())
        elif worker := self._join(info):
            self._driver.setups.catch_up(worker)
        self._driver.settle()
        return session

    def _arrival(self, info: WorkerInfo, sessions: dict[int, SlotSession]) -> "Arrival":
        from tidemill.scheduler.keeping.recovery import Arrival

        def carry_on() -> None:
            for session in sessions.values():
                session.take(session.early)
            self._driver.setups.catch_up(
                self._driver.state.roster.workers[info.address], is_back=True
            )

        claims = [sessions[index].claim for index in range(info.nthreads)]
        return Arrival(info, claims, functools.partial(self._join, info), carry_on)

    def slot_closed(self, address: str, slot: Slot | None) -> None:
        self._arriving.pop(address, None)
        if slot is None or self._driver.channels.pop(slot, None) is None or self._driver.closing:
            return
        worker = slot.worker
        if not worker.disconnected:
            self._driver.state.worker_disconnected(worker)
            self._channel.send(WorkerUnreachable(address))
        if not any(each in self._driver.channels for each in worker.slots):
            self._handle_exit(worker)

    def received(self, messages: Sequence[object]) -> None:
        self._driver.silence[self.node] = 0.0
        for message in map(FROM_NODE.parse, messages):
            self._handle(message)
        self._driver.settle()

    def disconnected(self) -> None:
        driver = self._driver
        del driver.channels[self.node], driver.silence[self.node]
        for sessions in list(self._arriving.values()):
            for session in sessions.values():
                session.channel.abort()
        if self._recovery is not None:
            self._recovery.node_left(self.node)
        if not driver.closing:
            for worker in list(self.node.workers):
                self._handle_exit(worker)
            was_silent = self.node in driver.disconnect_reasons
            driver.emit(NodeLeft(self.node, not self.node.workers, was_silent))
            reason = driver.disconnect_reasons.pop(self.node, "lost contact together with its node")
            driver.state.remove_node(self.node, reason)
            driver.settle()
            driver.check_waiters()

    def _handle(self, message: FromNode) -> None:
        driver = self._driver
        match message:
            case Usage(samples):
                self._on_usage(samples)
            case BlobCopied(name, problem):
                self._on_copied(name, problem)
            case NodePrinted(address, origin, data):
                driver.observer.printed(address, origin, data)
                driver.broadcast.send(origin, data, is_local=self.node.persistent)
            case OutputLeftOut(lines):
                driver.broadcast.note_left_out(lines)
            case OutputEnds():
                self._channel.send(OutputHeard())
            case Versions(versions):
                driver.notify_once(describe_differences(versions))
            case Leave(finish_tasks):
                self._on_leave(finish_tasks)
            case _:
                if worker := driver.state.roster.workers.get(message.worker):
                    self._handle_report(worker, message)
                elif isinstance(message, Exited) and self._recovery is not None:
                    self._recovery.worker_exited(self.node, message.worker, time.monotonic())

    def _handle_report(self, worker: WorkerState, report: WorkerReport) -> None:
        state = self._driver.state
        match report:
            case RelayedResults(_, slot, n_records, records):
                state.runs.results(worker.slots[slot], decode_records(n_records, records))
            case Stalled(_, slot, epoch, run, age):
                started = None if age is None else time.monotonic() - age
                state.runs.stalled(worker.slots[slot], epoch, run, started)
            case Overran(_, slot, run):
                state.runs.overran(worker.slots[slot], run)
            case NoticeGiven(_, slot, run):
                notice_given(state, worker.slots[slot], run)
            case Paused(_, is_paused):
                state.pause(worker, is_paused)
            case Doomed():
                state.worker_disconnected(worker)
            case Exited():
                self._on_exited(worker, report)
            case Imported(_, seconds):
                self._on_imported(worker, seconds)
            case Reloaded(_, name):
                self._on_reloaded(name)
            case Sampled(_, samples):
                self._driver.observer.sampled(worker, samples)
            case ActorAnswered(_, call, outcome):
                state.actors.answered(worker, call, outcome)
            case ActorPacked():
                state.actors.packed(worker, report)
            case CallAnswered(_, call, outcome):
                self._on_answer(worker, call, outcome)
            case _:
                assert_never(report)

    def _join(self, info: WorkerInfo) -> WorkerState | None:
        driver = self._driver
        if (sessions := self._arriving.pop(info.address, None)) is None:  # It has gone again.
            return None
        if namesake := driver.state.roster.by_name.get(info.name):
            self._handle_exit(namesake)
        if info.name in driver.state.roster.by_name:
            reason = f"the name {info.name!r} is taken by another worker. Choose another name"
            self._channel.send(WorkerRefused(info.address, reason))
            return None
        self._compare_hash_seed(info.hash_seed)
        worker = driver.state.add_worker(info)
        for index, session in sessions.items():
            session.slot = worker.slots[index]
            driver.channels[worker.slots[index]] = session.channel
        self._channel.send(WorkerAdmitted(info.address))
        return worker

    def _compare_hash_seed(self, seed: str) -> None:
        driver = self._driver
        if not driver.state.roster.workers:
            driver.hash_seed, driver.hash_seeds_differ = seed, False
        elif seed != driver.hash_seed and not driver.hash_seeds_differ:
            driver.hash_seeds_differ = True
            seeds = " and ".join(sorted([seed, driver.hash_seed]))
            driver.notify_once(
                f"Workers have different hash seeds ({seeds}), so a group-by or a shuffle may "
                "split its groups. Set PYTHONHASHSEED to one number for them all, and for this "
                "program if some are its threads."
            )

    def _handle_exit(self, worker: WorkerState) -> None:
        """Act on the supervisor's report of a death, if there is one."""
        report = self._exit_reports.pop(worker.address, None)
        state = self._driver.state
        if report is None or worker.address not in state.roster.workers:
            return
        death, cells = report.death, report.slots
        for slot, (_, count, records) in zip(worker.slots, cells, strict=False):
            state.runs.results(slot, decode_records(count, records))
        running = [*(run for run, *_ in cells), *worker.seceded]
        state.remove_worker(worker, running if death.reason else [], death)
        self._driver.settle()

    def _on_exited(self, worker: WorkerState, report: Exited) -> None:
        self._exit_reports.setdefault(worker.address, report)
        self._driver.state.worker_disconnected(worker)
        if any(slot in self._driver.channels for slot in worker.slots):
            self._channel.ended.get_loop().call_later(
                _LAST_RESULTS_SECONDS, self._handle_exit, worker
            )
        else:
            self._handle_exit(worker)

    def _on_imported(self, worker: WorkerState, seconds: float) -> None:
        worker.import_seconds += seconds
        self._driver.observer.imported(worker, seconds)
        self._driver.emit(ImportsTimed(worker))

    def _on_reloaded(self, name: str) -> None:
        driver = self._driver
        if not driver.reloading:
            driver.reloading = explain_reloading(driver.state.replicas.blobs.get(name))
            driver.notify(driver.reloading)

    def _on_answer(self, worker: WorkerState, call_id: int, outcome: Outcome) -> None:
        answer = self._driver.calls.get(worker, {}).pop(call_id, None)
        if answer is not None and not answer.done():  # It may be for a campaign's last scheduler.
            answer.set_result(outcome)

    def _on_usage(self, samples: Sequence[UsageSample]) -> None:
        roster = self._driver.state.roster
        for address, cpu, memory, peak, busy_slots, contending, task_memory in samples:
            if worker := roster.workers.get(address):
                roster.measure(worker, cpu, memory)
                worker.busy_slots, worker.peak_memory = busy_slots, max(worker.peak_memory, peak)
                worker.contending = contending
                for task in worker.tasks_at_work() if task_memory else ():
                    task.kind.peak_memory = max(task.kind.peak_memory, task_memory)
        if self.node.persistent:  # A local cluster may have been waiting for this to grow.
            self._driver.signal_demand()

    def _on_copied(self, name: str, problem: str | None) -> None:
        driver = self._driver
        if problem is not None and name in driver.state.replicas.blobs:
            text = f"{self.node.source.address} could not copy a value: {problem}"
            driver.record(None, text, logging.WARNING)
        driver.state.copied(self.node, name, problem is None)
        driver.check_waiters()

    def _on_leave(self, wait: bool) -> None:
        state, life = self._driver.state, self._driver.state.lifetimes.of.get(self.node)
        if life is not None and not wait and time.monotonic() >= life.last_task_ends:
            cut_off(state, self.node)
        else:
            state.retire(list(self.node.workers), force=True, wait=wait)
