"""Why a cluster has the workers and jobs that it has, as sentences and as rows."""

import itertools
import math
from collections import Counter
from typing import NamedTuple

from tidemill.adaptive import explanations
from tidemill.adaptive.sizing.planner import Planner
from tidemill.cluster.core.deadlines import DeadlineController
from tidemill.cluster.core.job_status import JobPhase
from tidemill.cluster.core.job_table import Job, JobTable
from tidemill.cluster.core.plan import Plan
from tidemill.cluster.core.pools import Pools
from tidemill.config.units import format_duration
from tidemill.model.resources import Needs, deadline_of
from tidemill.model.wording import counted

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
    ) -> None:
        self._planner, self._pools, self._plan = planner, pools, plan
        self._table, self._deadlines = table, deadlines

    def explain(self, now: float, needs: Needs | None = None, afresh: bool = True) -> str:
        """A paragraph for each pool, or for those that are to run tasks with these needs."""
        planner, every = self._planner, list(self._planner.pools.values())
        paragraphs = self._deadlines.describe_all(deadline_of(needs or ()), now)
        paragraphs += self.lack_of_room(needs)
        for pool in every if needs is None else planner.owners(needs) or every:
            lines = explanations.describe_size(pool, now, named=len(every) > 1)
            if scaler := self._pools.scaler_of(pool):
                lines += explanations.describe_scaler(scaler, now, afresh)
            else:
                lines.append("Its size is fixed. Call cluster.scale(n) or cluster.adapt().")
            lines += explanations.describe_fallback(planner, pool)
            lines += [] if self._table.traits.is_direct else self._describe_queue(pool.name, now)
            record = self._table.pools[pool.name]
            is_given_up = record.stopped and not self._table.traits.is_direct
            lines.append(f"It has stopped. {record.stopped}" if is_given_up else record.last_fault)
            paragraphs.append(" ".join(filter(None, lines)))
        return "\n".join(paragraphs)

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
            cores=job.seat.shape.cores,
            age=(job.left_at if has_ended else now) - job.submitted,
            left=None if ends == math.inf else max(0.0, ends - now),
            has_ended=has_ended,
        )

    def _describe_queue(self, pool: str, now: float) -> list[str]:
        table, record, lines = self._table, self._table.pools[pool], []
        jobs = [job for job in table.jobs.values() if job.seat.pool == pool and not job.spent]
        for (state, reason), n in Counter((j.state, j.reason) for j in jobs if not j.is_up).items():
            why = f", and {table.traits.name} gives the reason {reason}" if reason else ""
            lines.append(f"{counted(n, 'job')} {'is' if n == 1 else 'are'} {state}{why}.")
        seats = {seat.name for seat in self._plan.seats.values() if seat.pool == pool}
        if not record.stopped and (unfilled := seats - {job.seat.name for job in jobs}):
            if unfilled <= table.dormant:
                why = "ended jobs are replaced only when there is work"
            elif now < record.resume_at:
                pause = format_duration(record.resume_at - now)
                why = f"the last try failed, and the next is in {pause}"
            elif sum(job.is_waiting for job in table.jobs.values()) >= table.limits.max_pending:
                why = f"max-pending is {table.limits.max_pending}"
            else:
                why = "that is about to happen"
            lines.append(f"{counted(len(unfilled), 'job')} not yet submitted: {why}.")
        return lines
