"""Keeps the jobs in step with the plan, and the scheduler in step with the jobs."""

import dataclasses
import math
from collections.abc import Hashable, Iterator, Sequence

from tidemill.adaptive.limits.budget import Spending
from tidemill.cluster.core.events import (
    BackendEvent,
    Cancelled,
    Instruction,
    JobsChanged,
    LogRead,
    Polled,
    ReadLog,
    Submitted,
)
from tidemill.cluster.core.holdups import in_plain_words
from tidemill.cluster.core.job_status import EndCause
from tidemill.cluster.core.job_table import Ending, Job, JobTable, Submit
from tidemill.cluster.core.plan import Plan
from tidemill.model.wording import roughly
from tidemill.scheduler.port import (
    EndJob,
    JobTerms,
    Log,
    Membership,
    Node,
    NodeJoined,
    NodeLeft,
    Notify,
    Retire,
    SchedulerView,
    TurnAway,
    UpdateJob,
)

_REPORT_WAIT_AFTER_SECONDS = 30.0
_LOG_TAIL_CHARACTERS = 2000


class Jobs:
    def __init__(
        self, table: JobTable, plan: Plan, view: SchedulerView, idle_timeout: float = math.inf
    ) -> None:
        self._table, self._plan, self._view = table, plan, view
        self._idle_timeout = idle_timeout
        self._job_of_node: dict[Node, Job] = {}
        self._job_of_worker: dict[Hashable, Job] = {}  # For direct jobs.
        self._seats_seen: set[Hashable] = set()
        self._worked_at, self._finished = 0.0, 0

    def requested(self) -> set[Hashable]:
        """The workers that have been asked for. Any thread may call it."""
        is_direct, jobs = self._table.traits.is_direct, list(self._table.jobs.values())
        return {name for job in jobs if is_direct or not job.spent for name in job.seat.workers}

    def note_activity(self, now: float) -> None:
        self._worked_at, self._finished = now, self._view.finished

    def follow_plan(self, now: float) -> Iterator[Instruction]:
        table, seats = self._table, self._plan.seats
        table.revive({seats[name].pool for name in seats.keys() - self._seats_seen})
        self._seats_seen = set(seats)
        if self._view.has_work or self._view.finished != self._finished:
            self.note_activity(now)
        if now - self._worked_at > self._idle_timeout:
            table.rest(now, seats)
        for order in table.orders(now, seats, idle_for=now - self._worked_at):
            if isinstance(order, Submit) and table.traits.is_direct:
                self._job_of_worker |= {w: job for job in order.jobs for w in job.seat.workers}
            yield order
        for job in table.jobs.values():
            if job.spent and not all(worker.retiring for worker in job.workers):
                yield Retire(list(job.workers), force=job.is_planned(seats))
            is_news = job.is_waiting and job.reason and job.reason != "Dependency"
            if is_news and now - job.submitted > _REPORT_WAIT_AFTER_SECONDS:
                why = in_plain_words(job.reason)
                yield Notify(f"Jobs of the pool {job.seat.pool!r} are pending: {why}.")

    def evict_all(self) -> Iterator[Instruction]:
        for job in self._table.jobs.values():
            yield Retire(list(job.workers), force=True, at_once=True)

    def spending(self, now: float) -> Spending:
        spending = self._table.spending(now)
        seconds = spending.stop_seconds + sum(map(self._view.hand_over_seconds, self._job_of_node))
        return dataclasses.replace(spending, stop_seconds=seconds)

    def on_backend(self, event: BackendEvent, now: float) -> Iterator[Instruction]:
        table = self._table
        match event:
            case Submitted(submission, outcome):
                if fault := table.submitted(submission, outcome, now):
                    yield Notify(fault)
            case Cancelled(ids, error):
                if error is not None:
                    yield Notify(f"Jobs could not be cancelled, and will be tried again: {error}")
                yield from self._conclude(table.cancelled(ids, error is None, now))
            case Polled(poll, Exception() as error):
                table.polled(None, poll.asked, now)
                yield Notify(f"{table.traits.name} did not list the jobs; work goes on. {error}")
            case Polled(poll, statuses) if not isinstance(statuses, Exception):
                jobs = list(table.jobs.values())
                yield from self._conclude(table.polled(statuses, poll.asked, now))
                yield from (self._surplus(job) for job in jobs if job.cores > job.seat.shape.cores)
                yield from (self._update(job) for job in table.jobs.values() if job.nodes)
            case LogRead(job, text):
                yield from self._report_early_end(job, text)
            case JobsChanged():
                table.has_news = True

    def on_node(self, event: NodeJoined | NodeLeft, now: float) -> Iterator[Instruction]:
        node = event.node
        if isinstance(event, NodeLeft):
            if job := self._job_of_node.pop(node, None):
                how = {"in_order": event.in_order, "was_silent": event.was_silent}
                self._table.disconnected(job, now, expired=node.expired, **how)
                if node.expired and job.walltime is not None and self._view.has_work:
                    yield Notify(
                        f"The work has outgrown a job that asked for only {roughly(job.walltime)}. "
                        "Any task that it cut off runs again, and later jobs are of full length."
                    )
        elif job := self._table.connected(node.job):
            job.connected_at = job.connected_at or (None if job.is_adopted else now)
            self._job_of_node[node] = job
            yield self._update(job)
        elif node.job:
            yield TurnAway(node)

    def on_membership(self, event: Membership) -> None:
        worker, plan = event.worker, self._plan
        job = self._table.jobs.get(worker.node.job) or self._job_of_worker.get(worker.name)
        if job is None:
            return
        if event.change == "joined":
            job.workers[worker] = None
        elif event.change == "stays":  # Its results have nowhere to go.
            job.spent, job.cancel_at = False, math.inf
            if not job.is_planned(plan.seats):
                plan.add(job.seat.name, job.seat.spec)
        else:
            job.workers.pop(worker, None)
            is_own_wish = worker.was_dismissed or (self._table.traits.is_direct and not job.spent)
            if event.change == "retired" and is_own_wish and not job.workers:
                plan.remove(job.seat.name)

    def validate(self) -> None:
        self._table.validate()
        for job in self._table.jobs.values():
            assert job.nodes == sum(owner is job for owner in self._job_of_node.values())

    def _update(self, job: Job) -> UpdateJob:
        walltime, ends = self._table.pools[job.seat.pool].walltime, self._table.end_of(job)
        terms = JobTerms(walltime, ends, job.seat.shape.longest_stay, job.walltime is not None)
        return UpdateJob(job.token, terms)

    def _surplus(self, job: Job) -> Notify:
        if job.seat.shape.is_part:
            return Notify(
                f"{self._table.traits.name} gives small jobs of the pool {job.seat.pool!r} more "
                "cores than they ask for, so from now on they are made large enough to use them."
            )
        return Notify(
            f"{self._table.traits.name} gives {job.cores:,} cores to a job of the pool "
            f"{job.seat.pool!r}, which asks for {job.seat.shape.cores:,}. Budgets and bills count "
            "them all. Raise cores= or nodes= to use them, or choose a queue that shares its nodes."
        )

    def _conclude(self, endings: Sequence[Ending]) -> Iterator[Instruction]:
        is_direct = self._table.traits.is_direct
        for ending in endings:
            yield from self._end_direct(ending) if is_direct else self._end_in_batch(ending)
        early = {each.job.seat.pool: each.job for each in endings if each.died_at_start}
        for pool, job in early.items() if not is_direct else ():
            self._table.pools[pool].explaining = True
            yield ReadLog(job)

    def _end_in_batch(self, ending: Ending) -> Iterator[Instruction]:
        job, cause = ending.job, ending.cause
        yield Log(job.seat.name, f"Job {job.id or job.token} ended as {job.state}.", job.token)
        yield EndJob(
            job.token,
            f"was lost when its job {job.id or job.token} ended as {job.state}",
            is_out_of_time=cause is EndCause.TIME,
            blames_tasks=cause in (EndCause.ITSELF, EndCause.MACHINE),
            for_memory=job.state == "OUT_OF_MEMORY",
        )

    def _end_direct(self, ending: Ending) -> Iterator[Instruction]:
        job, record = ending.job, self._table.pools[ending.job.seat.pool]
        for name in job.seat.workers:
            self._job_of_worker.pop(name, None)
        if ending.died_at_start:
            record.last_fault = f"The last worker failed to start: {job.reason}"
            record.stopped = record.stopped and job.reason
            yield Log(job.seat.name, f"Job {job.seat.name!r} did not start: {job.reason}")
        elif ending.cause is EndCause.OUTSIDE and not job.spent:
            self._plan.remove(job.seat.name)  # It was asked to leave, so it is not replaced.

    def _report_early_end(self, job: Job, log: str | None) -> Iterator[Instruction]:
        if not self._table.traits.keeps_logs:
            evidence = "Give the back end a method log(job_id) to see what the job printed."
        elif log is None:
            evidence = (
                f"It left no log. Check that the nodes can write {job.seat.shape.log_directory}, "
                "or set shared_temp_directory to a folder that they share with this machine."
            )
        else:
            tail = log[-_LOG_TAIL_CHARACTERS:].strip()
            evidence = f"The end of its log:\n{tail}" if tail else "Its log is empty."
        why = f"{job.state}, {job.reason}" if job.reason else job.state
        report = f"Job {job.id} ended ({why}) before its workers connected. {evidence}"
        record = self._table.pools[job.seat.pool]
        record.explaining, record.last_fault = False, report
        if record.stopped:
            record.stopped = f"Its jobs keep ending at the start. {report}"
        else:
            yield Notify(f"{report}\nIt will be replaced.")
