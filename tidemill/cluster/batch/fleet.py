"""Keeps a cluster's batch jobs in step with its plan, and its scheduler in step with the jobs."""

import asyncio
import dataclasses
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Hashable, Sequence
from pathlib import Path
from typing import Any

from tidemill.adaptive.limits.budget import Spending
from tidemill.adaptive.pools import MAIN, PoolView
from tidemill.cluster.backends.interface import EndCause, JobBackend, JobPhase
from tidemill.cluster.batch.dispatcher import Dispatcher
from tidemill.cluster.batch.remarks import remarks
from tidemill.cluster.core.job_table import Ending, Job, JobTable, Limits, PoolRecord
from tidemill.cluster.job_rows import MOST_ENDED, JobRow
from tidemill.cluster.options.request import Request
from tidemill.cluster.specs import Spec, pool_of, worker_names
from tidemill.model.resources import ALONE_ON_NODE, Offer
from tidemill.model.shape import WorkerShape
from tidemill.runtime.background import Background
from tidemill.scheduler.core.blame import Death
from tidemill.scheduler.core.entities import Node, Task, WorkerState
from tidemill.scheduler.core.expiry import cut_off, expire_nodes
from tidemill.scheduler.core.lifetimes import hand_over_seconds
from tidemill.scheduler.core.state import Membership
from tidemill.scheduler.driver.driver import SchedulerDriver

logger = logging.getLogger("tidemill.cluster")

_TICK_SECONDS = 0.1
_REPORT_WAIT_AFTER_SECONDS = 30.0
_EPILOGUE_SECONDS = 3.0
_CLOCK_JITTER_SECONDS = 1.5


class Seat:
    """An entry of ``cluster.workers``: the job that fills one place of the plan."""

    def __init__(self, name: str, ledger: JobTable) -> None:
        self.name = name
        self._ledger = ledger

    @staticmethod
    def _shape_of(options: dict[str, Any]) -> WorkerShape:
        request: Request = options["request"]
        resources = {"walltime": request.seconds, **request.shape.resources}
        return dataclasses.replace(request.shape, resources=resources)

    @property
    def job_id(self) -> str | None:
        return self._job.id if self._job else None

    @property
    def state(self) -> str:
        """In the batch system's words, or "UNSUBMITTED"."""
        return self._job.state if self._job else "UNSUBMITTED"

    @property
    def reason(self) -> str:
        return self._job.reason if self._job else ""

    @property
    def _job(self) -> Job | None:
        jobs = [job for job in list(self._ledger.jobs.values()) if job.seat == self.name]
        return min(jobs, key=lambda job: job.spent, default=None)

    def __repr__(self) -> str:
        return f"<Job {self.job_id or self.name}: {self.state} {self.reason}".strip() + ">"


class BatchFleet:
    def __init__(
        self,
        driver: SchedulerDriver,
        plan: dict[Any, Spec],
        seats: dict[Any, Any],
        templates: Callable[[], list[Spec]],
        backend: JobBackend,
        limits: Limits,
        folder: Path,
        idle_timeout: float | None,
    ) -> None:
        self._driver = driver
        self._system = backend.name
        self._plan = plan
        self._seats = seats
        self._templates = templates
        self._idle_timeout = idle_timeout or math.inf
        self._array_size = limits.max_array_size if backend.has_arrays else 1
        self.ledger = JobTable(limits, backend.has_dependencies)
        self._requests: dict[str, Request] = {}
        self._dispatcher = Dispatcher(
            backend,
            self.ledger,
            self._requests,
            folder,
            driver.notify_once,
            self._on_change,
            driver.break_down,
        )
        self.submitted = self._dispatcher.submitted
        self._job_of: dict[Node, Job] = {}
        self._suspects: dict[Job, list[tuple[Task, WorkerState]]] = {}
        self._supply: tuple[list[Offer], str, list[Offer]] | None = None
        self._worked_at = time.monotonic()
        self._finished = 0
        self._ended: deque[JobRow] = deque(maxlen=MOST_ENDED)
        self._closed = False
        self._background = Background(logger)
        driver.on_node.append(self._on_node)
        driver.on_membership.append(self._on_membership)
        self._background.repeat(self._tick, driver.break_down)

    def requested(self) -> set[Hashable]:
        seats = {job.seat for job in list(self.ledger.jobs.values()) if not job.spent}
        plan = list(self._plan.items())
        return {name for seat, spec in plan if seat in seats for name in worker_names(seat, spec)}

    def reconcile(self) -> None:
        """The plan has changed."""
        self._learn_pools()
        new = [seat for seat in self._plan if seat not in self._seats]
        self.ledger.revive({pool_of(self._plan[seat]) for seat in new})
        self._seats.update({seat: Seat(seat, self.ledger) for seat in new})
        self._step()

    def wake(self) -> None:
        """The user has asked for workers, which counts as activity."""
        self.ledger.dormant.clear()
        self.ledger.revive([MAIN])
        self._worked_at = time.monotonic()

    def describe(self, template: Spec, pool: PoolView) -> None:
        self._learn_pools()
        request, health = self._requests[pool.name], self.ledger.pools[pool.name]
        pool.offer, pool.threads = self._offer(pool.name), request.shape.nthreads
        pool.per_job = request.processes * request.nodes
        pool.cores, pool.has_stopped = health.cores / pool.per_job, bool(health.stopped)

    def remarks(self, pool: str, now: float) -> list[str]:
        seats = {seat for seat, spec in self._plan.items() if pool_of(spec) == pool}
        return remarks(self.ledger, pool, self._system, seats, now)

    def spending(self, now: float) -> Spending:
        spending = self.ledger.spending(now)
        seconds = spending.stop_seconds + sum(map(hand_over_seconds, self._job_of))
        return dataclasses.replace(spending, stop_seconds=seconds)

    def core_seconds(self, now: float) -> dict[str, float]:
        return self.ledger.core_seconds(now)

    def rows(self, now: float) -> list[JobRow]:
        return [*(self._row(job, now) for job in self.ledger.jobs.values()), *self._ended]

    async def settled(self) -> None:
        """Wait until what can be submitted now has been, or raise why it cannot be."""
        self.reconcile()
        while self._plan and not self._closed:
            if self._supply and self._supply[1]:
                raise RuntimeError(self._supply[1])
            unsent = any(job.in_flight for job in self.ledger.jobs.values())
            await asyncio.sleep(self.ledger.limits.submit_interval + _TICK_SECONDS / 2)
            if not unsent and not any(job.in_flight for job in self.ledger.jobs.values()):
                return

    async def close(self) -> None:
        self._closed = True
        await self._background.close()
        if any(self._requests[job.pool].epilogue for job in self._job_of.values()):
            self._job_of.clear()
            await asyncio.sleep(_EPILOGUE_SECONDS)
        await self._dispatcher.close()
        self._seats.clear()

    async def _tick(self) -> None:
        await asyncio.sleep(_TICK_SECONDS)
        self._step()

    def _step(self) -> None:
        driver, now = self._driver, time.monotonic()
        if self._closed or driver.closing:
            return
        self._learn_pools()
        state = driver.state
        has_work = bool(state.stages.active or driver.awaiting_workers)
        if has_work or state.runs.finished != self._finished:
            self._worked_at, self._finished = now, state.runs.finished
        seats = {seat: pool_of(spec) for seat, spec in self._plan.items()}
        if now - self._worked_at > self._idle_timeout:
            self.ledger.rest(now, seats)
        orders = self.ledger.plan(now, seats, idle_for=now - self._worked_at)
        self._dispatcher.obey(orders)
        for node, job in self._job_of.items():
            if (job.spent or job.seat not in seats) and node.staying:
                state.retire(list(node.workers), force=job.seat in seats)
        taken = {job.seat for job in self.ledger.jobs.values() if job.nodes}
        for seat in self._seats.keys() - seats.keys() - taken:
            del self._seats[seat]
        expire_nodes(state, now)
        self._publish_supply()
        self._report_long_waits(now)
        driver.settle()

    def _row(self, job: Job, now: float) -> JobRow:
        ends = self.ledger.end_of(job) if job.phase is JobPhase.RUNNING else math.inf
        return JobRow(
            id=job.id or "",
            name=job.seat,
            pool=job.pool,
            state=job.state,
            reason=job.reason,
            cores=self.ledger.pools[job.pool].cores,
            age=now - job.submitted,
            left=None if ends == math.inf else max(0.0, ends - now),
            has_ended=job.phase is JobPhase.ENDED,
        )

    def _learn_pools(self) -> None:
        for spec in self._templates():
            if (pool := pool_of(spec)) not in self._requests:
                self._requests[pool] = request = spec["options"]["request"]
                cores = request.job_cpu * request.nodes
                self.ledger.pools[pool] = PoolRecord(request.seconds, self._array_size, cores)

    def _offer(self, pool: str) -> Offer:
        return {**self._requests[pool].shape.offer, "walltime": self.ledger.pools[pool].walltime}

    def _publish_supply(self) -> None:
        offers, healthy, problems = list[Offer](), list[Offer](), []
        in_use = {pool_of(spec) for spec in self._plan.values()}
        for pool, health in self.ledger.pools.items():
            offer = self._offer(pool)
            offers.append(offer)
            if health.stopped and not health.explaining and pool in in_use:
                problems.append(f"The pool {pool!r} has stopped. {health.stopped}")
            else:
                healthy.append(offer)
        planned = [(s, spec) for s, spec in self._plan.items() if not self._has_stopped(spec)]
        self._driver.state.supply.expected = sum(len(worker_names(*seat)) for seat in planned)
        supply = (offers, "\n".join(problems), healthy)
        if supply != self._supply or supply[1] != self._driver.state.supply.breakdown:
            self._supply = supply
            self._driver.notify_once(supply[1])
            self._driver.state.set_supply(*supply)
            self._driver.check_waiters()

    def _has_stopped(self, spec: Spec) -> bool:
        return bool(self.ledger.pools[pool_of(spec)].stopped)

    def _report_long_waits(self, now: float) -> None:
        for job in self.ledger.jobs.values():
            is_news = job.reason and job.reason != "Dependency"
            if job.is_waiting and is_news and now - job.submitted > _REPORT_WAIT_AFTER_SECONDS:
                self._driver.notify_once(
                    f"Jobs of the pool {job.pool!r} are pending: {job.reason}."
                )

    def _on_node(self, node: Node, connected: bool) -> None:
        if connected and node.job:
            if job := self.ledger.connected(node.job):
                self._job_of[node] = job
                self._set_lifetime(node, job)
            else:
                self._driver.channels[node].send(("goodbye",))
                self._driver.channels[node].close()
        elif job := self._job_of.pop(node, None):
            slots = [slot for worker in node.workers for slot in worker.slots if slot.runs]
            running = [(next(iter(slot.runs.values())), slot.worker) for slot in slots]
            if job.token in self.ledger.jobs and running:
                self._suspects.setdefault(job, []).extend(running)
            self.ledger.disconnected(
                job,
                time.monotonic(),
                expired=node.expired,
                in_order=not node.workers,
                was_silent=node in self._driver.disconnect_reasons,
            )

    def _on_membership(self, change: Membership) -> None:
        node = change.worker.node
        job = self._job_of.get(node)
        if job is not None and change.change == "joined":
            self._set_lifetime(node, job)
        elif job is not None and change.change == "stays":  # Its results have nowhere to go.
            template = next(each for each in self._templates() if pool_of(each) == job.pool)
            self._plan[job.seat], job.spent = template, False
        elif job is not None and change.change == "retired" and change.worker.was_dismissed:
            nodes = [each for each, owner in self._job_of.items() if owner is job]
            if not any(each.workers for each in nodes):
                self._plan.pop(job.seat, None)

    def _on_change(self, endings: Sequence[Ending]) -> None:
        state = self._driver.state
        for job, blame in ((each.job, each.blame) for each in endings):
            self._ended.appendleft(self._row(job, time.monotonic()))
            reason = f"was lost when its job {job.id} ended as {job.state}"
            for node in [node for node, owner in self._job_of.items() if owner is job]:
                if blame is EndCause.TIME and node in state.lifetimes.of:
                    cut_off(state, node)
                self._driver.hang_up_on(node, reason)
            suspects = self._suspects.pop(job, ())
            level = logging.WARNING if suspects else logging.INFO
            self._driver.record(job.seat, f"Job {job.id} ended as {job.state}.", level)
            death = Death(reason, for_memory=job.state == "OUT_OF_MEMORY")
            for task, worker in suspects if blame in (EndCause.ITSELF, EndCause.MACHINE) else ():
                state.blame.suspect(task, worker, death, ALONE_ON_NODE * (len(suspects) > 1))
        for node, job in self._job_of.items():
            self._set_lifetime(node, job)
        asyncio.get_running_loop().call_soon(self._step)  # If it fails, the next tick makes up.

    def _set_lifetime(self, node: Node, job: Job) -> None:
        state = self._driver.state
        state.lifetimes.now = now = time.monotonic()
        for worker in node.workers:
            state.roster.set_walltime(worker, self.ledger.pools[job.pool].walltime)
        known = state.lifetimes.of.get(node)
        lifetime = (known.joined if known else now) + self._requests[job.pool].lifetime
        ends = min(self.ledger.end_of(job), lifetime)
        if ends == math.inf:
            state.lifetimes.of.pop(node, None)
        elif known is None or abs(known.ends - ends) > _CLOCK_JITTER_SECONDS:
            state.lifetimes.set(node, ends, state.nodes.values())
