"""Slurm's commands as a back end."""

import contextlib
import dataclasses
import glob
import math
import os
import re
import subprocess
import time
from collections.abc import Mapping, Sequence
from pathlib import Path

from tidemill.cluster.backends import logs
from tidemill.cluster.backends.commands import CommandBackend, SiteCommands
from tidemill.cluster.backends.interface import JobRequest
from tidemill.cluster.backends.slurm_answers import (
    ENDINGS,
    FAULTS,
    FIELDS,
    SUBMIT_LIMIT,
    JobId,
    on_cluster,
    parse_job_id,
    parse_listing,
)
from tidemill.cluster.core.job_status import (
    JobDeferred,
    JobPhase,
    JobRefused,
    JobStatus,
    TooMany,
    WholeNodesOnly,
)
from tidemill.cluster.options.directives import directive_value
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.scripts import with_rank
from tidemill.cluster.options.slurm_dialect import (
    DEFAULT_WALLTIME,
    MEMORY_OPTIONS,
    PREFIX,
    SlurmDialect,
    directives_in,
    read_directives,
    variables_against,
)

# Variables that a user or a site's modules set on purpose, unlike those that a job is given.
_SETTINGS = (
    "SLURM_(CONF|CLUSTERS|JWT|MPI_TYPE|HINT|NETWORK|PMIX_(?!ABORT|MAPPING))"
    "|PMIX_(MCA|INSTALL_PREFIX)"
)
# Also left out: the user's taste in listings, and what would make sbatch block or fan out.
INHERITED = (
    rf"(?!{_SETTINGS})(SLURM_|SLURMD_|PMIX?_|OMPI_COMM)|SQUEUE_|SCANCEL_|SBATCH_(WAIT|ARRAY_INX)$"
)
_ACCOUNT_ADVICE = (
    "Slurm also says this if the account is missing or has no hours left. Check account=, and "
    "your project's balance."
)


class SlurmCommands(CommandBackend):
    name = "Slurm"
    programs = ("sbatch", "scancel")
    has_dependencies = True
    array_index = "$SLURM_ARRAY_TASK_ID"
    faults = FAULTS
    already_ended = r"already complet|Invalid job id"
    inherited = INHERITED

    def __init__(self, folder: Path, commands: SiteCommands) -> None:
        super().__init__(folder, commands)
        self._without_walltime: set[str] = set()  # Partitions that refused the default.
        self._named: set[str] = set()  # The clusters that scripts ask for.
        self._was_over_limit_with_no_job = False
        self._looked_at: set[str] = set()  # The pools whose partitions it has looked at.

    def header(self, request: Request) -> list[str]:
        has_other = request.queue in self._without_walltime or "SBATCH_TIMELIMIT" in os.environ
        generated = [
            ("-J ", request.job_name),
            ("-o ", f"{request.log_directory.replace('%', '%%')}/tidemill-%A_%a.out"),
            ("-p ", request.queue),
            ("-A ", request.account),
            *([("-N ", str(request.nodes)), ("--ntasks-per-node=", "1")] * (request.nodes > 1)),
            ("-n ", str(request.nodes)),
            ("--cpus-per-task=", str(request.job_cpu)),
            ("--mem=", _memory_request(request)),
            ("-t ", request.walltime or ("" if has_other else DEFAULT_WALLTIME)),
        ]
        lines = [f"#SBATCH {flag}{directive_value(value)}" for flag, value in generated if value]
        lines.append("#SBATCH --no-requeue")  # A lost job is replaced sooner than Slurm would.
        kept = [line for line in lines if not _is_skipped(line, request.skip)]
        return [*kept, *(f"#SBATCH {each.removeprefix('#SBATCH ')}" for each in request.directives)]

    def script(self, request: Request, command: str) -> str:
        self._named |= {*SlurmDialect(os.environ).asked(request).get("clusters", "").split(",")}
        if request.runs_srun:  # Or the site's plugin would make each worker a rank of one program.
            prologue = (*request.prologue, "export SLURM_MPI_TYPE=none")
            request = dataclasses.replace(request, prologue=prologue)
        elif request.nodes > 1:
            command = on_each_node(request.nodes, f"--cpus-per-task={request.job_cpu}", command)
        return super().script(request, command)

    def check_part(self, pool: str, request: Request) -> None:
        if pool in self._looked_at:
            return
        self._looked_at.add(pool)
        with contextlib.suppress(OSError, subprocess.TimeoutExpired):  # Its first job will tell.
            if self._gives_whole_nodes(SlurmDialect(os.environ).asked(request)):
                raise WholeNodesOnly(
                    f"Slurm gives whole nodes to the pool {pool!r}, so its jobs stay whole in "
                    "spite of min_cores. For smaller ones, choose a partition that shares nodes."
                )

    def _gives_whole_nodes(self, asked: Mapping[str, str]) -> bool:
        chosen = [f"--partition={asked['partition']}"] if asked.get("partition") else []
        cluster = on_cluster(asked.get("clusters", ""))
        rows = self.checked("sinfo", "--noheader", *cluster, *chosen, "--format=%P|%h").split()
        if any(row.endswith("|EXCLUSIVE" if chosen else "*|EXCLUSIVE") for row in rows):
            return True
        settings = self.checked("scontrol", *cluster, "show", "config")
        return bool(re.search(r"SelectType *= select/linear", settings))

    def _submit(self, request: JobRequest) -> list[str]:
        count, after = len(request.seats), list(map(JobId.parse, request.after))
        options = ["--parsable"] if not self.commands.is_own_submit else []
        options += [f"--array=0-{count - 1}"] if count > 1 else []
        if after:
            options.append(f"--dependency=afterany:{':'.join(each.number for each in after)}")
            options += on_cluster(after[0].cluster)
        command = self.submit_command_for(request.script, PREFIX, options)
        lines = directives_in(Path(request.script).read_text(errors="surrogateescape"))
        done = self.run(*command, request.script, without=variables_against(lines))
        if job := parse_job_id(done.stdout):
            self._was_over_limit_with_no_job = False
            suffixes = [f"_{index}" for index in range(count)] if count > 1 else [""]
            return [str(job._replace(number=job.number + each)) for each in suffixes]
        text = self.words_of(done)
        is_our_default = (
            request.has_default_walltime and request.queue not in self._without_walltime
        )
        if "time limit is invalid" in text and is_our_default:
            self._without_walltime.add(request.queue)  # The partition's own limit then applies.
            raise JobDeferred("")
        if after and "dependency problem" in text:  # The predecessor has just been purged.
            raise JobDeferred(text)
        if count == 1 and SUBMIT_LIMIT.search(text):
            raise self._over_limit(text)
        raise self.fault(done)

    def _over_limit(self, text: str) -> Exception:
        """A limit on jobs passes when one ends, so it cannot pass if there is none."""
        try:
            alive = {each.id for each in self._list(()) if each.phase is not JobPhase.ENDED}
        except (OSError, subprocess.TimeoutExpired):
            return TooMany(text)
        # The jobs of a group that has let us in before may be our colleagues'.
        is_shared = "GrpSubmit" in text and self.has_submitted
        has_none = not (alive - {os.environ.get("SLURM_JOB_ID")} or is_shared)
        # Twice, since a job may have ended between the two commands.
        is_final = has_none and self._was_over_limit_with_no_job
        self._was_over_limit_with_no_job = has_none
        if is_final:
            return JobRefused(f"{text}\nBut you have no job in the queue. {_ACCOUNT_ADVICE}")
        return TooMany(f"{text}\n{_ACCOUNT_ADVICE}")

    def _list(self, expected: Sequence[str]) -> list[JobStatus]:
        accepted = self.unfinished
        in_use = {JobId.parse(each).cluster for each in (*accepted, *expected)}
        clusters = in_use | (self._named - {"all"}) or {""}
        listings, failures = [], []
        for cluster in sorted(clusters):
            try:
                listings += self._queue_of(cluster)
            except OSError:  # A cluster that we only might have used may well be down.
                failures.append(cluster)
                if cluster in in_use or len(failures) == len(clusters):
                    raise
        # One job can be listed by two names, as the default cluster's and as a named one's.
        by_job = sorted(listings, key=lambda each: each.id in accepted)
        listings = [*{(JobId.parse(e.id).number, e.script): e for e in by_job}.values()]
        missing = sorted(set(expected) - {listing.id for listing in listings})
        if missing and self._is_alive(missing[-1]):
            raise OSError(f"squeue left out the job {missing[-1]}, which scontrol knows.")
        return listings

    def _queue_of(self, cluster: str) -> list[JobStatus]:
        options = ("--noheader", "--all", "--array", "--states=all", f"--format={FIELDS}")
        output = self.checked("squeue", *on_cluster(cluster), f"--user={os.getuid()}", *options)
        lines = [line for line in output.splitlines() if line and not line.startswith("CLUSTER:")]
        rows = [line for line in lines if line.count("|") >= 6]
        if lines and not rows:
            raise OSError(f"squeue's answer cannot be read: {output.strip()[:200]}")
        return [parse_listing(row, cluster, time.time()) for row in rows]

    def _is_alive(self, job_id: str) -> bool:
        match = re.search(r"JobState=(\w+)", self._record_of(job_id))
        return match is not None and match[1] not in ENDINGS

    def _record_of(self, job_id: str) -> str:
        number, cluster = JobId.parse(job_id)
        return self.run("scontrol", *on_cluster(cluster), "show", "job", number).stdout

    def cancel_commands(self, ids: Sequence[str]) -> list[list[str]]:
        numbers: dict[str, list[str]] = {}
        for number, cluster in map(JobId.parse, ids):
            numbers.setdefault(cluster, []).append(number)
        return [
            [*self.commands.cancel, *on_cluster(cluster), *batch]
            for cluster, its in numbers.items()
            for batch in self.batches(its)
        ]

    def log_names(self, job_id: str) -> list[str]:
        array, _, index = JobId.parse(job_id).number.partition("_")
        return [f"tidemill-{array}_{index or '*'}.out"]

    def log(self, job_id: str) -> str | None:
        found = self.log_files(job_id)
        if not any(path.stat().st_size for path in found):  # A directive may have named another.
            record = self._record_of(job_id)
            path, number = re.search(r"StdErr=(.+)", record), re.search(r"JobId=(\d+)", record)
            if path and number:
                pattern = re.sub(r"%\d*j", f"*{number[1]}", glob.escape(path[1]))
                found += map(Path, glob.glob(re.sub(r"%\d*[A-Za-z]", "*", pattern)))
        return logs.tail(max(found, key=lambda path: path.stat().st_size)) if found else None


def srun_prefix(nodes: int, options: str) -> str:
    """One task a node. One that leaves early does not end the others, but a crash does.

    It gets the job's variables even under ``--export=NONE``, and is no rank of an MPI program.
    """
    layout = f"--nodes={nodes} --ntasks={nodes} --ntasks-per-node=1 {options}"
    return f"srun {layout} --wait=0 --kill-on-bad-exit=1 --export=ALL --mpi=none"


def on_each_node(nodes: int, options: str, command: str) -> str:
    # srun would pass its own --mpi on to the tasks' launches.
    restore = '-u SLURM_MPI_TYPE ${SLURM_MPI_TYPE:+"SLURM_MPI_TYPE=$SLURM_MPI_TYPE"}'
    worker = with_rank(command, "$SLURM_PROCID")
    return f"{srun_prefix(nodes, options)} /usr/bin/env {restore} {worker}"


def _memory_request(request: Request) -> str:
    own = read_directives([*request.directives, *directives_in("\n".join(request.prologue))])
    if own.keys() & MEMORY_OPTIONS:
        return ""
    if request.job_mem is not None:
        return re.sub(r"\s|I?B$", "", request.job_mem.upper())
    unit, size = ("G", 2**30) if request.memory >= 10 * 2**30 else ("M", 2**20)
    return f"{math.ceil(request.memory / size)}{unit}" if request.memory else "0"


def _is_skipped(line: str, patterns: Sequence[str]) -> bool:
    """By substring, as in dask-jobqueue; but a user's "-n" is not aimed at our additions."""
    if line.startswith(("#SBATCH --no-requeue", "#SBATCH --ntasks-per-node", "#SBATCH -o")):
        return any(line.removeprefix("#SBATCH ").startswith(each.strip()) for each in patterns)
    return any(each in line for each in patterns)
