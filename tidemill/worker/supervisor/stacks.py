"""The stacks of a worker's tasks, also if it is stuck, with the processes that they started."""

import asyncio
import contextlib
import os
import re

import psutil

from tidemill.protocol.connections.control import ReadStacks
from tidemill.protocol.stacks import Stack, of_the_task, remark
from tidemill.worker.shared.cells import CHILD, RUN, THREAD
from tidemill.worker.shared.stack_signal import STACK_SIGNAL, stack_file_of
from tidemill.worker.supervisor.run_processes import find_processes
from tidemill.worker.supervisor.worker_handle import WorkerHandle

_ANSWER_SECONDS = 1.0
_LOOK_SECONDS, _LOOKS = 0.02, 50
_MOST_PROCESSES = 16
_LONGEST_COMMAND = 200
_FRAME = re.compile(r'^  File "(.*)", line (\d+) in (.*)$', re.MULTILINE)


async def read_stacks(worker: WorkerHandle, order: ReadStacks) -> tuple[tuple[int, Stack], ...]:
    """By run. A signal can disturb compiled code, so the worker is first asked."""
    answer = worker.stacks_due[order.call] = asyncio.get_running_loop().create_future()
    worker.control.send(order)
    await asyncio.wait([answer], timeout=_ANSWER_SECONDS)
    del worker.stacks_due[order.call]
    stacks = dict(answer.result()) if answer.done() else {}
    for index, watch in enumerate(list(worker.watches)):
        words = watch.cell.words
        if not (run := words[RUN]) or not worker.watches:
            continue
        if not answer.done():
            own = await _by_signal(worker.launched.pid or 0, words[THREAD])
            missing = "another process" if words[CHILD] else "compiled code"
            stacks[run] = own or (remark("the worker does not answer" if own is None else missing),)
        if run in stacks and words[RUN] == run and worker.watches:
            processes = find_processes([worker.processes_of(index)])
            if below := [each for one in _oldest(processes) for each in await _describe(one)]:
                stacks[run] = (*(() if words[CHILD] else stacks[run]), *below)
    return tuple(stacks.items())


def _oldest(processes: set[psutil.Process]) -> list[psutil.Process]:
    return sorted(processes, key=lambda each: (each.create_time(), each.pid))[:_MOST_PROCESSES]


async def _describe(process: psutil.Process) -> Stack:
    try:
        heading, command = f"process {process.pid}, {process.status()}", process.cmdline()
    except psutil.Error:
        return ()
    if (stack := await _by_signal(process.pid, process.pid)) is None:
        return (remark(f"{heading}: {' '.join(command)[:_LONGEST_COMMAND]}"),)
    return (remark(heading), *stack)


async def _by_signal(pid: int, thread: int) -> Stack | None:
    """None if the process is not one of ours, or does not answer."""
    if (path := stack_file_of(pid)) is None:
        return None
    with contextlib.suppress(OSError), open(path, errors="replace") as file:  # It may have ended.
        file.seek(0, os.SEEK_END)
        os.kill(thread, STACK_SIGNAL)  # Linux prefers the thread that is named.
        text = ""
        for _ in range(_LOOKS):
            await asyncio.sleep(_LOOK_SECONDS)
            if more := file.read():
                text += more
            elif text:
                frames = _FRAME.findall(text)[::-1]
                return of_the_task([(file, name, int(line), 0) for file, line, name in frames])
    return None
