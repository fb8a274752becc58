"""Why a cluster has the workers and jobs that it has, as sentences and as rows."""

import functools
import itertools
import math
from typing import NamedTuple

from tidemill.adaptive import explanations
from tidemill.adaptive.diagnosis import Diagnosis, Need, Trend, diagnose, diagnose_fixed
from tidemill.adaptive.pools import PoolView
from tidemill.adaptive.sizing.planner import Planner
from tidemill.cluster.core.deadlines import DeadlineController
from tidemill.cluster.core.holdups import Obstacle, as_cause, describe_holdup, find_holdups
from tidemill.cluster.core.job_status import JobPhase
from tidemill.cluster.core.job_table import Job, JobTable
from tidemill.cluster.core.plan import Plan
from tidemill.cluster.core.pools import Pools
from tidemill.model.resources import Needs, deadline_of
from tidemill.model.wording import are
from tidemill.scheduler.port import Ceiling, JobWaits

_MOST_LINES = 5


class JobRow(NamedTuple):
    id: str
    name: str  # Its seat's.
    pool: str
    state: str
    reason: str
    cores: int
    age: float  # Seconds from its submission until now, or until it ended.
    left: float | None  # Seconds of its walltime, once it runs.
    has_ended: bool


class Reports:
    def __init__(
        self,
        planner: Planner,
        pools: Pools,
        plan: Plan,
        table: JobTable,
        deadlines: DeadlineController,
        *,
        runs_jobs: bool,
    ) -> None:
        self._planner, self._pools, self._plan = planner, pools, plan
        self._table, self._deadlines, self._runs_jobs = table, deadlines, runs_jobs

    def explain(self, now: float, needs: Needs | None = None, afresh: bool = True) -> str:
        """A paragraph for each pool, or for those that are to run tasks with these needs."""
        planner, every = self._planner, list(self._planner.pools.values())
        paragraphs = self._deadlines.describe_all(deadline_of(needs or ()), now)
        paragraphs += self.lack_of_room(needs)
        pools = every if needs is None else planner.owners(needs) or every
        for found in sorted((self._diagnose(pool, now, afresh) for pool in pools), key=_urgency):
            label = f"Pool {found.pool.name!r}: " if len(every) > 1 else ""
            paragraphs.append(label + self._describe_pool(found, now))
        if planner.budget is not None:
            paragraphs.append(explanations.describe_budget(planner.budget))
        workers = planner.view.workers.values() if self._runs_jobs else ()
        if others := sum(worker.pool is None for worker in workers):
            paragraphs.append(f"{are(others, 'worker')} also connected, started by hand.")
        return "\n".join(paragraphs)

    def explain_lack(self, now: float, needs: Needs) -> str:
        """Why no worker is here for such tasks, to follow "because". Nothing if it is unclear."""
        if self.lack_of_room(needs):
            return "no pool may have enough workers for it"
        for pool in self._planner.owners(needs)[-1:]:
            if holdups := find_holdups(self._table, self._plan, pool.name, now):
                return as_cause(holdups[0], self._table)
            found = self._diagnose(pool, now, afresh=True)
            if found.trend is Trend.GROWING:
                return "workers are still starting"
            if not found.size:
                is_fixed = found.need is Need.FIXED
                return "the cluster has no workers" if is_fixed else explanations.why_fewer(found)
        return ""

    def lack_of_room(self, needs: Needs | None) -> list[str]:
        """For the first tasks that neither a pool nor a worker that is here can run."""
        view = self._planner.view
        shapes = [stage.needs for stage in view.stages.sample()] if needs is None else [needs]
        lines = (
            line
            for shape in dict.fromkeys(shapes)
            for line in explanations.describe_lack_of_room(self._planner, shape)
            if not view.has_worker_for(shape)
        )
        return list(itertools.islice(lines, _MOST_LINES))

    def wanted(self) -> int:
        pools = ((pool, self._pools.scaler_of(pool)) for pool in self._planner.pools.values())
        return sum(scaler.last_target if scaler else pool.planned for pool, scaler in pools)

    def ceiling(self) -> Ceiling | None:
        for pool in self._planner.pools.values():
            scaler = self._pools.scaler_of(pool)
            if scaler and 0 < scaler.settings.maximum < scaler.last_wanted:
                is_full = pool.live + pool.per_job > scaler.settings.maximum and pool.live
                if is_full and pool.live >= pool.planned:
                    name = "" if pool is self._planner.main else pool.name
                    return Ceiling(name, pool.live, scaler.last_wanted)
        return None

    def job_waits(self, now: float) -> JobWaits:
        """A successor that waits for a job to end holds nothing up, so it is left out."""
        table, jobs, queued, starting, unexplained = self._table, 0, 0.0, 0.0, 0.0
        for job in (*table.jobs.values(), *table.ended):
            if job.is_adopted or job.has_predecessor:
                continue
            waited = max(0.0, (job.connected_at or min(now, job.left_at)) - job.submitted)
            in_queue = min(waited, max(0.0, job.not_started_at - job.submitted))
            if table.traits.is_direct:
                in_queue = 0.0
            elif not job.is_start_known and not job.is_up:
                in_queue = waited
            elif not job.is_start_known:  # It has come up since the last poll.
                launch = table.pools[job.seat.pool].launch
                unexplained += (waited - in_queue) * (launch is None)
                in_queue = max(in_queue, waited - (launch or table.traits.least_wait))
            jobs, queued, starting = jobs + 1, queued + in_queue, starting + waited - in_queue
        return JobWaits(jobs, queued, starting, unexplained)

    def rows(self, now: float) -> list[JobRow]:
        """Its jobs, and then the latest that have ended."""
        return [self._row(job, now) for job in (*self._table.jobs.values(), *self._table.ended)]

    def _row(self, job: Job, now: float) -> JobRow:
        ends = self._table.end_of(job) if job.phase is JobPhase.RUNNING else math.inf
        has_ended, is_direct = job.phase is JobPhase.ENDED, self._table.traits.is_direct
        return JobRow(
            id="" if is_direct else job.id or "",
            name=str(job.seat.name),
            pool=job.seat.pool,
            state="STOPPING" if is_direct and job.spent and not has_ended else job.state,
            reason=job.reason,
            cores=job.cores,
            age=(job.left_at if has_ended else now) - job.submitted,
            left=None if ends == math.inf else max(0.0, ends - now),
            has_ended=has_ended,
        )

    def _diagnose(self, pool: PoolView, now: float, afresh: bool) -> Diagnosis:
        if (scaler := self._pools.scaler_of(pool)) is None:
            return diagnose_fixed(self._planner, pool, now)
        units = functools.partial(self._pools.units, scaler, self._plan.workers[pool.name])
        return diagnose(scaler, now, afresh=afresh, units=units)

    def _describe_pool(self, found: Diagnosis, now: float) -> str:
        """What is in the way comes first, and a job's own words, which may be many, come last."""
        table, pool, is_growing = self._table, found.pool, found.trend is Trend.GROWING
        holdups = find_holdups(table, self._plan, pool.name, now)
        if not is_growing:  # Only that it has given up is still of interest.
            holdups = holdups[:1] if pool.has_stopped else []
        obstacles = [line for each in holdups for line in describe_holdup(each, table)]
        fallback = explanations.describe_fallback(self._planner, pool)
        lines = [*obstacles, *fallback] if pool.has_stopped else [*fallback, *obstacles]
        if is_growing and holdups and not fallback:  # Else the next pool tells of the work.
            subject = "The pool" if len(self._planner.pools) > 1 else "The cluster"
            lines += explanations.describe_shortfall(found, subject, now)
        elif not lines or (found.size and not is_growing):
            lines += explanations.describe_size(found, now)
        dropped = (job for job in table.jobs.values() if not job.is_planned(self._plan.seats))
        workers = (
            worker for job in dropped if job.seat.pool == pool.name for worker in job.workers
        )
        if leaving := sum(worker.is_busy for worker in workers):
            lines.append(f"{are(leaving, 'other worker')} finishing tasks before leaving.")
        record = table.pools[pool.name]
        if holdups:
            is_refused = holdups[0].obstacle is Obstacle.REFUSED
            lines.append(record.stopped if is_refused else record.last_fault)
        return " ".join(filter(None, lines))


def _urgency(found: Diagnosis) -> tuple[bool, ...]:
    """Orders pools so that the first is the one that a user most likely asks about."""
    pool, load = found.pool, found.load
    is_in_trouble = pool.has_stopped or pool.is_starved
    return not is_in_trouble, not load.waiting, not load.running, not (pool.planned or found.size)
