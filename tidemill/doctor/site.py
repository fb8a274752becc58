"""Which batch system a site has, and the small job to ask it for."""

import os
import shutil
from collections.abc import Mapping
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
from tidemill.cluster.options.sources import Options
from tidemill.cluster.options.values import count
from tidemill.config.settings import Settings
from tidemill.config.units import parse_size

_CORES = 2  # Enough for two ranks of MPI.
_MEMORY = 2 * 10**9
_WALLTIME = "10 minutes"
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


def find_system(settings: Settings) -> str:
    """Of those whose commands are here, the first that has settings, or else the first.

    Slurm comes first, since it has stand-ins for the commands of PBS and LSF.
    """
    present = [name for name, system in SYSTEMS.items() if shutil.which(system.sign)]
    if not present:
        commands = ", ".join(system.sign for system in SYSTEMS.values())
        raise ValueError(
            f"No batch system was found: none of {commands} is on the PATH. Run this on a login "
            "node, after loading the batch system's module if your site has one."
        )
    if os.environ.get("FLUX_URI") and "flux" in present:  # It may run within another's job.
        return "flux"
    return next((name for name in present if sources_of(settings, name)), present[0])


def sources_of(settings: Settings, section: str) -> list[str]:
    """The files and variables that set something for the jobs."""
    try:
        entries = [e for e in settings.entries(f"jobqueue.{section}") if e.value is not None]
    except KeyError:
        return []
    return list(dict.fromkeys(entry.origin.partition(", line ")[0] for entry in entries))


def small_job(options: Options, system: str, given: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments that shrink the job in the settings. What the user has ``given`` holds."""
    usual = 1 if system == "sge" else _CORES  # There each site has its own way to ask for more.
    cores = options.peek("cores", count, usual)
    memory = options.peek("memory", parse_size, _MEMORY)
    small = {"cores": min(cores, _CORES), "processes": 1, "nodes": 1, "walltime": _WALLTIME}
    small["memory"] = min(memory, max(_MEMORY, memory * _CORES // cores)) or _MEMORY
    return {**small, "death_timeout": _CONNECT_SECONDS, **given}


def full_job(options: Options, given: Mapping[str, Any]) -> dict[str, Any]:
    sizes = {"cores": options.peek("cores", count, 1), "memory": options.peek("memory", str)}
    return {**sizes, "memory": sizes["memory"] or _MEMORY, **given}
