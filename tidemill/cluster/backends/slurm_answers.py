"""Reading what Slurm's commands say. No I/O."""

import datetime
import math
import re
from typing import NamedTuple

from tidemill.cluster.backends.faults import by_words
from tidemill.cluster.core.job_status import EndCause, JobPhase, JobStatus
from tidemill.cluster.options.slurm_dialect import slurm_seconds

FIELDS = "%i|%T|%r|%L|%l|%M|%C|%S|%o"
_PENDING = ("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_HOLD", "REQUEUE_FED", "RESV_DEL_HOLD")
_PHASES = {
    **dict.fromkeys(_PENDING, JobPhase.PENDING),
    "RUNNING": JobPhase.RUNNING,
    **dict.fromkeys(("COMPLETING", "STAGE_OUT"), JobPhase.ENDING),
}
ENDINGS = {
    "TIMEOUT": EndCause.TIME,
    **dict.fromkeys(("CANCELLED", "PREEMPTED", "REVOKED"), EndCause.OUTSIDE),
    **dict.fromkeys(("NODE_FAIL", "BOOT_FAIL"), EndCause.MACHINE),
    **dict.fromkeys(("COMPLETED", "FAILED", "OUT_OF_MEMORY", "DEADLINE"), EndCause.ITSELF),
}
SUBMIT_LIMIT = re.compile(r"(Max|Grp)Submit", re.IGNORECASE)
FAULTS = by_words(
    too_many=rf"{SUBMIT_LIMIT.pattern}|Invalid job array specification",
    # The machine is drained, reserved or full. Or the controller, or a service that it needs, is
    # busy or restarting.
    passing=r"Required (partition|node) not available|not (available|usable) now|nodes are busy"
    r"|presently disabled|currently unavailable|MaxJobCount"
    r"|connect failure|temporarily|try again|retry later|rate limit|standby mode"
    r"|authentication (credential|error)|Invalid user id|I/O error writing script",
    refusal=r"invalid|not available|denied|permitted|violates|unrecognized|requires|must "
    r"|mutually exclusive|exceed|be satisfied|unspecified error|required|not look like",
    cut_off=r"timed out|socket|zero bytes|communication|unable to contact",
    no_job=r"submission failed|fatal:|sbatch --help",
)


class JobId(NamedTuple):
    """Each cluster of a site counts its jobs by itself, so a number alone may be another's job."""

    number: str
    cluster: str = ""  # Empty for the one that the commands go to by default.

    @classmethod
    def parse(cls, text: str) -> "JobId":
        return cls(*text.split(";", 1))

    def __str__(self) -> str:
        return f"{self.number};{self.cluster}" if self.cluster else self.number


def on_cluster(name: str) -> list[str]:
    return [f"--clusters={name}"] if name else []


def parse_job_id(output: str) -> JobId | None:
    answer = r"^(?:Submitted batch job )?(\d+)(?:(?:;| on cluster )(\S+))?\s*$"
    match = re.search(answer, output, re.MULTILINE)
    return JobId(*match.groups("")) if match else None


def parse_listing(line: str, cluster: str = "", unix_time: float = 0.0) -> JobStatus:
    number, state, reason, left, limit, used, rest = line.strip().split("|", 6)
    cores, script = rest.split("|", 1) if re.match(r"\d+\|", rest) else ("", rest)
    start = re.match(r"(?:(\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d)|N/A|Unknown|None)\|", script)
    script = script[start.end() :] if start else script
    starts = datetime.datetime.fromisoformat(start[1]).timestamp() if start and start[1] else None
    cause = ENDINGS.get(state.partition(" ")[0])
    phase = JobPhase.ENDED if cause else _PHASES.get(state, JobPhase.UNKNOWN)
    unlimited = limit == "UNLIMITED"
    index = number.partition("_")[2]
    return JobStatus(
        id=str(JobId(number, cluster)),
        phase=phase,
        state=state,
        reason="" if reason == "None" else reason,
        seconds_left=math.inf if unlimited else slurm_seconds(left),
        limit=math.inf if unlimited else slurm_seconds(limit),
        seconds_used=slurm_seconds(used),
        script=script,
        index=int(index) if index.isdigit() else 0,
        cause=cause or EndCause.ITSELF,
        # While a job completes, Slurm counts only the cores that it has yet to give back.
        cores=int(cores) if cores and phase is not JobPhase.ENDING else None,
        seconds_to_start=max(0, starts - unix_time) if starts and state == "PENDING" else None,
    )
