"""The main program of a worker's process."""

import contextlib
import faulthandler
import functools
import os
import signal
import socket
import sys
import threading
import time
import traceback
from collections.abc import Callable
from typing import Any, NoReturn

from tidemill.protocol import classes
from tidemill.protocol.connections.launch import ASSIGNING, ProcessEnvironment
from tidemill.protocol.messages import WorkerInfo
from tidemill.protocol.wire.blocking import receive_one
from tidemill.runtime.devices import hiding
from tidemill.runtime.patches import Patch
from tidemill.worker.executor.allocator import keep_freed_memory
from tidemill.worker.executor.runner import WorkerRunner
from tidemill.worker.shared.cells import MARKER, map_cells, marker_of
from tidemill.worker.shared.stack_signal import answer_stack_signal
from tidemill.worker.task import signals, streams
from tidemill.worker.task.context import WorkerContext, own_process

_PR_SET_PDEATHSIG = 1
_NAP_SECONDS = 0.2


def main(control_descriptor: int, cells_descriptor: int) -> NoReturn:
    exit_after(functools.partial(_work, control_descriptor, cells_descriptor))


def exit_after(action: Callable[[], None]) -> NoReturn:
    status = 1
    try:
        action()
        status = 0
    except BaseException:
        traceback.print_exc()
    finally:
        streams.flush()
        os._exit(status)


def prepare_process(worker: WorkerContext) -> None:
    """For any process whose only job is to run tasks."""
    faulthandler.enable(2, all_threads=False)  # A crash then says where it was.
    answer_stack_signal()
    signal.signal(signal.SIGINT, signal.SIG_DFL)  # It must not pass for an error of a task's.
    signals.watch_timers()
    streams.install()
    Patch("time:sleep").replace(_in_naps(time.sleep))
    own_process(worker)
    classes.is_in_worker = True


def _work(control_descriptor: int, cells_descriptor: int) -> None:
    os.setsid()  # So that whatever its tasks start can be ended with it.
    _die_with_parent()
    control = socket.socket(fileno=control_descriptor)
    control.set_inheritable(False)
    start = ASSIGNING.parse(receive_one(control))
    assignment = start.assignment
    cells = map_cells(cells_descriptor, assignment.info.nthreads)
    os.close(cells_descriptor)
    runner = WorkerRunner(assignment, control, cells, is_a_process=True)
    _adopt(runner, start.environment)
    prepare_process(runner.context)
    _prepare_for_tasks(assignment.info)
    if assignment.info.nthreads > 1:
        runner.run()
        return
    runner.main_thread.lend()
    runner.open()
    signals.lend_handlers()
    threading.Thread(
        target=exit_after, args=(runner.serve,), name="tidemill-control", daemon=True
    ).start()
    while True:
        runner.guarded(runner.main_thread.next_job())


def _die_with_parent() -> None:
    """A task that holds the GIL would keep the worker from noticing on its own."""
    if sys.platform == "linux":
        with contextlib.suppress(ImportError):
            import ctypes

            ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)


def _adopt(runner: WorkerRunner, environment: ProcessEnvironment) -> None:
    if environment.outlasts_sigterm:
        runner.is_in_job = True
        _outlast_sigterm(runner)
    os.environ.clear()
    os.environ.update(environment.variables)
    with contextlib.suppress(OSError):
        os.chdir(environment.folder)
    sys.path[:] = environment.path
    sys.path_importer_cache.clear()
    if "tempfile" in sys.modules:
        Patch("tempfile:tempdir").replace(None)


def _outlast_sigterm(runner: WorkerRunner) -> None:
    def note_eviction(*_: object) -> None:
        runner.is_evicted = True

    def spare_child() -> None:  # A task's forked child must end when the task terminates it.
        if signal.getsignal(signal.SIGTERM) is note_eviction:
            signal.signal(signal.SIGTERM, signal.SIG_DFL)

    signal.signal(signal.SIGTERM, note_eviction)
    os.register_at_fork(after_in_child=spare_child)


def _prepare_for_tasks(info: WorkerInfo) -> None:
    keep_freed_memory(info.memory_limit, info.nthreads)
    if "gpus" in info.resources:  # They are handed out, so a task that asked for none gets none.
        os.environ.update(hiding(os.environ))
    if info.nthreads == 1:
        os.environ[MARKER] = marker_of(info.address, 0)


def _in_naps(sleep: Callable[[Any], None]) -> Any:
    """Only the main thread can be woken, and killing this worker would end other tasks."""
    main_thread = threading.get_ident()

    @functools.wraps(sleep)
    def napping(seconds: Any, /) -> None:
        is_long = isinstance(seconds, (int, float)) and seconds > _NAP_SECONDS
        if not is_long or threading.get_ident() == main_thread:
            return sleep(seconds)
        deadline = time.monotonic() + seconds
        while (left := deadline - time.monotonic()) > 0:
            sleep(min(left, _NAP_SECONDS))
        return None

    return napping
