"""How much of this machine the current process may use."""

import functools
import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

CUDA, ROCR, HIP = "CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"
OPENCL, LEVEL_ZERO = "GPU_DEVICE_ORDINAL", "ZE_AFFINITY_MASK"
RUNTIME_VARIABLES = (HIP, CUDA, OPENCL, ROCR, LEVEL_ZERO)
_TORQUE_FILE = "PBS_GPUFILE"
# The variables that say which GPUs a process may use: those of the makers' runtimes, and then those
# in which a batch system lists what it gave a job. The first that is set decides.
DEVICE_VARIABLES = (
    *RUNTIME_VARIABLES,
    *("_CONDOR_AssignedGPUs", "SGE_HGR_gpu", "SGE_HGR_GPU", _TORQUE_FILE),
)
_NO_DEVICE = ("-1", "nodevfiles", "none", "void", "10000")  # The last is HTCondor's.

_CGROUPS = Path("/sys/fs/cgroup")
_MEMBERSHIP = Path("/proc/self/cgroup")


def core_count() -> int:
    """Cores within the process's affinity and its cgroup's quota."""
    affinity = getattr(os, "sched_getaffinity", None)
    cores = len(affinity(0)) if affinity else os.cpu_count() or 1
    return min(cores, _cpu_quota() or cores)


def visible_devices(environment: Mapping[str, str]) -> tuple[str, ...]:
    """The GPUs that a process with these variables was given. Batch systems set them for a job."""
    variable = _deciding_variable(environment)
    names = devices_in(environment, variable)
    if counts_within_rocr(environment, variable):
        below = devices_in(environment, ROCR)
        return tuple(below[int(name)] for name in names)
    return names


def is_denied_devices(environment: Mapping[str, str]) -> bool:
    """Whether the variables say that there are none, rather than saying nothing."""
    return bool(_deciding_variable(environment)) and not visible_devices(environment)


def devices_in(environment: Mapping[str, str], variable: str) -> tuple[str, ...]:
    text = environment.get(variable, "")
    names = _listed_by_torque(text) if variable == _TORQUE_FILE else text.replace(",", " ").split()
    # As for the runtimes, the list ends at the first entry that names no device.
    names = list(itertools.takewhile(lambda name: name.lower() not in _NO_DEVICE, names))
    return tuple(dict.fromkeys(re.sub(r"(?i)^(cuda|ocl|gpu)(?=\d+$)", "", name) for name in names))


def counts_within_rocr(environment: Mapping[str, str], variable: str) -> bool:
    """On AMD's devices, the variables of HIP, CUDA and OpenCL hold places in ROCr's list.

    But Slurm, unless it is told the maker, puts the same names in them all.
    """
    names, below = devices_in(environment, variable), devices_in(environment, ROCR)
    are_places = all(name.isdecimal() and int(name) < len(below) for name in names)
    is_a_copy = names == below or (variable != HIP and set(names) <= set(below))
    return variable in (HIP, CUDA, OPENCL) and are_places and not is_a_copy


def _deciding_variable(environment: Mapping[str, str]) -> str:
    for name in DEVICE_VARIABLES:
        text = environment.get(name)
        # The other runtimes take an empty variable for none at all.
        if text not in (None, "default") and (text or name in (CUDA, ROCR)):
            return name
    return ""


def _listed_by_torque(path: str) -> list[str]:
    """The file has a line such as ``node7-gpu0`` for each of the job's devices."""
    try:
        lines = [line.rpartition("-") for line in Path(path).read_text().split()]
    except OSError:
        return []
    here = os.uname().nodename.partition(".")[0]
    return [device for host, _, device in lines if host.partition(".")[0] == here]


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
