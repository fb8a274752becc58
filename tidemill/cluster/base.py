"""What every cluster has: a life cycle, a plan, and a controller that may scale it."""

import functools
import os
import time
import weakref
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from tidemill.adaptive.limits import bounds
from tidemill.cluster.controller import Adaptive
from tidemill.cluster.core.provisioner import Provisioner
from tidemill.cluster.driver import ProvisionerDriver
from tidemill.cluster.specs import describe_job
from tidemill.cluster.views import cluster_facts
from tidemill.dashboard.cards import card
from tidemill.model.shape import WorkerShape
from tidemill.model.status import Status
from tidemill.runtime.loops import asyncio_loop_of, call_on_loop
from tidemill.runtime.service import Done, Service
from tidemill.scheduler.live_port import LivePort
from tidemill.scheduler.port import SchedulerView
from tidemill.scheduler.server import Scheduler

if TYPE_CHECKING:
    from tidemill.client.client import Client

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
        self._adaptive: Adaptive | None = None
        self._adaptive_options: dict[str, Any] = dict(getattr(self, "_adaptive_options", {}))
        self._controllers: weakref.WeakSet[Adaptive] = weakref.WeakSet()
        self._own_scheduler: Scheduler | None = None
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
        return set(self._provisioning.provisioner.view.workers)

    @property
    def scheduler_address(self) -> str:
        self._await_start()
        return self._own_scheduler.address if self._own_scheduler else "<Not Connected>"

    @property
    def dashboard_link(self) -> str:
        self._await_start()
        return self._live_port.dashboard_link if self._live_port else ""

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

    def get_client(self) -> "Client":
        """The default client if it belongs to this cluster, and else a new one."""
        from tidemill.client.client import Client, default_clients

        for client in reversed(default_clients):
            if client._cluster is self and not client._session.ended:
                return client
        return Client(self, asynchronous=self.asynchronous)

    def get_logs(self, cluster: bool = True, scheduler: bool = True, workers: Any = True) -> Any:
        """Recent events as text, under "Cluster", "Scheduler", each worker's name and "Job ID"."""

        def collect() -> dict[Any, str]:
            log = self._live_port.log if self._live_port else ()
            events = [(_line(when, text), name) for when, name, text in log]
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
        port = self._live_port
        story = call_on_loop(self._aio, port.report) if port and self._aio else None
        if story is None:
            raise RuntimeError(f"{self!r} has run no scheduler to report on. Start it first.")
        text = document(story)
        with open(os.path.expanduser(path), "w", encoding="utf-8", newline="") as file:
            file.write(text)
        return Done() if self.asynchronous else None

    def _repr_html_(self) -> str:
        status, port = self.status, self._live_port
        heading = (type(self).__name__, str(self.name), status.value)
        if status is not Status.running or port is None or self._aio is None:
            return card(*heading, {})

        def compose() -> str:
            notes = self._explain().splitlines()
            return card(*heading, cluster_facts(port), notes, port.dashboard_link)

        return call_on_loop(self._aio, compose)

    def __repr__(self) -> str:
        own = self._own_scheduler
        where = f"{own.address!r}, workers={len(own.workers)}, " if own else ""
        return f"{type(self).__name__}({self.name}, {where}{self._status.value})"

    @functools.cached_property
    def _provisioning(self) -> ProvisionerDriver:
        """By default, for a cluster that runs its jobs itself."""
        return ProvisionerDriver(Provisioner(SchedulerView(), describe_job))

    @property
    def _live_port(self) -> LivePort | None:
        return LivePort(self._own_scheduler) if self._own_scheduler else None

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

    def _job_logs(self) -> dict[str, str]:
        return {}

    def _explain(self) -> str:
        return ""

    def _wake_controllers(self) -> None:
        for controller in self._controllers:
            controller._wake()

    def _check_not_closed(self) -> None:
        if self._closing is not None:
            raise RuntimeError(f"{self!r} is closed. Start a new cluster.")

    async def _boot(self) -> None:
        await super()._boot()
        self._wake_controllers()

    async def _stop_starting_and_close(self) -> None:
        for controller in list(self._controllers):
            controller.stop()
            if controller._stepper is not None:
                controller._stepper.cancel()
        await super()._stop_starting_and_close()


def _line(when: float, text: str) -> str:
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(when))} {text}\n"
