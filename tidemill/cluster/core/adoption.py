"""Jobs that outlive their scheduler: what is noted of each, and taking them over from that."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from tidemill.adaptive.sizing.planner import Planner
from tidemill.cluster.core.job_status import JobPhase
from tidemill.cluster.core.job_table import Job, JobTable
from tidemill.cluster.core.plan import Plan, Seat, Spec

_SERIALS_OF_A_SCHEDULER = 10**6


class SavedJob(NamedTuple):
    """Journals hold these, so only add fields. Times are Unix times."""

    token: str
    seat: str
    pool: str
    workers: Sequence[str]
    script: str
    place: int  # In its submission.
    cores: int
    id: str | None
    state: str
    is_in_array: bool
    is_renewal: bool
    is_up: bool
    is_spent: bool
    has_nodes: bool
    submitted: float
    not_started_at: float
    ends: float | None
    walltime: float | None = None  # If it asked for less than its pool's.


class Adopt(NamedTuple):
    """The event that comes before ``Started``."""

    jobs: Sequence[SavedJob]
    core_seconds: dict[str, float]  # By pool, of the jobs that have ended.
    generation: int
    unix_time: float
    patience: float  # For how long a job's nodes may stay away.
    are_outdated: bool  # Jobs are asked for differently now, so these only finish their tasks.


def saved(job: Job, unix_offset: float) -> SavedJob:
    seat, has_nodes = job.seat, bool(job.nodes or job.is_awaited)
    where = (str(seat.name), seat.pool, list(map(str, seat.workers)), job.script, job.index)
    flags = (job.is_in_array, job.is_renewal, job.is_up, job.spent, has_nodes)
    times = (job.submitted + unix_offset, job.not_started_at + unix_offset)
    ends = job.ends + unix_offset if job.ends and job.ends < math.inf else None
    return SavedJob(
        job.token, *where, job.cores, job.id, job.state, *flags, *times, ends, job.walltime
    )


def adopt(
    event: Adopt,
    table: JobTable,
    plan: Plan,
    planner: Planner,
    templates: dict[str, Spec],
    now: float,
) -> None:
    table.count_from(event.generation * _SERIALS_OF_A_SCHEDULER)
    table.has_news = table.may_have_strays = event.generation > 0
    for pool, seconds in event.core_seconds.items():
        table.pools[pool if pool in templates else planner.main.name].core_seconds += seconds
    offset = now - event.unix_time
    for each in event.jobs:
        pool = each.pool if each.pool in templates else planner.main.name
        spec = templates[pool]
        if (resized := plan.shape_of(spec).resized) and not event.are_outdated:
            spec = resized(len(each.workers))
        seat = Seat(each.seat, pool, tuple(each.workers), plan.shape_of(spec), spec)
        submitted = min(now, each.submitted + offset)
        job = Job(each.token, seat, submitted, each.is_renewal, each.script, each.place, each.cores)
        job.id, job.state, job.is_in_array = each.id, each.state, each.is_in_array
        job.in_flight, job.is_adopted, job.is_unpolled = False, True, True
        job.not_started_at = min(now, each.not_started_at + offset)
        job.ends, job.walltime = each.ends and each.ends + offset, each.walltime
        job.is_up, job.is_awaited = each.is_up, each.has_nodes
        job.phase = JobPhase.RUNNING if each.is_up else JobPhase.PENDING
        job.spent = each.is_spent or event.are_outdated or pool != each.pool
        if each.is_up:
            job.overdue_at = now + event.patience
        elif job.spent:
            job.cancel_at = now
        table.jobs[job.token] = job
        plan.adopted.add(each.seat)
        table.pools[pool].has_been_accepted |= each.id is not None
        if not job.spent and each.seat not in plan.seats:
            plan.add(each.seat, spec)
            for worker in seat.workers:
                is_returning = each.is_up or each.is_renewal
                planner.pools[pool].arrivals.resume(
                    worker, now if is_returning else submitted, is_returning
                )
