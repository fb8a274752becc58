"""Sends tasks and delivers results in batches, on the thread with which Parsl launches tasks.

Parsl logs several lines for each task, and each lets go of the GIL. With further threads at work,
passing it around costs more than the task. No timer is involved: a batch goes when Parsl has worked
off what was in its queue, or when it is full.
"""

import contextlib
import math
import threading
from collections.abc import Callable
from concurrent.futures import Executor

import parsl

_LAUNCHER = "Task-Launch"  # Parsl's name for that thread.


def launcher_of_this_thread() -> Executor | None:
    """None if the caller is not Parsl's launcher, or this Parsl has none."""
    if threading.current_thread().name.startswith(_LAUNCHER):
        with contextlib.suppress(Exception):
            return parsl.dfk()._task_launch_pool
    return None


class Batches:
    def __init__(self, most: float = math.inf) -> None:
        self._most = most
        self._held: list[Callable[[], None]] = []
        self._lock = threading.Lock()

    def add(self, action: Callable[[], None], launcher: Executor | None) -> None:
        with self._lock:
            self._held.append(action)
            count = len(self._held)
        if launcher is None or count >= self._most:
            self.flush()
        elif count == 1:
            try:
                launcher.submit(self.flush)
            except RuntimeError:  # It is closing.
                self.flush()

    def flush(self) -> None:
        with self._lock:
            held, self._held = self._held, []
        for action in held:
            action()
