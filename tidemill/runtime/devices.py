"""The variables that say which GPUs a process has, whoever made them: reading and setting them."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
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


def visible_devices(environment: Mapping[str, str]) -> tuple[str, ...]:
    """The GPUs that a process with these variables was given. Batch systems set them for a job."""
    variable = _deciding_variable(environment)
    names = _devices_in(environment, variable)
    if _counts_within_rocr(environment, variable):
        below = _devices_in(environment, ROCR)
        return tuple(below[int(name)] for name in names)
    return names


def is_denied_devices(environment: Mapping[str, str]) -> bool:
    """Whether the variables say that there are none, rather than saying nothing."""
    return bool(_deciding_variable(environment)) and not visible_devices(environment)


def _devices_in(environment: Mapping[str, str], variable: str) -> tuple[str, ...]:
    text = environment.get(variable, "")
    names = _listed_by_torque(text) if variable == _TORQUE_FILE else text.replace(",", " ").split()
    # As for the runtimes, the list ends at the first entry that names no device.
    names = list(itertools.takewhile(lambda name: name.lower() not in _NO_DEVICE, names))
    return tuple(dict.fromkeys(re.sub(r"(?i)^(cuda|ocl|gpu)(?=\d+$)", "", name) for name in names))


def _counts_within_rocr(environment: Mapping[str, str], variable: str) -> bool:
    """On AMD's devices, the variables of HIP, CUDA and OpenCL hold places in ROCr's list.

    But Slurm, unless it is told the maker, puts the same names in them all.
    """
    names, below = _devices_in(environment, variable), _devices_in(environment, ROCR)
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


def showing(devices: Sequence[str], environment: Mapping[str, str]) -> dict[str, str]:
    named, counted = variables_to_set(environment)
    places = ",".join(map(str, range(len(devices))))
    return {**dict.fromkeys(named, ",".join(devices)), **dict.fromkeys(counted, places)}


def hiding(environment: Mapping[str, str]) -> dict[str, str]:
    """The runtimes but CUDA and ROCr would show every device if their variable were empty."""
    return {name: "" if name in (CUDA, ROCR) else "-1" for name in _in_use(environment)}


def variables_to_set(environment: Mapping[str, str]) -> tuple[list[str], list[str]]:
    """Those that take the devices' names, and those that count from 0 among what ROCr shows."""
    in_use = _in_use(environment)
    if ROCR not in in_use:
        return in_use, []
    # Slurm sets ROCr's variable for NVIDIA's devices too. Then CUDA's keeps the names, and on
    # AMD's devices HIP's own variable overrules it.
    counted = [HIP, *([OPENCL] if OPENCL in in_use else [])]
    if CUDA not in in_use or _counts_within_rocr(environment, CUDA):
        counted.append(CUDA)
    return [name for name in in_use if name not in counted], counted


def _in_use(environment: Mapping[str, str]) -> list[str]:
    """Where nothing shows the maker, CUDA's variable serves AMD's devices as well."""
    return [name for name in RUNTIME_VARIABLES if name in environment] or [CUDA, LEVEL_ZERO]
