"""The allocation that this program runs in, as a back end: each job is a step of it."""

import contextlib
import dataclasses
import itertools
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tidemill.cluster.batch.backend import Backend, Listing, Phase, Refused
from tidemill.cluster.batch.request import Request
from tidemill.cluster.batch.scripts import shell_script
from tidemill.cluster.batch.slurm_commands import (
    SlurmCommands,
    memory_request,
    parse_listing,
    srun_prefix,
)

_EXIT_SECONDS = 10
_TOO_LATE_SECONDS = 30


class SlurmSteps(Backend):
    name = "Slurm"
    has_arrays = has_dependencies = False

    def __init__(self, folder: Path, timeout: float) -> None:
        self._allocation = os.environ.get("SLURM_JOB_ID", "")
        if not self._allocation:
            raise ValueError(
                "use_allocation=True needs a program that runs inside a Slurm job, but "
                "SLURM_JOB_ID is not set. Start it with sbatch or salloc, or remove the option."
            )
        self._folder = folder
        self._commands = SlurmCommands(folder, timeout)
        self._steps: dict[str, subprocess.Popen[bytes]] = {}
        self._numbers = itertools.count()
        self._seconds_left: float | None = None

    def script(self, request: Request, command: str) -> str:
        prefix = f"{srun_prefix(request)} --exact --mem={memory_request(request)}"
        return shell_script(request, [], f"{prefix} {command}")

    def submit(self, request: Request, script: Path, count: int, after: str | None) -> list[str]:
        if self._seconds_left is not None and self._seconds_left < _TOO_LATE_SECONDS:
            raise Refused(f"The allocation {self._allocation} is about to end. Ask for more time.")
        step = f"{self._allocation}+{next(self._numbers)}"
        script.chmod(0o700)
        unset = ("SLURM_MEM_PER_CPU", "SLURM_MEM_PER_NODE", "SLURM_CPU_BIND")
        with open(self._folder / f"{step}.out", "wb") as log:
            self._steps[step] = subprocess.Popen(
                [script],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={k: v for k, v in os.environ.items() if not k.startswith(unset)},
                start_new_session=True,
            )
        return [step]

    def poll(self, expected: Sequence[str] = ()) -> list[Listing]:
        options = ("--noheader", f"--jobs={self._allocation}", "--format=%i|%T|%r|%L|%l|%o")
        whole = parse_listing(self._commands.run("squeue", *options).stdout.splitlines()[0])
        self._seconds_left = whole.seconds_left
        listings = []
        for step, process in list(self._steps.items()):
            if process.poll() is None:
                listings.append(dataclasses.replace(whole, id=step, script=""))
            else:
                listings.append(Listing(step, Phase.ENDED, f"exit status {process.returncode}"))
                self._steps.pop(step, None)
        return listings

    def cancel(self, ids: Sequence[str]) -> None:
        processes = [process for step in ids if (process := self._steps.pop(step, None))]
        for process in processes:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)
        for process in processes:
            process.wait(_EXIT_SECONDS)

    def log_of(self, request: Request, job_id: str) -> Path | None:
        return self._folder / f"{job_id}.out"
