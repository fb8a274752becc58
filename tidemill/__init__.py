"""Tidemill runs Python functions on a pool of workers that grows and shrinks with the work."""

import importlib
import os
import sys
from typing import TYPE_CHECKING, Any

from tidemill.runtime.imports import when_imported as _when_imported
from tidemill.runtime.patches import Patch as _Patch
from tidemill.runtime.stand_in import VARIABLE as _STAND_IN

__version__ = "0.1.0"

if TYPE_CHECKING:
    from builtins import TimeoutError

    from tidemill import config
    from tidemill.campaign.handle import Campaign
    from tidemill.client.actors import Actor, ActorFuture, BaseActorFuture
    from tidemill.client.blocks import span, sync
    from tidemill.client.client import Client, default_client
    from tidemill.client.coordination.locks import Lock, MultiLock, Semaphore
    from tidemill.client.coordination.values import Event, Queue, Variable
    from tidemill.client.current import get_client
    from tidemill.client.display.progress import progress
    from tidemill.client.future import Future
    from tidemill.client.futures.completion import as_completed, fire_and_forget, futures_of, wait
    from tidemill.client.in_tasks import local_client, rejoin, secede, warn, worker_client
    from tidemill.client.in_tasks import print as print
    from tidemill.client.reports import get_task_stream, performance_report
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
    from tidemill.cluster.nanny import Nanny
    from tidemill.cluster.spec import SpecCluster
    from tidemill.cluster.ssh.cluster import SSHCluster
    from tidemill.model.commands import CommandFailed, CommandResult
    from tidemill.model.errors import (
        CancelledError,
        KilledWorker,
        Reschedule,
        StagingError,
        Unschedulable,
    )
    from tidemill.model.files import File
    from tidemill.model.status import Status
    from tidemill.protocol.wire.security import Security
    from tidemill.scheduler.driver.plugins import SchedulerPlugin
    from tidemill.scheduler.server import Scheduler
    from tidemill.worker.nodes.inprocess import Worker
    from tidemill.worker.task.context import get_worker
    from tidemill.worker.task.setup.installers import (
        CondaInstall,
        Environ,
        InstallPlugin,
        PipInstall,
    )
    from tidemill.worker.task.setup.plugins import NannyPlugin, WorkerPlugin
    from tidemill.worker.task.setup.upload_plugins import UploadDirectory, UploadFile

# It lacks ``print``, so that ``import *`` leaves the built-in alone.
__all__ = [
    "Actor",
    "ActorFuture",
    "Adaptive",
    "BaseActorFuture",
    "BatchCluster",
    "Campaign",
    "CancelledError",
    "Client",
    "Cluster",
    "CommandFailed",
    "CommandResult",
    "CondaInstall",
    "EndCause",
    "Environ",
    "Event",
    "File",
    "FluxCluster",
    "Future",
    "HTCondorCluster",
    "InstallPlugin",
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
    "MultiLock",
    "Nanny",
    "NannyPlugin",
    "PBSCluster",
    "PipInstall",
    "Queue",
    "Reschedule",
    "SGECluster",
    "SLURMCluster",
    "SSHCluster",
    "Scheduler",
    "SchedulerPlugin",
    "Security",
    "Semaphore",
    "SlurmCluster",
    "SpecCluster",
    "StagingError",
    "Status",
    "TimeoutError",
    "Unschedulable",
    "UploadDirectory",
    "UploadFile",
    "Variable",
    "Worker",
    "WorkerPlugin",
    "as_completed",
    "config",
    "default_client",
    "fire_and_forget",
    "futures_of",
    "get_client",
    "get_task_stream",
    "get_worker",
    "local_client",
    "performance_report",
    "progress",
    "rejoin",
    "secede",
    "span",
    "sync",
    "wait",
    "warn",
    "worker_client",
]

# Names are imported on first use, so that a worker's process loads only what it needs.
_HOMES = {
    "Actor": ".client.actors",
    "ActorFuture": ".client.actors",
    "Adaptive": ".cluster.controller",
    "BaseActorFuture": ".client.actors",
    "BatchCluster": ".cluster.batch.cluster",
    "Campaign": ".campaign.handle",
    "CancelledError": ".model.errors",
    "Client": ".client.client",
    "Cluster": ".cluster.base",
    "CommandFailed": ".model.commands",
    "CommandResult": ".model.commands",
    "CondaInstall": ".worker.task.setup.installers",
    "EndCause": ".cluster.core.job_status",
    "Environ": ".worker.task.setup.installers",
    "Event": ".client.coordination.values",
    "File": ".model.files",
    "FluxCluster": ".cluster.batch.systems",
    "Future": ".client.future",
    "HTCondorCluster": ".cluster.batch.systems",
    "InstallPlugin": ".worker.task.setup.installers",
    "JobBackend": ".cluster.backends.interface",
    "JobDeferred": ".cluster.core.job_status",
    "JobPhase": ".cluster.core.job_status",
    "JobRefused": ".cluster.core.job_status",
    "JobRequest": ".cluster.backends.interface",
    "JobStatus": ".cluster.core.job_status",
    "KilledWorker": ".model.errors",
    "LSFCluster": ".cluster.batch.systems",
    "LocalCluster": ".cluster.local",
    "Lock": ".client.coordination.locks",
    "MultiLock": ".client.coordination.locks",
    "Nanny": ".cluster.nanny",
    "NannyPlugin": ".worker.task.setup.plugins",
    "PBSCluster": ".cluster.batch.systems",
    "PipInstall": ".worker.task.setup.installers",
    "Queue": ".client.coordination.values",
    "Reschedule": ".model.errors",
    "SGECluster": ".cluster.batch.systems",
    "SLURMCluster": ".cluster.batch.slurm",
    "SSHCluster": ".cluster.ssh.cluster",
    "Scheduler": ".scheduler.server",
    "SchedulerPlugin": ".scheduler.driver.plugins",
    "Security": ".protocol.wire.security",
    "Semaphore": ".client.coordination.locks",
    "SlurmCluster": ".cluster.batch.slurm",
    "SpecCluster": ".cluster.spec",
    "StagingError": ".model.errors",
    "Status": ".model.status",
    "TimeoutError": "builtins",
    "Unschedulable": ".model.errors",
    "UploadDirectory": ".worker.task.setup.upload_plugins",
    "UploadFile": ".worker.task.setup.upload_plugins",
    "Variable": ".client.coordination.values",
    "Worker": ".worker.nodes.inprocess",
    "WorkerPlugin": ".worker.task.setup.plugins",
    "as_completed": ".client.futures.completion",
    "default_client": ".client.client",
    "fire_and_forget": ".client.futures.completion",
    "futures_of": ".client.futures.completion",
    "get_client": ".client.current",
    "get_task_stream": ".client.reports",
    "get_worker": ".worker.task.context",
    "local_client": ".client.in_tasks",
    "performance_report": ".client.reports",
    "print": ".client.in_tasks",
    "progress": ".client.display.progress",
    "rejoin": ".client.in_tasks",
    "secede": ".client.in_tasks",
    "span": ".client.blocks",
    "sync": ".client.blocks",
    "wait": ".client.futures.completion",
    "warn": ".client.in_tasks",
    "worker_client": ".client.in_tasks",
}

# Stored pickles name public objects by the modules that they had when they were released.
_FORMER_HOMES = (
    "adaptive.controller",
    "client.completion",
    "client.lock",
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
        if name in ("compat", "config"):
            return importlib.import_module(f".{name}", __name__)
        if name not in _HOMES:
            _refuse_if_dasks(name, sys._getframe(1).f_code.co_name == "_handle_fromlist")
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        value = globals()[name] = getattr(importlib.import_module(_HOMES[name], __name__), name)
        return value


def _refuse_if_dasks(name: str, is_imported: bool) -> None:
    """``from tidemill import`` would replace an ``AttributeError`` with words of its own."""
    from tidemill.model import absent

    if advice := absent.NAMES.get(name) or absent.OF_JOBQUEUE.get(name):
        raise (ImportError if is_imported else absent.Absent)(absent.absence(name, advice))


def __dir__() -> list[str]:
    return [*__all__, "__version__", "print"]


_when_imported("joblib", lambda: importlib.import_module(".integrations.joblib", __name__))
if os.environ.get(_STAND_IN):
    importlib.import_module(".compat", __name__).install()
