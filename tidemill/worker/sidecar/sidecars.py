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
from typing import Any

from tidemill.model.commands import describe_exit
from tidemill.model.errors import KilledWorker
from tidemill.protocol.messages import FAILED, NOT_READY, Failure, Grant, Outcome
from tidemill.protocol.storage.blobs import blob_path
from tidemill.protocol.storage.filesystem import remove
from tidemill.worker.executor import execution
from tidemill.worker.executor.context import Assignment, TaskThread, WorkerContext
from tidemill.worker.executor.streams import Printed
from tidemill.worker.programs import workspace
from tidemill.worker.programs.children import await_eviction, note_child, waiting_for_child
from tidemill.worker.shared.cells import MARKER, SIDECAR
from tidemill.worker.sidecar import replica
from tidemill.worker.sidecar.link import EXIT_CODE, Link, Order

_EXIT_SECONDS = 5.0
_PROGRAM = (
    "import sys; control, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from tidemill.worker.sidecar.main import main; main(int(control))"
)


class _Sidecar:
    def __init__(self, kind: object, order: Order) -> None:
        self.kind = kind
        self.is_new = True
        self.imports: Sequence[str] = ()
        self._control, theirs = socket.socketpair()
        self._control.setblocking(True)
        home = __file__.rsplit(os.sep, 4)[0]  # A task may have taken it off the path.
        with theirs:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, str(theirs.fileno()), *order.path, home],
                env={**order.environment, MARKER: SIDECAR},
                pass_fds=[theirs.fileno()],
                process_group=0,
            )

    def connect(self) -> Link:
        ours, theirs = socket.socketpair()
        with theirs, contextlib.suppress(OSError):  # If it has ended, so will the link.
            socket.send_fds(self._control, [b"t"], [theirs.fileno()])
        return Link(ours)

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
        self, assignment: Assignment, worker: WorkerContext, fetch_blob: Callable[..., Any]
    ) -> None:
        self._assignment = assignment
        self._worker = worker
        self._fetch_blob = fetch_blob
        self._lock = threading.Lock()
        self._idle: list[_Sidecar] = []
        info = assignment.info
        self._most_idle = info.nthreads + max(len(info.devices), int(info.resources.get("gpus", 0)))
        self._setup: replica.Setup | None = None
        self._is_setup_stale = True

    def note_call(self) -> None:
        """Something other than a task has run in the worker, and may have changed it."""
        self._is_setup_stale = True

    def run(self, me: TaskThread, run: int, grant: Grant, *task: Any) -> tuple[float, Outcome]:
        """``task`` is its function's details, payload, inputs and limit, as the slot got them."""
        own = workspace.environment_of(grant)
        environment = {**os.environ, **own, **me.slot.marker}
        order = Order._make(
            (run, grant, *task, environment, *replica.surroundings(self._worker), ())
        )
        with waiting_for_child():
            me.calling, me.grant = run, grant
            try:
                while True:
                    setup = self._current_setup()
                    kind = (setup, grant.cores, own.get("CUDA_VISIBLE_DEVICES"))
                    if timed := self._attempt(me, self._take(kind, order), setup, order):
                        return timed
            except OSError as error:
                message = f"Could not start a process for the task: {error}"
                return 0.0, (FAILED, Failure("OSError", message))
            finally:
                me.calling, me.grant, Printed.lately = 0, None, True

    def _current_setup(self) -> replica.Setup:
        with self._lock:
            if self._is_setup_stale or self._setup is None:
                self._is_setup_stale = False
                if (setup := replica.Setup.of(self._worker)) != self._setup:
                    self._setup = setup
                    while self._idle:
                        self._idle.pop().kill()
            assert self._setup is not None
            return self._setup

    def _take(self, kind: object, order: Order) -> _Sidecar:
        with self._lock:
            for sidecar in reversed(self._idle):
                if sidecar.kind == kind:
                    self._idle.remove(sidecar)
                    return sidecar
        return _Sidecar(kind, order)

    def _keep(self, sidecar: _Sidecar) -> None:
        sidecar.is_new = False
        with self._lock:
            self._idle.append(sidecar)
            if len(self._idle) > self._most_idle:
                self._idle.pop(0).kill()

    def _attempt(
        self, me: TaskThread, sidecar: _Sidecar, setup: replica.Setup, order: Order
    ) -> tuple[float, Outcome] | None:
        """None if the sidecar had ended while it was idle."""
        began, own_pid = monotonic_ns(), sidecar.process.pid
        note_child(me, own_pid)
        with contextlib.closing(sidecar.connect()) as link:
            start = (self._assignment, setup) if sidecar.is_new else None
            link.send(start, order._replace(imports=sidecar.imports))
            was_heard = bool(link.receive())
            answer = self._serve(me, link, order)
        pid = me.child
        timed, sidecar.imports, goes_on = answer or (None, (), pid != own_pid)
        code = 0 if goes_on and pid == own_pid else sidecar.exit_code_of(pid)
        note_child(me, 0)  # First, or another task could get a sidecar that is about to be killed.
        is_stopping = me.slot.is_stopping(me)
        if goes_on and not (is_stopping and pid == own_pid):
            self._keep(sidecar)
        else:
            sidecar.kill()
        if timed is not None:
            return (0.0, NOT_READY) if me.slot.is_evicted and timed[1][0] == FAILED else timed
        if not was_heard and not sidecar.is_new and not is_stopping:
            return None
        self._clear_up(pid, order.run)
        await_eviction(me.slot, code)
        if is_stopping or me.slot.is_evicted:
            return 0.0, NOT_READY
        problem = f"The task's process {describe_exit(code)}."
        error = KilledWorker(f"{problem} Look for a crash, or for too much memory.")
        return (monotonic_ns() - began) / 1e9, execution.raised(error)

    def _serve(self, me: TaskThread, link: Link, order: Order) -> Any:
        """Do what the task's process asks for, until it answers or ends."""
        while message := link.receive():
            verb, *details = message
            if verb == "done":
                return details
            if verb == "forked":
                note_child(me, *details)
            elif verb == "secede":
                me.slot.secede(me, order.run, False)
            elif verb == "log":
                from tidemill.worker.executor.logs import take_over

                link.send(take_over(*details))
            elif verb == "fetch":
                link.send(self._fetch_blob(*details))
            elif verb == "attribute":
                link.send(replica.pickled_attribute(self._worker, *details))
            else:
                if verb == "begin" and me.slot.owner is me:
                    me.slot.begin(order.grant)
                link.send(me.slot.is_stopping(me))
        return None

    def _clear_up(self, pid: int, run: int) -> None:
        folder = self._worker.local_directory
        remove(f"{blob_path(folder, str(run))}.part")
        for directory in glob.glob(f"{glob.escape(folder)}/task-{pid}-*"):
            remove(directory)
