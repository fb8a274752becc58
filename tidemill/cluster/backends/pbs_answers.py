"""Reading what PBS's commands say. No I/O."""

import contextlib
import re
import time
from collections.abc import Mapping
from typing import TypeAlias

from tidemill.cluster.backends.faults import by_words
from tidemill.cluster.core.job_status import EndCause, JobPhase, JobStatus
from tidemill.cluster.options.values import clock_seconds

# Each job's attributes, by names such as Resource_List.ncpus.
Records: TypeAlias = dict[str, dict[str, str]]

FAULTS = by_words(
    too_many=r"Maximum number of jobs|would exceed .*limit|Array job exceeds|non-rerunable Array"
    r"|arrays? (jobs )?(are|is) not|illegal -J|limit .* already reached",
    passing=r"cannot connect to server|Connection refused|Queue is not enabled|shutting down"
    r"|temporarily|try again|Invalid credential|No Permission",
    refusal=r"Unknown (queue|resource)|illegal|invalid|violates|exceeds|denied|Bad [UG]ID|usage:"
    r"|Unauthorized|not allowed|No default queue|cannot be used|rejected|directive error|must ",
    cut_off=r"timed out|End of File|Premature end|Protocol failure|Communication failure",
)
_PHASES = {
    **dict.fromkeys("QHWT", JobPhase.PENDING),
    "R": JobPhase.RUNNING,
    "E": JobPhase.ENDING,
    **dict.fromkeys("FXC", JobPhase.ENDED),
}
_STATES = {"Q": "QUEUED", "H": "HELD", "W": "WAITING", "T": "MOVING", "R": "RUNNING"}
_STATES |= {"E": "EXITING", "S": "SUSPENDED", "U": "SUSPENDED", "M": "MOVED"}
# By exit status. One above 256 is a signal's, and 271 is that of qdel.
_ENDINGS = {
    "-29": ("OVER_WALLTIME", EndCause.TIME),
    **dict.fromkeys(("-26", "-27"), ("OUT_OF_MEMORY", EndCause.ITSELF)),
    **dict.fromkeys(("-24", "-25"), ("OVER_NCPUS", EndCause.ITSELF)),
    **dict.fromkeys(("-4", "-14", "-20", "-30"), ("NODE_FAILED", EndCause.MACHINE)),
    **dict.fromkeys(("271", ""), ("DELETED", EndCause.OUTSIDE)),
}
_REPORT_SECONDS = 300  # How far the time that a job has used may lag, since nodes report it.


def parse_job_id(output: str) -> str | None:
    found = re.search(r"^\d+(\[\])?(\.\S+)?\s*$", output, re.MULTILINE)
    return found[0].strip() if found else None


def array_of(job_id: str) -> str:
    return re.sub(r"\[\d+\]", "[]", job_id)


def parse_records(output: str) -> Records:
    """From ``qstat -f``. A long value goes on after a line break and a tab."""
    _, *jobs = re.split(r"^Job Id: *", output.replace("\n\t", ""), flags=re.MULTILINE)
    if output.strip() and not jobs:
        raise OSError(f"qstat's answer cannot be read: {output.strip()[:200]}")
    return {job.split()[0]: dict(re.findall(r"^ {4}(\S+) = (.*)", job, re.M)) for job in jobs}


def statuses_in(records: Records, now: float) -> list[JobStatus]:
    """An array's own record has what its jobs have in common."""
    return [
        _status(job_id, record, records.get(array_of(job_id), record), now)
        for job_id, record in records.items()
        if "[]" not in job_id
    ]


def _status(
    job_id: str, record: Mapping[str, str], array: Mapping[str, str], now: float
) -> JobStatus:
    letter = record.get("job_state", "")
    phase = _PHASES.get(letter, JobPhase.UNKNOWN)
    state, cause = _STATES.get(letter, letter), EndCause.ITSELF
    if phase is JobPhase.ENDED:
        status = record.get("Exit_status", record.get("exit_status", ""))
        state, cause = _ENDINGS.get(status, (f"exit status {status}", EndCause.ITSELF))
    limit, used = clock_seconds(record.get("Resource_List.walltime", "")), _used(record, now)
    arguments = array.get("Submit_arguments", array.get("submit_args", ""))
    script = re.search(r"(?:^| )(/.*/job-\d+\.sh)$", arguments.rpartition(" -")[2])
    index, cores = re.search(r"\[(\d+)\]", job_id), record.get("Resource_List.ncpus", "")
    comment = record.get("comment") or array.get("comment", "")
    is_waiting = phase is JobPhase.PENDING and not comment.startswith(("Job run", "Job Array"))
    return JobStatus(
        id=job_id,
        phase=phase,
        state=state,
        reason=comment.removeprefix("Not Running: ") if is_waiting else "",
        seconds_left=None if limit is None or used is None else limit - used,
        limit=limit,
        seconds_used=used,
        script=script[1] if script else "",
        index=int(index[1]) if index else 0,
        cause=cause,
        cores=int(cores) if cores.isdigit() else None,
    )


def _used(record: Mapping[str, str], now: float) -> float | None:
    """The start is in local time, and a job may have been suspended since."""
    reported = clock_seconds(record.get("resources_used.walltime", ""))
    with contextlib.suppress(ValueError):
        start = time.strptime(record.get("stime", record.get("start_time", "")))
        since = max(0.0, now - time.mktime(start))
        if reported is None or reported <= since + 2 <= reported + _REPORT_SECONDS:
            return since
    return reported
