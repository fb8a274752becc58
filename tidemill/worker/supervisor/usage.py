"""Measuring the CPU and memory that a worker's process uses."""

import contextlib
import mmap
import re
import time
from collections.abc import Iterable

from tidemill.worker.shared.killing import HAS_PROC, children_of

_CONTENDING_WAKES_A_SECOND = 80


class UsageMeter:
    def __init__(self, pid: int, *, with_descendants: bool) -> None:
        import psutil  # Not before the first measurement, which is well after the start.

        self._gone, self._process_of = psutil.Error, psutil.Process
        self._with_descendants = with_descendants
        try:
            self._process: psutil.Process | None = psutil.Process(pid)
        except psutil.Error:
            self._process = None
        self._last = (0.0, 0.0)
        self.read()

    def read(self) -> tuple[float, int]:
        """Cores in use since the last reading, and the resident bytes of the process itself."""
        if self._process is None:
            return 0.0, 0
        try:
            seconds, memory = sum(self._process.cpu_times()[:4]), self._process.memory_info().rss
        except self._gone:
            return 0.0, 0
        for pid in _family_of(self._process.pid)[1:] if self._with_descendants else ():
            with contextlib.suppress(self._gone):  # Once it has ended, its parent's times have it.
                seconds += sum(self._process_of(pid).cpu_times()[:4])
        now, (then, earlier) = time.monotonic(), self._last
        self._last = (now, seconds)
        return max(0.0, seconds - earlier) / max(now - then, 1e-3), memory


class ContentionMeter:
    """A thread that waits for the interpreter lock wakes every 5 ms to ask for it.

    That tells it from one that waits for anything else, or computes without the lock.
    """

    def __init__(self) -> None:
        self._time = 0.0
        self._wakes: dict[tuple[int, int], int] = {}

    def read(self, threads: Iterable[tuple[int, int]]) -> set[tuple[int, int]]:
        """Those of these threads, each with its process first, that contended since the last."""
        then, before = self._time, self._wakes
        self._time, self._wakes = time.monotonic(), {each: _wakes(*each) for each in threads}
        least = _CONTENDING_WAKES_A_SECOND * (self._time - then)
        return {each for each, n in self._wakes.items() if n - before.get(each, n) > least}


def _wakes(pid: int, thread: int) -> int:
    status = _read(f"/proc/{pid}/task/{thread}/status")
    found = re.search(rb"\nvoluntary_ctxt_switches:\s*(\d+)", status)
    return int(found[1]) if found else 0


def own_memory(pid: int, *, exact: bool) -> int:
    """Bytes of a process and its descendants, without files that the kernel can drop."""
    family = _family_of(pid)
    if not HAS_PROC:
        return sum(_resident_bytes(each, exact) for each in family)
    return sum(_anonymous_bytes(each, exact and len(family) > 1) for each in family)


def _family_of(pid: int) -> list[int]:
    family = [pid]
    for member in family:  # It grows as children are found.
        family += children_of(member)
    return family


def is_stopped(pid: int) -> bool:
    """By a signal. A process that a debugger holds is in another state."""
    if HAS_PROC:
        return _state(f"/proc/{pid}") == b"T"
    import psutil

    try:
        return psutil.Process(pid).status() == psutil.STATUS_STOPPED
    except psutil.Error:
        return False


def has_lost_thread(pid: int, thread: int) -> bool:
    """Only /proc can tell."""
    return _state(f"/proc/{pid}/task/{thread}") in (b"", b"Z") and bool(_state(f"/proc/{pid}"))


def _state(folder: str) -> bytes:
    return _read(f"{folder}/stat").rpartition(b")")[2][1:2]


def _anonymous_bytes(pid: int, in_shares: bool) -> int:
    if in_shares and (found := re.search(rb"Pss_Anon: *(\d+)", _read(f"/proc/{pid}/smaps_rollup"))):
        return int(found[1]) * 1024
    pages = _read(f"/proc/{pid}/statm").split()
    return (int(pages[1]) - int(pages[2])) * mmap.PAGESIZE if pages else 0


def _resident_bytes(pid: int, only_private: bool) -> int:
    import psutil

    resident = 0
    with contextlib.suppress(psutil.Error):  # It has gone, or the system keeps the details.
        process = psutil.Process(pid)
        resident = process.memory_info().rss
        if only_private:
            resident = process.memory_full_info().uss
    return resident


def _read(path: str) -> bytes:
    """Nothing if the process has gone, or if this is not Linux."""
    try:
        with open(path, "rb", buffering=0) as file:
            return file.read()
    except OSError:
        return b""
