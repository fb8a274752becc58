"""A cluster whose scheduler and workers are built from specifications."""

import functools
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
from tidemill.cluster.options.keywords import Folder, Loop, Price, check_keywords
from tidemill.cluster.provider import ClusterProvider
from tidemill.cluster.records import Records
from tidemill.cluster.specs import class_of, describe_job, shape_of
from tidemill.config.units import Duration, Size
from tidemill.model.arguments import whole_number
from tidemill.model.shape import WorkerShape
from tidemill.model.status import Status
from tidemill.model.wording import Explanation
from tidemill.runtime.background import Background
from tidemill.runtime.log_level import LogLevel
from tidemill.runtime.loops import asyncio_loop_of, call_on_loop
from tidemill.runtime.service import Done
from tidemill.scheduler.live_port import LivePort
from tidemill.scheduler.server import Scheduler

logger = logging.getLogger("tidemill.cluster")

_HARMLESS = ("shutdown_on_close", "shutdown_scheduler", "scheduler_sync_interval")


class SpecCluster(Cluster):
    """A cluster whose scheduler and workers are built from classes that you name.

    A specification is a dict such as ``{"cls": Worker, "options": {"nthreads": 2}}``. If it also
    has ``"group"``, a list of suffixes, it stands for one job of several workers, whose names are
    the job's name with each suffix. The cluster starts and stops jobs until ``workers`` matches
    ``worker_spec``, and awaiting the cluster waits for that.

    Parameters
    ----------
    workers
        The jobs to start with, as a specification for each name. By default there are none.
    scheduler
        The scheduler's specification. The default is a ``Scheduler`` with no options.
    worker
        The specification of each new job. ``scale``, ``adapt`` and ``add_pool`` need it.
    asynchronous
        Whether methods return awaitables, for use inside ``async def``. By default they block.
    loop
        The event loop to run on. By default a blocking cluster has a thread of its own.
    silence_logs
        The lowest level of Tidemill's log messages to show while the cluster lives, such as
        ``"error"``. The default, False, leaves logging as it is.
    name
        The cluster's name in messages and on the dashboard. By default it is random.
    run_directory
        A folder in which results are recorded, so that a program that was killed can resume.
        By default nothing is recorded.
    price, speed
        The main pool's price for each core-hour and its relative speed, as in ``add_pool``.
    **options
        ``security`` goes to the scheduler. Options of dask's that mean nothing here, such as
        ``shutdown_on_close``, are ignored.

    Raises
    ------
    TypeError
        If a specification has no ``"cls"``, or a keyword is unknown.

    Examples
    --------
    >>> with SpecCluster(worker={"cls": Worker, "options": {"nthreads": 1}}) as cluster:
    ...     cluster.scale(2)
    ...     sorted(cluster.worker_spec)
    [0, 1]
    """

    def __init__(
        self,
        workers: dict[Any, Spec] | None = None,
        scheduler: Spec | None = None,
        worker: Spec | None = None,
        asynchronous: bool = False,
        loop: Loop | None = None,
        *,
        silence_logs: int | str | None = False,
        name: str | None = None,
        run_directory: Folder | None = None,
        price: Price | None = None,
        speed: float = 1,
        **options: Any,
    ) -> None:
        check_keywords(type(self).__name__, options, SpecCluster.__init__, (*_HARMLESS, "security"))
        super().__init__(asynchronous, loop, name=name)
        terms = Terms.parse(price, speed)
        self.scheduler_spec: Spec = scheduler or {"cls": Scheduler}
        for spec in filter(None, (worker, *dict(workers or {}).values())):
            class_of(spec)
        recording = {} if run_directory is None else {"run_directory": run_directory}
        security = {} if options.get("security") is None else {"security": options["security"]}
        self._scheduler: Scheduler = class_of(self.scheduler_spec)(
            **{**security, **self.scheduler_spec.get("options", {}), **recording}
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
        self._records = Records(driver, self._port, self._system, self._keeps_budget)
        self._job_numbers = itertools.count()
        main, self._new_spec = provisioner.planner.main, worker
        main.tariff, main.speed = terms
        driver.handle(AddPool(main, worker, lambda: self.new_worker_spec()))
        driver.handle(ReplacePlan(dict(workers or {}), ""))
        self._launch()

    @property
    def scheduler(self) -> Scheduler:
        """The cluster's ``Scheduler``, which runs in this process."""
        self._await_start()
        return self._scheduler

    @property
    def new_spec(self) -> Spec | None:
        """The specification of each new job of the main pool. You can assign another."""
        return self._new_spec

    @new_spec.setter
    def new_spec(self, template: Spec | None) -> None:
        self._new_spec = template
        if hasattr(self, "_provisioner") and self._closing is None:
            main = self._provisioner.planner.main
            self._request(AddPool(main, template, lambda: self.new_worker_spec()))

    @property
    def worker_spec(self) -> dict[Any, Spec]:
        """The specification of each job that the cluster means to have, by name.

        If you assign another dict, the cluster starts and stops jobs to match it.
        """
        return self._provisioner.plan.specs

    @worker_spec.setter
    def worker_spec(self, specs: dict[Any, Spec]) -> None:
        for spec in (specs := dict(specs)).values():
            class_of(spec)
        self._request(ReplacePlan(specs, self._reason("worker_spec was set.")))

    @property
    def workers(self) -> dict[Any, Any]:
        """The object that was built for each job, by the job's name."""
        self._await_start()
        return self._instances.instances

    @property
    def plan(self) -> set[Any]:
        """The names of the workers that the cluster means to have, in all pools."""
        plan = self._provisioner.plan
        if plan.is_edited:
            return {name for job in list(plan.specs.items()) for name in worker_names(*job)}
        return set(plan.seat_of)

    @property
    def requested(self) -> set[Any]:
        """The names of the workers that have been asked for, whether or not they have come."""
        self._await_start()
        return self._provisioner.jobs.requested()

    def scale(
        self,
        n: int = 0,
        memory: Size | None = None,
        cores: float | None = None,
        *,
        jobs: int | None = None,
    ) -> Any:
        """Set the size of the main pool.

        This returns at once; ``client.wait_for_workers`` waits for the workers to come. The size is
        rounded up to whole jobs, and if you give it in several ways, the largest wins. No result is
        lost when workers leave. On an asynchronous cluster, awaiting it is optional.

        Parameters
        ----------
        n
            How many workers to have. The default is 0.
        memory
            How much memory to have in all, as bytes or as text such as ``"200 GB"``.
        cores
            How many cores to have in all.
        jobs
            How many jobs to have. On a local cluster, each worker is a job.

        Raises
        ------
        ValueError
            If an amount is negative or cannot be read.
        RuntimeError
            If the cluster is closed.

        Examples
        --------
        >>> with LocalCluster(n_workers=0, threads_per_worker=2) as cluster:
        ...     cluster.scale(cores=3)
        ...     len(cluster.plan)
        2
        """
        per_job = self._workers_per_job
        amounts = {"workers": whole_number(n, "n"), "memory": memory, "cores": cores, "jobs": jobs}
        workers = max(
            bounds.in_workers(unit, amount, self._worker_shape, per_job)
            for unit, amount in amounts.items()
            if amount is not None
        )
        is_adapting = self._adaptive is not None and self._adaptive.state != "stopped"
        if is_adapting and not self._provisioning.controller_reason:
            logger.warning(
                "The cluster still adapts, so the size that scale() sets will not last. Give "
                "adapt() new limits, or first call stop() on the controller that it returned."
            )
        reason = self._reason("scale() was called.")
        return self._request(Scale(math.ceil(round(workers, 9)), reason))

    scale_up = scale

    def scale_down(self, workers: Iterable[Any]) -> Any:
        """Retire particular workers, together with the other workers of their jobs.

        Parameters
        ----------
        workers
            Their names.
        """
        return self._request(DropJobs(set(workers), self._reason("scale_down() was called.")))

    def explain(self) -> str:
        """Say in plain sentences why the cluster has the workers that it has.

        On an asynchronous cluster, awaiting it is optional.
        """
        self._await_start()
        if self.status is not Status.running or self._aio is None:
            return Explanation("No workers, because the cluster is not running.")
        return Explanation(call_on_loop(self._aio, self._explain))

    def usage(self) -> dict[str, Any]:
        """Return what the cluster has held, used and paid so far. It also works after closing.

        On an asynchronous cluster, awaiting it is optional.

        Returns
        -------
        dict
            ``"held"`` is the core-hours of all jobs from their start to their end, busy or not,
            which is what a site bills. ``"used"`` is the core-hours in which tasks ran. ``"paid"``
            is the cost at the pools' prices, or None if none has a price. ``"pools"`` has
            ``"held"`` and ``"paid"`` for each pool.

        Examples
        --------
        >>> with LocalCluster(n_workers=1, price=0.05) as cluster, Client(cluster) as client:
        ...     _ = client.submit(sum, [1, 2]).result()
        >>> usage = cluster.usage()
        >>> 0 <= usage["used"] < usage["held"], round(usage["paid"] / usage["held"], 2)
        (True, 0.05)
        """
        self._await_start()
        compose = functools.partial(self._provider.usage, self._port)
        return compose() if self._aio is None else call_on_loop(self._aio, compose)

    def add_pool(
        self,
        name: str,
        *,
        minimum: int = 0,
        maximum: float | None = None,
        minimum_jobs: int | None = None,
        maximum_jobs: float | None = None,
        patience: Duration | None = None,
        price: Price | None = None,
        speed: float = 1,
        **options: Any,
    ) -> Any:
        """Add a pool of workers of another kind, for the tasks that the main pool cannot run.

        The pool always adapts to its work, within its own bounds, while ``scale`` and ``adapt``
        govern the main pool. A task makes the first pool grow that fits it: the main one, then the
        others in the order in which they were added. See "Scaling" in the reference.

        Parameters
        ----------
        name
            The pool's name, of up to 40 letters, digits, ``-`` and ``_``.
        minimum, maximum
            The fewest and the most workers. The defaults are 0 and no limit.
        minimum_jobs, maximum_jobs
            The same bounds in jobs. If you give both kinds, the tighter wins.
        patience
            How long a job may take to start before the next pool that fits the work is asked as
            well. By default it is twice the pool's usual wait, and at least a minute.
        price
            What a core-hour costs, for ``client.deadline`` and the bill. Give a number; a dict from
            hours of the day to the price from then on, such as ``{7: 0.18, 21: 0.06}``; a list with
            a price for each hour from midnight; or the path of a CSV file. By default it is free.
        speed
            How many times as fast as a pool of speed 1 it runs a task. The default is 1.
        **options
            Options of the worker class. The pool keeps those of the cluster's ``worker``
            specification that you do not give.

        Raises
        ------
        ValueError
            If the name is taken or not allowed, a value cannot be read, or the cluster has no
            ``worker`` specification.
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
        limits = {"minimum": minimum, "maximum": maximum}
        limits |= {"minimum_jobs": minimum_jobs, "maximum_jobs": maximum_jobs}
        per_job = len(worker_names("", template))
        fewest = self._provisioner.plan.describe(template).fewest_workers
        least, most = bounds.tightest(limits, lambda: shape, per_job, fewest)
        settings = scaler_settings(
            minimum=least or 0, maximum=math.inf if most is None else most, patience=patience
        )

        names = (f"{name}-{number}" for number in itertools.count())

        def new_job() -> dict[Hashable, Spec]:
            return {next(filter(self._provisioner.plan.is_free, names)): template}

        return self._request(AddPool(view, template, new_job, PoolScaler(planner, view, settings)))

    def new_worker_spec(self) -> dict[Any, Spec]:
        """Return ``{name: specification}`` for one more job. Override it to name or vary jobs.

        Raises
        ------
        ValueError
            If the cluster was given no ``worker`` specification.
        """
        if self.new_spec is None:
            raise ValueError("To scale up, a SpecCluster needs a template: pass worker={...}.")
        name = next(each for each in self._job_numbers if each not in self.worker_spec)
        return {name: self.new_spec}

    @property
    def _workers_per_job(self) -> int:
        return len(worker_names("", self.new_spec or {}))

    @property
    def _system(self) -> str:
        """What its history is kept apart by."""
        return type(self).__name__.removesuffix("Cluster").lower()

    @property
    def _keeps_budget(self) -> bool:
        return True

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
        self._records.open(self._background)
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
        self._records.close()
        calls, self._backend_calls = self._backend_calls, None
        if calls is not None:
            calls.close()
        self._provisioner.plan.replace({})
        self._log_level.restore()

    async def _close_with_scheduler(self) -> None:
        await self._scheduler.finished()
        self._begin_close()
