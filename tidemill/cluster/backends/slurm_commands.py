"""Slurm's commands as a back end."""

import glob
import math
import os
import re
from collections.abc import Sequence
from pathlib import Path

from tidemill.cluster.backends import logs
from tidemill.cluster.backends.commands import CommandBackend, SiteCommands
from tidemill.cluster.backends.interface import JobRequest
from tidemill.cluster.core.job_status import (
    DeferredInDoubt,
    EndCause,
    JobDeferred,
    JobPhase,
    JobRefused,
    JobStatus,
    TooMany,
    Uncertain,
)
from tidemill.cluster.options.request import DEFAULT_WALLTIME, Request, slurm_seconds

FIELDS = "%i|%T|%r|%L|%l|%M|%o"
_PENDING = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD")
_PHASES = {
    **dict.fromkeys(_PENDING, JobPhase.PENDING),
    "RUNNING": JobPhase.RUNNING,
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), JobPhase.ENDING),
}
_ENDINGS = {
    "TIMEOUT": EndCause.TIME,
    **dict.fromkeys(("CANCELLED", "PREEMPTED", "REVOKED"), EndCause.OUTSIDE),
    **dict.fromkeys(("NODE_FAIL", "BOOT_FAIL"), EndCause.MACHINE),
    **dict.fromkeys(("COMPLETED", "FAILED", "OUT_OF_MEMORY", "DEADLINE"), EndCause.ITSELF),
}
_TOO_MANY = re.compile(r"MaxSubmit|GrpSubmit|Invalid job array specification", re.IGNORECASE)
_PASSING = re.compile(r"connect failure|temporarily|try again", re.IGNORECASE)
_CUT_OFF = re.compile(r"timed out|socket|zero bytes|communication|unable to contact", re.IGNORECASE)
_NO_JOB = re.compile(r"submission failed|fatal:|sbatch --help", re.IGNORECASE)
_REFUSAL = re.compile(
    r"invalid|not available|denied|permitted|violates|unrecognized|requires|mutually exclusive"
    r"|exceed|be satisfied|unspecified error|required|not look like|must ",
    re.IGNORECASE,
)
_FAULTS = (
    (_TOO_MANY, TooMany),
    (_PASSING, JobDeferred),
    (_REFUSAL, JobRefused),
    (_CUT_OFF, Uncertain),
    (_NO_JOB, DeferredInDoubt),
)
# What the surrounding job, or the user's taste in listings, must not pass on.
_INHERITED = re.compile(r"SLURM_(?!CONF|CLUSTERS|JWT)|SQUEUE_|SCANCEL_|PMIX?_|OMPI_COMM")


def directive_value(text: str) -> str:
    """sbatch splits directives at spaces and ends them at #, outside quotes."""
    if re.fullmatch(r"[\w@%+=:,./-]+", text):
        return text
    return '"' + re.sub(r'(["\\])', r"\\\1", text) + '"'


def memory_request(request: Request) -> str:
    if request.job_mem is not None:
        return re.sub(r"\s|I?B$", "", request.job_mem.upper())
    unit, size = ("G", 2**30) if request.memory >= 10 * 2**30 else ("M", 2**20)
    return f"{math.ceil(request.memory / size)}{unit}"


def sets_memory(request: Request) -> bool:
    return any(re.search(r"--mem(-per-[cg]pu)?\b(?!-)", each) for each in request.directives)


def parse_job_id(output: str) -> str | None:
    match = re.search(r"^(?:Submitted batch job )?(\d+)(;\S+)?\s*$", output, re.M)
    return match[1] if match else None


def parse_listing(line: str) -> JobStatus:
    job_id, state, reason, left, limit, used, script = line.strip().split("|", 6)
    cause = _ENDINGS.get(state.partition(" ")[0])
    unlimited = limit == "UNLIMITED"
    index = job_id.partition("_")[2]
    return JobStatus(
        id=job_id,
        phase=JobPhase.ENDED if cause else _PHASES.get(state, JobPhase.UNKNOWN),
        state=state,
        reason="" if reason == "None" else reason,
        seconds_left=math.inf if unlimited else slurm_seconds(left),
        limit=math.inf if unlimited else slurm_seconds(limit),
        seconds_used=slurm_seconds(used),
        script=script,
        index=int(index) if index.isdigit() else 0,
        cause=cause or EndCause.ITSELF,
    )


class SlurmCommands(CommandBackend):
    name = "Slurm"
    has_dependencies = True
    array_index = "$SLURM_ARRAY_TASK_ID"
    faults = _FAULTS

    def __init__(self, folder: Path, commands: SiteCommands) -> None:
        super().__init__(folder, commands)
        self._without_walltime: set[str] = set()  # Partitions that refused the default.
        self._log_folders: set[str] = set()

    def header(self, request: Request) -> list[str]:
        walltime = request.walltime or DEFAULT_WALLTIME
        if request.walltime is None and request.queue in self._without_walltime:
            walltime = ""
        generated = [
            ("-J ", request.job_name),
            ("-o ", f"{request.log_directory.replace('%', '%%')}/tidemill-%A_%a.out"),
            ("-p ", request.queue),
            ("-A ", request.account),
            *([("-N ", str(request.nodes)), ("--ntasks-per-node=", "1")] * (request.nodes > 1)),
            ("-n ", str(request.nodes)),
            ("--cpus-per-task=", str(request.job_cpu)),
            ("--mem=", "" if sets_memory(request) else memory_request(request)),
            ("-t ", walltime),
        ]
        lines = [f"#SBATCH {flag}{directive_value(value)}" for flag, value in generated if value]
        lines.append("#SBATCH --no-requeue")  # A lost job is replaced sooner than Slurm would.
        kept = [line for line in lines if not _is_skipped(line, request.skip)]
        return [*kept, *(f"#SBATCH {each.removeprefix('#SBATCH ')}" for each in request.directives)]

    def script(self, request: Request, command: str) -> str:
        if request.nodes > 1 and not request.python.startswith("srun"):
            command = f"{srun_prefix(request)} env {command}"
        return super().script(request, command)

    def _submit(self, request: JobRequest) -> list[str]:
        count, after = len(request.seats), ":".join(request.after)
        self._log_folders.add(request.log_directory)
        command = [*self.commands.submit, "--parsable"]
        command += [f"--array=0-{count - 1}"] if count > 1 else []
        command += [f"--dependency=afterany:{after}"] if after else []
        done = self.run(*command, request.script)
        if job_id := parse_job_id(done.stdout):
            return [f"{job_id}_{index}" for index in range(count)] if count > 1 else [job_id]
        text = self.words_of(done)
        is_our_default = (
            request.has_default_walltime and request.queue not in self._without_walltime
        )
        if "time limit is invalid" in text and is_our_default:
            self._without_walltime.add(request.queue)  # The partition's own limit then applies.
            raise JobDeferred("")
        if after and "dependency problem" in text:  # The predecessor has just been purged.
            raise JobDeferred(text)
        raise self.fault(done)

    def poll(self, expected: Sequence[str] = ()) -> list[JobStatus]:
        options = ("--noheader", "--all", "--array", "--states=all", f"--format={FIELDS}")
        output = self.checked("squeue", f"--user={os.getuid()}", *options)
        lines = [line for line in output.splitlines() if line.count("|") >= 6]
        if output.strip() and not lines:
            raise OSError(f"squeue's answer cannot be read: {output.strip()[:200]}")
        listings = [parse_listing(line) for line in lines]
        missing = sorted(set(expected) - {listing.id for listing in listings})
        if missing and self._is_alive(missing[-1]):
            raise OSError(f"squeue left out the job {missing[-1]}, which scontrol knows.")
        return listings

    def _is_alive(self, job_id: str) -> bool:
        match = re.search(r"JobState=(\w+)", self.run("scontrol", "show", "job", job_id).stdout)
        return match is not None and match[1] not in _ENDINGS

    def cancel(self, ids: Sequence[str]) -> None:
        self.checked(*self.commands.cancel, *ids, harmless=r"already complet|Invalid job id")

    def log(self, job_id: str) -> str | None:
        array, _, index = job_id.partition("_")
        name = f"tidemill-{array}_{index or '*'}.out"
        found = [path for folder in self._log_folders.copy() for path in Path(folder).glob(name)]
        if not any(path.stat().st_size for path in found):  # A directive may have named another.
            record = self.run("scontrol", "show", "job", job_id).stdout
            path, number = re.search(r"StdErr=(.+)", record), re.search(r"JobId=(\d+)", record)
            if path and number:
                pattern = re.sub(r"%\d*j", f"*{number[1]}", glob.escape(path[1]))
                found += map(Path, glob.glob(re.sub(r"%\d*[A-Za-z]", "*", pattern)))
        return logs.tail(max(found, key=lambda path: path.stat().st_size)) if found else None

    def environment(self) -> dict[str, str]:
        return {name: value for name, value in os.environ.items() if not _INHERITED.match(name)}


def srun_prefix(request: Request) -> str:
    """One supervisor a node. One that leaves early does not end the others, but a crash does."""
    nodes = f"--nodes={request.nodes} --ntasks={request.nodes} --ntasks-per-node=1"
    return f"srun {nodes} --cpus-per-task={request.job_cpu} --wait=0 --kill-on-bad-exit=1"


def _is_skipped(line: str, patterns: Sequence[str]) -> bool:
    """By substring, as in dask-jobqueue; but a user's "-n" is not aimed at our additions."""
    if line.startswith(("#SBATCH --no-requeue", "#SBATCH --ntasks-per-node", "#SBATCH -o")):
        return any(line.removeprefix("#SBATCH ").startswith(each.strip()) for each in patterns)
    return any(each in line for each in patterns)
