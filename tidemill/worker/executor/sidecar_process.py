"""The main program of a sidecar, which runs a worker's tasks one at a time.

A process keeps a GPU's memory until it ends. So a task with devices runs in a fork of the sidecar
if that has no threads; and a sidecar that has opened a device itself ends with its task.
"""

import contextlib
import functools
import importlib
import os
import socket
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

from tidemill.model.files import file_tracker
from tidemill.protocol.connections.launch import Assignment
from tidemill.protocol.connections.sidecar import (
    SIDECAR_ORDERS,
    FetchForTask,
    FromSidecar,
    IsStopping,
    ReadAttribute,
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
from tidemill.protocol.messages import Fetched, Grant, Wanted
from tidemill.worker.executor.calling import TaskCaller
from tidemill.worker.executor.process import exit_after, prepare_process
from tidemill.worker.shared.cells import MARKER, STARTED, WORDS
from tidemill.worker.sidecar import randomness, replica
from tidemill.worker.sidecar.link import EXIT_CODE, SidecarLink
from tidemill.worker.task import execution, import_gate, signals, streams, threads
from tidemill.worker.task.context import TaskPlace, TaskThread, current
from tidemill.worker.task.sampler import Sampler

_IDLE_SECONDS = 300.0
_DEVICES = ("/dev/nvidia", "/dev/kfd", "/dev/dri/", "/dev/dxg")


def main(control_descriptor: int) -> NoReturn:
    exit_after(functools.partial(_serve, socket.socket(fileno=control_descriptor)))


def _serve(control: socket.socket) -> None:
    control.set_inheritable(False)
    control.settimeout(_IDLE_SECONDS)
    os.register_at_fork(after_in_child=control.close)
    sidecar = None
    while descriptor := _next_descriptor(control):
        link = SidecarLink(socket.socket(fileno=descriptor))
        if (order := link.receive(SIDECAR_ORDERS)) is None:
            return
        link.send(TaskReceived())
        task = order.task
        _adopt_environment(task)
        if sidecar is None:
            assert order.start is not None
            sidecar = _StandIn(*order.start)
            _adopt_environment(task)  # What plugins do to it is in there already.
        if any(task.grant.shares[0].devices) and _warm_up(task, order.imports):
            code = _in_a_fork(functools.partial(sidecar.run, link, task, is_forked=True))
            link.close()
            with contextlib.suppress(ConnectionError):  # Its worker has closed meanwhile.
                control.sendall(EXIT_CODE.pack(code))
        else:
            sidecar.run(link, task, is_forked=False)
        del order, task


def _next_descriptor(control: socket.socket) -> int:
    with contextlib.suppress(OSError):  # Also when it has been idle for long.
        for descriptor in socket.recv_fds(control, 1, 1)[1]:
            os.set_inheritable(descriptor, False)
            return descriptor
    return 0


def _adopt_environment(task: SidecarTask) -> None:
    for name in os.environ.keys() - task.environment.keys():
        del os.environ[name]
    os.environ.update(task.environment)
    with contextlib.suppress(OSError):
        os.chdir(task.folder)
    sys.path[:] = task.path


def _warm_up(task: SidecarTask, imports: Sequence[str]) -> bool:
    """Import what each fork would, and say whether it is still safe to fork."""
    with contextlib.suppress(execution.Aborted):  # The task will report it.
        execution.load_function(task.function[0])
    for name in imports:
        with contextlib.suppress(Exception):
            importlib.import_module(name)
    try:
        return len(os.listdir("/proc/self/task")) == 1 and not _has_device_open()
    except OSError:  # There is no telling what threads compiled code has started.
        return False


def _has_device_open() -> bool:
    for name in os.listdir("/proc/self/fd") if os.path.isdir("/proc/self/fd") else ():
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/self/fd/{name}").startswith(_DEVICES):
                return True
    return False


def _in_a_fork(action: Callable[[], None]) -> int:
    streams.flush()
    if not (pid := os.fork()):
        exit_after(action)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


@contextlib.contextmanager
def _sampling(link: SidecarLink, run: int, thread: TaskThread) -> Iterator[None]:
    """The sampler's thread ends with the task, since the next one may need a fork."""
    sampler = Sampler(lambda: [(run, thread)], lambda samples: link.send(TaskSampled(samples)))
    sampling = threading.Thread(target=sampler.run, name="tidemill-sampler", daemon=True)
    sampling.start()
    try:
        yield
    finally:
        sampler.stop()
        sampling.join()


class _StandIn:
    """To a task, it stands in for both the worker and the slot."""

    is_in_job = is_evicted = False

    def __init__(self, assignment: Assignment, setup: WorkerSetup) -> None:
        self.context: Any = replica.WorkerReplica(assignment)
        self.tell_supervisor = self.context._tell_supervisor
        self.words = memoryview(bytearray(8 * WORDS)).cast("q")
        self.marker: dict[str, str] = {}
        self.labels: dict[int, tuple[int, int]] = {}
        self.owner: TaskThread | None = None
        self.loading = self.storing = 0
        self._link: SidecarLink | None = None
        self._levels = {"": 30}  # As Python starts: warnings and above.
        self._has_seceded = self._is_forked = False
        self.context._slot = self
        prepare_process(self.context)
        threads.pass_places_on()
        import_gate.install()
        os.register_at_fork(after_in_child=self._drop_link)
        replica.repeat_setup(setup, assignment.worker_settings.preload)
        signals.lend_handlers()

    def run(self, link: SidecarLink, task: SidecarTask, *, is_forked: bool) -> None:
        if is_forked:
            os.setpgid(0, 0)
            link.send(TaskForked(os.getpid()))
        self._link, self._has_seceded, self._is_forked = link, False, is_forked
        self.marker = {MARKER: task.environment[MARKER]}
        self.owner = me = TaskThread(self, self.context)
        current.of_thread, file_tracker.arrived = TaskPlace(self.context, me), []
        if task.log_levels is not None:
            self._share_logs(task.log_levels)
        caller, known = TaskCaller(self, self.words, is_lasting=False), set(sys.modules)
        caller.learn(0, *task.function)
        caller.granted = (task.run, task.grant)
        self.loading = self.storing = self.words[STARTED] = 0
        with (
            self.context._following(
                task.attributes, lambda *wanted: link.ask(ReadAttribute(*wanted))
            ),
            _sampling(link, task.run, me) if task.is_sampled else contextlib.nullcontext(),
        ):
            timed = caller.run(me, task.run, 0, task.payload, task.inputs, task.limit)
        me.classes.release()
        streams.flush()
        self._link, current.of_thread = None, None
        # A task may have prepared the ground for its imports, which the sidecar would not.
        can_repeat = is_forked and dict(os.environ) == task.environment and sys.path == task.path
        imports = [name for name in list(sys.modules) if name not in known] if can_repeat else []
        is_reusable = is_forked or not (streams.mend() or _has_device_open())
        link.send(TaskDone(*timed, self.loading, self.storing, imports, is_reusable))
        link.close()

    def sidecars(self) -> None:
        return None

    def fetch(self, wanted: Sequence[Wanted]) -> Fetched:
        fetched: Fetched = self._ask(FetchForTask(wanted))
        return fetched

    def is_stopping(self, thread: TaskThread) -> bool:
        return bool(self._ask(IsStopping()))

    def begin(self, grant: Grant) -> None:
        randomness.renew_libraries()
        for _, names in replica.users_modules() if self._is_forked else ():
            for name, value in list(names.items()):
                if not name.startswith("__"):
                    randomness.renew(value, 1)
        if self._ask(TaskBegins()):
            raise execution.Evicted

    def secede(self, thread: TaskThread, run: int, to_wait: bool) -> None:
        if not self._has_seceded and (link := self._link) is not None:
            self._has_seceded = link.send(TaskSecedes())

    def doubt(self) -> None:
        """Nothing interrupts a task here: its process is killed instead."""

    def _ask(self, question: FromSidecar) -> Any:
        if (link := self._link) is None:
            raise ConnectionError("The task has ended.")
        return link.ask(question)

    def _drop_link(self) -> None:
        link, self._link = self._link, None
        if link is not None:
            link.drop_in_fork()

    def _share_logs(self, levels: dict[str, int]) -> None:
        import logging

        from tidemill.worker.task import logs

        def send(logger: logging.Logger, record: logging.LogRecord) -> bool:
            try:
                own = bool(logs.handlers_of(logger)), logger.hasHandlers()
                return bool(self._ask(TakeLogRecord(logs.flatten(record), *own)))
            except Exception:  # No task is running, or a handler will say what is wrong with it.
                return False

        for name, level in levels.items() - self._levels.items():  # A task may have set others.
            logging.getLogger(name).setLevel(level)
        self._levels = levels
        logs.divert(send)
