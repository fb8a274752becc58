"""What a batch system has given this job on this node, and a worker's part of it."""

import os
import re
import subprocess
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from tidemill.runtime.devices import hiding, showing, visible_devices
from tidemill.runtime.machine import memory_bytes

_ASK_SECONDS = 10
# Slurm states a job's memory in one of three ways, in MiB.
_SLURM_MEMORY = {
    "SLURM_MEM_PER_NODE": "",
    "SLURM_MEM_PER_CPU": "SLURM_CPUS_ON_NODE",
    "SLURM_MEM_PER_GPU": "SLURM_GPUS_ON_NODE",
}


class Portion(NamedTuple):
    """Some of the cores and devices that an allocation has on a node, by their places in it."""

    cores: Sequence[int]
    cores_in_all: int
    devices: Sequence[int]

    def confine_this_process(self) -> None:
        allowed = sorted(os.sched_getaffinity(0))
        if each := len(allowed) // self.cores_in_all:  # A core may have several threads.
            os.sched_setaffinity(
                0, [cpu for core in self.cores for cpu in allowed[core * each : (core + 1) * each]]
            )
        if listed := visible_devices(os.environ):
            own = [listed[place] for place in self.devices if place < len(listed)]
            os.environ.update(showing(own, os.environ) if own else hiding(os.environ))


def granted_memory(variables: Mapping[str, str]) -> int | None:
    """The bytes that the batch system names or enforces. None if it does neither."""
    physical = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    known = [memory_bytes()] if memory_bytes() < physical else []
    for each, units in _SLURM_MEMORY.items():
        size, count = variables.get(each, ""), variables.get(units, "") if units else "1"
        if size.isdigit() and count.isdigit():
            known.append(int(size) * int(count) * 2**20)
    if not any(known) and (job := variables.get("SLURM_JOB_ID")):  # So it is with --mem=0.
        known += _memory_on_record(job)
    return min(filter(None, known), default=None)


def _memory_on_record(job: str) -> list[int]:
    """On each kind of node in a Slurm job. It is 0 where Slurm does not count memory."""
    command = ["scontrol", "--details", "show", "job", job]
    try:
        done = subprocess.run(command, capture_output=True, errors="replace", timeout=_ASK_SECONDS)
    except (OSError, subprocess.TimeoutExpired):
        return []
    return [int(each) * 2**20 for each in re.findall(r" CPU_IDs=\S+ Mem=(\d+)", done.stdout)]
