"""Which batch system a site has, and the small job to ask it for."""

import os
import shutil
from collections.abc import Mapping
from datetime import timedelta
from typing import Any, NamedTuple

from tidemill.cluster.batch.commands import CommandCluster
from tidemill.cluster.batch.slurm import SlurmCluster
from tidemill.cluster.batch.systems import (
    FluxCluster,
    HTCondorCluster,
    LSFCluster,
    PBSCluster,
    SGECluster,
)
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.sources import Options
from tidemill.cluster.options.values import count
from tidemill.config.settings import Settings

_CORES = 2  # Enough for two ranks of MPI.
_MEMORY = 2 * 10**9
_WALLTIME = timedelta(minutes=10)
_SIZES_OF_LSF = {"ncpus": "cores", "mem": "memory"}
_CONNECT_SECONDS = 30


class System(NamedTuple):
    cls: type[CommandCluster]
    sign: str  # A command that only this system has.
    gpu_directive: str


SYSTEMS = {
    "slurm": System(SlurmCluster, "sbatch", "--gpus-per-node=1"),
    "pbs": System(PBSCluster, "pbsnodes", "ngpus=1 in resource-spec, or your site's option,"),
    "lsf": System(LSFCluster, "bsub", "-gpu num=1"),
    "sge": System(SGECluster, "qconf", "-l gpu=1, or your site's name for it,"),
    "htcondor": System(HTCondorCluster, "condor_submit", "request_gpus: 1"),
    "flux": System(FluxCluster, "flux", "--gpus-per-slot=1"),
}


def systems_here(settings: Settings) -> list[str]:
    """Those whose commands are on the PATH, the likeliest first.

    That is one that has settings, or else Slurm, which has stand-ins for PBS's and LSF's commands.
    """
    present = [name for name, system in SYSTEMS.items() if shutil.which(system.sign)]
    in_flux = bool(os.environ.get("FLUX_URI"))  # It may run within another's job.
    return sorted(
        present, key=lambda n: (not (in_flux and n == "flux"), not sources_of(settings, n))
    )


def no_system() -> ValueError:
    commands = ", ".join(system.sign for system in SYSTEMS.values())
    return ValueError(
        f"No batch system was found: none of {commands} is on the PATH. Run this on a login "
        "node, after loading the batch system's module if your site has one."
    )


def sources_of(settings: Settings, section: str) -> list[str]:
    """The files and variables that set something for the jobs."""
    try:
        entries = [e for e in settings.entries(f"jobqueue.{section}") if e.value is not None]
    except KeyError:
        return []
    return list(dict.fromkeys(entry.origin.partition(", line ")[0] for entry in entries))


def usual_job(options: Options, system: str) -> dict[str, Any]:
    """What the settings lack for a job."""
    cores = 1 if system == "sge" else _CORES  # There each site has its own way to ask for more.
    return {
        "cores": options.peek("cores", count, cores),
        "memory": options.peek("memory", str, _MEMORY),
    }


def shrunk(usual: Request, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that make it a small job, as far as arguments can."""
    cores = given.get("cores", min(usual.cores, _CORES))
    share = min(usual.memory, max(_MEMORY, usual.memory * cores // usual.cores)) or _MEMORY
    memory = given.get("memory", share)
    small = {"cores": cores, "job_cpu": cores, "memory": memory, "job_mem": ""}
    small |= {name: small[like] for name, like in _SIZES_OF_LSF.items() if usual.own.get(name)}
    small |= {"walltime": _WALLTIME} if usual.expected.seconds > _WALLTIME.total_seconds() else {}
    return {**small, "processes": 1, "nodes": 1, "death_timeout": _CONNECT_SECONDS}
