"""What keeps away the workers that a pool has asked for, and the words for it."""

import enum
from collections import Counter
from typing import NamedTuple

from tidemill.cluster.core.job_status import JobPhase
from tidemill.cluster.core.job_table import JobTable
from tidemill.cluster.core.plan import Plan
from tidemill.model.wording import about, are, counted, roughly

_REASONS_SHOWN = 3
_OUT_OF_HOURS = tuple(
    f"{owner}Grp{what}Minutes" for owner in ("Assoc", "QOS") for what in ("CPU", "Billing", "GRES")
)
# The reasons for a pending job, mostly Slurm's, by how they begin. The first that matches counts.
_PLAIN_REASONS = {
    ("Priority",): "other jobs are ahead in the queue",
    ("Resources",): "not enough nodes are free",
    ("BeginTime",): "the start time that was asked for has not come",
    ("DependencyNeverSatisfied",): "a job that had to come first has failed",
    ("Dependency",): "an earlier job must end first",
    ("JobHeldUser",): "a hold was put on your jobs",
    ("JobHeldAdmin",): "an administrator has put a hold on your jobs",
    ("JobArrayTaskLimit",): "only so many jobs of one array may run at once",
    ("Licenses",): "a licence is in use",
    ("ReqNodeNotAvail", "Nodes required", "NodeDown"): "the nodes are down or reserved",
    ("Reservation",): "the reservation is not available yet",
    ("PartitionDown", "PartitionInactive"): "the partition is not running jobs",
    ("PartitionTimeLimit",): "the walltime is longer than the partition allows",
    ("PartitionNodeLimit", "PartitionConfig"): "the partition does not allow a job of this size",
    ("no match found",): "no free machine meets the job's requirements",
    ("BadConstraints",): "no node meets the constraints",
    ("InvalidAccount", "AccountNotAllowed"): "the account may not be used here",
    ("InvalidQOS", "QOSNotAllowed"): "the quality of service may not be used here",
    _OUT_OF_HOURS: "the account has too few hours left for a job of this size",
    ("QOS", "Assoc", "Max"): "a limit on your account or queue does not allow it",
}


class Obstacle(enum.Enum):
    REFUSED = enum.auto()  # After this and the next, nothing more is submitted.
    DYING = enum.auto()
    FAILING = enum.auto()  # The last start failed, and there will be another.
    RETRYING = enum.auto()  # A job died at its start, and another is on its way.
    QUEUE = enum.auto()
    CONNECTING = enum.auto()
    DORMANT = enum.auto()  # Its jobs have ended, and are replaced only for work.
    MAX_PENDING = enum.auto()


class Holdup(NamedTuple):
    obstacle: Obstacle
    jobs: int = 0
    seconds: float = 0.0  # Since the first job was submitted, or until the next try.
    reasons: tuple[tuple[str, int], ...] = ()  # The batch system's, the commonest first.
    starts_in: float | None = None  # By the batch system's estimate, for the next job.


def find_holdups(table: JobTable, plan: Plan, pool: str, now: float) -> list[Holdup]:
    """The weightiest first."""
    record = table.pools[pool]
    jobs = [job for job in table.jobs.values() if job.seat.pool == pool and not job.spent]
    seats = {seat.name for seat in plan.seats.values() if seat.pool == pool}
    empty = seats - {job.seat.name for job in jobs if job.is_up}
    if table.traits.is_direct:
        return [Holdup(Obstacle.FAILING)] if empty and record.last_fault else []
    found = []
    if record.stopped:
        found.append(Holdup(Obstacle.DYING if record.keeps_dying else Obstacle.REFUSED))
    coming = [job for job in jobs if job.seat.name in empty and job.id]
    if coming and record.failed_rounds and not record.stopped:
        found.append(Holdup(Obstacle.RETRYING))
    if queued := [job for job in coming if job.is_waiting]:
        reasons = Counter(job.reason for job in queued if job.reason).most_common(_REASONS_SHOWN)
        waited = now - min(job.submitted for job in queued)
        starts_in = None if record.estimated_start is None else record.estimated_start - now
        found.append(Holdup(Obstacle.QUEUE, len(queued), waited, tuple(reasons), starts_in))
    if started := sum(job.phase is JobPhase.RUNNING for job in coming):
        found.append(Holdup(Obstacle.CONNECTING, started))
    if not record.stopped and (unfilled := empty - {job.seat.name for job in coming}):
        if unfilled <= table.dormant:
            found.append(Holdup(Obstacle.DORMANT, len(unfilled)))
        elif record.last_fault:
            found.append(Holdup(Obstacle.FAILING, len(unfilled), record.resume_at - now))
        elif sum(job.is_waiting for job in table.jobs.values()) >= table.limits.max_pending:
            found.append(Holdup(Obstacle.MAX_PENDING, len(unfilled)))
    return found


def describe_holdup(holdup: Holdup, table: JobTable) -> list[str]:
    jobs, system = counted(holdup.jobs, "job"), table.traits.name
    match holdup.obstacle:
        case Obstacle.REFUSED:
            return [f"No more workers are coming, because {system} refuses the jobs."]
        case Obstacle.DYING:
            why = "jobs keep ending before their workers connect"
            return [f"No more workers are coming, because {why}."]
        case Obstacle.FAILING if table.traits.is_direct:
            return ["Workers are failing to start, and are being tried again."]
        case Obstacle.FAILING:
            when = f" in {about(holdup.seconds)}" if holdup.seconds > 0 else ""
            return [f"The last try to start a job failed, so {jobs} will be submitted again{when}."]
        case Obstacle.RETRYING:
            return ["A job ended before its workers connected, so another is being tried."]
        case Obstacle.QUEUE:
            why = f": {in_plain_words(holdup.reasons[0][0])}" if holdup.reasons else ""
            lines = [f"Waiting for {system} to start {jobs}{why}."]
            for reason, count in holdup.reasons[1:]:
                lines.append(f"For {count:,} of them: {in_plain_words(reason)}.")
            if holdup.seconds >= 1:
                which = "It" if holdup.jobs == 1 else "The first"
                lines.append(f"{which} was submitted {roughly(holdup.seconds)} ago.")
            if holdup.starts_in is not None and holdup.starts_in >= 1:
                which = "it" if holdup.jobs == 1 else "the next"
                lines.append(f"{system} expects to start {which} in {about(holdup.starts_in)}.")
            return lines
        case Obstacle.CONNECTING:
            return [f"{system} has started {jobs}, whose workers have not connected yet."]
        case Obstacle.DORMANT:
            return [f"{jobs} ended, and will be submitted again when there are tasks to run."]
        case Obstacle.MAX_PENDING:
            return [
                f"{are(holdup.jobs, 'job')} not submitted yet, because the setting max-pending "
                f"allows only {table.limits.max_pending:,} in the queue."
            ]


def as_cause(holdup: Holdup, table: JobTable) -> str:
    """Why a task has no worker, to follow "because"."""
    match holdup.obstacle:
        case Obstacle.REFUSED | Obstacle.DYING | Obstacle.FAILING | Obstacle.RETRYING:
            return "workers are failing to start"
        case Obstacle.QUEUE | Obstacle.MAX_PENDING:
            return f"{table.traits.name} has not started the workers yet"
        case Obstacle.CONNECTING | Obstacle.DORMANT:
            return "workers are still starting"


def in_plain_words(reason: str) -> str:
    """A batch system's reason for a pending job, with its meaning if we know that."""
    meanings = (plain for starts, plain in _PLAIN_REASONS.items() if reason.startswith(starts))
    return next((f"{plain} ({reason})" for plain in meanings), reason)
