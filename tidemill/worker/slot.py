"""A slot: a thread that reads tasks from its own connection, runs them and reports."""

import contextlib
import functools
import os
import pickle
import sys
import threading
from collections import deque
from collections.abc import Callable, Sequence
from time import monotonic_ns, sleep
from types import CoroutineType
from typing import Any, Protocol

from tidemill.model.files import travel
from tidemill.protocol.blobs import blob_path
from tidemill.protocol.blocking import BlockingChannel
from tidemill.protocol.failures import out_of_time
from tidemill.protocol.framing import new_packer
from tidemill.protocol.messages import FAILED, NOT_READY, STORED, Grant, Message, Outcome, Share
from tidemill.protocol.pickling import PROTOCOL, SCALARS
from tidemill.worker import execution, streams
from tidemill.worker.cells import (
    DEADLINE,
    DOZING,
    EPOCH,
    MARKER,
    ONE_RECORD,
    PARKED,
    RECORDS_BYTES,
    REVOKED,
    RUN,
    SEND_FROM_BYTES,
    STARTED,
    STOP,
    THREAD,
    UNSENT,
    Cell,
    marker_of,
)
from tidemill.worker.context import TaskThread, WorkerContext, current
from tidemill.worker.killing import kill_group
from tidemill.worker.streams import Printed

# A batch that has taken this long was misjudged: the rest goes back for other slots to share.
_BATCH_NANOSECONDS = 25_000_000
_LENGTH = ONE_RECORD - 1
_FOR_EVER = 1e9


class Host(Protocol):
    """What a slot needs from its worker."""

    context: WorkerContext
    stopping: bool
    is_in_job: bool
    is_evicted: bool
    tell_supervisor: Callable[..., None]

    def load_blob(self, name: str, sources: Sequence[Sequence[str]]) -> Any: ...

    def flush_output(self) -> None: ...

    def start_thread(self, target: Callable[[], None], name: str) -> None: ...


class SlotRunner:
    def __init__(self, host: Host, index: int, channel: BlockingChannel, cell: Cell) -> None:
        self._host = host
        self._index = index
        self._channel = channel
        self._cell = cell
        self._inbox: deque[Message] = deque()
        self._pickled_functions: dict[int, Sequence[Any]] = {}
        self._functions: dict[int, Any] = {}
        self._pack = new_packer().pack
        self._void_epoch = 0  # The scheduler knows that nothing more of this epoch will start.
        self._owner: TaskThread | None = None  # The thread that serves the slot.
        self._granted: tuple[int, Any] = (0, None)  # A run that is about to come, and its grant.
        self.words = cell.words
        self._waiting: dict[int, tuple[TaskThread, threading.Timer | None]] = {}
        self.marker = {MARKER: marker_of(host.context.address, index)}

    @property
    def is_in_job(self) -> bool:
        return self._host.is_in_job

    @property
    def is_evicted(self) -> bool:
        return self._host.is_evicted

    def interrupt(self, run: int) -> None:
        if run in self._waiting:
            self._abandon(run, NOT_READY)
        elif self._owner is not None:
            self._owner.interrupt(run, execution.Interrupted)

    def _abandon(self, run: int, outcome: Outcome) -> None:
        """End a run that has left its slot. Its thread unwinds as soon as its wait is over."""
        if thread := self._report_outside(run, 0.0, outcome):
            thread.interrupt(run, execution.Interrupted)
            if fork := thread.fork:
                kill_group(fork)

    def _report_outside(self, run: int, seconds: float, outcome: Outcome) -> TaskThread | None:
        """Report a run that has left its slot, and return its thread if it was not reported yet."""
        thread, timer = self._waiting.pop(run, (None, None))
        if timer is not None:
            timer.cancel()
        self._host.tell_supervisor(
            "results", self._index, 1, new_packer().pack((run, seconds, outcome))
        )
        return thread

    def forget_unpickled(self) -> None:
        self._functions.clear()

    def start(self) -> None:
        self._host.start_thread(self._serve, f"slot-{self._index}")

    def _serve(self) -> None:
        self._owner = current.thread = me = TaskThread()
        current.worker, current.secede = self._host.context, self._secede
        current.slot, travel.arrived = self, []
        self.words[THREAD] = threading.get_native_id()
        inbox = self._inbox
        with contextlib.suppress(OSError):  # The scheduler has hung up, and knows what we had.
            while self._owner is me:
                if not inbox:
                    inbox += self._channel.receive()
                    if not inbox:
                        return
                verb, *details = inbox.popleft()
                if verb == "tasks":
                    self._run_batch(me, *details)
                elif verb == "grant":
                    self._granted = (details[0], details[1])
                elif verb == "function":
                    self._pickled_functions[details[0]] = details[1:]
                else:
                    self._pickled_functions.pop(details[0], None)
                    self._functions.pop(details[0], None)

    def _run_batch(self, me: TaskThread, epoch: int, limit: int, batch: Sequence[Message]) -> None:
        if epoch <= self._void_epoch:
            return
        words, records, host = self._cell.words, self._cell.records, self._host
        deadline = monotonic_ns() + _BATCH_NANOSECONDS
        words[EPOCH] = epoch
        if words[DOZING]:
            words[DOZING] = 0
            host.tell_supervisor("active")
        last: list[Message] = []
        outcome: Outcome = NOT_READY
        for run, function_id, payload, inputs in batch:
            words[STARTED] = 0
            words[RUN] = run
            if words[REVOKED] >= epoch or monotonic_ns() > deadline or host.stopping:
                self._void_epoch = epoch
                last.append(("skipped", epoch, run))
                break
            if inputs and None in inputs:
                inputs = execution.with_previous(inputs, outcome)
            seconds, outcome = self._run(me, run, function_id, payload, inputs, limit)
            if self._owner is not me:
                streams.flush()
                self._report_outside(run, seconds, outcome)
                return
            if words[STOP] or words[DEADLINE]:
                outcome = self._wind_up(run, outcome)
            record = self._pack((run, seconds, outcome))
            start = words[UNSENT] & _LENGTH
            end = start + len(record)
            if end > RECORDS_BYTES:
                self._send(("results", 1, record))
                continue
            records[start:end] = record
            words[UNSENT] += ONE_RECORD + len(record)
            if end > SEND_FROM_BYTES:
                self._send()
        words[RUN] = 0
        self._send(*last)

    def _run(
        self,
        me: TaskThread,
        run: int,
        function_id: int,
        payload: bytes | None,
        inputs: Any,
        limit: int,
    ) -> tuple[float, Outcome]:
        if inputs is NOT_READY:
            return 0.0, NOT_READY
        if files := travel.arrived:  # Those of the run before.
            files.clear()
        try:
            function = self._functions.get(function_id)
            if function is None:
                function = self._load_function(function_id)
            args, kwargs = execution.load_arguments(payload, inputs, self._host.load_blob)
        except execution.Aborted as aborted:
            return 0.0, aborted.args[0]
        self.words[STARTED] = started = monotonic_ns()
        try:
            me.calling = run
            if files or self._granted[0] == run:
                value = self._call_with_provisions(run, function, args, kwargs, files or ())
            else:
                value = function(*args, **kwargs) if kwargs else function(*args)
            if type(value) is CoroutineType:
                value = execution.run_coroutine(value)
            me.calling = 0
        except BaseException as error:
            me.calling = 0
            return (monotonic_ns() - started) / 1e9, execution.raised(error)
        seconds = (monotonic_ns() - started) / 1e9
        if type(value) in SCALARS and len(small := pickle.dumps(value, PROTOCOL)) <= limit:
            return seconds, small
        return seconds, execution.keep(value, limit, self._host.context.local_directory, str(run))

    def _call_with_provisions(
        self, run: int, function: Any, args: Any, kwargs: Any, files: Any
    ) -> Any:
        from tidemill.worker import provisions  # Most workers never need it.

        if self._granted[0] == run:
            cores, ranks, walltime, shares = self._granted[1]
            current.grant = Grant(cores, ranks, walltime, [Share(*each) for each in shares])
            if walltime:
                self.words[DEADLINE] = monotonic_ns() + int(min(walltime, _FOR_EVER) * 1e9)
        try:
            return provisions.call(function, args, kwargs, list(files))
        finally:
            current.grant = None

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
            os.unlink(blob_path(self._host.context.local_directory, str(run)))
        return (FAILED, out_of_time(Grant(*self._granted[1]).walltime)) if is_late else NOT_READY

    def _load_function(self, function_id: int) -> Any:
        pickled, is_stateless = self._pickled_functions[function_id]
        modules, began = len(sys.modules), monotonic_ns()
        function = execution.load_function(pickled)
        if len(sys.modules) > modules:  # The next worker will have to import them, too.
            self._host.tell_supervisor("imported", (monotonic_ns() - began) / 1e9)
        if is_stateless:
            self._functions[function_id] = function
        return function

    def _send(self, *more: Message) -> None:
        """Send the records in the cell, and only then clear it: a crash between loses nothing."""
        if Printed.lately:
            self._host.flush_output()
        count, records = self._cell.unsent()
        if count:
            self._channel.send(("results", count, records), *more)
            self._cell.words[UNSENT] = 0
        elif more:
            self._channel.send(*more)

    def _secede(self, to_wait: bool) -> None:
        """Let the running task keep this thread, and carry the slot on in a new one."""
        words = self._cell.words
        current.secede, self._owner = None, None
        self._void_epoch, run = words[EPOCH], words[RUN]
        timer = None
        if words[DEADLINE] > 0 and current.grant is not None:  # The supervisor no longer sees it.
            late = (FAILED, out_of_time(current.grant.walltime))
            timer = threading.Timer(
                (words[DEADLINE] - monotonic_ns()) / 1e9, self._abandon, (run, late)
            )
            timer.daemon = True
        current.report_wait = functools.partial(self._host.tell_supervisor, "waits", run)
        current.report_wait(to_wait)  # Before another task can start here.
        self._waiting[run] = (current.thread, timer)
        with contextlib.suppress(OSError):
            self._send(("seceded", self._void_epoch, run))
        words[RUN] = words[DEADLINE] = 0
        if timer is not None:
            timer.start()
        self.start()
