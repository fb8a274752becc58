"""The variables that confine a process to some of its node's GPUs, whoever made them."""

from collections.abc import Mapping, Sequence

from tidemill.runtime.machine import (
    CUDA,
    HIP,
    LEVEL_ZERO,
    OPENCL,
    ROCR,
    RUNTIME_VARIABLES,
    counts_within_rocr,
)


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
    if CUDA not in in_use or counts_within_rocr(environment, CUDA):
        counted.append(CUDA)
    return [name for name in in_use if name not in counted], counted


def _in_use(environment: Mapping[str, str]) -> list[str]:
    """Where nothing shows the maker, CUDA's variable serves AMD's devices as well."""
    return [name for name in RUNTIME_VARIABLES if name in environment] or [CUDA, LEVEL_ZERO]
