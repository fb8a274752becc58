"""Tidemill runs Python functions on a pool of workers that grows and shrinks with the work."""

import importlib
import sys
from typing import TYPE_CHECKING, Any

from tidemill.runtime.imports import when_imported as _when_imported
from tidemill.runtime.patches import Patch as _Patch

__version__ = "0.1.0"

if TYPE_CHECKING:
    from builtins import TimeoutError

    from tidemill import config
    from tidemill.client.client import Client
    from tidemill.client.current import get_client
    from tidemill.client.display.progress import progress
    from tidemill.client.future import Future
    from tidemill.client.futures.completion import as_completed, fire_and_forget, wait
    from tidemill.client.lock import Lock
    from tidemill.cluster.backends.interface import JobBackend, JobRequest
    from tidemill.cluster.base import Cluster
    from tidemill.cluster.batch.cluster import BatchCluster
    from tidemill.cluster.batch.slurm import SLURMCluster, SlurmCluster
    from tidemill.cluster.batch.systems import (
        FluxCluster,
        HTCondorCluster,
        LSFCluster,
        PBSCluster,
        SGECluster,
    )
    from tidemill.cluster.controller import Adaptive
    from tidemill.cluster.core.job_status import (
        EndCause,
        JobDeferred,
        JobPhase,
        JobRefused,
        JobStatus,
    )
    from tidemill.cluster.local import LocalCluster
    from tidemill.cluster.spec import SpecCluster
    from tidemill.cluster.ssh.cluster import SSHCluster
    from tidemill.model.commands import CommandFailed, CommandResult
    from tidemill.model.errors import CancelledError, KilledWorker, StagingError, Unschedulable
    from tidemill.model.files import File
    from tidemill.model.status import Status
    from tidemill.scheduler.server import Scheduler
    from tidemill.worker.nodes.inprocess import Worker
    from tidemill.worker.task.context import get_worker
    from tidemill.worker.task.setup.plugins import WorkerPlugin

__all__ = [
    "Adaptive",
    "BatchCluster",
    "CancelledError",
    "Client",
    "Cluster",
    "CommandFailed",
    "CommandResult",
    "EndCause",
    "File",
    "FluxCluster",
    "Future",
    "HTCondorCluster",
    "JobBackend",
    "JobDeferred",
    "JobPhase",
    "JobRefused",
    "JobRequest",
    "JobStatus",
    "KilledWorker",
    "LSFCluster",
    "LocalCluster",
    "Lock",
    "PBSCluster",
    "SGECluster",
    "SLURMCluster",
    "SSHCluster",
    "Scheduler",
    "SlurmCluster",
    "SpecCluster",
    "StagingError",
    "Status",
    "TimeoutError",
    "Unschedulable",
    "Worker",
    "WorkerPlugin",
    "as_completed",
    "config",
    "fire_and_forget",
    "get_client",
    "get_worker",
    "progress",
    "wait",
]

# Names are imported on first use, so that a worker's process loads only what it needs.
_HOMES = {
    "Adaptive": ".cluster.controller",
    "BatchCluster": ".cluster.batch.cluster",
    "CancelledError": ".model.errors",
    "Client": ".client.client",
    "Cluster": ".cluster.base",
    "CommandFailed": ".model.commands",
    "CommandResult": ".model.commands",
    "EndCause": ".cluster.core.job_status",
    "File": ".model.files",
    "FluxCluster": ".cluster.batch.systems",
    "Future": ".client.future",
    "HTCondorCluster": ".cluster.batch.systems",
    "JobBackend": ".cluster.backends.interface",
    "JobDeferred": ".cluster.core.job_status",
    "JobPhase": ".cluster.core.job_status",
    "JobRefused": ".cluster.core.job_status",
    "JobRequest": ".cluster.backends.interface",
    "JobStatus": ".cluster.core.job_status",
    "KilledWorker": ".model.errors",
    "LSFCluster": ".cluster.batch.systems",
    "LocalCluster": ".cluster.local",
    "Lock": ".client.lock",
    "PBSCluster": ".cluster.batch.systems",
    "SGECluster": ".cluster.batch.systems",
    "SLURMCluster": ".cluster.batch.slurm",
    "SSHCluster": ".cluster.ssh.cluster",
    "Scheduler": ".scheduler.server",
    "SlurmCluster": ".cluster.batch.slurm",
    "SpecCluster": ".cluster.spec",
    "StagingError": ".model.errors",
    "Status": ".model.status",
    "TimeoutError": "builtins",
    "Unschedulable": ".model.errors",
    "Worker": ".worker.nodes.inprocess",
    "WorkerPlugin": ".worker.task.setup.plugins",
    "as_completed": ".client.futures.completion",
    "fire_and_forget": ".client.futures.completion",
    "get_client": ".client.current",
    "get_worker": ".worker.task.context",
    "progress": ".client.display.progress",
    "wait": ".client.futures.completion",
}

# Stored pickles name public objects by the modules that they had when they were released.
_FORMER_HOMES = (
    "adaptive.controller",
    "client.completion",
    "client.progress",
    "cluster.batch.psij",
    "worker.context",
    "worker.inprocess",
    "worker.plugins",
)
_Patch("sys:modules").current.update(
    {f"{__name__}.{home}": sys.modules[__name__] for home in _FORMER_HOMES}
)


if not TYPE_CHECKING:  # A type checker would take any misspelt name for one of these.

    def __getattr__(name: str) -> Any:
        if name == "config":
            return importlib.import_module(".config", __name__)
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_HOMES[name], __name__), name)
        return value


def __dir__() -> list[str]:
    return [*__all__, "__version__"]


_when_imported("joblib", lambda: importlib.import_module(".integrations.joblib", __name__))
