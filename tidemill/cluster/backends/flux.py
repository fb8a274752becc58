"""Flux's commands as a back end."""

import math
import re
from collections.abc import Sequence

from tidemill.cluster.backends.commands import CommandBackend
from tidemill.cluster.backends.faults import by_words
from tidemill.cluster.backends.interface import JobRequest
from tidemill.cluster.core.job_status import EndCause, JobDeferred, JobPhase, JobStatus
from tidemill.cluster.options.flux_dialect import FluxDialect
from tidemill.cluster.options.request import Request
from tidemill.cluster.options.scripts import with_rank

_FORMAT = (
    "{id.f58}|{status}|{runtime}|{t_remaining}|{duration}|{ncores}|{exception.type}|"
    "{sched.reason_pending}{exception.note}"
)
_PHASES = {
    **dict.fromkeys(("NEW", "DEPEND", "PRIORITY", "SCHED"), JobPhase.PENDING),
    "RUN": JobPhase.RUNNING,
    "CLEANUP": JobPhase.ENDING,
    **dict.fromkeys(("COMPLETED", "FAILED", "CANCELED", "TIMEOUT"), JobPhase.ENDED),
}
_CAUSES = {  # By the type of the job's exception.
    "timeout": EndCause.TIME,
    **dict.fromkeys(("cancel", "preempt"), EndCause.OUTSIDE),
    "node-failure": EndCause.MACHINE,
}


class FluxCommands(CommandBackend):
    name = "Flux"
    programs = ("flux",)
    dialect = FluxDialect()
    has_dependencies = True
    faults = by_words(
        too_many=r"max active jobs",
        passing=r"submission .*disabled|temporarily|Connection refused|try again",
        refusal=r"not a valid|unrecognized|invalid|exceeds|limit|unsatisfiable|not found|No such"
        r"|must |does not belong",
        cut_off=r"timed out|Connection reset|Broken pipe",
        no_job=r"ERROR",
    )
    already_ended = r"job is inactive|unknown job id"
    inherited = r"FLUX_(JOB_|TASK_|PMI|KVS_NAMESPACE)|PMI_"

    def environment(self) -> dict[str, str]:
        return {**super().environment(), "FLUX_F58_FORCE_ASCII": "1"}

    def script(self, request: Request, command: str) -> str:
        if request.nodes > 1:  # The job is a Flux of its own, and each task takes all of a node.
            layout = f"--nodes={request.nodes} --tasks-per-node=1 -o pmi=off -o exit-timeout=none"
            command = f"flux run {layout} {with_rank(command, '$FLUX_TASK_RANK')}"
        return super().script(request, command)

    def _submit(self, request: JobRequest) -> list[str]:
        after = [f"--dependency=afterany:{each}" for each in request.after]
        command = self.submit_command_for(request.script, FluxDialect.prefix, after)
        done = self.run(*command, request.script)
        if found := re.search(r"^[fƒ](\w+)\s*$", done.stdout, re.MULTILINE):
            return [f"f{found[1]}"]
        if after and "dependency" in self.words_of(done):
            raise JobDeferred(self.words_of(done))
        raise self.fault(done)

    def _list(self, expected: Sequence[str]) -> list[JobStatus]:
        if not (wanted := self.unfinished.union(expected)):
            return []
        command = ("flux", "jobs", "--no-header", f"--format={_FORMAT}", *sorted(wanted))
        lines = self.checked(*command, harmless=r"JobID \S+ unknown").splitlines()
        rows = [each for each in lines if each.count("|") >= 7]
        if lines and not rows:
            raise OSError(f"Flux's list of jobs cannot be read: {lines[0][:200]}")
        return self.settled(list(map(self._status, rows)), wanted)

    def _status(self, line: str) -> JobStatus:
        job_id, state, used, left, limit, cores, exception, words = line.strip().split("|", 7)
        phase, is_limited = _PHASES.get(state, JobPhase.UNKNOWN), float(limit or 0) or float(left)
        if phase is JobPhase.ENDED and words:  # Such as why no node could ever take it.
            self.verdicts[job_id] = words
        return JobStatus(
            id=job_id,
            phase=phase,
            state=state,
            reason=words if phase is JobPhase.PENDING else "",
            seconds_left=float(left) if is_limited else math.inf,
            limit=float(used) + float(left) if is_limited else math.inf,
            seconds_used=float(used),
            cause=_CAUSES.get(exception, EndCause.ITSELF),
            cores=int(cores) if cores.isdigit() else None,
        )

    def log_names(self, job_id: str) -> list[str]:
        return [f"tidemill-*{job_id[1:]}.out"]
