"""What a machine is like. It runs in a task, and in the doctor's own process for comparison."""

import os
import platform
import shutil
import socket
import sys
from importlib import metadata, util
from typing import Any, NamedTuple

import psutil

from tidemill.protocol.storage.in_memory import is_in_memory
from tidemill.runtime.devices import visible_devices
from tidemill.worker.task.context import get_worker

_DEVICE_FILES = ("/dev/nvidia0", "/dev/kfd", "/dev/dri/renderD128")


class Software(NamedTuple):
    python: str
    version: str
    packages: dict[str, str]


class Node(NamedTuple):
    host: str
    scheduler: str  # The address at which it reaches the scheduler.
    software: Software
    sees_folder: bool  # The one in which the doctor was started.
    scratch: str
    scratch_free: int
    scratch_kind: str  # "memory", or the type of its file system.
    devices: tuple[str, ...]
    has_device_files: bool
    mpiexec: str
    has_mpi4py: bool


def software() -> Software:
    # The first of a name is the one that is imported.
    found = reversed([(each.name, each.version) for each in metadata.distributions() if each.name])
    packages = {name.lower().replace("_", "-"): version for name, version in found}
    return Software(sys.executable, platform.python_version(), packages)


def node(folder: str) -> Node:
    worker = get_worker()
    scratch = os.path.dirname(worker.local_directory)
    return Node(
        host=socket.gethostname(),
        scheduler=worker._scheduler_address,
        software=software(),
        sees_folder=os.path.isdir(folder),
        scratch=scratch,
        scratch_free=shutil.disk_usage(scratch).free,
        scratch_kind="memory" if is_in_memory(scratch) else _file_system_of(scratch),
        # As the job began, since a worker that hands devices out hides them from itself.
        devices=visible_devices(psutil.Process().environ()),
        has_device_files=any(map(os.path.exists, _DEVICE_FILES)),
        mpiexec=shutil.which("mpiexec") or shutil.which("mpirun") or "",
        has_mpi4py=util.find_spec("mpi4py") is not None,
    )


def mpi_world(comm: Any) -> tuple[int, str]:
    from mpi4py import MPI

    name, version = MPI.get_vendor()
    return comm.allreduce(1), f"{name} {'.'.join(map(str, version))}"


def _file_system_of(folder: str) -> str:
    path = os.path.realpath(folder) + os.sep
    mounts = psutil.disk_partitions(all=True)
    above = [each for each in mounts if path.startswith(each.mountpoint.rstrip(os.sep) + os.sep)]
    return max(reversed(above), key=lambda each: len(each.mountpoint)).fstype if above else ""
