"""The allocation that this program runs in, as a back end: each job is a step of it."""

import contextlib
import dataclasses
import itertools
import json
import math
import os
import signal
import subprocess
import threading
from collections.abc import Sequence
from pathlib import Path

from tidemill.cluster.backends import logs
from tidemill.cluster.backends.commands import CommandBackend, SiteCommands
from tidemill.cluster.backends.interface import JobRequest
from tidemill.cluster.backends.slurm_allocation import Allocation, Size, parse_nodes
from tidemill.cluster.backends.slurm_answers import FIELDS, parse_listing
from tidemill.cluster.backends.slurm_commands import INHERITED, on_each_node
from tidemill.cluster.core.job_status import JobPhase, JobRefused, JobStatus
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.scripts import shell_script
from tidemill.cluster.options.slurm_dialect import gpus_of_a_node, read_directives

_EXIT_SECONDS = 10
_TOO_LATE_SECONDS = 30
_NO_ROOM = "the allocation has no cores or memory free"
# A step is given all of the allocation on its nodes, and its worker keeps to a portion of that.
# Not through the script's arguments, which a prologue's ``source activate`` would take for its own.
_STEP_OPTIONS = (
    '--overlap --mem=0 --cpu-bind=none --job-name="$_TIDEMILL_STEP" '
    '--nodelist="$_TIDEMILL_NODES" --gres="$_TIDEMILL_GRES"'
)


def size_of(request: Request | JobRequest) -> Size:
    gpus = gpus_of_a_node(read_directives(request.directives), 1)
    cores = request.job_cpu if isinstance(request, Request) else request.cores
    return Size(request.nodes, cores, request.memory, int(gpus) if gpus < math.inf else 0)


def find_allocation(timeout: float) -> Allocation:
    if not (job_id := os.environ.get("SLURM_JOB_ID", "")):
        raise ValueError(
            "use_allocation=True needs a program that runs inside a Slurm job, but "
            "SLURM_JOB_ID is not set. Start it with sbatch or salloc, or remove the option."
        )
    if "SLURM_HET_SIZE" in os.environ:
        raise ValueError(
            "use_allocation=True cannot use a heterogeneous job. Ask for an ordinary one."
        )
    ask = SlurmSteps(Path(), SiteCommands((), (), timeout), Allocation(job_id, ())).checked

    def names_in(hosts: str) -> list[str]:
        is_plain = "[" not in hosts
        return hosts.split(",") if is_plain else ask("scontrol", "show", "hostnames", hosts).split()

    # The last task of an array has the array's own id, for which all its tasks are shown.
    records = ask("scontrol", "--details", "show", "job", job_id).split("\n\n")
    record = next((each for each in records if each.startswith(f"JobId={job_id} ")), "")
    if not (nodes := parse_nodes(record, names_in)):
        raise ValueError(f"The Slurm job {job_id} has no nodes. Is it still running?")
    return Allocation(job_id, nodes)


class SlurmSteps(CommandBackend):
    name = "Slurm"
    inherited = f"{INHERITED}|SRUN_|SLURM_CLUSTERS"

    def __init__(self, folder: Path, commands: SiteCommands, allocation: Allocation) -> None:
        super().__init__(folder, commands)
        self.allocation = allocation
        self._waiting: dict[str, JobRequest] = {}
        self._steps: dict[str, subprocess.Popen[bytes]] = {}
        self._logs: dict[str, Path] = {}
        self._numbers = itertools.count()
        self._seconds_left: float | None = None
        self._placing = threading.Lock()

    def header(self, request: Request) -> list[str]:
        return []

    def script(self, request: Request, command: str) -> str:
        step = on_each_node(
            request.nodes, _STEP_OPTIONS, f'{command} --portions "$_TIDEMILL_PORTIONS"'
        )
        return shell_script(request, [], step)

    def submit(self, request: JobRequest) -> list[str]:
        """Steps need no janitor, since they end with the allocation or with their scheduler."""
        job_id = self.allocation.job_id
        if self._seconds_left is not None and self._seconds_left < _TOO_LATE_SECONDS:
            raise JobRefused(f"The allocation {job_id} is about to end. Ask for more time.")
        step = f"{job_id}+{next(self._numbers)}"
        with self._placing:
            for each, process in self._steps.items():
                if process.poll() is not None:
                    self.allocation.give_back(each)
            # A step with more GPUs may be ending just now, and its place is the one to take.
            if not (self.allocation.has_best_free(size_of(request)) and self._start(step, request)):
                self._waiting[step] = request
        return [step]

    def _list(self, expected: Sequence[str]) -> list[JobStatus]:
        options = ("--noheader", f"--jobs={self.allocation.job_id}", f"--format={FIELDS}")
        whole = parse_listing(self.checked("squeue", *options).splitlines()[0])
        self._seconds_left = whole.seconds_left
        running = dataclasses.replace(whole, script="", seconds_used=None, cores=None)
        with self._placing:
            codes = {step: process.poll() for step, process in self._steps.items()}
            ended = {step: code for step, code in codes.items() if code is not None}
            self._make_room(list(ended))
            return [
                *(JobStatus(s, JobPhase.ENDED, f"exit status {code}") for s, code in ended.items()),
                *(JobStatus(s, JobPhase.PENDING, "PENDING", _NO_ROOM) for s in self._waiting),
                *(dataclasses.replace(running, id=step) for step in self._steps),
            ]

    def cancel(self, ids: Sequence[str]) -> None:
        with self._placing:
            for step in ids:
                self._waiting.pop(step, None)
            processes = [self._steps[step] for step in ids if step in self._steps]
        for process in processes:
            if process.poll() is None:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGTERM)
        for process in processes:
            process.wait(_EXIT_SECONDS)
        with self._placing:
            self._make_room(ids)

    def log(self, job_id: str) -> str | None:
        return logs.tail(self._logs[job_id]) if job_id in self._logs else None

    def _make_room(self, ended: Sequence[str]) -> None:
        for step in ended:
            self._steps.pop(step, None)
            self.allocation.give_back(step)
        for step, request in list(self._waiting.items()):
            if self._start(step, request):
                del self._waiting[step]

    def _start(self, step: str, request: JobRequest) -> bool:
        if not (portions := self.allocation.take(step, size_of(request))):
            return False
        name, gpus = f"{self.folder.name}-{step}", min(node.gpus for node in portions)
        variables = {
            "SLURM_JOB_ID": self.allocation.job_id,
            "_TIDEMILL_STEP": name,
            "_TIDEMILL_NODES": ",".join(node.name for node in portions),
            "_TIDEMILL_GRES": f"gpu:{gpus}" if gpus else "none",
            "_TIDEMILL_PORTIONS": json.dumps([*portions.values()]),
        }
        self._logs[step] = Path(request.log_directory, f"{name}.out")
        try:
            with open(self._logs[step], "wb") as log:
                self._steps[step] = subprocess.Popen(
                    [request.script],
                    stdin=subprocess.DEVNULL,
                    stdout=log,
                    stderr=log,
                    env={**self.environment(), **variables},
                    start_new_session=True,
                )
        except OSError:
            self.allocation.give_back(step)
            raise
        return True
