"""Tidemill's controller and provisioner over a Dask cluster, which runs the jobs itself."""

import functools
import inspect
import math
import time
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any, cast

import distributed

from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.cluster import controller
from tidemill.cluster.core.events import AddPool, Refresh, ReplacePlan
from tidemill.cluster.core.plan import JobShape, Spec, worker_names
from tidemill.cluster.core.provisioner import Provisioner
from tidemill.cluster.driver import ProvisionerDriver
from tidemill.cluster.options.keywords import given
from tidemill.config.settings import load
from tidemill.config.units import Duration
from tidemill.integrations.dask.mirror import Mirror
from tidemill.model.resources import Needs
from tidemill.runtime.machine import core_count
from tidemill.scheduler.core.state import Rules, SchedulerState
from tidemill.scheduler.port import Activity, SchedulerView

_LEAST_WAIT_SECONDS = 2.0  # A dask worker is a new interpreter.
_MEMORY_HEADROOM = 2.0


class _DaskView(SchedulerView):
    """Its stages are the mirror's, and its workers are dask's own."""

    workers: dict[Any, Any]

    def activity(self, worker: Any, is_own: Callable[[Needs], bool] | None) -> Activity:
        # Dask counts no runs, but a worker's last task shows as a change in what it holds.
        return Activity(bool(worker.processing), len(worker.has_what), False)

    def workers_for_results(self) -> int:
        """Dask keeps results nowhere but on workers."""
        workers = self.workers.values()
        if not any(each.has_what for each in workers):
            return 0
        limit = min(each.memory_limit or math.inf for each in workers)
        return max(1, math.ceil(_MEMORY_HEADROOM * sum(each.nbytes for each in workers) / limit))


class _DaskScaler(PoolScaler):
    view: _DaskView
    base_rule: Callable[[float], int]

    def work_target(self, now: float, by_base_rule: int | None = None) -> int:
        if (seconds := self.settings.target_duration) is not None:
            return int(self.base_rule(seconds))
        return max(super().work_target(now), self.workers_for_results())

    def workers_for_results(self) -> int:
        return self.view.workers_for_results()


class Adaptive(controller.Adaptive):
    """Tidemill's scaling policy for a Dask cluster, such as one from dask-jobqueue.

    Give this class to the Dask cluster's ``adapt``. It needs the extra ``tidemill[dask]``, and the
    Dask scheduler must run in this process. There is one pool and no budget. Dask keeps results
    only on workers, so enough workers stay to hold the results in half of their memory.

    Parameters
    ----------
    cluster
        The Dask cluster to scale.
    interval, minimum, maximum, wait_count, target_duration, worker_key, prefer, patience
        As in ``tidemill.Adaptive``.
    **options
        Dask's ``memory_ratio`` and ``attribute`` are ignored.

    Raises
    ------
    TypeError
        If the cluster is not one of Dask's, or a keyword is unknown.
    NotImplementedError
        If you give a ``budget``.

    Examples
    --------
    >>> from dask_jobqueue import SLURMCluster  # doctest: +SKIP
    >>> from tidemill.integrations.dask import Adaptive
    >>> cluster = SLURMCluster(cores=8, memory="24GB")  # doctest: +SKIP
    >>> cluster.adapt(Adaptive=Adaptive, maximum_jobs=16)  # doctest: +SKIP
    """

    def __init__(
        self,
        cluster: distributed.SpecCluster,
        interval: Duration | None = None,
        minimum: int | None = None,
        maximum: float | None = None,
        wait_count: int | None = None,
        target_duration: Duration | None = None,
        worker_key: Callable[[Any], Hashable] | None = None,
        *,
        prefer: str | None = None,
        patience: Duration | None = None,
        **options: Any,
    ) -> None:
        options = given(locals(), without=["cluster"], unset=None)
        if not isinstance(cluster, distributed.SpecCluster):
            raise TypeError(
                f"This controller is for Dask's clusters, such as distributed.LocalCluster, not "
                f"for {type(cluster).__module__}.{type(cluster).__name__}. Call adapt() without it."
            )
        if options.get("budget") is not None:
            raise NotImplementedError("A Dask cluster cannot keep to a budget. Remove budget=.")
        settings = load()
        rules = Rules(
            unknown_duration=settings["scheduler.unknown-task-duration"],
            durations=settings["scheduler.default-task-durations"],
        )
        self._shadow = SchedulerState(rules)
        self._view = _DaskView(self._shadow)
        self._own_driver = ProvisionerDriver(Provisioner(self._view, _describe))
        planner = self._own_driver.provisioner.planner
        planner.main.arrivals.usual_wait = _LEAST_WAIT_SECONDS
        planner.machine_cores = core_count() * isinstance(cluster, distributed.LocalCluster)
        self._own_driver.handle(AddPool(planner.main, cluster.new_spec or None, dict))
        self._mirror: Mirror | None = None
        super().__init__(cast(controller.Scalable, cluster), **options)

    @property
    def observed(self) -> set[Any]:
        """The names of the workers that are connected to the Dask scheduler."""
        return {each.name for each in self._dask.scheduler.workers.values()}

    async def scale_down(self, workers: Iterable[Any]) -> None:
        """Retire workers once Dask has moved their results. One that it cannot empty stays.

        Parameters
        ----------
        workers
            Their names.
        """
        names, scheduler = set(workers), self._dask.scheduler
        if live := [each.address for each in scheduler.workers.values() if each.name in names]:
            await scheduler.retire_workers(live, close_workers=True, remove=True)
        staying = names & self.observed
        every = ((job, worker_names(job, spec)) for job, spec in self._dask.worker_spec.items())
        jobs = [job for job, its in every if not names.isdisjoint(its) and staying.isdisjoint(its)]
        if inspect.isawaitable(done := self._dask.scale_down(jobs)):
            await done

    @property
    def _dask(self) -> Any:
        return self.cluster

    @property
    def _scheduler(self) -> None:
        return None

    def _driver_of(self, cluster: controller.Scalable) -> ProvisionerDriver:
        return self._own_driver

    def _make_scaler(self, cluster: controller.Scalable) -> PoolScaler:
        planner, dask = self._own_driver.provisioner.planner, weakref.proxy(cluster)
        scaler = _DaskScaler(planner, planner.main, self._settings)
        scaler.view, scaler.base_rule = self._view, lambda s: dask.scheduler.adaptive_target(s)
        return scaler

    def _survey(self) -> None:
        scheduler, driver = self._dask.scheduler, self._own_driver
        if not isinstance(scheduler, distributed.Scheduler):
            self.stop()
            raise NotImplementedError("This controller needs the Dask scheduler in this process.")
        if self._mirror is None:
            wake = functools.partial(controller.if_alive, weakref.WeakMethod(self._wake))
            self._mirror = Mirror(scheduler, self._shadow.stages, self._shadow.durations, wake)
            scheduler.add_plugin(self._mirror)
        self._mirror.catch_up()
        self._view.workers = {each.name: each for each in scheduler.workers.values()}
        is_same = driver.provisioner.plan.is_equal_to(self._dask.worker_spec)
        driver.handle(Refresh() if is_same else ReplacePlan(self._dask.worker_spec, ""))

    def _explain(self) -> str:
        self._survey()
        return self._own_driver.provisioner.reports.explain(time.monotonic())

    def _stop_on_loop(self) -> None:
        if self._mirror is not None and self._dask is not None:
            self._dask.scheduler.plugins.pop(self._mirror.name, None)
        super()._stop_on_loop()


def _describe(spec: Spec) -> JobShape:
    options, workers = spec.get("options", {}), len(worker_names("", spec))
    return JobShape(None, max(workers, options.get("nthreads") or options.get("cores") or 1))
