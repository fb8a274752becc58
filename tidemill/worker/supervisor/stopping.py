"""A supervisor stops one run, with whatever it has started, and spares the worker's other runs."""

import asyncio
import contextlib
import signal
import time
from collections.abc import Callable

import psutil

from tidemill.protocol.connections.control import InterruptRun
from tidemill.protocol.connections.node import Doomed
from tidemill.worker.shared.cells import DEADLINE, PARKED, RUN, STOP
from tidemill.worker.supervisor.run_processes import find_processes
from tidemill.worker.supervisor.worker_handle import WorkerHandle

_SETTLE_SECONDS = 0.002
_LOOK_SECONDS = 0.03
_PAUSE_PER_WAITED = 0.02  # A checkpoint may take minutes, and each look is at every process.
# How long an interrupted thread may take to unwind before its worker is given up.
_UNWIND_SECONDS = 0.5


async def stop_run(
    worker: WorkerHandle,
    index: int,
    run: int,
    first_signal: int,
    grace: float,
    may_kill: bool,
    tell: Callable[[Doomed], None],
) -> None:
    if worker.launched.ended.done():
        return
    words = worker.watches[index].cell.words
    if words[RUN] != run or words[STOP]:
        return
    words[STOP] = run  # From now on the slot waits for us before it reports, or starts another.
    try:
        await asyncio.sleep(_SETTLE_SECONDS)
        if words[RUN] == run and not worker.launched.ended.done():
            worker.control.send(InterruptRun(index, run))
            await _end_processes(worker, index, first_signal, grace)
            await _await_thread(worker, index, run, may_kill, tell)
    finally:
        words[STOP] = 0


async def _end_processes(worker: WorkerHandle, index: int, first_signal: int, grace: float) -> None:
    began = time.monotonic()
    deadline, signalled = began + grace, set[psutil.Process]()
    processes = worker.processes_of(index)
    processes.is_alone = worker.launched.is_a_process
    while True:
        processes.is_alone &= not _has_neighbours(worker, index)
        if not (alive := await asyncio.to_thread(find_processes, [processes])):
            return
        is_late = time.monotonic() >= deadline
        # What starts after the first signal is a handler's work, which the grace period is for.
        # Parents come first: a shell that saw its child end would go on without running its trap.
        for process in sorted(alive, key=_birth) if is_late or not signalled else ():
            with contextlib.suppress(psutil.Error):
                process.send_signal(signal.SIGKILL if is_late else first_signal)
        signalled |= alive
        pause = min(max(_LOOK_SECONDS, _PAUSE_PER_WAITED * (time.monotonic() - began)), 1.0)
        await asyncio.sleep(min(pause, max(_LOOK_SECONDS, deadline - time.monotonic())))


def _birth(process: psutil.Process) -> tuple[float, int]:
    return process.create_time(), process.pid  # Remembered from when it was found.


async def _await_thread(
    worker: WorkerHandle, index: int, run: int, may_kill: bool, tell: Callable[[Doomed], None]
) -> None:
    """A thread that is inside compiled code cannot be ended, except with its process."""
    if worker.launched.ended.done():
        return
    words, deadline = worker.watches[index].cell.words, time.monotonic() + _UNWIND_SECONDS
    is_doomed = False
    while words[RUN] == run and words[DEADLINE] != PARKED and not worker.launched.ended.done():
        if time.monotonic() > deadline and may_kill and worker.launched.is_a_process:
            if not is_doomed:
                is_doomed = True
                tell(Doomed(worker.info.address))
                await asyncio.sleep(_LOOK_SECONDS)
                continue
            if not _has_neighbours(worker, index):
                break
        await asyncio.sleep(_LOOK_SECONDS / 3)
    else:
        words[STOP] = 0
    while is_doomed and _has_neighbours(worker, index):
        await asyncio.sleep(_LOOK_SECONDS)
    if is_doomed:
        worker.kill_to_stop_run()
        await asyncio.shield(worker.launched.ended)


def _has_neighbours(worker: WorkerHandle, index: int) -> bool:
    others = (watch.cell.words for n, watch in enumerate(worker.watches) if n != index)
    return any(words[RUN] and words[STOP] != words[RUN] for words in others)
