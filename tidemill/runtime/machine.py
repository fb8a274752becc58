"""How much of this machine the current process may use."""

import functools
import math
import os
from collections.abc import Iterator
from pathlib import Path

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def core_count() -> int:
    """Cores within the process's affinity and its cgroup's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, _cpu_quota() or cores)


@functools.cache
def memory_bytes() -> int:
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    limits = (
        _numbers(folder / name)
        for folder in _cgroup_folders("memory")
        for name in ("memory.max", "memory.limit_in_bytes")
    )
    return min([physical, *(limit[0] for limit in limits if limit)])


@functools.cache
def _cpu_quota() -> int | None:
    quotas = []
    for folder in _cgroup_folders("cpu"):
        pair = _numbers(folder / "cpu.max") or [
            *_numbers(folder / "cpu.cfs_quota_us"),
            *_numbers(folder / "cpu.cfs_period_us"),
        ]
        if len(pair) == 2:
            quotas.append(math.ceil(pair[0] / pair[1]))
    return min(quotas, default=None)


def _cgroup_folders(controller: str) -> Iterator[Path]:
    """The process's cgroup and its ancestors, any of which may hold the limit."""
    try:
        lines = _MEMBERSHIP.read_text().splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):
            group = Path(path.lstrip("/"))
            for folder in (group, *group.parents):
                yield _CGROUPS / controllers / folder


def _numbers(path: Path) -> list[int]:
    """The positive numbers in a cgroup file; "max" and -1 mean no limit."""
    try:
        return [int(word) for word in path.read_text().split() if word.isdigit() and int(word)]
    except OSError:
        return []


def processes_and_threads(n: int | None = None) -> tuple[int, int]:
    """How dask divides cores: a process each for up to four, else about as many as threads."""
    cores = n or core_count()
    least = cores if cores <= 4 else math.isqrt(cores - 1) + 1
    processes = next(each for each in range(least, cores + 1) if not cores % each)
    return processes, cores // processes
