"""What every cluster has: a life cycle, a plan, and a controller that may scale it."""

import concurrent.futures
import os
import time
import weakref
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from tidemill.adaptive.arrivals import Arrivals
from tidemill.adaptive.limits import bounds
from tidemill.adaptive.limits.budget import Budget
from tidemill.adaptive.pools import PoolView
from tidemill.adaptive.sizing.planner import Planner
from tidemill.adaptive.sizing.resize_rule import Unit
from tidemill.adaptive.sizing.units import group_into_units
from tidemill.cluster.controller import Adaptive
from tidemill.model.resources import Needs
from tidemill.model.shape import WorkerShape
from tidemill.model.status import Status
from tidemill.runtime.loops import asyncio_loop_of, call_on_loop
from tidemill.runtime.service import Done, Service
from tidemill.scheduler.core.entities import WorkerState
from tidemill.scheduler.server import Scheduler

_Adaptive = Adaptive


class Cluster(Service):
    """The base of all clusters. A subclass supplies ``scale`` and ``scale_down``."""

    def __init__(
        self,
        asynchronous: bool = False,
        loop: Any = None,
        quiet: bool = False,
        name: str | None = None,
        scheduler_sync_interval: Any = None,
    ) -> None:
        super().__init__(asynchronous, loop)
        self.name = os.urandom(4).hex() if name is None else name
        self._status = Status.created
        self._adaptive: Adaptive | None = None
        self._adaptive_options: dict[str, Any] = dict(getattr(self, "_adaptive_options", {}))
        self._controllers: weakref.WeakSet[Adaptive] = weakref.WeakSet()
        self._own_scheduler: Scheduler | None = None
        self._planner = Planner(self._new_arrivals())
        self._built = True

    @property
    def status(self) -> Status:
        self._await_start()
        return self._status

    @status.setter
    def status(self, status: Status) -> None:
        self._status = Status(status)

    @property
    def plan(self) -> set[Any]:
        return set()

    @property
    def requested(self) -> set[Any]:
        return set()

    @property
    def observed(self) -> set[Any]:
        self._await_start()
        scheduler = self._own_scheduler
        return set(scheduler._state.roster.by_name) if scheduler else set()

    @property
    def scheduler_address(self) -> str:
        self._await_start()
        return self._own_scheduler.address if self._own_scheduler else "<Not Connected>"

    @property
    def dashboard_link(self) -> str:
        self._await_start()
        return self._own_scheduler._dashboard_link if self._own_scheduler else ""

    def scale(self, n: int) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define scale(n).")

    def scale_down(self, workers: Iterable[Any]) -> Any:
        raise NotImplementedError(f"{type(self).__name__} does not define scale_down(workers).")

    def adapt(self, Adaptive: type[Adaptive] = Adaptive, **options: Any) -> _Adaptive:
        """Scale with the work from now on. Returns the controller, and stops the one before it."""
        if not isinstance(Adaptive, type):
            raise TypeError(
                "adapt takes its options by keyword, as in adapt(minimum=0, maximum=8)."
            )
        options = {**self._adaptive_options, **options}
        given = {
            name: options.pop(name, None)
            for side in ("minimum", "maximum")
            for name in (side, *(f"{side}_{unit}" for unit in bounds.UNITS))
        }
        least, most = bounds.tightest(given, self._worker_shape, self._workers_per_job)
        limits = {"minimum": least, "maximum": most}
        options |= {side: limit for side, limit in limits.items() if limit is not None}
        self._check_not_closed()

        def replace_controller() -> _Adaptive:
            controller = Adaptive(self, **options)  # First, so that a mistake changes nothing.
            if self._adaptive is not None:
                self._adaptive.stop()
            self._adaptive = controller
            return controller

        return call_on_loop(asyncio_loop_of(self.loop), replace_controller)

    def get_client(self) -> Any:
        """The default client if it belongs to this cluster, and else a new one."""
        from tidemill.client.client import Client, default_clients

        for client in reversed(default_clients):
            if client._cluster is self and not client._session.ended:
                return client
        return Client(self, asynchronous=self.asynchronous)

    def get_logs(self, cluster: bool = True, scheduler: bool = True, workers: Any = True) -> Any:
        """Recent events as text, under "Cluster", "Scheduler", each worker's name and "Job ID"."""

        def collect() -> dict[Any, str]:
            own = self._own_scheduler
            events = (
                [(_line(when, text), name) for when, name, text in own._driver.log] if own else []
            )
            logs: dict[Any, str] = {"Cluster": f"{self!r}\n"} if cluster else {}
            if scheduler:
                logs["Scheduler"] = "".join(line for line, _ in events)
            for line, name in events:
                if name is not None and (workers is True or name in (workers or ())):
                    logs[name] = logs.get(name, "") + line
            return logs | (self._job_logs() if workers is True else {})

        if self._closing is None or (self.asynchronous and self._aio and self._aio.is_running()):
            return self.sync(collect)
        return collect()

    def report(self, path: str | os.PathLike[str]) -> Done | None:
        """Write the dashboard's story of the run as one HTML file, also once it has closed."""
        from tidemill.dashboard.document import document

        self._await_start()
        scheduler, story = self._own_scheduler, None
        if scheduler is not None and self._aio is not None:
            story = scheduler._last_story or call_on_loop(self._aio, scheduler._story)
        if story is None:
            raise RuntimeError(f"{self!r} has run no scheduler to report on. Start it first.")
        text = document({**story, "has_ended": scheduler and not scheduler._history})
        with open(os.path.expanduser(path), "w", encoding="utf-8", newline="") as file:
            file.write(text)
        return Done() if self.asynchronous else None

    def _repr_html_(self) -> str:
        from tidemill.cluster.views import cluster_html

        return cluster_html(self)

    def __repr__(self) -> str:
        own = self._own_scheduler
        where = f"{own.address!r}, workers={len(own.workers)}, " if own else ""
        return f"{type(self).__name__}({self.name}, {where}{self._status.value})"

    @property
    def _workers_per_job(self) -> int:
        return 1

    def _worker_shape(self) -> WorkerShape:
        raise ValueError(
            f"{type(self).__name__} does not know the cores and memory of its workers. "
            "Give a number of workers instead."
        )

    def _await_start(self) -> None:
        """Called before anything is read that only a started cluster has."""

    def _new_arrivals(self) -> Arrivals:
        return Arrivals()

    def _new_budget(self, core_seconds: float) -> Budget:
        raise NotImplementedError(f"{type(self).__name__} does not know what its workers spend.")

    def _survey(self) -> None:
        """Tell the planner how each pool stands."""

    def _job_logs(self) -> dict[str, str]:
        return {}

    def _explain(self) -> str:
        return ""

    def _within_machine(self, pool: PoolView, wanted: int, *, cautious: bool) -> int:
        """Cap a target that the user has not capped."""
        return wanted

    def _in_other_pools(self) -> set[Any]:
        """The workers that are not the main controller's to scale."""
        return set()

    def _jobs_of(self, names: set[Any]) -> Iterable[tuple[Hashable, ...]]:
        """These workers' names, grouped by job."""
        return ((name,) for name in names)

    def _units(
        self,
        names: set[Any],
        observed: set[Any],
        worker_key: Callable[[WorkerState], Hashable] | None = None,
        is_own: Callable[[Needs], bool] | None = None,
    ) -> list[Unit]:
        state = self._own_scheduler._state if self._own_scheduler else None
        return group_into_units(self._jobs_of(names), observed, state, worker_key, is_own)

    def _begin_retiring(self, groups: Sequence[Sequence[Any]]) -> None:
        """Stop giving tasks to these workers. Each group leaves the scheduler as one."""
        if self._own_scheduler is not None:
            state = self._own_scheduler._state
            for names in groups:
                live = state.roster.by_name
                state.retire([live[name] for name in names if name in live], force=False)

    def _wake_controllers(self) -> None:
        for controller in self._controllers:
            controller._wake()

    def _check_not_closed(self) -> None:
        if self._closing is not None:
            raise RuntimeError(f"{self!r} is closed. Start a new cluster.")

    async def _boot(self) -> None:
        self._status = Status.starting
        try:
            await super()._boot()
        except BaseException:
            self._status = Status.closing if self._closing else Status.failed
            raise
        self._status = Status.closing if self._closing else Status.running
        self._wake_controllers()

    def _begin_close(self) -> concurrent.futures.Future[None]:
        if self._closing is None and self._status is not Status.failed:
            self._status = Status.closing
        return super()._begin_close()

    async def _shut_down(self) -> None:
        failed = self._status is Status.failed
        try:
            for controller in list(self._controllers):
                controller.stop()
                if controller._stepper is not None:
                    controller._stepper.cancel()
            await super()._shut_down()
        finally:
            self._status = Status.failed if failed else Status.closed

    def _closed_unstarted(self) -> None:
        self._status = Status.closed


def _line(when: float, text: str) -> str:
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(when))} {text}\n"
