"""Where the tasks of this process are in their code."""

import sys
from collections.abc import Iterable, Iterator, Mapping
from types import FrameType
from typing import Any

from tidemill.protocol.stacks import OWN_FOLDER, Stack, of_the_task, remark
from tidemill.worker.shared.cells import STARTED
from tidemill.worker.task.context import TaskThread


def stacks_of(runs: Iterable[tuple[int, TaskThread]]) -> list[tuple[int, Stack]]:
    innermost = sys._current_frames()
    return [(run, _stack_of(thread, innermost)) for run, thread in runs]


def _stack_of(thread: TaskThread, innermost: Mapping[int, FrameType]) -> Stack:
    if thread.child:
        return (remark("another process"),)
    frames = _outermost_first(innermost.get(thread.ident))
    for index, frame in enumerate(frames):
        code = frame.f_code
        if code.co_name == "run_coroutine" and code.co_filename.startswith(OWN_FOLDER):
            frames[index:] = _frames_of(frame.f_locals.get("coroutine"), innermost)
            break
    stack = of_the_task(
        [
            (f.f_code.co_filename, f.f_code.co_name, f.f_lineno or 0, f.f_code.co_firstlineno)
            for f in frames
        ]
    )
    if thread.calling:
        return stack or (remark("compiled code"),)
    has_begun = thread.outside or thread.slot.words[STARTED]
    return (remark("storing the result" if has_begun else "loading inputs"), *stack)


def _outermost_first(frame: FrameType | None) -> list[FrameType]:
    frames = []
    while frame is not None:
        frames.append(frame)
        frame = frame.f_back
    return frames[::-1]


def _frames_of(coroutine: Any, innermost: Mapping[int, FrameType]) -> Iterator[FrameType]:
    """One that is suspended is on no thread's stack, and one that runs awaits nothing."""
    if getattr(coroutine, "cr_running", False):
        for frames in map(_outermost_first, innermost.values()):
            if (own := coroutine.cr_frame) in frames:
                yield from frames[frames.index(own) :]
                return
    while frame := getattr(coroutine, "cr_frame", None):
        yield frame
        coroutine = coroutine.cr_await
