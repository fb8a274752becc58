"""The allocation that this program runs in, as a back end: each job is a step of it."""

import contextlib
import dataclasses
import itertools
import os
import signal
import subprocess
from collections.abc import Sequence
from pathlib import Path

from tidemill.cluster.backends import logs
from tidemill.cluster.backends.commands import CommandBackend, SiteCommands
from tidemill.cluster.backends.interface import JobRequest
from tidemill.cluster.backends.slurm_commands import (
    FIELDS,
    SlurmCommands,
    memory_request,
    parse_listing,
    srun_prefix,
)
from tidemill.cluster.core.job_status import JobPhase, JobRefused, JobStatus
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.scripts import shell_script

_EXIT_SECONDS = 10
_TOO_LATE_SECONDS = 30
_NO_ROOM = "the allocation has no cores or memory free"


class SlurmSteps(CommandBackend):
    name = "Slurm"

    def __init__(self, folder: Path, commands: SiteCommands) -> None:
        super().__init__(folder, commands)
        self._allocation = os.environ.get("SLURM_JOB_ID", "")
        if not self._allocation:
            raise ValueError(
                "use_allocation=True needs a program that runs inside a Slurm job, but "
                "SLURM_JOB_ID is not set. Start it with sbatch or salloc, or remove the option."
            )
        self._commands = SlurmCommands(folder, commands)
        self._steps: dict[str, subprocess.Popen[bytes]] = {}
        self._logs: dict[str, Path] = {}
        self._numbers = itertools.count()
        self._seconds_left: float | None = None

    def header(self, request: Request) -> list[str]:
        return []

    def script(self, request: Request, command: str) -> str:
        prefix = f"{srun_prefix(request)} --exact --mem={memory_request(request)}"
        if "SLURM_STEP_ID" in os.environ:  # This program's own step may hold the whole allocation.
            prefix += " --overlap"
        return shell_script(request, [], f'{prefix} --job-name="$1" env {command}')

    def submit(self, request: JobRequest) -> list[str]:
        """Steps need no janitor, since they end with the allocation or with their scheduler."""
        if self._seconds_left is not None and self._seconds_left < _TOO_LATE_SECONDS:
            raise JobRefused(
                f"The allocation {self._allocation} is about to end. Ask for more time."
            )
        step = f"{self._allocation}+{next(self._numbers)}"
        self._logs[step] = Path(request.log_directory, f"{self._name_of(step)}.out")
        unset = ("SLURM_MEM_PER_CPU", "SLURM_MEM_PER_NODE", "SLURM_CPU_BIND")
        with open(self._logs[step], "wb") as log:
            self._steps[step] = subprocess.Popen(
                [request.script, self._name_of(step)],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                env={k: v for k, v in os.environ.items() if not k.startswith(unset)},
                start_new_session=True,
            )
        return [step]

    def poll(self, expected: Sequence[str] = ()) -> list[JobStatus]:
        options = ("--noheader", f"--jobs={self._allocation}", f"--format={FIELDS}")
        whole = parse_listing(self._commands.run("squeue", *options).stdout.splitlines()[0])
        self._seconds_left = whole.seconds_left
        steps = self._commands.run("squeue", "--steps", *options[:2], "--format=%i %j")
        rows = map(str.split, steps.stdout.splitlines())
        started = {row[-1] for row in rows if row and row[0][-1].isdigit()}
        listings = []
        for step, process in list(self._steps.items()):
            if process.poll() is None and self._name_of(step) in started:
                listings.append(dataclasses.replace(whole, id=step, script="", seconds_used=None))
            elif process.poll() is None:
                listings.append(JobStatus(step, JobPhase.PENDING, "PENDING", _NO_ROOM))
            else:
                listings.append(
                    JobStatus(step, JobPhase.ENDED, f"exit status {process.returncode}")
                )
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

    def _name_of(self, step: str) -> str:
        return f"{self.folder.name}-{step}"

    def log(self, job_id: str) -> str:
        return logs.tail(self._logs[job_id])
