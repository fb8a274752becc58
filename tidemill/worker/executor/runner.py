"""A worker: its slots, and the control connection with its supervisor. It has no event loop."""

import contextlib
import functools
import os
import queue
import socket
import threading
import time
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, assert_never

from tidemill.model.errors import ProtocolError
from tidemill.protocol.connections.control import (
    TO_WORKER,
    Broken,
    CallActor,
    CallAnswered,
    CallInWorker,
    Drained,
    Draining,
    FetchInputs,
    FlushOutput,
    ForgetValues,
    FromWorker,
    InterruptRun,
    PackActor,
    ReadStacks,
    Rejoin,
    RequestDone,
    Sampled,
    SetSampling,
    StacksRead,
    ToWorker,
)
from tidemill.protocol.connections.hello import SlotHello
from tidemill.protocol.connections.launch import Assignment
from tidemill.protocol.failures import serialization_failure, summarize
from tidemill.protocol.messages import FAILED, Fetched, FetchProblem, Outcome, Wanted
from tidemill.protocol.pickling import dumps
from tidemill.protocol.wire.blocking import BlockingChannel
from tidemill.worker.executor.main_thread import MainThread
from tidemill.worker.executor.slot import SlotRunner
from tidemill.worker.shared.cells import CHILD, RUN, SlotCell
from tidemill.worker.shared.killing import kill_group
from tidemill.worker.task import execution, import_gate, streams, threads
from tidemill.worker.task.context import TaskPlace, TaskThread, WorkerContext, current
from tidemill.worker.task.sampler import Sampler
from tidemill.worker.task.setup.calls import make_call
from tidemill.worker.task.stacks import stacks_of

if TYPE_CHECKING:
    from tidemill.worker.executor.reunion import Reunion
    from tidemill.worker.sidecar.sidecars import Sidecars
    from tidemill.worker.task.actors import ActorHost

_JOIN_SECONDS = 0.25
_LOOK_SECONDS = 0.01
_LARGEST_ANSWER = 256 * 2**20
_STOPPING = Fetched(FetchProblem("", False, "the worker is stopping"))


class WorkerRunner:
    def __init__(
        self,
        assignment: Assignment,
        control: socket.socket,
        cells: list[SlotCell],
        is_a_process: bool,
    ) -> None:
        self._assignment = assignment
        self.stopping = False
        self.takes_tasks = True
        self.is_in_job = False
        self.is_evicted = False  # Its batch job has been signalled, and all its processes with it.
        self.main_thread = MainThread()
        self._sidecars: Sidecars | None = None
        self._sidecars_lock = threading.Lock()
        self._actors: ActorHost | None = None
        self._sampler: Sampler | None = None
        self._in_doubt = threading.Lock()  # Taken once, and never given back.
        self._calls: set[int] = set()  # Those that have not been answered.
        self._slots: list[SlotRunner] = []
        self._control = BlockingChannel(control)
        # Not a method of ours, or the cycle would keep the cells mapped.
        self.tell_supervisor: Callable[[FromWorker], None] = functools.partial(
            _tell, self._control, os.getpid()
        )
        self.context = WorkerContext(assignment, is_a_process, self.tell_supervisor)
        self._cells = cells
        self._channels: list[BlockingChannel] = []
        self._reunion: Reunion | None = None
        self._threads: set[threading.Thread] = set()
        self._replies: dict[int, queue.SimpleQueue[Fetched]] = {}

    def sidecars(self) -> "Sidecars | None":
        if not self.context._is_a_process:
            return None
        from tidemill.worker.sidecar.sidecars import Sidecars  # Most workers never need it.

        with self._sidecars_lock:
            if self._sidecars is None:
                self._sidecars = Sidecars(self._assignment, self.context, self.fetch)
            self._sidecars.sampler = self._sampler
            return self._sidecars

    def run(self) -> None:
        self.open()
        self.serve()

    def open(self) -> None:
        """Run the preloads, and join the scheduler."""
        current.of_thread = TaskPlace(self.context)
        threads.pass_places_on()
        import_gate.install()
        try:
            if self._preload():
                self._open_slots()
        except OSError as error:
            where = self._assignment.scheduler
            self.tell_supervisor(Broken(f"could not connect to {where}: {summarize(error)}"))

    def serve(self) -> None:
        """Obey the supervisor until it hangs up or dies."""
        try:
            while messages := self._control.receive():
                for raw in messages:
                    self._obey(TO_WORKER.parse(raw))
        except ProtocolError as error:
            self.tell_supervisor(Broken(f"could not go on: {error}"))
        finally:
            self._stop()

    def _obey(self, message: ToWorker) -> None:
        match message:
            case RequestDone(asker, fetched):
                self._replies.pop(asker).put(fetched)
            case ForgetValues(_, names):
                self.context._values.forget(names)
                if self._actors is not None:
                    self._actors.forget(names)
            case CallActor() | PackActor():
                self._actor_host().take(message)
            case InterruptRun(slot, run):
                self._slots[slot].interrupt(run)
            case Rejoin(address):
                self._rejoin(address)
            case CallInWorker(_, call, pickled):
                self._calls.add(call)
                self.start_thread(functools.partial(self._call, call, pickled), "call")
            case ReadStacks(_, call):
                self.tell_supervisor(StacksRead(call, stacks_of(self._runs())))
            case SetSampling(address, call, is_on):
                self._set_sampling(is_on)
                self.tell_supervisor(CallAnswered(address, call, b""))
            case _:
                assert_never(message)

    def _runs(self) -> list[tuple[int, TaskThread]]:
        return [each for slot in list(self._slots) for each in slot.runs()]

    def _set_sampling(self, is_on: bool) -> None:
        if self._sampler is not None and is_on:
            self._sampler.flush()
        elif self._sampler is not None:
            self._sampler.stop()
            self._sampler = None
        elif is_on:
            address, tell = self.context.address, self.tell_supervisor
            self._sampler = Sampler(self._runs, lambda samples: tell(Sampled(address, samples)))
            self.start_thread(self._sampler.run, "sampler")

    def _rejoin(self, address: str) -> None:
        """The new scheduler knows nothing of what is kept here."""
        assert self._reunion is not None
        self.context._scheduler_address = address
        self.context._values.forget_all()
        self._set_sampling(False)
        if actors := self._actors:
            self._actors = None
            actors.close()
        self.start_thread(self._reunion.with_scheduler_at(address), "rejoin")

    def _actor_host(self) -> "ActorHost":
        from tidemill.worker.task.actors import ActorHost  # Most workers never need it.

        self._actors = self._actors or ActorHost(
            self.context, self.start_thread, self._flush_if_printed
        )
        return self._actors

    def _flush_if_printed(self) -> None:
        if streams.Printed.lately:
            self.flush_output()

    def guarded(self, target: Callable[[], None]) -> None:
        current.of_thread = TaskPlace(self.context)
        try:
            target()
        except BaseException as error:
            self.tell_supervisor(Broken(f"failed in its own code: {summarize(error)}"))
        finally:
            self._threads.discard(threading.current_thread())

    def start_thread(self, target: Callable[[], None], name: str) -> None:
        thread = threading.Thread(
            target=self.guarded, args=(target,), name=f"tidemill-{name}", daemon=True
        )
        thread.start()
        if thread.is_alive():
            self._threads.add(thread)

    def ask_to_be_replaced(self) -> None:
        """Its state is in doubt. What it is running may finish, and no task is blamed."""
        if self.context._is_a_process and self._in_doubt.acquire(blocking=False):
            self._drain()
            self.start_thread(self._leave_when_idle, "leave")

    def _drain(self) -> None:
        """Take no tasks, except while one waits for others, which may have nowhere else to run."""
        is_needed = any(slot.has_waiting_runs for slot in self._slots)
        if self.takes_tasks != is_needed and not self.stopping:
            self.takes_tasks = is_needed
            self.tell_supervisor(Draining(not is_needed))

    def _leave_when_idle(self) -> None:
        while not self.stopping:
            time.sleep(_LOOK_SECONDS)
            is_idle = not self.takes_tasks and not any(cell.words[RUN] for cell in self._cells)
            self._drain()
            if is_idle and not self.takes_tasks:
                break
        deadline = time.monotonic() + _JOIN_SECONDS
        while self._calls and time.monotonic() < deadline:
            time.sleep(_LOOK_SECONDS)
        self.tell_supervisor(Drained())

    def flush_output(self) -> None:
        """Return once what has been printed has reached the scheduler."""
        streams.Printed.lately = False
        streams.flush()
        self._ask_supervisor(FlushOutput(threading.get_ident()))

    def fetch(self, wanted: Sequence[Wanted]) -> Fetched:
        return self._ask_supervisor(FetchInputs(threading.get_ident(), wanted))

    def _ask_supervisor(self, request: FlushOutput | FetchInputs) -> Fetched:
        answer = self._replies[request.asker] = queue.SimpleQueue()
        self.tell_supervisor(request)
        return _STOPPING if self.stopping else answer.get()

    def _preload(self) -> bool:
        if sources := self._assignment.worker_settings.preload:
            from tidemill.worker.task.setup.plugins import preload

            try:
                preload(sources)
            except BaseException as error:
                self.tell_supervisor(Broken(f"failed in its preload: {summarize(error)}"))
                return False
            if self.context._is_a_process:
                streams.mend()
        return True

    def _open_slots(self) -> None:
        info, scheduler, credentials, _, timeout, settings = self._assignment
        if settings.campaign:
            from tidemill.worker.executor.reunion import Reunion

            self._reunion = Reunion(self, self._assignment)
        for index, cell in enumerate(self._cells):
            channel = BlockingChannel.connect(scheduler, credentials, timeout)
            self._channels.append(channel)
            channel.send(SlotHello(info._replace(pid=os.getpid()), index, None))
            if self._reunion is None:
                self._slots.append(SlotRunner(self, index, channel, cell))
            else:
                self._slots.append(self._reunion.add_slot(channel, cell))
            self._slots[-1].start()
        self.context._slot = self._slots[0]

    def _call(self, call_id: int, pickled: bytes) -> None:
        outcome = self._outcome_of_call(pickled)
        for slot in list(self._slots):  # The call may have reloaded a module.
            slot.caller.forget_unpickled()
        if self._sidecars is not None:
            self._sidecars.note_call()
        if self.context._is_a_process:
            streams.mend()  # No more than that, or a plugin would end every worker that came.
        self._flush_if_printed()
        self.tell_supervisor(CallAnswered(self.context.address, call_id, outcome))
        self._calls.discard(call_id)

    def _outcome_of_call(self, pickled: bytes) -> Outcome:
        try:
            value = make_call(pickled, self.start_thread)
        except BaseException as error:
            return execution.raised(error)
        try:
            if len(answer := dumps(value)) > _LARGEST_ANSWER:
                raise ValueError(f"it is over {_LARGEST_ANSWER} bytes. Return it from a task")
            return answer
        except BaseException as error:
            return (FAILED, serialization_failure("The result could not be pickled", error))

    def _stop(self) -> None:
        self.stopping, self.takes_tasks = True, False
        self._set_sampling(False)
        self._slots.clear()  # They refer to us, and the cycle would keep the cells mapped.
        self.context._slot = None
        if self._reunion is not None:
            self._reunion.close()
        for channel in (*self._channels, self._control):
            channel.close()
        for cell in self._cells:
            if child := cell.words[CHILD]:
                kill_group(child)
        for answer in list(self._replies.values()):
            answer.put(_STOPPING)
        if actors := self._actors:
            self._actors = None
            actors.close()
        if self.context.plugins:
            from tidemill.worker.task.setup.plugins import tear_down_all

            tear_down_all()
        if self.context._client is not None:
            with contextlib.suppress(TimeoutError):
                self.context._client.close(_JOIN_SECONDS)
        if self.context._loop is not None:
            self.context._loop.close(_JOIN_SECONDS)
        deadline = time.monotonic() + _JOIN_SECONDS
        for thread in list(self._threads):  # A thread in the middle of a task cannot be stopped.
            thread.join(max(0.0, deadline - time.monotonic()))


def _tell(control: BlockingChannel, pid: int, message: FromWorker) -> None:
    if os.getpid() == pid:  # A task's forked child must not use its parent's connection.
        with contextlib.suppress(OSError):  # The supervisor is gone, and ``serve`` is about to end.
            control.send(message)
