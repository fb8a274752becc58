"""Call stacks, as they travel and as they are shown."""

import itertools
import os
from collections.abc import Sequence
from typing import TypeAlias

# A file, a function, the line that it is at and its first line. With no file, it is a remark.
Frame: TypeAlias = tuple[str, str, int, int]
Stack: TypeAlias = tuple[Frame, ...]  # The outermost frame first.
# A run, one of its stacks, and the seconds for which that was seen.
Sample: TypeAlias = tuple[int, Stack, float]

SAMPLE_SECONDS = 0.01
OWN_FOLDER = os.path.dirname(os.path.dirname(__file__)) + os.sep
STANDARD_FOLDER = os.path.dirname(os.__file__) + os.sep
_RUNNERS = tuple(
    f"{OWN_FOLDER}worker/{name}.py"
    for name in ("executor/slot", "executor/sidecar_process", "programs/mpi/functions")
)
_PATCHES = f"{OWN_FOLDER}worker/executor/process.py"  # It stands in for ``time.sleep``.
_MOST_FRAMES = 80


def remark(text: str) -> Frame:
    return ("", f"({text})", 0, 0)


def of_the_task(frames: Sequence[Frame]) -> Stack:
    """Without the worker's frames that lead to it, nor the middle of a deep recursion."""
    start = next((index for index, frame in enumerate(frames) if frame[0] in _RUNNERS), 0)
    kept = list(itertools.dropwhile(lambda frame: frame[0].startswith(OWN_FOLDER), frames[start:]))
    if kept and kept[-1][0] == _PATCHES:
        kept.pop()
    half = _MOST_FRAMES // 2
    if len(kept) > _MOST_FRAMES:
        return (*kept[:half], remark("more frames"), *kept[-half:])
    return tuple(kept)
