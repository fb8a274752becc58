"""A cluster whose scheduler and workers are built from specifications."""

import itertools
import logging
import math
import re
import time
from collections.abc import Hashable, Iterable
from contextlib import nullcontext
from typing import Any, Self

from tidemill.adaptive.limits.bounds import in_workers
from tidemill.adaptive.limits.budget import Budget, Spending
from tidemill.adaptive.pools import MAIN, PoolView
from tidemill.cluster.base import Cluster
from tidemill.cluster.controller import Adaptive
from tidemill.cluster.core.costs import Terms
from tidemill.cluster.fleet import Fleet, Jobs
from tidemill.cluster.oversight import Oversight
from tidemill.cluster.pools import ExtraPool
from tidemill.cluster.specs import Spec, class_of, shape_of, worker_names
from tidemill.model.arguments import check_foreign_options, whole_number
from tidemill.model.shape import WorkerShape
from tidemill.model.status import Status
from tidemill.runtime.background import Background
from tidemill.runtime.log_level import LogLevel
from tidemill.runtime.loops import asyncio_loop_of, call_on_loop
from tidemill.runtime.service import Done
from tidemill.scheduler.server import Scheduler

logger = logging.getLogger("tidemill.cluster")

_HARMLESS = ("shutdown_on_close", "shutdown_scheduler", "scheduler_sync_interval")


class SpecCluster(Cluster):
    """Keeps the dict ``workers`` equal to the dict ``worker_spec``. ``await`` waits until it is."""

    def __init__(
        self,
        workers: dict[Any, Spec] | None = None,
        scheduler: Spec | None = None,
        worker: Spec | None = None,
        asynchronous: bool = False,
        loop: Any = None,
        *,
        silence_logs: Any = False,
        name: str | None = None,
        run_directory: Any = None,
        price: Any = None,
        speed: float = 1,
        **options: Any,
    ) -> None:
        check_foreign_options(type(self).__name__, options, _HARMLESS, ("security",))
        super().__init__(asynchronous, loop, name=name)
        self._planner.main.tariff, self._planner.main.speed = Terms.parse(price, speed)
        self.scheduler_spec: Spec = scheduler or {"cls": Scheduler}
        self._worker_spec: dict[Any, Spec] = dict(workers or {})
        self.new_spec = worker
        for spec in filter(None, (worker, *self.worker_spec.values())):
            class_of(spec)
        recording = {} if run_directory is None else {"run_directory": run_directory}
        self._scheduler: Scheduler = class_of(self.scheduler_spec)(
            **{**self.scheduler_spec.get("options", {}), **recording}
        )
        self._instances: dict[Any, Any] = {}
        self._fleet: Jobs | None = None
        self._oversight: Oversight | None = None
        self._pools: dict[str, ExtraPool] = {}
        self._background = Background(logger)
        self._log_level = LogLevel(silence_logs)
        self._job_numbers = itertools.count()
        self._launch()

    @property
    def scheduler(self) -> Scheduler:
        self._await_start()
        return self._scheduler

    @property
    def worker_spec(self) -> dict[Any, Spec]:
        return self._worker_spec

    @worker_spec.setter
    def worker_spec(self, specs: dict[Any, Spec]) -> None:
        specs = dict(specs)

        def replace() -> None:  # In place, because the fleet follows this very dict.
            self._worker_spec.clear()
            self._worker_spec.update(specs)

        self._change_plan(replace, "worker_spec was set.")

    @property
    def workers(self) -> dict[Any, Any]:
        self._await_start()
        return self._instances

    @property
    def plan(self) -> set[Any]:
        jobs = list(self.worker_spec.items())
        return {name for job, spec in jobs for name in worker_names(job, spec)}

    @property
    def requested(self) -> set[Any]:
        self._await_start()
        return self._fleet.requested() if self._fleet else set()

    def scale(
        self, n: int = 0, memory: Any = None, cores: int | None = None, *, jobs: int | None = None
    ) -> Any:
        """Have enough jobs for this many workers, and this much memory and this many cores."""
        per_job = self._workers_per_job
        amounts = {"workers": whole_number(n, "n"), "memory": memory, "cores": cores, "jobs": jobs}
        workers = max(
            in_workers(unit, amount, self._worker_shape, per_job)
            for unit, amount in amounts.items()
            if amount is not None
        )
        return self._change_plan(
            lambda: self._plan_for(math.ceil(round(workers, 9))), "scale() was called."
        )

    def scale_down(self, workers: Iterable[Any]) -> Any:
        """Retire the jobs of these workers."""
        names = set(workers)
        return self._change_plan(lambda: self._drop_jobs_of(names), "scale_down() was called.")

    def add_pool(
        self,
        name: str,
        *,
        minimum: int = 0,
        maximum: Any = None,
        patience: Any = None,
        price: Any = None,
        speed: float = 1,
        **options: Any,
    ) -> Any:
        """Add a pool of another shape, which scales by itself between its bounds, in workers.

        It takes the constructor's worker options, and keeps those that it is not given.
        """
        if not isinstance(name, str) or not re.fullmatch(r"[A-Za-z0-9_-]{1,40}", name):
            raise ValueError(f"A pool's name is up to 40 letters, digits, - and _, not {name!r}.")
        if name in self._pools or name == MAIN:
            raise ValueError(f"There is a pool called {name!r} already. Choose another name.")
        terms = Terms.parse(price, speed)
        template = {**self._pool_template(name, options), "pool": name}

        def add() -> None:
            limits = {"minimum": minimum, "maximum": maximum, "patience": patience}
            self._pools[name] = ExtraPool(self, template, terms, limits)
            self._scheduler._is_main_pools = self._planner.is_main_pools

        return self._change_plan(add)

    def new_worker_spec(self) -> dict[Any, Spec]:
        """The name and specification of one more job."""
        if self.new_spec is None:
            raise ValueError("To scale up, a SpecCluster needs a template: pass worker={...}.")
        name = next(each for each in self._job_numbers if each not in self.worker_spec)
        return {name: self.new_spec}

    @property
    def _workers_per_job(self) -> int:
        return len(worker_names("", self.new_spec or {}))

    def _pool_template(self, name: str, options: dict[str, Any]) -> Spec:
        if self.new_spec is None:
            raise ValueError("To add a pool, a SpecCluster needs a template: pass worker={...}.")
        return {**self.new_spec, "options": {**self.new_spec.get("options", {}), **options}}

    def _templates(self) -> list[Spec]:
        return [*filter(None, [self.new_spec]), *(pool.template for pool in self._pools.values())]

    def _pool_plan(self, pool: str | None) -> set[Any]:
        jobs = [job for job in list(self._worker_spec.items()) if job[1].get("pool") == pool]
        return {name for job in jobs for name in worker_names(*job)}

    def _in_other_pools(self) -> set[Any]:
        return {name for pool in self._pools for name in self._pool_plan(pool)}

    def _new_budget(self, core_seconds: float) -> Budget:
        spending = self._fleet.spending(time.monotonic()) if self._fleet else Spending()
        return Budget(core_seconds, spending)

    def _survey(self) -> None:
        if self._oversight is not None:
            self._oversight.survey()

    def _explain(self, afresh: bool = True) -> str:
        return self._oversight.explain(afresh=afresh) if self._oversight else ""

    def _controller_of(self, pool: PoolView) -> Adaptive | None:
        running = (each for each in self._controllers if each.state != "stopped")
        return next((each for each in running if each._scaler.pool is pool), None)

    def _make_fleet(self) -> Jobs:
        return Fleet(self._scheduler, self._worker_spec, self._instances, self._templates)

    def _worker_shape(self) -> WorkerShape:
        spec = self.new_spec or next(iter(self.worker_spec.values()), None)
        return (shape_of(spec) if spec else None) or super()._worker_shape()

    def _jobs_of(self, names: set[Any]) -> Iterable[tuple[Hashable, ...]]:
        """Newest first: of equally idle jobs, the oldest have the most imported and stored."""
        every = (worker_names(*job) for job in reversed(self._worker_spec.items()))
        jobs = [members for members in every if not names.isdisjoint(members)]
        return [*jobs, *super()._jobs_of(names.difference(itertools.chain.from_iterable(jobs)))]

    def _await_start(self) -> None:
        if self._closing is None and not self._asynchronous and self._status is not Status.failed:
            self._ensure_started()

    def _change_plan(self, change: Any, reason: str = "") -> Done | None:
        self._check_not_closed()

        def apply() -> None:
            # A controller gives its own reasons.
            is_users = reason and not any(each._adapting for each in self._controllers)
            oversight = self._oversight if is_users else None
            with oversight.narrator.deciding(reason) if oversight else nullcontext():
                change()
            if self._fleet is not None:
                self._fleet.reconcile()
                self._survey()

        call_on_loop(asyncio_loop_of(self.loop), apply)
        return Done() if self.asynchronous else None

    def _plan_for(self, workers: int, pool: ExtraPool | None = None) -> None:
        plan = self._pool_plan(pool.name if pool else None)
        planned = len(plan)
        while planned < workers:
            jobs = pool.new_job() if pool else self.new_worker_spec()
            self.worker_spec.update(jobs)
            planned += sum(len(worker_names(*job)) for job in jobs.items())
        if len(plan) > workers:
            leaving: set[Any] = set()
            for unit in sorted(self._units(plan, self.observed), key=lambda u: (u.arrived, u.busy)):
                if planned - len(leaving) - len(unit.names) >= workers:
                    leaving.update(unit.names)
            self._drop_jobs_of(leaving)

    def _drop_jobs_of(self, names: set[Any]) -> None:
        for job, spec in list(self.worker_spec.items()):
            if job in names or not names.isdisjoint(worker_names(job, spec)):
                del self.worker_spec[job]

    async def _await_ready(self) -> Self:
        await super()._await_ready()
        if self._fleet is not None and self._closing is None:
            await self.sync(self._fleet.settled)
        return self

    async def _start(self) -> None:
        self._log_level.apply()
        scheduler = self._own_scheduler = await self._scheduler
        if self.new_spec is not None and (shape := shape_of(self.new_spec)):
            scheduler._pool_threads = shape.nthreads
        scheduler._driver.on_demand.append(self._wake_controllers)
        self._background.spawn(self._close_with_scheduler())
        await self._before_jobs()
        self._fleet = self._make_fleet()
        self._oversight = oversight = Oversight(self, scheduler._driver, self._fleet)
        self._background.repeat(oversight.speak_up_for_stranded_tasks)
        self._background.repeat(oversight.check_budget, scheduler._driver.break_down)
        self._fleet.reconcile()
        oversight.survey()
        await self._fleet.settled()

    async def _before_jobs(self) -> None:
        """Called once the scheduler runs."""

    async def _close(self) -> None:
        await self._background.close()
        # The scheduler goes first, so that no worker spends time on handing its results over.
        await self._scheduler.close()
        if self._fleet is not None:
            await self._fleet.close()
        self.worker_spec.clear()
        self._log_level.restore()

    async def _close_with_scheduler(self) -> None:
        await self._scheduler.finished()
        self._begin_close()
