"""Starting ranks with an MPI library's own launcher."""

import os
import re
import shutil
from collections.abc import Mapping

from tidemill.protocol.messages import Grant
from tidemill.worker.programs.mpi import libraries
from tidemill.worker.programs.mpi.asking import output_of
from tidemill.worker.programs.mpi.libraries import Library

# By these a launcher finds a batch system. It would then take the whole job for its own, and ask
# that system to start the ranks.
_LEADS_TO_THE_JOB = re.compile(
    r"SLURM_|PBS_(ENVIRONMENT|NODEFILE)$|PE_HOSTFILE$|COBALT_NODEFILE$|LOADL_HOSTFILE$"
    r"|LSB_(JOBID|\w*HOSTS|\w*HOSTFILE|DJOB_RANKFILE)$"
    r"|(I_MPI_)?HYDRA_(BOOTSTRAP|LAUNCHER|RMK|HOST_FILE)"
    r"|(OMPI|PRTE)_MCA_(plm|ras|(orte|prte)_default_hostfile)"
)
# With these a rank would look for its world in the batch system, and not in its launcher.
_LEADS_PAST_THE_LAUNCHER = re.compile(
    r"I_MPI_PMI(_LIBRARY)?$|FLUX_(JOB_ID|PMI_LIBRARY_PATH)$|OMPI_MCA_(pmix|schizo)=flux$"
)
_OF_THE_ALLOCATION = re.compile(r"SLURM_(NODELIST|TASKS_PER|JOB_CPUS)")
# Open MPI passes on only the variables that it is told to. These belong to one node.
_OF_THIS_NODE = re.compile(r"SLURM_|PBS_|LS[BF]?_|FLUX_|OMPI_|PRTE_|PMIX_|(HOSTNAME|TMPDIR|PWD|_)$")


def find(library: Library, env: Mapping[str, str]) -> str:
    """The first that suits the library, or else the first."""
    names = ["mpiexec", "mpirun", *([f"mpiexec.{library.family}"] if library.family else [])]
    found = [path for name in names if (path := shutil.which(name, path=env.get("PATH")))]
    return next((path for path in found if suits(path, library)), found[0] if found else "")


def suits(path: str, library: Library) -> bool:
    return not library.family or library_of(path).family in (library.family, "")


def library_of(path: str) -> Library:
    version = output_of(path, "--version") if path else ""
    if re.search(r"Open ?MPI|OpenRTE|open-mpi", version):
        return libraries.OPEN_MPI
    return libraries.MPICH if re.search(r"HYDRA|MPICH|Intel", version) else libraries.UNKNOWN


def command(
    words: list[str], grant: Grant, env: Mapping[str, str]
) -> tuple[list[str], dict[str, str]]:
    mpiexec, *own = words
    is_open_mpi = library_of(mpiexec) == libraries.OPEN_MPI
    options = ["-n", str(grant.ranks)]
    env = {
        name: value
        for name, value in env.items()
        if not any(map(_LEADS_PAST_THE_LAUNCHER.match, (name, f"{name}={value}")))
    }
    if _is_pals(mpiexec, env):
        options += _options_for_pals(grant)
    elif len(grant.shares) > 1:
        hosts = ",".join(f"{share.host}:{share.ranks}" for share in grant.shares)
        options += ["--host" if is_open_mpi else "-hosts", hosts]
        if "SLURM_JOB_ID" in env:
            env.update({k: v for k, v in os.environ.items() if _OF_THE_ALLOCATION.match(k)})
            env.update(SLURM_OVERLAP="1", SLURM_WHOLE="1", SLURM_MEM_PER_NODE="0")
        elif is_open_mpi:
            names = (name for name in env if name.isidentifier() and not _OF_THIS_NODE.match(name))
            options += [word for name in names for word in ("-x", name)]
    else:
        env = {name: value for name, value in env.items() if not _LEADS_TO_THE_JOB.match(name)}
    if is_open_mpi:
        options += ["--bind-to", "none", "--oversubscribe"]
        options += ["--allow-run-as-root"] * (os.geteuid() == 0)
    return [mpiexec, *options, *own], env


def _is_pals(mpiexec: str, env: Mapping[str, str]) -> bool:
    """Cray's launcher for PBS, which can start nothing without the job."""
    return "/pals/" in os.path.realpath(shutil.which(mpiexec, path=env.get("PATH")) or mpiexec)


def _options_for_pals(grant: Grant) -> list[str]:
    *full, last = counts = [share.ranks for share in grant.shares]
    if len(set(full)) > 1 or last > counts[0]:
        raise RuntimeError(
            f"Cray's mpiexec starts the same number of ranks on each node, but the nodes had room "
            f"for {counts}. Ask for ranks that fill whole nodes, or that fit in one."
        )
    hosts = ",".join(share.host for share in grant.shares)
    return ["--hosts", hosts, "--ppn", str(counts[0]), "--cpu-bind", "none"]
