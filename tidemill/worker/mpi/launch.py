"""Running a program on the ranks and cores of its grant."""

import json
import os
import re
import shlex
import sys
from collections.abc import Sequence
from typing import Any, BinaryIO

from tidemill.protocol.filesystem import remove
from tidemill.protocol.messages import Grant
from tidemill.worker import workspace
from tidemill.worker.children import Ended, run_child
from tidemill.worker.context import get_worker
from tidemill.worker.mpi import launchers, rank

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
    if not grant.ranks:
        return run_child([*_as_rank(grant, ""), *argv], directory, env, stdout, stderr)
    uses_prefix = isinstance(line, str) and any(name in line for name in PREFIX_VARIABLES)
    family = launchers.family_of(_program_in(line, argv), directory, env)
    scratch = workspace.new_directory(get_worker(), None)
    try:
        choice, hostfile = get_worker()._mpi_launcher, os.path.join(scratch, "hosts")
        launcher = launchers.choose(choice, grant, family, env, hostfile)
        prefix, env = [*launcher.argv, *_as_rank(grant, family)], launcher.env
        if uses_prefix:
            script = os.path.join(scratch, "mpiexec")
            with open(os.open(script, os.O_WRONLY | os.O_CREAT, 0o700), "w") as file:
                file.write(f'#!/bin/sh\nexec {shlex.join(prefix)} "$@"\n')
            prefix, env = [], {**env, **dict.fromkeys(PREFIX_VARIABLES, script)}
        ended = run_child([*prefix, *argv], directory, env, stdout, stderr)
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


def _as_rank(grant: Grant, family: str) -> list[str]:
    plan = json.dumps([grant.cores, family, grant.shares], separators=(",", ":"))
    return [sys.executable, "-I", "-S", rank.__file__, plan]


def _program_in(line: str | Sequence[Any], argv: Sequence[str]) -> str:
    if not isinstance(line, str):
        return argv[0]
    after_prefix = re.split(rf"\$\{{?(?:{'|'.join(PREFIX_VARIABLES)})\}}?\"?", line)[-1]
    return next((word.strip("'\"") for word in after_prefix.split() if "=" not in word), "")
