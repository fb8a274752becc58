"""What a worker's unfinished runs have started outside its session, which is killed with it."""

import contextlib
import os
import time
from collections.abc import Iterable

from tidemill.worker.shared.cells import CHILD, MARKER, RUN, STARTED, THREAD, marker_of
from tidemill.worker.shared.killing import children_of, kill_trees, sessions

_TICK_SECONDS = 0.02  # The kernel's record of when a process started is this coarse.
_START_FIELD = 19  # Of /proc/PID/stat, after the program's name.


class Strays:
    def __init__(self, address: str) -> None:
        self._address = address
        self._since: dict[bytes, float] = {}  # When each run began, by its slot's variable.
        self._births: dict[int, float] = {}

    def note(self, pid: int | None, cells: Iterable[memoryview]) -> None:
        """Call it before the worker goes, if possible: that cuts the lines of descent."""
        for index, words in enumerate(cells):
            if not words[RUN] or not words[STARTED]:
                continue
            variable = f"{MARKER}={marker_of(self._address, index)}".encode()
            since = self._since.setdefault(variable, start_of_run(words))
            family = children_of(pid, words[THREAD]) if pid else []
            if pid and words[CHILD]:  # It may be older than the run.
                family += children_of(words[CHILD])
            for each in family:  # It grows as children are found.
                if (birth := _birth(each)) >= since:
                    self._births[each] = birth
                    family += children_of(each)

    def kill(self) -> None:
        if self._since:
            known = [pid for pid, birth in self._births.items() if _birth(pid) == birth]
            # The kernel's own threads, which are most of a large node's processes, have no session.
            marked = [pid for pid, session in sessions() if session and self._is_marked(pid)]
            kill_trees(known + marked)

    def _is_marked(self, pid: int) -> bool:
        with contextlib.suppress(OSError), open(f"/proc/{pid}/environ", "rb") as file:
            ours = self._since.keys() & file.read().split(b"\0")
            return any(_birth(pid) >= self._since[variable] for variable in ours)
        return False


def start_of_run(words: memoryview) -> float:
    """In seconds since the machine started. Older processes are not the run's."""
    age = (time.monotonic_ns() - words[STARTED]) / 1e9 if words[STARTED] else 0.0
    uptime = time.clock_gettime(getattr(time, "CLOCK_BOOTTIME", time.CLOCK_MONOTONIC))
    return uptime - age - _TICK_SECONDS


def _birth(pid: int) -> float:
    with contextlib.suppress(OSError, IndexError), open(f"/proc/{pid}/stat", "rb") as file:
        ticks = int(file.read().rpartition(b")")[2].split()[_START_FIELD])
        return ticks / os.sysconf("SC_CLK_TCK")
    return -1.0
