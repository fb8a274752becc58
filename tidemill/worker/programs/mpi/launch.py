"""Running a program on the ranks and cores of its grant."""

import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from typing import Any, BinaryIO

from tidemill.protocol.messages import Grant
from tidemill.protocol.storage.filesystem import remove
from tidemill.runtime import devices
from tidemill.runtime.devices import is_denied_devices
from tidemill.worker.programs import workspace
from tidemill.worker.programs.children import Ended, run_child
from tidemill.worker.programs.mpi import container, launchers, libraries, rank, srun
from tidemill.worker.task.context import get_worker

PREFIX_VARIABLES = (
    "TIDEMILL_MPIEXEC",
    "PARSL_MPI_PREFIX",
    "PARSL_MPIEXEC_PREFIX",
    "PARSL_SRUN_PREFIX",
)
_JOB_IDS = ("SLURM_JOB_ID", "LSB_JOBID")  # Hidden from a launcher, but of use to a program.
_INTEL_IS_ALONE = b"PMI server not found"  # Its ranks say so, and go on.


def run(
    grant: Grant,
    line: str | Sequence[Any],
    argv: Sequence[str],
    directory: str,
    env: dict[str, str],
    stdout: BinaryIO | None,
    stderr: BinaryIO | None,
    library: libraries.Library | None = None,
) -> Ended:
    """A line that names one of the prefix variables runs once, and launches its ranks by that."""
    own_path = env.get("PATH", os.defpath)
    shielded = [rank.SHIELD + word for word in (os.path.abspath(directory), own_path, *argv)]
    if not grant.ranks:
        return run_child([*_as_rank(grant, env), *shielded], directory, env, stdout, stderr)
    uses_prefix = isinstance(line, str) and any(name in line for name in PREFIX_VARIABLES)
    library = library or libraries.of_program(_program_in(line, argv), directory, env)
    lent_path = _path_to_lend(env)
    scratch = workspace.new_directory(get_worker(), None)
    try:
        choice, hostfile = get_worker()._mpi_launcher, os.path.join(scratch, "hosts")
        with workspace.writing_in(scratch):
            launcher = launchers.choose(
                choice, grant, library, {**env, "PATH": own_path + lent_path}, hostfile
            )
        variables = libraries.rank_variables(library, launcher.is_srun)
        may_leave = launcher.is_srun or len(grant.shares) > 1
        restored = (*_JOB_IDS, srun.JOB_NODES) if launcher.is_srun else _JOB_IDS
        prefix = [*launcher.argv, *_as_rank(grant, env, variables, may_leave, restored)]
        if uses_prefix:
            script = os.path.join(scratch, "mpiexec")
            with workspace.writing_in(scratch):
                _write_script(script, prefix, lent_path, env, launcher.env)
            env = {**env, **dict.fromkeys(PREFIX_VARIABLES, script)}
            ended = run_child(argv, directory, env, stdout, stderr)
        else:
            ended = run_child([*prefix, *shielded], directory, launcher.env, stdout, stderr)
    finally:
        remove(scratch)
    is_alone = grant.ranks > 1 and (ended.stdout + ended.stderr).count(_INTEL_IS_ALONE) > 1
    if (
        ended.returncode == rank.NO_WORLD
        or rank.NO_WORLD_TEXT.encode() in ended.stderr
        or (is_alone and not uses_prefix)  # The rest of such a line may run serial programs.
    ):
        raise separate_worlds(grant.ranks, launcher.argv[0])
    return ended


def separate_worlds(ranks: int, launcher: str = "The launcher") -> RuntimeError:
    return RuntimeError(
        f"{launcher} started {ranks} separate worlds of size 1, not one MPI world of {ranks}. "
        "It does not match the program's MPI library. Set worker.mpi-launcher to that library's "
        "mpiexec, or to 'srun --mpi=pmix' for Open MPI, 'srun --mpi=pmi2' for MPICH or "
        "'srun --mpi=cray_shasta' for Cray's. Intel MPI needs 'srun --mpi=pmi2', with the path "
        "of Slurm's libpmi2.so in I_MPI_PMI_LIBRARY."
    )


def _path_to_lend(env: dict[str, str]) -> str:
    """What the task's PATH lacks of the worker's. The launcher, or its helpers, may be there."""
    own = os.get_exec_path(env)
    return "".join(f":{folder}" for folder in os.get_exec_path() if folder not in own)


def _write_script(
    path: str, prefix: list[str], lent_path: str, env: dict[str, str], wanted: dict[str, str]
) -> None:
    """The rest of the line keeps the task's variables, ``env``. The launcher has its own."""
    changed = {name: value for name, value in wanted.items() - env.items() if name != "PATH"}
    lines = [
        f"#!{workspace.bash()} -p",  # Which keeps it from reading BASH_ENV again.
        'set -- "$PWD" "$PATH" "$@"',
        f"PATH=$PATH{shlex.quote(lent_path)}",
        shlex.join(["unset", *(env.keys() - wanted.keys())]),
        *(f"export {name}={shlex.quote(value)}" for name, value in changed.items()),
        f'exec {shlex.join(prefix)} "${{@/#/{rank.SHIELD}}}"',
    ]
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "w") as file:
        file.write("\n".join(lines) + "\n")


def _as_rank(
    grant: Grant,
    env: dict[str, str],
    rank_variables: Sequence[str] = (),
    may_leave: bool = False,
    restored: Sequence[str] = _JOB_IDS,
) -> list[str]:
    """``may_leave`` is whether the ranks may be started by something other than our children."""
    is_wrapped = may_leave and bool(container.wrapper())
    own = [name for name, value in env.items() if os.environ.get(name) != value]
    variables = {name: env[name] for name in restored if name in env}
    if is_denied_devices(env):  # A new step would show the job's devices again.
        variables.update(devices.hiding(env))
    plan = {
        "cores": grant.cores,
        "shares": grant.shares,
        "rank_variables": rank_variables,
        "device_variables": devices.variables_to_set(os.environ),
        "own_variables": [*own, *workspace.THREAD_VARIABLES] if is_wrapped else None,
        "variables": variables,
    }
    python = container.python_inside() if is_wrapped else [sys.executable]
    return [*python, "-I", "-S", rank.__file__, json.dumps(plan, separators=(",", ":"))]


def _program_in(line: str | Sequence[Any], argv: Sequence[str]) -> str:
    if not isinstance(line, str):
        return argv[0]
    after_prefix = re.split(rf"\$\{{?(?:{'|'.join(PREFIX_VARIABLES)})\}}?\"?", line)[-1]
    return next((word.strip("'\"") for word in after_prefix.split() if "=" not in word), "")
