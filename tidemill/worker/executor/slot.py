"""A slot: a thread that reads tasks from its own connection, runs them and reports."""

import contextlib
import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic_ns, sleep
from typing import Any, Protocol, assert_never

from tidemill.model.errors import ProtocolError
from tidemill.model.files import file_tracker
from tidemill.protocol.connections import slot as slot_messages
from tidemill.protocol.connections.control import Active, RelayedResults, RunWaits
from tidemill.protocol.connections.slot import (
    NO_COSTS,
    RESULTS,
    TO_SLOT,
    ForgetFunction,
    FromSlot,
    GrantRun,
    LabelRuns,
    LearnFunction,
    Leeway,
    Results,
    RunSpec,
    Seceded,
    Skipped,
    ToSlot,
)
from tidemill.protocol.failures import out_of_time
from tidemill.protocol.messages import (
    ACTOR,
    FAILED,
    HELD,
    NOT_READY,
    PASSED,
    STORED,
    Grant,
    Outcome,
)
from tidemill.protocol.storage.blobs import blob_path
from tidemill.protocol.wire.framing import Sendable, new_packer
from tidemill.worker.executor import calling
from tidemill.worker.executor.calling import BRIEF_SECONDS
from tidemill.worker.executor.main_thread import MainThread
from tidemill.worker.shared.cells import (
    CHILD,
    DEADLINE,
    DOZING,
    EPOCH,
    MARKER,
    ONE_RECORD,
    PARKED,
    PATIENCE,
    PEAK,
    RECORDS_BYTES,
    REVOKED,
    RUN,
    SEND_FROM_BYTES,
    STARTED,
    STOP,
    THREAD,
    UNSENT,
    SlotCell,
    marker_of,
)
from tidemill.worker.shared.killing import kill_group
from tidemill.worker.task import streams
from tidemill.worker.task.context import TaskPlace, TaskThread, current
from tidemill.worker.task.interrupting import interrupt
from tidemill.worker.task.streams import Printed
from tidemill.worker.task.values.results import with_previous

# A batch that has taken this long was misjudged: the rest goes back for other slots to share.
_BATCH_NANOSECONDS = 25_000_000
_LENGTH = ONE_RECORD - 1
_FOR_EVER = 1e9


class SlotHost(calling.CallerHost, Protocol):
    """What a slot needs from its worker."""

    stopping: bool
    takes_tasks: bool
    is_in_job: bool
    is_evicted: bool
    main_thread: MainThread

    def flush_output(self) -> None: ...

    def start_thread(self, target: Callable[[], None], name: str) -> None: ...

    def ask_to_be_replaced(self) -> None: ...


class SlotChannel(Protocol):
    def send(self, *messages: Sendable) -> None: ...

    def receive(self) -> list[object]: ...

    def close(self) -> None: ...


class SlotRunner:
    def __init__(self, host: SlotHost, index: int, channel: SlotChannel, cell: SlotCell) -> None:
        self._host = host
        self._index = index
        self._channel = channel
        self._cell = cell
        self._inbox: deque[Any] = deque()
        self._pack = new_packer().pack
        self._pid = os.getpid()
        self._void_epoch = 0  # The scheduler knows that nothing more of this epoch will start.
        self._seceding = threading.Lock()
        self._waiting: dict[int, tuple[TaskThread, threading.Timer | None]] = {}
        self.caller = calling.TaskCaller(host, cell.words, is_lasting=True)
        self.owner: TaskThread | None = None
        self.words = cell.words
        self.loading = self.storing = 0
        self.labels: dict[int, tuple[int, int]] = {}
        self.marker = {MARKER: marker_of(host.context.address, index)}

    @property
    def is_in_job(self) -> bool:
        return self._host.is_in_job

    @property
    def is_evicted(self) -> bool:
        return self._host.is_evicted

    @property
    def has_waiting_runs(self) -> bool:
        return bool(self._waiting)

    def runs(self) -> list[tuple[int, TaskThread]]:
        """Those that have begun and not ended. Any thread may ask."""
        runs = [(run, thread) for run, (thread, _) in self._waiting.copy().items()]
        owner, run = self.owner, self.words[RUN]
        return [*runs, (run, owner)] if run and owner is not None else runs

    def is_stopping(self, thread: TaskThread) -> bool:
        is_abandoned = bool(thread.outside) and thread.outside not in self._waiting
        return is_abandoned or 0 < self.words[STOP] == thread.calling

    def begin(self, grant: Grant) -> None:
        self.words[STARTED] = now = monotonic_ns()
        if grant.walltime:
            self.words[DEADLINE] = now + int(min(grant.walltime, _FOR_EVER) * 1e9)

    def doubt(self) -> None:
        self._host.ask_to_be_replaced()

    def interrupt(self, run: int) -> None:
        if run in self._waiting:
            self._abandon(run, NOT_READY)
        elif (owner := self.owner) is not None:
            self._interrupt(owner, run)

    def _interrupt(self, thread: TaskThread, run: int) -> None:
        def is_due() -> bool:
            is_taken = thread.outside == run and not thread.is_owed_interrupt
            return thread.calling == run and not thread.is_shielded and not is_taken

        action = functools.partial(interrupt, thread.ident, is_due, self.doubt)
        self._host.start_thread(action, "interrupt")

    def _abandon(self, run: int, outcome: Outcome) -> None:
        """End a run that has left its slot. Its thread unwinds as soon as its wait is over."""
        if waiting := self._waiting.get(run):
            waiting[0].is_owed_interrupt = True  # Before anyone hears that it has ended.
        if thread := self._report_outside(run, 0.0, outcome):
            self._interrupt(thread, run)
            if child := thread.child:
                kill_group(child)

    def _report_outside(self, run: int, seconds: float, outcome: Outcome) -> TaskThread | None:
        """Report a run that has left its slot, and return its thread if it was not reported yet."""
        record, address = new_packer().pack((run, seconds, outcome)), self._host.context.address
        self._host.tell_supervisor(RelayedResults(address, self._index, 1, record))
        thread, timer = self._waiting.pop(run, (None, None))  # Only now may the worker leave.
        if timer is not None:
            timer.cancel()
        if thread is not None and (leave_seat := thread.leave_seat):
            leave_seat()
        return thread

    def start(self) -> None:
        if not self._host.main_thread.offer(self._serve):
            self._host.start_thread(self._serve, f"slot-{self._index}")

    def _serve(self) -> None:
        self.owner = me = TaskThread(self, self._host.context)
        current.of_thread, file_tracker.arrived = TaskPlace(self._host.context, me), []
        self.words[THREAD] = threading.get_native_id()
        try:
            self._obey(me)
        except ProtocolError:  # An OSError too, but one that the supervisor must hear of.
            raise
        except OSError:  # Most likely the scheduler has hung up. If not, it must hear of our end.
            self._channel.close()
        finally:
            if self.owner is me:
                self.owner = None

    def _obey(self, me: TaskThread) -> None:
        inbox, main_thread = self._inbox, self._host.main_thread
        while self.owner is me:
            if not inbox:
                inbox += self._channel.receive()
                if not inbox:
                    self._channel.close()
                    return
            if main_thread.is_free:  # Its task, which waited for others, has ended.
                self.owner = None
                self.start()
                return
            match raw := inbox.popleft():
                case (slot_messages.RUN_TASKS, epoch, limit, runs, leeway):
                    self._run_batch(me, epoch, limit, runs, leeway)
                case _:
                    self._prepare(TO_SLOT.parse(raw))

    def _prepare(self, message: ToSlot) -> None:
        match message:
            case GrantRun(run, grant):
                self.caller.granted = (run, grant)
            case LabelRuns(labels):
                self.labels = {run: (task, attempt) for run, task, attempt in labels}
            case LearnFunction(function_id, pickled, is_stateless):
                self.caller.learn(function_id, pickled, is_stateless)
            case ForgetFunction(function_id):
                self.caller.forget(function_id)
            case _:
                assert_never(message)

    def _run_batch(
        self,
        me: TaskThread,
        epoch: int,
        limit: int,
        batch: Sequence[RunSpec],
        leeway: Leeway | None,
    ) -> None:
        if epoch <= self._void_epoch:
            return
        words, host, record = self._cell.words, self._host, self._record
        deadline = monotonic_ns() + (int(leeway[1] * 1e9) if leeway else _BATCH_NANOSECONDS)
        words[PATIENCE] = int(leeway[0] * 1e9) if leeway else 0
        words[EPOCH] = epoch
        if words[DOZING]:
            words[DOZING] = 0
            host.tell_supervisor(Active())
        run_task, is_seceding = self._task_runner(), self._seceding.locked
        last: list[FromSlot] = []
        outcome: Outcome = NOT_READY
        seconds, passer = 0.0, 0  # That run is reported once it is sure that the next will start.
        for run, function_id, payload, inputs, may_pass in batch:
            words[STARTED] = 0
            words[RUN] = run
            if words[REVOKED] >= epoch or monotonic_ns() > deadline or not host.takes_tasks:
                self._void_epoch = epoch
                last.append(Skipped(epoch, run))
                if passer:
                    record(passer, seconds, self._unpassed(outcome, limit, passer))
                break
            if inputs and None in inputs:
                inputs = with_previous(inputs, outcome)
                if passer:
                    record(passer, seconds, outcome[:2])
            seconds, outcome = run_task(me, run, function_id, payload, inputs, limit, may_pass)
            if me.classes.is_used:
                me.classes.release()
            if seconds > BRIEF_SECONDS or Printed.may_fail:
                self._check_streams()
            if is_seceding():  # One of the task's threads is at it.
                with self._seceding:
                    pass
            if self.owner is not me:
                streams.flush()
                host.main_thread.release()
                self._report_outside(run, seconds, self._unpassed(outcome, limit, run))
                return
            if words[STOP] or words[DEADLINE]:
                outcome = self._wind_up(run, outcome)
            passer = run if may_pass and _is_passed(outcome) else 0
            if not passer:
                record(run, seconds, outcome)
        words[RUN] = 0
        self._send(*last)
        self._check_streams()  # After a brief task, this need not hold up its result.

    def _task_runner(self) -> Callable[..., tuple[float, Outcome]]:
        return self.caller.run

    def _record(self, run: int, seconds: float, outcome: Outcome) -> None:
        words, record = self.words, self._pack((run, seconds, outcome))
        start = words[UNSENT] & _LENGTH
        end = start + len(record)
        if end > RECORDS_BYTES:
            self._send((RESULTS, 1, record, NO_COSTS))
            return
        self._cell.records[start:end] = record
        words[UNSENT] += ONE_RECORD + len(record)
        if end > SEND_FROM_BYTES:
            self._send()

    def _unpassed(self, outcome: Any, limit: int, run: int) -> Any:
        """For when the next run will not take the result after all."""
        return self.caller.keep(outcome[2].pop(), limit, run) if _is_passed(outcome) else outcome

    def _check_streams(self) -> None:
        if self._host.context._is_a_process and streams.mend():
            self.doubt()

    def _wind_up(self, run: int, outcome: Outcome) -> Outcome:
        """If the supervisor is stopping a run, wait until nothing of it is left."""
        words = self.words
        was_stopped, is_late = words[STOP] == run, 0 < words[DEADLINE] <= monotonic_ns()
        words[DEADLINE] = PARKED
        while words[STOP] and not self._host.stopping:
            sleep(0.002)
        words[DEADLINE] = 0
        if not was_stopped:
            return outcome
        if type(outcome) is not bytes and outcome[0] == STORED:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(blob_path(self._host.context.local_directory, str(run)))
        if type(outcome) is not bytes and outcome[0] in (HELD, ACTOR):
            self._host.context._values.forget([str(run)])
        if is_late and (grant := self.caller.granted[1]):
            return (FAILED, out_of_time(grant.walltime))
        return NOT_READY

    def _send(self, *more: FromSlot | Results) -> None:
        """Send the records in the cell, and only then clear it: a crash between loses nothing."""
        if Printed.lately:
            self._host.flush_output()
        count, records = self._cell.unsent()
        if count:
            costs = (self.loading, self.storing, self.words[PEAK])
            self.loading = self.storing = 0
            self._channel.send((RESULTS, count, records, costs), *more)
            self._cell.words[UNSENT] = 0
        elif more:
            self._channel.send(*more)

    def secede(self, thread: TaskThread, run: int, to_wait: bool) -> None:
        """Let the running task keep its thread, and carry the slot on in a new one."""
        if self.owner is not thread or os.getpid() != self._pid:
            return
        # The scheduler repeats an order to stop the run when it hears that the run has left.
        is_own = threading.get_ident() == thread.ident and not thread.is_shielded
        if is_own:
            thread.is_shielded = True
        try:
            with self._seceding:
                if self.owner is thread and thread.calling == run:
                    self._go_on_without(thread, to_wait)
        finally:
            if is_own:
                thread.is_shielded = False

    def _go_on_without(self, thread: TaskThread, to_wait: bool) -> None:
        words, grant = self._cell.words, thread.grant
        self.owner = timer = None
        self._void_epoch, run = words[EPOCH], words[RUN]
        if words[DEADLINE] > 0 and grant is not None:  # The supervisor no longer sees it.
            late = (FAILED, out_of_time(grant.walltime))
            timer = threading.Timer(
                (words[DEADLINE] - monotonic_ns()) / 1e9, self._abandon, (run, late)
            )
            timer.daemon = True
        self._host.tell_supervisor(RunWaits(run, to_wait))  # Before another task starts here.
        self._waiting[run], thread.outside = (thread, timer), run
        with contextlib.suppress(OSError):
            self._send(Seceded(self._void_epoch, run))
        words[RUN] = words[DEADLINE] = words[CHILD] = 0
        if timer is not None:
            timer.start()
        self.start()


def _is_passed(outcome: Outcome) -> bool:
    return type(outcome) is not bytes and outcome[0] == PASSED
