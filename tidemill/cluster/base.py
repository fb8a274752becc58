"""What every cluster has: a life cycle, a plan, and a controller that may scale it."""

import asyncio
import functools
import os
import time
import weakref
from collections.abc import Collection, Hashable, Iterable
from typing import TYPE_CHECKING, Any

from tidemill.adaptive.limits import bounds
from tidemill.adaptive.pools import MAIN
from tidemill.adaptive.sizing.units import WorkerKey
from tidemill.cluster.controller import BOUNDS, Adaptive
from tidemill.cluster.core.provisioner import Provisioner
from tidemill.cluster.driver import ProvisionerDriver
from tidemill.cluster.options.keywords import UNSET, Loop, given
from tidemill.cluster.specs import describe_job
from tidemill.cluster.views import cluster_facts, in_binary_units
from tidemill.config.units import Duration, Size
from tidemill.dashboard.cards import card
from tidemill.model import absent
from tidemill.model.arguments import timeout_seconds, warn, whole_number
from tidemill.model.errors import WorkerStartTimeoutError
from tidemill.model.shape import WorkerShape
from tidemill.model.status import Status
from tidemill.runtime import stand_in
from tidemill.runtime.loops import asyncio_loop_of, call_on_loop, running_loop
from tidemill.runtime.service import Done, Service
from tidemill.scheduler.live_port import LivePort
from tidemill.scheduler.port import SchedulerView
from tidemill.scheduler.server import Scheduler

if TYPE_CHECKING:
    from tidemill.client.client import Client

_Adaptive = Adaptive


class Cluster(Service):
    """What every cluster can do: scale, adapt to its work, show its logs and close.

    You will usually start a ``LocalCluster`` or a ``SlurmCluster``. Subclass ``Cluster`` only if
    you start and stop workers by your own means, and then define ``scale`` and ``scale_down``. To
    add a batch system, write a ``JobBackend`` instead.

    Parameters
    ----------
    asynchronous
        Whether methods return awaitables, for use inside ``async def``. By default they block.
    loop
        The event loop to run on. By default a blocking cluster has a thread of its own.
    name
        The cluster's name in messages and on the dashboard. By default it is random.
    quiet, scheduler_sync_interval
        These have no effect. They are accepted so that code written for dask runs.
    """

    def __init__(
        self,
        asynchronous: bool = False,
        loop: Loop | None = None,
        quiet: bool = False,
        name: str | None = None,
        scheduler_sync_interval: Duration | None = None,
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
        """Where the cluster is in its life, such as ``Status.running`` or ``Status.closed``."""
        self._await_start()
        return self._status

    @status.setter
    def status(self, status: Status) -> None:
        self._status = Status(status)

    @property
    def plan(self) -> set[Any]:
        """The names of the workers that the cluster means to have."""
        return set()

    @property
    def requested(self) -> set[Any]:
        """The names of the workers that have been asked for, whether or not they have come."""
        return set()

    @property
    def observed(self) -> set[Any]:
        """The names of the workers that are connected to the scheduler."""
        self._await_start()
        return set(self._provisioning.provisioner.view.workers)

    @property
    def scheduler_address(self) -> str:
        """The address to give to a ``Client`` or to ``tidemill worker`` in another process."""
        self._await_start()
        return self._own_scheduler.address if self._own_scheduler else "<Not Connected>"

    @property
    def dashboard_link(self) -> str:
        """The dashboard's URL, with its access token. It is empty if there is no dashboard."""
        self._await_start()
        return self._live_port.dashboard_link if self._live_port else ""

    @property
    def scheduler_info(self) -> dict[str, Any]:
        """What ``client.scheduler_info()`` returns."""
        self._await_start()
        if (own := self._own_scheduler) is None or self._aio is None:
            return vars(self).setdefault("scheduler_info", {"workers": {}})  # type: ignore[no-any-return]
        return call_on_loop(self._aio, own._info)

    @scheduler_info.setter
    def scheduler_info(self, info: dict[str, Any]) -> None:
        vars(self)["scheduler_info"] = info  # For a subclass that has a scheduler of its own.

    @property
    def called_from_running_loop(self) -> bool:
        """Whether the caller runs on the cluster's own event loop."""
        return self._aio is not None and running_loop() is self._aio

    def wait_for_workers(self, n_workers: int, timeout: Duration | None = None) -> Any:
        """Wait until the cluster has at least this many workers, as ``Client.wait_for_workers``.

        Parameters
        ----------
        n_workers
            How many workers to wait for.
        timeout
            How long to wait. By default there is no limit.
        """
        count = workers_to_await(n_workers)

        async def wait() -> None:
            await asyncio.wrap_future(self._begin_start())
            if (port := self._live_port) is None:
                raise RuntimeError(f"{self!r} has no scheduler. Use client.wait_for_workers.")
            try:
                async with asyncio.timeout(timeout_seconds(timeout)):
                    breakdown = await port.until_workers(count)
            except TimeoutError:
                raise WorkerStartTimeoutError(len(port.view.workers), count, timeout) from None
            if len(port.view.workers) < count:
                raise RuntimeError(breakdown or f"{self!r} was closed before its workers came.")

        self._check_not_closed()
        return self.sync(wait)

    def scale(self, n: int) -> Any:
        """Set the number of workers. A subclass must define this.

        Parameters
        ----------
        n
            How many workers to have in all.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define scale(n).")

    def scale_down(self, workers: Iterable[Any]) -> Any:
        """Retire particular workers. A subclass must define this.

        Parameters
        ----------
        workers
            Their names.
        """
        raise NotImplementedError(f"{type(self).__name__} does not define scale_down(workers).")

    def adapt(
        self,
        Adaptive: type[Adaptive] = Adaptive,
        *,
        minimum: int | None = UNSET,
        maximum: float | None = UNSET,
        minimum_jobs: int | None = UNSET,
        maximum_jobs: float | None = UNSET,
        minimum_cores: float | None = UNSET,
        maximum_cores: float | None = UNSET,
        minimum_memory: Size | None = UNSET,
        maximum_memory: Size | None = UNSET,
        prefer: str | None = UNSET,
        budget: str | None = UNSET,
        patience: Duration | None = UNSET,
        target_duration: Duration | None = UNSET,
        wait_count: int | None = UNSET,
        interval: Duration | None = UNSET,
        worker_key: WorkerKey | None = UNSET,
        **options: Any,
    ) -> _Adaptive:
        """Let the cluster grow when there is work and shrink when there is none.

        Calling it again replaces the earlier options. Each bound can be given in workers, jobs,
        cores or memory. Minimums round up and maximums round down to whole jobs, and if you give
        several, the tightest wins. With ``min_cores``, a bound in jobs counts whole jobs' worth of
        cores. The bounds govern the main pool; ``add_pool`` sets those of other pools.

        An option that you leave out comes from the settings under ``adaptive``, which have the
        defaults that are stated here. See "Scaling" in the reference.

        Parameters
        ----------
        Adaptive
            A subclass of ``Adaptive`` to use as the controller.
        minimum
            The fewest workers to keep, even with no work. The default is 0.
        maximum
            The most workers to have. By default there is no limit, except that a local cluster
            stops growing when the machine is full.
        minimum_jobs, maximum_jobs
            The same bounds in jobs. On a local cluster, each worker is a job.
        minimum_cores, maximum_cores
            The same bounds in cores.
        minimum_memory, maximum_memory
            The same bounds in memory, as bytes or as text such as ``"200 GB"``.
        prefer
            ``"time"`` pays for idle cores to finish a little sooner, and ``"cost"`` waits longer to
            pay less. The default, ``"balanced"``, lies between. It holds for all pools.
        budget
            The most that all pools together may spend from this call on, such as
            ``"500 core-hours"``. A job counts with all its cores, busy or not. When the budget runs
            out, finished results are kept and the other tasks wait until you call ``adapt`` again.
            With a ``run_directory``, what earlier runs have used counts too. By default there is no
            limit.
        patience
            How long a job may stay in the queue before the next pool that fits the work is asked as
            well. By default it is twice the pool's usual wait, and at least a minute.
        target_duration
            Ask for enough workers to finish the tasks that can run in this time, as dask does. By
            default Tidemill instead looks ahead in the graph, and weighs the work against the
            measured time that a new worker takes to come.
        wait_count
            For how many ticks in a row a worker must be unneeded before it leaves; 0 means at once.
            By default an idle worker stays about as long as a new one would take to come.
        interval
            The time between two ticks of the controller. The default is 250 ms. New work does not
            wait for a tick.
        worker_key
            A function that takes one of the scheduler's workers. Workers for which it gives equal
            values leave together. By default the workers of one job do.
        **options
            Further keywords for your own ``Adaptive`` subclass, which is passed only the options
            that you give.

        Returns
        -------
        Adaptive
            The controller, whose ``explain()`` says why the cluster has its size. The controller
            from any earlier call is stopped.

        Raises
        ------
        ValueError
            If a value cannot be read, the minimum is above the maximum, or the maximum is above
            zero but less than one job.
        TypeError
            If a keyword is unknown.
        RuntimeError
            If the cluster is closed.

        Examples
        --------
        >>> cluster = LocalCluster(n_workers=0, threads_per_worker=2, memory_limit="3 GB")
        >>> adaptive = cluster.adapt(minimum_cores=3, maximum_memory="20 GB")
        >>> adaptive.minimum, adaptive.maximum
        (2, 6)
        >>> cluster.close()
        """
        if not isinstance(Adaptive, type):
            raise TypeError(
                "adapt takes its options by keyword, as in adapt(minimum=0, maximum=8)."
            )
        options = {**self._adaptive_options, **given(locals(), without=["Adaptive"])}
        asked = {name: options.pop(name, None) for name in BOUNDS}
        sizes = self._workers_per_job, self._provisioning.provisioner.pools.fewest_workers(MAIN)
        least, most = bounds.tightest(asked, self._worker_shape, *sizes)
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
        """Return the default client if it is connected to this cluster, and else a new one."""
        from tidemill.client.client import Client, default_clients

        for client in reversed(default_clients):
            if client._cluster is self and not client._session.ended:
                return client
        return Client(self, asynchronous=self.asynchronous)

    def get_logs(
        self,
        cluster: bool = True,
        scheduler: bool = True,
        workers: bool | Collection[Hashable] | None = True,
    ) -> Any:
        """Return the recent events of the scheduler and workers, and the ends of the jobs' logs.

        Parameters
        ----------
        cluster
            Whether to include a line on the cluster's state. The default is True.
        scheduler
            Whether to include the scheduler's events. The default is True.
        workers
            True, the default, includes every worker's events and every batch job's log. A list of
            names includes only those workers' events, and False includes none.

        Returns
        -------
        dict
            Text under ``"Cluster"``, ``"Scheduler"``, each worker's name, and keys such as
            ``"Job 1234"``. On an asynchronous cluster, await it.
        """

        def collect() -> dict[Any, str]:
            log = self._live_port.log if self._live_port else ()
            events = [(_line(when, text), name) for when, name, text, _ in log]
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

    def report(self, path: str | os.PathLike[str], *, redact: bool = False) -> Done | None:
        """Save the dashboard's account of the run as one HTML file.

        This also works after the cluster has closed, and with ``dashboard_address=None``. On an
        asynchronous cluster, awaiting it is optional.

        Parameters
        ----------
        path
            The file to write. If it exists, it is replaced.
        redact
            Errors quote commands, their output and lines of your code, and so may hold passwords
            or data. Pass True to leave all such text out. Keys and the names of hosts, files,
            functions and exceptions stay.

        Raises
        ------
        RuntimeError
            If the cluster has never started.
        """
        from tidemill.dashboard.document import save_report

        self._await_start()
        port = self._live_port
        story = call_on_loop(self._aio, port.report) if port and self._aio else None
        if story is None:
            raise RuntimeError(f"{self!r} has run no scheduler to report on. Start it first.")
        save_report(story, path, redact=redact)
        return Done() if self.asynchronous else None

    def trace(self, path: str | os.PathLike[str]) -> Done | None:
        """Save the tasks that have finished, with their dependencies and durations, in WfFormat.

        ``tidemill simulate`` reads the file, and shows what the run would take with other options.
        This also works after the cluster has closed. Only the first 100,000 tasks are kept. On an
        asynchronous cluster, awaiting it is optional.

        Parameters
        ----------
        path
            The JSON file to write. If it exists, it is replaced.

        Raises
        ------
        RuntimeError
            If no task has finished.
        """
        from tidemill.cluster.trace_file import save_trace

        self._await_start()
        port = self._live_port
        tasks = list(port.view.trace.tasks()) if port else []
        if port is None or self._aio is None or not tasks:
            raise RuntimeError(f"No task has finished on {self!r}, so there is nothing to trace.")
        if not port.view.trace.room and port.view.finished > len(tasks):
            warn(f"The trace holds only the first {len(tasks):,} of {port.view.finished:,} tasks.")
        progress = call_on_loop(self._aio, port.progress)
        name = f"{type(self).__name__} {self.name}"
        save_trace(path, name, tasks, progress["started"], progress["time"])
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
        if own is None or self._status is not Status.running:
            return f"{type(self).__name__}({self.name}, {self._status.value})"
        workers = list(own.workers.values())
        limits, threads = [w.memory_limit for w in workers], sum(w.nthreads for w in workers)
        memory = f", memory={in_binary_units(sum(limits))}" * all(limits)
        size = f"workers={len(workers)}, threads={threads}{memory}"
        return f"{type(self).__name__}({self.name}, {own.address!r}, {size})"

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


absent.lacks(Cluster, absent.OF_CLUSTER)


def workers_to_await(n_workers: Any) -> int:
    if stand_in.is_installed and not (isinstance(n_workers, int) and n_workers > 0):
        raise ValueError(f"`n_workers` must be a positive integer. Instead got {n_workers}.")
    return whole_number(n_workers, "n_workers")


def _line(when: float, text: str) -> str:
    return f"{time.strftime('%Y-%m-%d %H:%M:%S', time.localtime(when))} {text}\n"
