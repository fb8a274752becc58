"""A cluster whose scheduler and workers are built from specifications."""

import itertools
import logging
import math
import re
from collections.abc import Hashable, Iterable
from typing import Any, Self

from tidemill.adaptive.arrivals import Arrivals
from tidemill.adaptive.limits import bounds
from tidemill.adaptive.pools import PoolView
from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.cluster.backends.calls import BackendCalls
from tidemill.cluster.backends.instances import InstanceBackend
from tidemill.cluster.backends.interface import JobBackend, JobRequest
from tidemill.cluster.base import Cluster
from tidemill.cluster.controller import scaler_settings
from tidemill.cluster.core.costs import Terms
from tidemill.cluster.core.events import AddPool, DropJobs, Event, JobsChanged, ReplacePlan, Scale
from tidemill.cluster.core.job_table import DIRECT, UNLIMITED, JobTable, Submit
from tidemill.cluster.core.plan import Spec, worker_names
from tidemill.cluster.core.provisioner import Provisioner
from tidemill.cluster.driver import ProvisionerDriver
from tidemill.cluster.provider import ClusterProvider
from tidemill.cluster.specs import class_of, describe_job, shape_of
from tidemill.model.arguments import check_foreign_options, whole_number
from tidemill.model.shape import WorkerShape
from tidemill.model.status import Status
from tidemill.runtime.background import Background
from tidemill.runtime.log_level import LogLevel
from tidemill.runtime.loops import asyncio_loop_of, call_on_loop
from tidemill.runtime.service import Done
from tidemill.scheduler.live_port import LivePort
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
        terms = Terms.parse(price, speed)
        self.scheduler_spec: Spec = scheduler or {"cls": Scheduler}
        for spec in filter(None, (worker, *dict(workers or {}).values())):
            class_of(spec)
        recording = {} if run_directory is None else {"run_directory": run_directory}
        self._scheduler: Scheduler = class_of(self.scheduler_spec)(
            **{**self.scheduler_spec.get("options", {}), **recording}
        )
        self._port = LivePort(self._scheduler)
        self._provisioner = provisioner = self._make_provisioner()
        self._provisioning = driver = ProvisionerDriver(provisioner)
        self._instances = InstanceBackend(
            self._port, provisioner.table, lambda: driver.handle(JobsChanged())
        )
        self._backend_calls: BackendCalls | None = None
        self._provider = ClusterProvider(driver, f"{type(self).__name__} {self.name}", self._disk)
        self._background = Background(logger)
        self._log_level = LogLevel(silence_logs)
        self._job_numbers = itertools.count()
        main, self._new_spec = provisioner.planner.main, worker
        main.tariff, main.speed = terms
        driver.handle(AddPool(main, worker, lambda: self.new_worker_spec()))
        driver.handle(ReplacePlan(dict(workers or {}), ""))
        self._launch()

    @property
    def scheduler(self) -> Scheduler:
        self._await_start()
        return self._scheduler

    @property
    def new_spec(self) -> Spec | None:
        return self._new_spec

    @new_spec.setter
    def new_spec(self, template: Spec | None) -> None:
        self._new_spec = template
        if hasattr(self, "_provisioner") and self._closing is None:
            main = self._provisioner.planner.main
            self._request(AddPool(main, template, lambda: self.new_worker_spec()))

    @property
    def worker_spec(self) -> dict[Any, Spec]:
        return self._provisioner.plan.specs

    @worker_spec.setter
    def worker_spec(self, specs: dict[Any, Spec]) -> None:
        for spec in (specs := dict(specs)).values():
            class_of(spec)
        self._request(ReplacePlan(specs, self._reason("worker_spec was set.")))

    @property
    def workers(self) -> dict[Any, Any]:
        self._await_start()
        return self._instances.instances

    @property
    def plan(self) -> set[Any]:
        plan = self._provisioner.plan
        if plan.is_edited:
            return {name for job in list(plan.specs.items()) for name in worker_names(*job)}
        return set(plan.seat_of)

    @property
    def requested(self) -> set[Any]:
        self._await_start()
        return self._provisioner.jobs.requested()

    def scale(
        self, n: int = 0, memory: Any = None, cores: int | None = None, *, jobs: int | None = None
    ) -> Any:
        """Have enough jobs for this many workers, and this much memory and this many cores."""
        per_job = self._workers_per_job
        amounts = {"workers": whole_number(n, "n"), "memory": memory, "cores": cores, "jobs": jobs}
        workers = max(
            bounds.in_workers(unit, amount, self._worker_shape, per_job)
            for unit, amount in amounts.items()
            if amount is not None
        )
        reason = self._reason("scale() was called.")
        return self._request(Scale(math.ceil(round(workers, 9)), reason))

    def scale_down(self, workers: Iterable[Any]) -> Any:
        """Retire the jobs of these workers."""
        return self._request(DropJobs(set(workers), self._reason("scale_down() was called.")))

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
        planner = self._provisioner.planner
        if name in planner.pools:
            raise ValueError(f"There is a pool called {name!r} already. Choose another name.")
        view = PoolView(name, Arrivals(self._provisioner.table.traits.least_wait))
        view.tariff, view.speed = Terms.parse(price, speed)
        template = {**self._pool_template(name, options), "pool": name}
        if (shape := shape_of(template)) is None:
            raise ValueError("A pool needs a worker class whose cores and memory are known.")
        limits, numbers = {"minimum": minimum, "maximum": maximum}, itertools.count()
        least, most = bounds.tightest(limits, lambda: shape, len(worker_names("", template)))
        settings = scaler_settings(
            minimum=least or 0, maximum=math.inf if most is None else most, patience=patience
        )

        def new_job() -> dict[Hashable, Spec]:
            return {f"{name}-{next(numbers)}": template}

        return self._request(AddPool(view, template, new_job, PoolScaler(planner, view, settings)))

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

    def _worker_shape(self) -> WorkerShape:
        spec = self.new_spec or next(iter(self.worker_spec.values()), None)
        return (shape_of(spec) if spec else None) or super()._worker_shape()

    def _make_provisioner(self) -> Provisioner:
        return Provisioner(self._port.view, describe_job, JobTable(UNLIMITED, DIRECT))

    def _job_backend(self) -> JobBackend:
        return self._instances

    def _prepare(self, submission: Submit) -> JobRequest:
        return JobRequest(tuple(job.seat.name for job in submission.jobs))

    def _disk(self) -> float:
        """What is free on its one node, if it has only one."""
        return math.inf

    def _explain(self) -> str:
        return self._provider.explain(None) if self._backend_calls else ""

    def _await_start(self) -> None:
        if self._closing is None and not self._asynchronous and self._status is not Status.failed:
            self._ensure_started()

    def _reason(self, of_a_user: str) -> str:
        return self._provisioning.controller_reason or of_a_user

    def _request(self, event: Event) -> Done | None:
        self._check_not_closed()
        call_on_loop(asyncio_loop_of(self.loop), lambda: self._provisioning.handle(event))
        return Done() if self.asynchronous else None

    async def _await_ready(self) -> Self:
        await super()._await_ready()
        if self._backend_calls is not None and self._closing is None:
            await self.sync(self._until_settled)
        return self

    async def _until_settled(self) -> None:
        """Wait until the jobs are those of the plan, or raise why they cannot be."""
        await self._provisioning.until_settled()
        if self._provisioner.is_stuck and self._closing is None:
            records = self._provisioner.table.pools
            errors = (e for pool, e in self._instances.errors.items() if records[pool].stopped)
            raise next(errors, RuntimeError(self._provisioner.breakdown))

    async def _start(self) -> None:
        self._log_level.apply()
        self._own_scheduler = await self._scheduler
        self._background.spawn(self._close_with_scheduler())
        may_block = not self._provisioner.table.traits.is_direct
        self._backend_calls = calls = BackendCalls(self._job_backend(), may_block)
        await self._before_jobs(calls)
        self._port.set_provider(self._provider)
        self._provisioning.start(self._port, calls, self._prepare, self._wake_controllers)
        await self._until_settled()

    async def _before_jobs(self, backend: BackendCalls) -> None:
        """Called once the scheduler runs."""

    async def _close(self) -> None:
        await self._background.close()
        # The scheduler goes first, so that no worker spends time on handing its results over.
        await self._scheduler.close()
        await self._provisioning.close()
        calls, self._backend_calls = self._backend_calls, None
        if calls is not None:
            calls.close()
        self._provisioner.plan.replace({})
        self._log_level.restore()

    async def _close_with_scheduler(self) -> None:
        await self._scheduler.finished()
        self._begin_close()
