"""Notices that code was edited under a run, whose workers may then have either version."""

import os
import time
from collections.abc import Iterable, Sequence
from typing import Any

_FILE_CLOCK_LAG_SECONDS = 0.02  # Linux stamps files by a clock that is up to two ticks behind.


class Edits:
    def __init__(self) -> None:
        self._first_task: int | None = None  # When workers can first have imported anything.
        self._first_task_monotonic = 0
        self._versions: dict[str, tuple[int, int]] = {}
        self._edited = ""

    def tasks_begin(self) -> None:
        if self._first_task is None:
            self._first_task, self._first_task_monotonic = time.time_ns(), time.monotonic_ns()
            # Hold that task back, once, or an edit just after it could be stamped as before it.
            time.sleep(_FILE_CLOCK_LAG_SECONDS)

    def watch(self, versions: Iterable[Sequence[Any]]) -> None:
        """Take the files that went into a client's keys, as they were when it read them."""
        for path, changed, size in versions:
            if os.path.exists(path):  # Else the client is on another machine.
                self._versions.setdefault(path, (changed, size))
                if self._is_since_first_task(changed):
                    self._edited = path

    def _is_since_first_task(self, when: int) -> bool:
        """By the wall clock as it was set then, or as it is set now."""
        if self._first_task is None:
            return False
        now, elapsed = time.time_ns(), time.monotonic_ns() - self._first_task_monotonic
        first = self._first_task
        return first < when <= max(now, first + elapsed) or now - elapsed < when <= now

    def find(self) -> str:
        """The path of an edited file, if there is one."""
        for path, version in list(self._versions.items()):
            try:
                status = os.stat(path)
            except OSError:
                continue
            if (status.st_mtime_ns, status.st_size) != version:
                self._edited = path
        return self._edited
