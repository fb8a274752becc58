"""Memory and CPU use of the running trial's processes, read from inside the trial."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import psutil

QUIET_WINDOW_SECONDS = 0.5
QUIET_CORES = 0.25
QUIET_PATIENCE_SECONDS = 30


def proportional_bytes() -> dict[int, float]:
    """Return each process's PSS, in which a shared page is split among its users."""
    return _read_each(lambda process: process.memory_full_info().pss)


def resident_bytes() -> dict[int, float]:
    return _read_each(lambda process: process.memory_info().rss)


def peak_resident_bytes() -> dict[int, float]:
    """Return the kernel's high-water marks, which miss no peak however short."""
    return _read_each(_high_water_mark)


def reset_peaks() -> None:
    _read_each(lambda process: Path(f"/proc/{process.pid}/clear_refs").write_text("5"))


def wait_until_quiet() -> None:
    """Wait for background work to end. A system that polls busily is given a fixed time."""
    deadline = time.monotonic() + QUIET_PATIENCE_SECONDS
    while time.monotonic() < deadline:
        before = _cpu_seconds()
        time.sleep(QUIET_WINDOW_SECONDS)
        used = sum(seconds - before.get(pid, 0) for pid, seconds in _cpu_seconds().items())
        if used < QUIET_CORES * QUIET_WINDOW_SECONDS:
            return


def _cpu_seconds() -> dict[int, float]:
    return _read_each(lambda process: sum(process.cpu_times()[:2]))


def _high_water_mark(process: psutil.Process) -> int:
    for line in Path(f"/proc/{process.pid}/status").read_text().splitlines():
        if line.startswith("VmHWM:"):
            return int(line.split()[1]) * 1024
    raise psutil.ZombieProcess(process.pid)


def _read_each(read: Callable[[psutil.Process], float]) -> dict[int, float]:
    values = {}
    trial_began = psutil.Process().create_time()
    # Start from the launcher: it runs one trial at a time, and adopts that trial's daemons.
    for process in psutil.Process(os.getppid()).children(recursive=True):
        with suppress(psutil.NoSuchProcess, FileNotFoundError, ProcessLookupError):
            if process.create_time() >= trial_began and process.status() != psutil.STATUS_ZOMBIE:
                values[process.pid] = read(process)
    return values
