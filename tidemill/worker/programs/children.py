"""Running a child process for a task, and keeping what it prints."""

import contextlib
import os
import resource
import select
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tidemill.model.campaigns import log_name, make_log_folder
from tidemill.worker.shared.cells import CHILD, PEAK, STOP
from tidemill.worker.task.context import RunningSlot, TaskThread, current, get_worker
from tidemill.worker.task.execution import Evicted

TAIL_BYTES = 8192
_READ_BYTES = 2**16
_CHECK_MILLISECONDS = 50
# A batch system signals a job's processes one after another, so ours may come a little later.
_SIGNAL_SECONDS = {True: 0.03, False: 0.3}
_WORTH_WAITING_SECONDS = 0.5
_BYTES_IN_MAXRSS = 1 if sys.platform == "darwin" else 1024


class Ended(NamedTuple):
    returncode: int
    stdout: bytes
    stderr: bytes


class _Stream:
    """Keeps the end of a child's stdout or stderr, and for a kept task all of it, in a file."""

    def __init__(self, index: int) -> None:
        self.tail = b""
        self._index = index
        self._log: int | None = None  # Made only if there is something to put in it.
        self._is_logged = bool(current.label[0])

    def take(self, data: bytes) -> None:
        self.tail = (self.tail + data)[-TAIL_BYTES:]
        try:
            while self._is_logged and data:
                self._log = self._open() if self._log is None else self._log
                data = data[os.write(self._log, data) :]
        except OSError as error:  # The command's own files may be on another disk.
            self._is_logged, current.thread.logs[self._index] = False, None
            print(f"A log in {get_worker()._campaign} is cut short: {error}", file=sys.stderr)

    def close(self) -> None:
        if self._log is not None:
            with contextlib.suppress(OSError):
                os.close(self._log)

    def _open(self) -> int:
        name = current.thread.logs[self._index] = log_name(*current.label, self._index)
        path, flags = os.path.join(get_worker()._campaign, name), os.O_WRONLY | os.O_APPEND
        try:
            return os.open(path, flags | os.O_CREAT, 0o666)
        except FileNotFoundError:
            make_log_folder(path)
            return os.open(path, flags | os.O_CREAT, 0o666)


@contextlib.contextmanager
def waiting_for_child() -> Iterator[None]:
    """A task that is stopped is not interrupted in this block: its child gets the signal."""
    thread = current.thread
    thread.is_shielded = True
    try:
        yield
    finally:
        thread.is_shielded = False
        note_child(thread, 0)


def note_child(thread: TaskThread, pid: int) -> None:
    """Say which process must end if the thread's run is stopped."""
    thread.child = pid
    if thread.slot.owner is thread:
        thread.slot.words[CHILD] = pid


def await_eviction(slot: RunningSlot, returncode: int) -> None:
    if slot.is_in_job:
        time.sleep(_SIGNAL_SECONDS[returncode not in (-15, 143, 137)])


def run_child(
    argv: Sequence[str], cwd: str, env: Mapping[str, str] | None, stdout: Any, stderr: Any
) -> Ended:
    """``stdout`` and ``stderr`` are open files, or None to keep the end of the stream."""
    thread, began, pipe = current.thread, time.monotonic(), subprocess.PIPE
    slot, streams = thread.slot, (_Stream(0), _Stream(1))
    with waiting_for_child():
        if _is_stopping(slot):
            raise Evicted
        with subprocess.Popen(
            argv,
            0,
            None,
            subprocess.DEVNULL,
            stdout or pipe,
            stderr or pipe,
            cwd=cwd,
            env=env,
            process_group=0,
        ) as child:
            note_child(thread, child.pid)
            try:
                _read_all(child, streams, slot)
                _reap(child, 0)
            finally:
                for stream in streams:
                    stream.close()
                if not _is_stopping(slot):  # Else they have a grace period.
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(child.pid, signal.SIGKILL)
    thread.exit_status = child.returncode
    if child.returncode or time.monotonic() - began > _WORTH_WAITING_SECONDS:
        await_eviction(slot, child.returncode)
    if _is_stopping(slot):
        raise Evicted
    return Ended(child.returncode, streams[0].tail, streams[1].tail)


def _is_stopping(slot: RunningSlot) -> bool:
    return bool(slot.words[STOP]) or slot.is_evicted


def _read_all(
    child: "subprocess.Popen[bytes]", streams: Sequence[_Stream], slot: RunningSlot
) -> None:
    """Until the child has exited. What it left in the background may hold the pipes open.

    But a shell dies of the signal that its program is to act on, and that must be able to print.
    """
    pipes = zip((child.stdout, child.stderr), streams, strict=True)
    still_open, poll = {pipe.fileno(): stream for pipe, stream in pipes if pipe}, select.poll()
    for descriptor in still_open:
        poll.register(descriptor, select.POLLIN)
    last_reads, check_at = -1, time.monotonic() + _CHECK_MILLISECONDS / 1000
    while still_open and last_reads:
        events = poll.poll(_CHECK_MILLISECONDS if last_reads < 0 else 0)
        for descriptor, event in events:
            if event & select.POLLIN and (data := os.read(descriptor, _READ_BYTES)):
                still_open[descriptor].take(data)
            else:
                poll.unregister(descriptor)
                del still_open[descriptor]
        if last_reads > 0:
            last_reads -= 1
        elif still_open and time.monotonic() > check_at and _reap(child, os.WNOHANG):
            last_reads = -1 if _is_stopping(slot) else 20


def _reap(child: "subprocess.Popen[bytes]", options: int) -> bool:
    """Whether it has exited. Unlike ``wait``, this learns how much memory it took."""
    if child.returncode is None:
        try:
            pid, status, usage = os.wait4(child.pid, options)
        except ChildProcessError:  # A task has had the worker ignore SIGCHLD.
            return child.poll() is not None
        if not pid:
            return False
        child.returncode, thread = os.waitstatus_to_exitcode(status), current.thread
        # The kernel counts the worker's own peak as the child's, so only a higher one tells.
        is_own = usage.ru_maxrss > resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        if is_own and thread.slot.owner is thread:
            words = thread.slot.words
            words[PEAK] = max(words[PEAK], usage.ru_maxrss * _BYTES_IN_MAXRSS)
    return True
