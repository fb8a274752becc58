"""A worker's sidecars: processes for the tasks that need an environment or a fate of their own.

A fork of the worker would inherit the locks that its other threads hold. So a sidecar is a new
interpreter. It runs one task at a time, and is kept for the next with the same cores and devices.
"""

import contextlib
import glob
import os
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Sequence
from time import monotonic_ns
from typing import assert_never

from tidemill.model.commands import describe_exit
from tidemill.model.errors import KilledWorker, ProtocolError
from tidemill.protocol.connections.control import Sampled
from tidemill.protocol.connections.launch import Assignment
from tidemill.protocol.connections.sidecar import (
    FROM_SIDECAR,
    FetchForTask,
    IsStopping,
    ReadAttribute,
    RunInSidecar,
    SidecarReply,
    SidecarTask,
    TakeLogRecord,
    TaskBegins,
    TaskDone,
    TaskForked,
    TaskReceived,
    TaskSampled,
    TaskSecedes,
    WorkerSetup,
)
from tidemill.protocol.connections.slot import Input
from tidemill.protocol.messages import (
    FAILED,
    NOT_READY,
    Failure,
    Fetched,
    Grant,
    Outcome,
    Wanted,
)
from tidemill.protocol.storage.blobs import blob_path
from tidemill.protocol.storage.filesystem import remove
from tidemill.runtime.devices import RUNTIME_VARIABLES
from tidemill.worker.programs import workspace
from tidemill.worker.programs.children import await_eviction, note_child, waiting_for_child
from tidemill.worker.shared.cells import MARKER, SIDECAR
from tidemill.worker.sidecar import replica
from tidemill.worker.sidecar.link import EXIT_CODE, SidecarLink
from tidemill.worker.task import execution
from tidemill.worker.task.context import TaskThread, WorkerContext
from tidemill.worker.task.sampler import Sampler
from tidemill.worker.task.streams import Printed

_EXIT_SECONDS = 5.0
_PROGRAM = (
    "import sys; control, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from tidemill.worker.executor.sidecar_process import main; main(int(control))"
)


class _Sidecar:
    def __init__(self, kind: object, task: SidecarTask) -> None:
        self.kind = kind
        self.is_new = True
        self.imports: Sequence[str] = ()
        self._control, theirs = socket.socketpair()
        self._control.setblocking(True)
        home = __file__.rsplit(os.sep, 4)[0]  # A task may have taken it off the path.
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *task.path, home],
                env={**task.environment, MARKER: SIDECAR},
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    def connect(self) -> SidecarLink:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(OSError):  # If it has ended, so will the link.
            socket.send_fds(self._control, [b"t"], [theirs.fileno()])
        return SidecarLink(ours)

    def exit_code_of(self, pid: int) -> int:
        """Wait for the end of the process that ran a task: this one, or its fork."""
        if pid != self.process.pid:
            with contextlib.suppress(OSError):
                if code := self._control.recv(EXIT_CODE.size, socket.MSG_WAITALL):
                    return int(EXIT_CODE.unpack(code)[0])
        self._control.close()
        with contextlib.suppress(subprocess.TimeoutExpired):
            return self.process.wait(_EXIT_SECONDS)
        return self.kill()

    def kill(self) -> int:
        self._control.close()
        self.process.kill()
        return self.process.wait()


class Sidecars:
    def __init__(
        self,
        assignment: Assignment,
        worker: WorkerContext,
        fetch: Callable[[Sequence[Wanted]], Fetched],
    ) -> None:
        self._assignment = assignment
        self._worker = worker
        self._fetch = fetch
        self._lock = threading.Lock()
        self._idle: list[_Sidecar] = []
        info = assignment.info
        self._most_idle = info.nthreads + max(len(info.devices), int(info.resources.get("gpus", 0)))
        self._setup: WorkerSetup | None = None
        self._is_setup_stale = True
        self.sampler: Sampler | None = None  # The worker's, while it has one.

    def note_call(self) -> None:
        """Something other than a task has run in the worker, and may have changed it."""
        self._is_setup_stale = True

    def run(
        self,
        me: TaskThread,
        run: int,
        grant: Grant,
        function: tuple[bytes, bool],
        payload: bytes,
        inputs: Sequence[Input] | None,
        limit: int,
    ) -> tuple[float, Outcome]:
        own = workspace.environment_of(grant)
        environment, state = (
            {**os.environ, **own, **me.slot.marker},
            replica.worker_state(self._worker),
        )
        call, sampler = (run, grant, function, payload, inputs, limit), self.sampler
        task = SidecarTask(*call, sampler is not None, environment, *state)
        sampled_there = set[int]() if sampler is None else sampler.sampled_elsewhere
        with waiting_for_child():
            me.calling, me.grant = run, grant
            sampled_there.add(run)
            try:
                while True:
                    setup = self._current_setup()
                    kind = (setup, grant.cores, [*map(own.get, RUNTIME_VARIABLES)])
                    if timed := self._attempt(me, self._take(kind, task), setup, task):
                        return timed
            except ProtocolError:  # An OSError too, but no fault of the task's.
                raise
            except OSError as error:
                message = f"Could not start a process for the task: {error}"
                return 0.0, (FAILED, Failure("OSError", message))
            finally:
                me.calling, me.grant, Printed.lately = 0, None, True
                sampled_there.discard(run)

    def _current_setup(self) -> WorkerSetup:
        with self._lock:
            if self._is_setup_stale or self._setup is None:
                self._is_setup_stale = False
                if (setup := replica.setup_of(self._worker)) != self._setup:
                    self._setup = setup
                    while self._idle:
                        self._idle.pop().kill()
            assert self._setup is not None
            return self._setup

    def _take(self, kind: object, task: SidecarTask) -> _Sidecar:
        with self._lock:
            for sidecar in reversed(self._idle):
                if sidecar.kind == kind:
                    self._idle.remove(sidecar)
                    return sidecar
        return _Sidecar(kind, task)

    def _keep(self, sidecar: _Sidecar) -> None:
        sidecar.is_new = False
        with self._lock:
            self._idle.append(sidecar)
            if len(self._idle) > self._most_idle:
                self._idle.pop(0).kill()

    def _attempt(
        self, me: TaskThread, sidecar: _Sidecar, setup: WorkerSetup, task: SidecarTask
    ) -> tuple[float, Outcome] | None:
        """None if the sidecar had ended while it was idle."""
        began, own_pid = monotonic_ns(), sidecar.process.pid
        note_child(me, own_pid)
        with contextlib.closing(sidecar.connect()) as link:
            start = (self._assignment, setup) if sidecar.is_new else None
            link.send(RunInSidecar(task, sidecar.imports, start))
            was_heard, done = self._serve(me, link, task)
        pid = me.child
        sidecar.imports, goes_on = (
            (done.imports, done.is_reusable) if done else ((), pid != own_pid)
        )
        code = 0 if goes_on and pid == own_pid else sidecar.exit_code_of(pid)
        note_child(me, 0)  # First, or another task could get a sidecar that is about to be killed.
        is_stopping = me.slot.is_stopping(me)
        if goes_on and not (is_stopping and pid == own_pid):
            self._keep(sidecar)
        else:
            sidecar.kill()
        if done is not None:
            was_cut_short = me.slot.is_evicted and done.outcome[0] == FAILED
            return done.seconds, NOT_READY if was_cut_short else done.outcome
        if not was_heard and not sidecar.is_new and not is_stopping:
            return None
        self._clear_up(pid, task.run)
        await_eviction(me.slot, code)
        seconds = (monotonic_ns() - began) / 1e9
        if is_stopping or me.slot.is_evicted:
            return seconds, NOT_READY
        problem = f"The task's process {describe_exit(code)}."
        error = KilledWorker(f"{problem} Look for a crash, or for too much memory.")
        return seconds, execution.raised(error)

    def _serve(
        self, me: TaskThread, link: SidecarLink, task: SidecarTask
    ) -> tuple[bool, TaskDone | None]:
        """Do what the task's process asks for. Returns whether it got the task, and its report."""
        was_heard = False
        while message := link.receive(FROM_SIDECAR):
            match message:
                case TaskReceived():
                    was_heard = True
                case TaskForked(pid):
                    note_child(me, pid)
                case TaskBegins():
                    if me.slot.owner is me:
                        me.slot.begin(task.grant)
                    link.send(SidecarReply(me.slot.is_stopping(me)))
                case IsStopping():
                    link.send(SidecarReply(me.slot.is_stopping(me)))
                case TaskSecedes():
                    me.slot.secede(me, task.run, False)
                case TakeLogRecord(fields, has_handlers, has_console):
                    from tidemill.worker.task.logs import take_over

                    link.send(SidecarReply(take_over(fields, has_handlers, has_console)))
                case FetchForTask(wanted):
                    link.send(SidecarReply(self._fetch(wanted)))
                case ReadAttribute(name, has_own):
                    link.send(SidecarReply(replica.pickled_attribute(self._worker, name, has_own)))
                case TaskSampled(samples):
                    self._worker._tell_supervisor(Sampled(self._worker.address, samples))
                case TaskDone():
                    me.slot.loading += message.loading
                    me.slot.storing += message.storing
                    return True, message
                case _:
                    assert_never(message)
        return was_heard, None

    def _clear_up(self, pid: int, run: int) -> None:
        folder = self._worker.local_directory
        remove(f"{blob_path(folder, str(run))}.part")
        for directory in glob.glob(f"{glob.escape(folder)}/task-{pid}-*"):
            remove(directory)
