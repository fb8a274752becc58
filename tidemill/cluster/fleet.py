"""Starts and stops a pool's jobs, so that they follow the plan."""

import asyncio
import contextlib
import inspect
import logging
import time
from collections import defaultdict, deque
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from typing import Any, Protocol

from tidemill.adaptive.limits.budget import Spending
from tidemill.adaptive.pools import MAIN, PoolView
from tidemill.cluster.job_rows import MOST_ENDED, JobRow
from tidemill.cluster.pool import JobState, Orders, Pool
from tidemill.cluster.specs import Spec, class_of, pool_of, shape_of, worker_names
from tidemill.model.shape import WorkerShape
from tidemill.protocol.failures import summarize
from tidemill.runtime.background import Background
from tidemill.scheduler.core.entities import WorkerState
from tidemill.scheduler.core.state import Membership
from tidemill.scheduler.server import Scheduler

logger = logging.getLogger("tidemill.cluster")

# How long the scheduler may take to notice that the workers of an ended job have gone.
_FAREWELL_SECONDS = 2.0
# A worker that does not stop when asked is killed after a second.
_STOP_SECONDS = 1.5


class Jobs(Protocol):
    """What a cluster needs from whatever runs its jobs."""

    def requested(self) -> set[Hashable]: ...

    def reconcile(self) -> None: ...

    def describe(self, template: Spec, pool: PoolView) -> None:
        """Fill in what is known of the jobs that are built from this template."""

    def remarks(self, pool: str, now: float) -> list[str]:
        """Sentences on why the pool's jobs do not start."""

    def spending(self, now: float) -> Spending: ...

    def core_seconds(self, now: float) -> dict[str, float]:
        """What each pool's jobs have held so far."""

    def rows(self, now: float) -> list[JobRow]:
        """Its jobs, and then the latest that have ended."""

    async def settled(self) -> None: ...

    async def close(self) -> None: ...


@dataclass
class _Job:
    spec: Spec
    names: tuple[Hashable, ...]
    cores: int
    started: float
    task: asyncio.Task[None] = field(init=False)
    stopping: bool = False
    closing: bool = False


def _row(name: Hashable, job: _Job, state: str, now: float) -> JobRow:
    return JobRow("", str(name), pool_of(job.spec), state, "", job.cores, now - job.started)


class Fleet:
    def __init__(
        self,
        scheduler: Scheduler,
        plan: dict[Any, Spec],
        instances: dict[Any, Any],
        templates: Callable[[], list[Spec]],
    ) -> None:
        self._scheduler = scheduler
        self._driver = scheduler._driver
        self._plan = plan
        self._instances = instances
        self._templates = templates
        self._pools = defaultdict[str, Pool](Pool)
        self._views: dict[str, PoolView] = {}
        self._breakdown = ""
        self._jobs: dict[Hashable, _Job] = {}
        self._job_of: dict[Hashable, Hashable] = {}
        self._shapes: dict[int, tuple[Spec, WorkerShape | None]] = {}
        self._spent = defaultdict[str, float](float)  # Core-seconds of each pool's ended jobs.
        self._ended: deque[JobRow] = deque(maxlen=MOST_ENDED)
        self._background = Background(logger)
        self._changed = asyncio.Event()
        self._due = asyncio.Event()
        self._timer: asyncio.Handle | None = None
        self._closed = False
        self._driver.on_membership.append(self._on_membership)
        self._publish_supply()
        self._background.repeat(self._reconcile_when_due, self._driver.break_down)

    def requested(self) -> set[Hashable]:
        return set(self._job_of)

    def describe(self, template: Spec, pool: PoolView) -> None:
        self._views[pool.name] = pool
        pool.per_job = len(worker_names("", template))
        pool.has_stopped = self._pools[pool.name].broken
        if shape := self._shape_of(template):
            pool.offer, pool.threads, pool.cores = shape.offer, shape.nthreads, shape.nthreads

    def remarks(self, pool: str, now: float) -> list[str]:
        error = self._pools[pool].last_error
        return [f"The last worker failed to start: {summarize(error)}"] if error else []

    def spending(self, now: float) -> Spending:
        cores = sum(job.cores for job in self._jobs.values())
        return Spending(sum(self.core_seconds(now).values()), cores, stop_seconds=_STOP_SECONDS)

    def core_seconds(self, now: float) -> dict[str, float]:
        spent = self._spent.copy()
        for job in self._jobs.values():
            spent[pool_of(job.spec)] += job.cores * (now - job.started)
        return spent

    def rows(self, now: float) -> list[JobRow]:
        live = (
            _row(name, job, self._pool_of(job).jobs[name].name, now)
            for name, job in self._jobs.items()
        )
        return [*live, *self._ended]

    def reconcile(self) -> None:
        self._due.clear()
        self._cancel_timer()
        try:
            if not (self._closed or self._driver.closing):
                self._follow_plan()
        except Exception:
            self._due.set()
            raise

    async def _reconcile_when_due(self) -> None:
        await self._due.wait()
        self.reconcile()

    def _follow_plan(self) -> None:
        orders, now = Orders(), time.monotonic()
        for pool, plan in self._plans():
            # A name that has moved to another pool is free only once its old job has gone.
            own = pool.reconcile([n for n in plan if n in pool.jobs or n not in self._jobs], now)
            orders.start += own.start
            orders.stop += own.stop
            orders.wake_at = min(filter(None, (orders.wake_at, own.wake_at)), default=None)
        for name in orders.stop:
            self._background.spawn(self._stop(name, self._jobs[name]))
        for name in orders.start:
            spec = self._plan[name]
            names, shape = worker_names(name, spec), self._shape_of(spec)
            cores = len(names) * (shape.nthreads if shape else 1)
            job = self._jobs[name] = _Job(spec, names, cores, time.monotonic())
            self._job_of.update(dict.fromkeys(job.names, name))
            job.task = self._background.spawn(self._run(name, job))
        if orders.wake_at is not None:
            delay = orders.wake_at - time.monotonic()
            self._timer = asyncio.get_running_loop().call_later(delay, self._due.set)
        self._publish_supply()
        self._changed.set()

    async def settled(self) -> None:
        """Wait until the jobs are those of the plan, or raise why they cannot be."""
        self.reconcile()
        while not (self._closed or self._driver.closing):
            if not (unsettled := [pool for pool, plan in self._plans() if not pool.matches(plan)]):
                return
            for pool in unsettled:
                if pool.broken and pool.last_error is not None:
                    raise pool.last_error
            self._changed.clear()
            await self._changed.wait()

    async def close(self) -> None:
        self._closed = True
        self._cancel_timer()
        self._changed.set()
        for job in self._jobs.values():
            self._interrupt(job)
        if self._jobs:
            await asyncio.wait([job.task for job in self._jobs.values()])
        await self._background.close()

    async def _run(self, name: Hashable, job: _Job) -> None:
        """A job's whole life. Cancelling it is how the job is ended."""
        instance, error = None, None
        try:
            options = {**job.spec.get("options", {}), "name": name}
            instance = class_of(job.spec)(self._scheduler.address, **options)
            self._instances[name] = instance
            await instance
            self._pool_of(job).started(name)
            self._due.set()
            await (instance.finished() if hasattr(instance, "finished") else asyncio.Future())
            if not getattr(instance, "_fault", "") and not job.stopping:
                self._plan.pop(name, None)  # It was asked to leave, so it is not replaced.
        except Exception as failure:
            error = failure
            if not self._closed:
                self._driver.record(name, f"Job {name!r} did not start: {summarize(failure)}")
        finally:
            job.closing = True
            try:
                if instance is not None and inspect.isawaitable(closing := instance.close()):
                    await closing
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(_FAREWELL_SECONDS):
                        await self._driver.until(lambda: not self._live_workers(job))
            finally:
                self._forget(name, error)

    async def _stop(self, name: Hashable, job: _Job) -> None:
        job.stopping = True
        await self._driver.retire([self._live_workers(job)])
        if self._live_workers(job) and not job.closing and not self._driver.closing:
            job.stopping = False
            self._plan[name] = job.spec
            self._pool_of(job).stays(name)
            self._changed.set()
        else:
            self._interrupt(job)

    @staticmethod
    def _interrupt(job: _Job) -> None:
        def cancel() -> None:
            if not job.closing:
                job.task.cancel()

        # Not at once: a task that is cancelled before its first step would not clean up.
        asyncio.get_running_loop().call_soon(cancel)

    def _forget(self, name: Hashable, error: BaseException | None) -> None:
        job, now = self._jobs.pop(name), time.monotonic()
        self._spent[pool_of(job.spec)] += job.cores * (now - job.started)
        fault = "" if job.stopping else getattr(self._instances.get(name), "_fault", "")
        fault = summarize(error) if error else fault
        row = _row(name, job, "FAILED" if fault else "COMPLETED", now)
        self._ended.appendleft(row._replace(reason=str(fault), has_ended=True))
        for worker in job.names:
            del self._job_of[worker]
        self._instances.pop(name, None)
        self._pool_of(job).ended(name, error, now)
        self._due.set()

    def _pool_of(self, job: _Job) -> Pool:
        return self._pools[pool_of(job.spec)]

    def _plans(self) -> list[tuple[Pool, list[Hashable]]]:
        plans = {pool: list[Hashable]() for pool in self._pools.values()}
        for name, spec in self._plan.items():
            plans.setdefault(self._pools[pool_of(spec)], []).append(name)
        return list(plans.items())

    def _live_workers(self, job: _Job) -> list[WorkerState]:
        live = self._driver.state.roster.by_name
        return [live[name] for name in job.names if name in live]

    def _on_membership(self, change: Membership) -> None:
        name = self._job_of.get(change.worker.name)
        if change.change == "retired" and name in self._jobs:
            job = self._jobs[name]
            is_stopping = self._pool_of(job).jobs[name] is JobState.STOPPING
            if not self._live_workers(job) and not is_stopping:
                self._plan.pop(name, None)
                self._due.set()

    def _publish_supply(self) -> None:
        """Tell the scheduler what workers it can count on."""
        specs = {id(spec): spec for spec in (*self._templates(), *self._plan.values()) if spec}
        offers = [shape.offer for shape in map(self._shape_of, specs.values()) if shape]
        self._shapes = {key: self._shapes[key] for key in specs}
        errors = {name: pool.last_error for name, pool in self._pools.items() if pool.broken}
        breakdown = "\n".join(
            f"The {'cluster' if name == MAIN else f'pool {name!r}'}'s workers keep failing to "
            f"start: {summarize(error)}"
            for name, error in errors.items()
            if error
        )
        if breakdown and not self._breakdown:
            self._driver.notify(breakdown)
        self._breakdown, views = breakdown, self._views.values()
        healthy = [v.offer for v in views if v.offer and v.ceiling and v.name not in errors]
        planned = (job for job in self._plan.items() if pool_of(job[1]) not in errors)
        supply = self._driver.state.supply
        expected = sum(len(worker_names(*job)) for job in planned)
        known = offers if offers and len(offers) == len(specs) else None
        before = (supply.expected, supply.offers, supply.breakdown, supply.healthy)
        if (expected, known, breakdown, healthy) != before:  # It has every queue reviewed.
            supply.expected = expected
            self._driver.state.set_supply(known, breakdown, healthy)
        self._driver.settle()
        self._driver.check_waiters()

    def _shape_of(self, spec: Spec) -> WorkerShape | None:
        if id(spec) not in self._shapes:
            try:
                self._shapes[id(spec)] = (spec, shape_of(spec))
            except (TypeError, ValueError):  # Starting the job will report the bad option.
                self._shapes[id(spec)] = (spec, None)
        return self._shapes[id(spec)][1]

    def _cancel_timer(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
