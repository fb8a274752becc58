"""Tidemill's controller over a Dask cluster."""

import functools
import inspect
import math
import time
import weakref
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import distributed

from tidemill.adaptive import explanations
from tidemill.adaptive.arrivals import Arrivals
from tidemill.adaptive.sizing.planner import Planner
from tidemill.adaptive.sizing.resize_rule import Unit
from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.cluster import controller
from tidemill.cluster.specs import worker_names
from tidemill.config.settings import load
from tidemill.integrations.dask.mirror import Mirror
from tidemill.runtime.machine import core_count
from tidemill.scheduler.core.durations import Durations

_LEAST_WAIT_SECONDS = 2.0  # A dask worker is a new interpreter.
_MEMORY_HEADROOM = 2.0


class Adaptive(controller.Adaptive):
    """Takes the options of Tidemill's ``adapt``, except ``budget``."""

    def __init__(self, cluster: Any, *args: Any, **options: Any) -> None:
        if not isinstance(cluster, distributed.SpecCluster):
            raise TypeError(
                f"This controller is for Dask's clusters, such as distributed.LocalCluster, not "
                f"for {type(cluster).__module__}.{type(cluster).__name__}. Call adapt() without it."
            )
        if options.get("budget") is not None:
            raise NotImplementedError("A Dask cluster cannot keep to a budget. Remove budget=.")
        self._mirror: Mirror | None = None
        super().__init__(cluster, *args, **options)

    @property
    def plan(self) -> set[Any]:
        return set(self.cluster.plan)

    @property
    def observed(self) -> set[Any]:
        return set(self._workers())

    async def scale_down(self, workers: Iterable[Any]) -> None:
        """Dask moves results off a worker before it goes. One that it cannot empty stays."""
        names, scheduler = set(workers), self.cluster.scheduler
        if live := [each.address for name, each in self._workers().items() if name in names]:
            await scheduler.retire_workers(live, close_workers=True, remove=True)
        staying = names & self.observed
        jobs = [job for job, members in self._jobs(names) if staying.isdisjoint(members)]
        if inspect.isawaitable(done := self.cluster.scale_down(jobs)):
            await done

    def _attach(self, cluster: Any) -> PoolScaler:
        planner = Planner(Arrivals(_LEAST_WAIT_SECONDS))
        return PoolScaler(planner, planner.main)

    def _survey(self) -> None:
        scheduler, planner = self.cluster.scheduler, self._scaler.planner
        if not isinstance(scheduler, distributed.Scheduler):
            self.stop()
            raise NotImplementedError("This controller needs the Dask scheduler in this process.")
        if self._mirror is None:
            settings = load()
            planner.unknown_seconds = unknown = settings["scheduler.unknown-task-duration"]
            durations = Durations(settings["scheduler.default-task-durations"], unknown)
            wake = functools.partial(controller.if_alive, weakref.WeakMethod(self._wake))
            self._mirror = Mirror(scheduler, durations, wake)
            scheduler.add_plugin(self._mirror)
            planner.stages = self._mirror.stages
        self._mirror.catch_up()
        plan, pool = self.plan, planner.main
        live = plan & self.observed
        pool.follow(plan, plan - live, live, time.monotonic())
        pool.threads, pool.ceiling = self._threads_each(), self.maximum

    def _target_of_work(self) -> int:
        scheduler, scaler = self.cluster.scheduler, self._scaler
        if self._set_target_duration is not None:
            return int(scheduler.adaptive_target(self._set_target_duration))
        wanted = scaler.target(time.monotonic())
        if self.maximum == math.inf and isinstance(self.cluster, distributed.LocalCluster):
            wanted = min(wanted, max(1, int(core_count() // scaler.pool.threads)))
        return max(wanted, self._workers_for_results())

    def _workers_for_results(self) -> int:
        """Dask keeps results nowhere but on workers."""
        workers = self._workers().values()
        if not any(each.has_what for each in workers):
            return 0
        limit = min(each.memory_limit or math.inf for each in workers)
        return max(1, math.ceil(_MEMORY_HEADROOM * sum(each.nbytes for each in workers) / limit))

    def _units(self, names: set[Any]) -> list[Unit]:
        live, groups = self._workers(), dict[Hashable, tuple[Hashable, ...]]()
        key: Callable[[Any], Hashable] | None = self.worker_key
        for job, members in self._jobs(names):
            first = next((live[name] for name in members if name in live), None)
            group = (True, key(first)) if key and first else (False, job)
            groups[group] = groups.get(group, ()) + members
        units = []
        for members in groups.values():
            workers = [live[name] for name in members if name in live]
            # Dask counts no runs, but a worker's last task shows as a change in what it holds.
            activity = sum(len(each.has_what) for each in workers)
            units.append(Unit(members, bool(workers), any(w.processing for w in workers), activity))
        return units

    def _explain(self) -> str:
        self._survey()
        size = explanations.describe_size(self._scaler.pool, time.monotonic(), named=False)
        kept = ["Dask needs a worker for the results it holds."] * bool(self._workers_for_results())
        return " ".join([*size, *kept, *self._reasons()])

    def _stop_on_loop(self) -> None:
        if self._mirror is not None and self.cluster is not None:
            self.cluster.scheduler.plugins.pop(self._mirror.name, None)
        super()._stop_on_loop()

    def _workers(self) -> dict[Any, Any]:
        return {each.name: each for each in self.cluster.scheduler.workers.values()}

    def _jobs(self, names: set[Any]) -> list[tuple[Hashable, tuple[Hashable, ...]]]:
        jobs = (
            (job, worker_names(job, s)) for job, s in reversed(self.cluster.worker_spec.items())
        )
        return [(job, members) for job, members in jobs if not names.isdisjoint(members)]

    def _threads_each(self) -> float:
        if workers := self._workers().values():
            return float(sum(each.nthreads for each in workers) / len(workers))
        spec = self.cluster.new_spec or {}
        options = spec.get("options", {})
        threads = options.get("nthreads") or options.get("cores") or 1
        return float(max(1, threads // len(worker_names("", spec))))
