"""Which launcher suits a program, and how it is called."""

import functools
import os
import re
import shlex
import shutil
import subprocess
from collections.abc import Mapping
from typing import NamedTuple

from tidemill.protocol.messages import Grant

_ASK_SECONDS = 30
_PLUGINS = {"openmpi": "pmix", "mpich": "pmi2"}
# What the step that runs this worker has set for itself, which a new step must not inherit.
_OF_OUR_STEP = re.compile(
    r"SLURM_(?!CONF|JOB_?ID|JOB_NODELIST|JOB_NUM_NODES|CLUSTER|JWT|MPI_TYPE|NETWORK)|SRUN_CPUS|PMIX?_(?!MCA)|OMPI_COMM"
)


class MpiLauncher(NamedTuple):
    argv: list[str]
    env: dict[str, str]


def family_of(program: str, directory: str, env: Mapping[str, str]) -> str:
    """ "openmpi" or "mpich" if the program is linked to one of them, and else nothing."""
    path = (
        os.path.join(directory, program)
        if "/" in program
        else shutil.which(program, path=env.get("PATH"))
    )
    if not path or not os.path.isfile(path) or not shutil.which("ldd"):
        return ""
    libraries = _output_of("ldd", path, changed=os.path.getmtime(path))
    if re.search(r"libmpi\.so\.[2-9]\d|libopen-pal", libraries):
        return "openmpi"
    # MPICH can be built to speak PMIx, and then works with any launcher.
    return (
        "mpich"
        if re.search(r"libmpich|libmpi\.so\.12", libraries) and "libpmix" not in libraries
        else ""
    )


def choose(
    choice: str, grant: Grant, family: str, env: Mapping[str, str], hostfile: str
) -> MpiLauncher:
    """``choice`` is "auto", "srun", or the command of an mpiexec, each perhaps with options."""
    words, env = shlex.split(choice), {k: v for k, v in env.items() if not _OF_OUR_STEP.match(k)}
    mpiexec = _find_mpiexec(family, env)
    if words == ["auto"]:
        use_srun = "SLURM_JOB_ID" in env and (len(grant.shares) > 1 or not mpiexec)
        if not use_srun and not mpiexec:
            raise RuntimeError(
                "An MPI task needs mpiexec, and the worker found none on its PATH. Install MPI, "
                "load its module in job_script_prologue, or set worker.mpi-launcher."
            )
        words = ["srun" if use_srun else mpiexec]
    if os.path.basename(words[0]) == "srun":
        return _srun(words, grant, family or _family_of_mpiexec(mpiexec), env, hostfile)
    return _mpiexec(words, grant, env)


def _srun(
    words: list[str], grant: Grant, family: str, env: dict[str, str], hostfile: str
) -> MpiLauncher:
    with open(hostfile, "w") as file:
        file.writelines(f"{share.host}\n" * share.ranks for share in grant.shares)
    # The pilot's own step holds the whole job, and Tidemill has shared that out already.
    options = ["--overlap", "--whole", "--mem=0", "--cpu-bind=none", "--kill-on-bad-exit=1"]
    options += ["--distribution=arbitrary", f"--ntasks={grant.ranks}", "--export=ALL"]
    is_chosen = "SLURM_MPI_TYPE" in env or any(word.startswith("--mpi") for word in words)
    if not is_chosen and (plugin := _PLUGINS.get(family, "pmix")) in _output_of(
        words[0], "--mpi=list"
    ):
        options.append(f"--mpi={plugin}")
    return MpiLauncher([words[0], *options, *words[1:]], {**env, "SLURM_HOSTFILE": hostfile})


def _mpiexec(words: list[str], grant: Grant, env: dict[str, str]) -> MpiLauncher:
    family, options = _family_of_mpiexec(words[0]), ["-n", str(grant.ranks)]
    if len(grant.shares) > 1:
        hosts = ",".join(f"{share.host}:{share.ranks}" for share in grant.shares)
        options += ["--host" if family == "openmpi" else "-hosts", hosts]
        slurm = {
            k: v
            for k, v in os.environ.items()
            if re.match(r"SLURM_(NODELIST|TASKS_PER|JOB_CPUS)", k)
        }
        env = {**env, **slurm, "SLURM_OVERLAP": "1", "SLURM_WHOLE": "1", "SLURM_MEM_PER_NODE": "0"}
    else:  # It would take the whole job for its own.
        env = {name: value for name, value in env.items() if not name.startswith("SLURM_")}
    if family == "openmpi":
        options += ["--bind-to", "none", "--oversubscribe"]
        options += ["--allow-run-as-root"] * (os.geteuid() == 0)
    return MpiLauncher([words[0], *options, *words[1:]], env)


def _find_mpiexec(family: str, env: Mapping[str, str]) -> str:
    names = ["mpiexec", "mpirun", *([f"mpiexec.{family}"] if family else [])]
    found = [path for name in names if (path := shutil.which(name, path=env.get("PATH")))]
    suitable = (path for path in found if not family or _family_of_mpiexec(path) in (family, ""))
    return next(suitable, found[0] if found else "")


def _family_of_mpiexec(path: str) -> str:
    version = _output_of(path, "--version") if path else ""
    if re.search(r"Open ?MPI|OpenRTE|open-mpi", version):
        return "openmpi"
    return "mpich" if re.search(r"HYDRA|MPICH|Intel", version) else ""


@functools.lru_cache(maxsize=256)
def _output_of(*command: str, changed: float = 0.0) -> str:
    try:
        done = subprocess.run(
            command,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            errors="replace",
            timeout=_ASK_SECONDS,
        )
    except (OSError, subprocess.TimeoutExpired):
        return ""
    return done.stdout + done.stderr
