"""Which launcher suits a program and its job."""

import os
import re
import shlex
import shutil
from collections.abc import Mapping
from typing import NamedTuple

from tidemill.protocol.messages import Grant
from tidemill.worker.programs.mpi import container, libraries, mpiexec, srun
from tidemill.worker.programs.mpi.libraries import Library

# What the step that runs this worker has set for itself, which a new step must not inherit. The
# site's settings for MPI begin alike, and stay.
_OF_OUR_STEP = re.compile(
    r"SLURM_(?!CONF|JOB_?ID|JOB_NODELIST|JOB_NUM_NODES|CLUSTER|JWT|MPI_TYPE|NETWORK"
    r"|PMIX_(DIRECT|FENCE|TIMEOUT|TMPDIR))|SRUN_CPUS|OMPI_COMM|PMIX_(?!MCA|INSTALL_PREFIX)"
    r"|PMI_(FD|ID|JOBID|RANK|SIZE|LOCAL_|UNIVERSE|SPAWNED|KVS|(CONTROL_)?PORT|SHARED_SECRET)"
    r"|PALS_(LOCAL_)?RANKID|ALPS_APP_PE"
)
# Each would pin every task's ranks to the node's first cores. The ranks pin themselves instead.
_NO_PINNING = {"I_MPI_PIN": "off", "MV2_ENABLE_AFFINITY": "0", "MVP_ENABLE_AFFINITY": "0"}
# The jobs in which mpiexec finds a way of its own to the other nodes.
_KNOWN_TO_MPIEXEC = ("PBS_NODEFILE", "LSB_MCPU_HOSTS", "PE_HOSTFILE")


class MpiLauncher(NamedTuple):
    argv: list[str]
    env: dict[str, str]
    is_srun: bool


def choose(
    choice: str, grant: Grant, library: Library, env: Mapping[str, str], hostfile: str
) -> MpiLauncher:
    """``choice`` is "auto", "srun", or the command of an mpiexec, each perhaps with options."""
    env = {**{k: v for k, v in env.items() if not _OF_OUR_STEP.match(k)}, **_NO_PINNING}
    env.pop("HYDRA_BINDING", None)
    words, found = shlex.split(choice), mpiexec.find(library, env)
    if words == ["auto"]:
        words = [_automatic(grant, library, found, env)]
    if os.path.basename(words[0]) != "srun":
        return MpiLauncher(*mpiexec.command(words, grant, env), is_srun=False)
    if not shutil.which(words[0], path=env.get("PATH")):
        raise _unreachable(f"the worker found no {words[0]}", "Put it on the worker's PATH")
    likely = mpiexec.library_of(found)
    return MpiLauncher(*srun.command(words, grant, library, likely, env, hostfile), is_srun=True)


def _automatic(grant: Grant, library: Library, found: str, env: Mapping[str, str]) -> str:
    spans_nodes = len(grant.shares) > 1
    # A Flux instance may itself run in a Slurm job, whose nodes are then not ours to use.
    if "SLURM_JOB_ID" in env and "FLUX_JOB_ID" not in env:
        is_suitable = found and library != libraries.CRAY and mpiexec.suits(found, library)
        has_srun = shutil.which("srun", path=env.get("PATH"))
        if spans_nodes or (has_srun and not is_suitable):
            return "srun"
    if spans_nodes and not any(name in env for name in _KNOWN_TO_MPIEXEC):
        raise _unreachable(
            "the worker sees no job of Slurm, PBS, LSF or Grid Engine to start them through",
            "Set worker.mpi-launcher to an mpiexec that can reach the other nodes",
        )
    if not found:
        raise RuntimeError(
            "An MPI task needs mpiexec, and the worker found none on its PATH. Install MPI, "
            "load its module in job_script_prologue, or set worker.mpi-launcher."
        )
    return found


def _unreachable(cause: str, fix: str) -> RuntimeError:
    text = f"The task's ranks cannot be started, because {cause}. {fix}."
    if wrapper := container.wrapper():
        text += (
            f" If python={wrapper!r} is a container, it must keep the job's variables and hold the "
            "batch system's commands, such as srun: bind them into it, with their libraries, "
            "settings and sockets."
        )
    return RuntimeError(f"{text} Ranks that fit on one node need only mpiexec.")
