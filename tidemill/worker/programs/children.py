"""Running a child process for a task, and keeping the end of what it prints."""

import contextlib
import os
import select
import signal
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from tidemill.worker.shared.cells import CHILD, STOP
from tidemill.worker.task.context import RunningSlot, TaskThread, current
from tidemill.worker.task.execution import Evicted

TAIL_BYTES = 8192
_READ_BYTES = 2**16
_CHECK_MILLISECONDS = 50
# A batch system signals a job's processes one after another, so ours may come a little later.
_SIGNAL_SECONDS = {True: 0.03, False: 0.3}
_WORTH_WAITING_SECONDS = 0.5


class Ended(NamedTuple):
    returncode: int
    stdout: bytes
    stderr: bytes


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
    slot, began, pipe = current.slot, time.monotonic(), subprocess.PIPE
    with waiting_for_child():
        if slot.words[STOP] or slot.is_evicted:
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
            note_child(current.thread, child.pid)
            try:
                tails = _tails(child)
            finally:
                if not slot.words[STOP] and not slot.is_evicted:  # Else they have a grace period.
                    with contextlib.suppress(ProcessLookupError, PermissionError):
                        os.killpg(child.pid, signal.SIGKILL)
    if child.returncode or time.monotonic() - began > _WORTH_WAITING_SECONDS:
        await_eviction(slot, child.returncode)
    if slot.words[STOP] or slot.is_evicted:
        raise Evicted
    return Ended(child.returncode, *tails)


def _tails(child: "subprocess.Popen[bytes]") -> list[bytes]:
    """Read until the child has exited. What it left in the background may hold the pipes open."""
    streams = [stream.fileno() if stream else -1 for stream in (child.stdout, child.stderr)]
    tails, poll = dict.fromkeys(streams, b""), select.poll()
    still_open = {each for each in streams if each >= 0}
    for descriptor in still_open:
        poll.register(descriptor, select.POLLIN)
    last_reads, check_at = -1, time.monotonic() + _CHECK_MILLISECONDS / 1000
    while still_open and last_reads:
        events = poll.poll(_CHECK_MILLISECONDS if last_reads < 0 else 0)
        for descriptor, event in events:
            if event & select.POLLIN and (data := os.read(descriptor, _READ_BYTES)):
                tails[descriptor] = (tails[descriptor] + data)[-TAIL_BYTES:]
            else:
                poll.unregister(descriptor)
                still_open.remove(descriptor)
        if last_reads > 0:
            last_reads -= 1
        elif still_open and time.monotonic() > check_at and child.poll() is not None:
            last_reads = 20
    child.wait()
    return [tails[each] for each in streams]
