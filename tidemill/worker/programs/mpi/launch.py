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
from tidemill.worker.programs import workspace
from tidemill.worker.programs.children import Ended, run_child
from tidemill.worker.programs.mpi import launchers, rank
from tidemill.worker.task.context import get_worker

PREFIX_VARIABLES = (
    "TIDEMILL_MPIEXEC",
    "PARSL_MPI_PREFIX",
    "PARSL_MPIEXEC_PREFIX",
    "PARSL_SRUN_PREFIX",
)


def run(
    grant: Grant,
    line: str | Sequence[Any],
    argv: Sequence[str],
    directory: str,
    env: dict[str, str],
    stdout: BinaryIO | None,
    stderr: BinaryIO | None,
) -> Ended:
    """A line that names one of the prefix variables runs once, and launches its ranks by that."""
    own_path = env.get("PATH", os.defpath)
    shielded = [rank.SHIELD + word for word in (own_path, *argv)]
    if not grant.ranks:
        return run_child([*_as_rank(grant, ""), *shielded], directory, env, stdout, stderr)
    uses_prefix = isinstance(line, str) and any(name in line for name in PREFIX_VARIABLES)
    family = launchers.family_of(_program_in(line, argv), directory, env)
    lent_path = _path_to_lend(env)
    scratch = workspace.new_directory(get_worker(), None)
    try:
        choice, hostfile = get_worker()._mpi_launcher, os.path.join(scratch, "hosts")
        env = {**env, "PATH": own_path + lent_path}
        with workspace.writing_in(scratch):
            launcher = launchers.choose(choice, grant, family, env, hostfile)
        prefix = [*launcher.argv, *_as_rank(grant, family)]
        if uses_prefix:
            script = os.path.join(scratch, "mpiexec")
            with workspace.writing_in(scratch):
                _write_script(script, prefix, lent_path)
            env = {**launcher.env, "PATH": own_path, **dict.fromkeys(PREFIX_VARIABLES, script)}
            ended = run_child(argv, directory, env, stdout, stderr)
        else:
            ended = run_child([*prefix, *shielded], directory, launcher.env, stdout, stderr)
    finally:
        remove(scratch)
    if ended.returncode == rank.NO_WORLD or rank.NO_WORLD_TEXT.encode() in ended.stderr:
        raise separate_worlds(grant.ranks, launcher.argv[0])
    return ended


def separate_worlds(ranks: int, launcher: str = "The launcher") -> RuntimeError:
    return RuntimeError(
        f"{launcher} started {ranks} separate worlds of size 1, not one MPI world of {ranks}. "
        "It does not match the program's MPI library. Set worker.mpi-launcher to that library's "
        "mpiexec, or to 'srun --mpi=pmix' for Open MPI or 'srun --mpi=pmi2' for MPICH."
    )


def _path_to_lend(env: dict[str, str]) -> str:
    """What the task's PATH lacks of the worker's. The launcher, or its helpers, may be there."""
    own = os.get_exec_path(env)
    return "".join(f":{folder}" for folder in os.get_exec_path() if folder not in own)


def _write_script(path: str, prefix: list[str], lent_path: str) -> None:
    with open(os.open(path, os.O_WRONLY | os.O_CREAT, 0o700), "w") as file:
        file.write(
            f"#!{workspace.bash()} -p\n"  # Which keeps it from reading BASH_ENV again.
            'set -- "$PATH" "$@"\n'
            f"PATH=$PATH{shlex.quote(lent_path)}\n"
            f'exec {shlex.join(prefix)} "${{@/#/{rank.SHIELD}}}"\n'
        )


def _as_rank(grant: Grant, family: str) -> list[str]:
    plan = json.dumps([grant.cores, family, grant.shares], separators=(",", ":"))
    return [sys.executable, "-I", "-S", rank.__file__, plan]


def _program_in(line: str | Sequence[Any], argv: Sequence[str]) -> str:
    if not isinstance(line, str):
        return argv[0]
    after_prefix = re.split(rf"\$\{{?(?:{'|'.join(PREFIX_VARIABLES)})\}}?\"?", line)[-1]
    return next((word.strip("'\"") for word in after_prefix.split() if "=" not in word), "")
