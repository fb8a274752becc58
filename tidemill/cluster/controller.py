"""The controller of a cluster's main pool: it steps that pool's scaler through users' hooks."""

import asyncio
import contextlib
import functools
import inspect
import logging
import time
import weakref
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, Protocol, cast

from tornado.ioloop import IOLoop, PeriodicCallback

from tidemill.adaptive import explanations
from tidemill.adaptive.demand.worth import LEAST_WORK_SECONDS
from tidemill.adaptive.limits.bounds import UNITS
from tidemill.adaptive.limits.budget import parse_budget
from tidemill.adaptive.pools import MAIN
from tidemill.adaptive.sizing.resize_rule import Grow, Shrink, Unit
from tidemill.adaptive.sizing.scaler import PoolScaler, ScalerSettings
from tidemill.adaptive.sizing.units import WorkerKey
from tidemill.cluster.core.events import AttachScaler, DetachScaler, Event, Refresh, Release, Survey
from tidemill.cluster.driver import ProvisionerDriver
from tidemill.cluster.options.keywords import check_keywords
from tidemill.cluster.ticker import Ticker
from tidemill.config.settings import Settings, load
from tidemill.config.units import Duration, parse_duration
from tidemill.model.arguments import whole_number
from tidemill.model.status import Status
from tidemill.model.wording import Explanation
from tidemill.runtime.loops import asyncio_loop_of, call_on_loop, running_loop
from tidemill.runtime.service import Done
from tidemill.scheduler.server import Scheduler

logger = logging.getLogger("tidemill.adaptive")

# What ``Cluster.adapt`` reduces to a controller's ``minimum`` and ``maximum``.
BOUNDS = [
    name
    for side in ("minimum", "maximum")
    for name in (side, *(f"{side}_{unit}" for unit in UNITS))
]
_LOG_LENGTH = 10_000
# Options of dask's controller that choose among surplus workers, which ours does by itself.
_HARMLESS = ("memory_ratio", "attribute")


class Scalable(Protocol):
    """What a controller uses of its cluster."""

    _controllers: "weakref.WeakSet[Adaptive]"
    _own_scheduler: Scheduler | None

    @property
    def _provisioning(self) -> ProvisionerDriver: ...
    @property
    def loop(self) -> IOLoop: ...
    @property
    def asynchronous(self) -> bool: ...
    @property
    def plan(self) -> set[Any]: ...
    @property
    def requested(self) -> set[Any]: ...
    @property
    def observed(self) -> set[Any]: ...
    def scale(self, n: int) -> object: ...
    def scale_down(self, workers: Iterable[Any]) -> object: ...
    def _explain(self) -> str: ...


class _StartsOnceBuilt(type):
    """The loop may be another thread's, and must not step a subclass that is half built."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        controller = super().__call__(*args, **kwargs)
        controller._io_loop.add_callback(if_alive, weakref.WeakMethod(controller._begin_ticking))
        return controller

    @property
    def __signature__(cls) -> inspect.Signature:
        """The constructor's, which ``__call__`` would hide from ``help`` and from completion."""
        return inspect.signature(functools.partial(cast(Any, cls).__init__, None))


class Adaptive(metaclass=_StartsOnceBuilt):
    """The controller that grows and shrinks a cluster's main pool with the work.

    ``cluster.adapt()`` makes one and returns it. One that you build yourself works too, for as long
    as you hold a reference to it. An option that you leave out comes from the settings under
    ``adaptive``, which have the defaults that are stated here. See "Scaling" in the reference.

    To change its decisions, subclass it and override any of the properties ``plan``, ``requested``
    and ``observed``, or the coroutines ``target``, ``safe_target``, ``recommendations``,
    ``workers_to_close``, ``scale_up`` and ``scale_down``. If a step raises, the error is logged to
    ``tidemill.adaptive`` and the controller goes on.

    Parameters
    ----------
    cluster
        The cluster to scale.
    interval
        The time between two ticks. The default is 250 ms. The controller also takes a step as soon
        as it starts and whenever new work has to queue, but those steps are not ticks.
    minimum, maximum
        The fewest and the most workers. The defaults are 0 and no limit. ``cluster.adapt`` also
        takes bounds in jobs, cores and memory.
    wait_count
        For how many ticks in a row a worker must be unneeded before it leaves; 0 means at once.
        By default an idle worker stays about as long as a new one would take to come.
    target_duration
        Ask for enough workers to finish the tasks that can run in this time, as dask does. By
        default Tidemill instead looks ahead in the graph, and weighs the work against the measured
        time that a new worker takes to come.
    worker_key
        A function that takes one of the scheduler's workers. Workers for which it gives equal
        values leave together. By default the workers of one job do.
    prefer
        ``"time"``, ``"balanced"`` or ``"cost"``: how much a delay weighs against idle cores, in all
        pools. The default is ``"balanced"``.
    budget
        The most that all pools together may spend, such as ``"500 core-hours"``. By default there
        is no limit.
    patience
        How long a job may stay in the queue before the next pool that fits the work is asked as
        well. By default it is twice the pool's usual wait, and at least a minute.
    **options
        Dask's ``memory_ratio`` and ``attribute`` are ignored.

    Attributes
    ----------
    state : str
        ``"starting"``, ``"running"`` or ``"stopped"``.
    log : collections.deque
        The last 10,000 decisions, each ``(time, {"status": "up", "n": total})`` or
        ``(time, {"status": "down", "workers": names})``.

    Raises
    ------
    ValueError
        If a value cannot be read, or the minimum is above the maximum.
    TypeError
        If a keyword is unknown.

    Examples
    --------
    This controller keeps one worker more than the work needs.

    >>> class OneSpare(Adaptive):
    ...     async def target(self):
    ...         return await super().target() + 1
    >>> with LocalCluster(n_workers=0) as cluster, Client(cluster) as client:
    ...     adaptive = cluster.adapt(Adaptive=OneSpare, maximum=4)
    ...     client.wait_for_workers(1)
    ...     adaptive
    <OneSpare running, 0 to 4 workers>
    """

    def __init__(
        self,
        cluster: Scalable,
        interval: Duration | None = None,
        minimum: int | None = None,
        maximum: float | None = None,
        wait_count: int | None = None,
        target_duration: Duration | None = None,
        worker_key: WorkerKey | None = None,
        *,
        prefer: str | None = None,
        budget: str | None = None,
        patience: Duration | None = None,
        **options: Any,
    ) -> None:
        check_keywords("Adaptive", options, Adaptive.__init__, _HARMLESS, elsewhere=_of_adapt)
        if worker_key is not None and not callable(worker_key):
            raise TypeError(f"worker_key must be a function of a worker, not {worker_key!r}.")
        self._settings = scaler_settings(
            interval, minimum, maximum, wait_count, target_duration, patience, prefer
        )
        self.interval, self.worker_key = self._settings.interval, worker_key
        self.log: deque[tuple[float, dict[str, Any]]] = deque(maxlen=_LOG_LENGTH)
        self.state = "starting"
        self._adapting = self._saw_it_run = False
        self._io_loop: IOLoop = cluster.loop
        self._scaler = self._make_scaler(cluster)
        if budget is not None and not self._driver_of(cluster).provisioner.runs_jobs:
            name = type(cluster).__name__
            raise NotImplementedError(f"{name} does not know what its workers spend.")
        limit = None if budget is None else parse_budget(budget)
        for hook in ("target", "safe_target"):
            if getattr(type(self), hook) is not getattr(Adaptive, hook):
                self._scaler.overruled_by = f"{type(self).__name__}.{hook}()"
        self._turn = asyncio.Lock()
        self._stepper: asyncio.Task[None] | None = None
        self._step_due = self._tick_due = False
        self._is_tick = True  # As is a call of ``recommendations`` between two steps.

        # The cluster, the timer and the scheduler all refer to the controller weakly.
        self._cluster = weakref.ref(cluster)
        self._tell(AttachScaler(self._scaler, limit))
        on_tick = functools.partial(if_alive, weakref.WeakMethod(self._on_tick))
        timer = Ticker(on_tick, self.interval * 1000)
        self.periodic_callback: PeriodicCallback | None = timer
        weakref.finalize(self, _stop_timer, self._io_loop, timer).atexit = False

    @property
    def cluster(self) -> Scalable:
        """The cluster that it scales, or None once that has been garbage collected."""
        return cast(Scalable, self._cluster())  # None once it has been dropped.

    @property
    def loop(self) -> IOLoop:
        """The cluster's event loop."""
        return self._io_loop

    @property
    def scheduler(self) -> Any:
        """The cluster's ``Scheduler``, or None if it has none in this process."""
        return self._scheduler

    @property
    def minimum(self) -> int:
        """The fewest workers to keep. You can change it while the controller runs."""
        return self._settings.minimum

    @minimum.setter
    def minimum(self, workers: int) -> None:
        self._settings.minimum = workers
        self._tell(Refresh())

    @property
    def maximum(self) -> float:
        """The most workers to have, or infinity. You can change it while the controller runs."""
        return self._settings.maximum

    @maximum.setter
    def maximum(self, workers: float) -> None:
        self._settings.maximum = workers
        self._tell(Refresh())

    @property
    def wait_count(self) -> int:
        """For how many ticks an unneeded worker stays: as you set it, or else as measured."""
        return self._scaler.wait_counts(time.monotonic())[0]

    @wait_count.setter
    def wait_count(self, count: int) -> None:
        self._settings.wait_count = count

    @property
    def target_duration(self) -> float:
        """The seconds of work that justify a new worker: as you set it, or else as measured."""
        launch = self._scaler.pool.arrivals.launch(time.monotonic())
        return self._settings.target_duration or max(LEAST_WORK_SECONDS, launch)

    @target_duration.setter
    def target_duration(self, duration: Duration) -> None:
        self._settings.target_duration = parse_duration(duration)

    @property
    def plan(self) -> set[Any]:
        """The names of the workers that the main pool means to have."""
        pools = self._driver.provisioner.plan.workers.copy()
        return set(self.cluster.plan).difference(*(pools[name] for name in pools if name != MAIN))

    @property
    def requested(self) -> set[Any]:
        """The names of the workers that have been asked for, whether or not they have come."""
        return set(self.cluster.requested)

    @property
    def observed(self) -> set[Any]:
        """The names of the workers that are connected to the scheduler."""
        return set(self.cluster.observed)

    async def target(self) -> int:
        """Return how many workers the work calls for, before the bounds are applied."""
        scheduler, seconds = self._scheduler, self._settings.target_duration
        by_base_rule = scheduler.adaptive_target(seconds) if scheduler and seconds else None
        return self._scaler.work_target(time.monotonic(), by_base_rule)

    async def safe_target(self) -> int:
        """Return ``target()``, kept within the bounds."""
        return self._scaler.bounded(await _resolved(self.target()), time.monotonic())

    async def recommendations(self, target: int) -> dict[str, Any]:
        """Decide what to do about a target. The controller calls this at each step.

        Parameters
        ----------
        target
            How many workers to have.

        Returns
        -------
        dict
            ``{"status": "same"}``, ``{"status": "up", "n": total}``, or
            ``{"status": "down", "workers": names}``.
        """
        plan = may_go = self.plan
        if target < len(plan) and type(self).workers_to_close is not Adaptive.workers_to_close:
            may_go = plan - self.observed | set(await _resolved(self.workers_to_close(target)))
        ticks, now = int(self._is_tick), time.monotonic()
        match self._scaler.decide(target, len(plan), lambda: self._units(may_go), ticks, now):
            case Grow(total):
                return {"status": "up", "n": total}
            case Shrink(names):
                return {"status": "down", "workers": list(names)}
        return {"status": "same"}

    async def workers_to_close(self, target: int) -> list[Any]:
        """Return the names of the idle workers that could leave. Override it to keep others.

        Parameters
        ----------
        target
            How many workers are to stay.
        """
        names: list[Any] = []
        for unit in self._units(present := self.plan & self.observed):
            if (
                not (unit.busy or unit.pinned)
                and len(present) - len(names) - len(unit.names) >= target
            ):
                names += unit.names
        return names

    async def scale_up(self, n: int) -> None:
        """Grow the cluster. The controller calls this when it has decided to.

        Parameters
        ----------
        n
            How many workers to have in all.
        """
        await _resolved(self.cluster.scale(n))

    async def scale_down(self, workers: Iterable[Any]) -> None:
        """Begin to retire workers. The controller calls this when it has decided to.

        It does not wait for busy workers to finish their tasks.

        Parameters
        ----------
        workers
            Their names.
        """
        workers = list(workers)
        self._tell(Release([unit.names for unit in self._units(set(workers))]))
        await _resolved(self.cluster.scale_down(workers))

    async def adapt(self) -> None:
        """Take one step, after any that is under way. The step counts as a tick."""
        loop = asyncio_loop_of(self._io_loop)
        if running_loop() is loop or not loop.is_running():
            await self._step(is_tick=True)
        else:
            step = asyncio.run_coroutine_threadsafe(self._step(is_tick=True), loop)
            await asyncio.wrap_future(step)

    def reserve(self, n: int, timeout: Duration = "5 minutes") -> Done | None:
        """Ask for workers ahead of the work, so that they queue while you prepare it.

        They stay until the time is up, or until new tasks have come and all of them have a worker.
        On an asynchronous cluster, awaiting it is optional.

        Parameters
        ----------
        n
            How many workers to have. The maximum still applies.
        timeout
            How long to keep them if no work comes. The default is 5 minutes.

        Raises
        ------
        RuntimeError
            If this controller has stopped.

        Examples
        --------
        >>> with LocalCluster(n_workers=0) as cluster, Client(cluster) as client:
        ...     cluster.adapt(maximum=4).reserve(2, timeout="1 minute")
        ...     client.wait_for_workers(2)
        """
        workers, seconds = whole_number(n, "n"), parse_duration(timeout)
        if self.state == "stopped":
            raise RuntimeError("This controller has stopped. Use the one that adapt() last gave.")

        def begin() -> None:
            self._scaler.reserve(workers, time.monotonic() + seconds)
            self._wake()

        call_on_loop(asyncio_loop_of(self._io_loop), begin)
        return Done() if self.cluster.asynchronous else None

    def explain(self) -> str:
        """Say in plain sentences why the cluster has the workers that it has."""

        def compose() -> str:
            if self.state == "stopped":
                return (
                    "This controller has stopped, so it does not size the cluster. "
                    "Use the one that cluster.adapt() last gave, or call that again."
                )
            return self._explain()

        return Explanation(call_on_loop(asyncio_loop_of(self._io_loop), compose))

    def stop(self, reason: str = "") -> None:
        """Stop scaling. The cluster keeps the workers that it has.

        Parameters
        ----------
        reason
            Accepted for dask's sake. It has no effect.
        """
        call_on_loop(asyncio_loop_of(self._io_loop), self._stop_on_loop)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.state}, {self.minimum} to {self.maximum} workers>"

    @property
    def _driver(self) -> ProvisionerDriver:
        return self._driver_of(self.cluster)

    @property
    def _scheduler(self) -> Scheduler | None:
        return self.cluster._own_scheduler

    def _driver_of(self, cluster: Scalable) -> ProvisionerDriver:
        return cluster._provisioning

    def _make_scaler(self, cluster: Scalable) -> PoolScaler:
        cluster._controllers.add(self)
        planner = cluster._provisioning.provisioner.planner
        return PoolScaler(planner, planner.main, self._settings)

    def _tell(self, event: Event) -> None:
        if self._cluster() is not None:
            call_on_loop(asyncio_loop_of(self._io_loop), lambda: self._driver.handle(event))

    def _stop_on_loop(self) -> None:
        if self.state != "stopped":
            self.state = "stopped"
            timer, self.periodic_callback = self.periodic_callback, None
            assert timer is not None
            timer.stop()
            # A closing cluster's report is to say how it scaled, not that its size is fixed.
            if getattr(self.cluster, "_closing", None) is None:
                self._tell(DetachScaler(self._scaler))
            logger.info(
                "Adaptive scaling stopped: minimum=%s maximum=%s", self.minimum, self.maximum
            )

    def _begin_ticking(self) -> None:
        if self.periodic_callback is not None:
            self.state = "running"
            self.periodic_callback.start()
            self._wake()

    def _on_tick(self) -> None:
        self._tick_due = True
        self._wake()

    def _wake(self) -> None:
        """Take a step soon. Wakes that come during a step are answered by one more."""
        if self.state == "running":
            self._step_due = True
            if self._stepper is None:
                is_tick, self._step_due, self._tick_due = self._tick_due, False, False
                self._stepper = asyncio.get_running_loop().create_task(self._step(is_tick))
                # Between two steps nothing holds the controller, so that it can be dropped.
                then = weakref.WeakMethod(self._after_step)
                self._stepper.add_done_callback(lambda _: if_alive(then))

    def _after_step(self) -> None:
        self._stepper = None
        if self._step_due:
            self._wake()

    async def _step(self, is_tick: bool) -> None:
        async with self._turn:
            if not self._may_act():
                return
            self._adapting, self._is_tick = True, is_tick
            try:
                await self._decide_and_act()
            except Exception:
                logger.warning("Adaptive scaling encountered an error", exc_info=True)
            finally:
                self._adapting, self._is_tick = False, True

    def _may_act(self) -> bool:
        """Wait for a cluster that is still starting, and stop for one that no longer runs."""
        status = getattr(self.cluster, "status", Status.closed).name  # Dask has its own enum.
        self._saw_it_run |= status == "running"
        is_starting = not self._saw_it_run and status in ("created", "starting")
        if status != "running" and not is_starting:
            self.stop()
        return self.state != "stopped" and not is_starting

    async def _decide_and_act(self) -> None:
        self._survey()
        target = await _resolved(self.safe_target())
        if not self._may_act():
            return
        scaler, driver, now = self._scaler, self._driver, time.monotonic()
        if scaler.overruled_by.endswith("safe_target()"):
            scaler.last_wanted = target
        advice = await _resolved(self.recommendations(target))
        if advice["status"] == "same":
            return
        decision = (
            Grow(advice["n"]) if advice["status"] == "up" else Shrink(list(advice["workers"]))
        )
        present = driver.provisioner.view.workers.keys()
        driver.controller_reason = explanations.describe_decision(scaler, decision, present, now)
        try:
            match decision:
                case Grow(total):
                    self.log.append((time.time(), {"status": "up", "n": total}))
                    await _resolved(self.scale_up(total))
                case Shrink(names):
                    self.log.append((time.time(), {"status": "down", "workers": list(names)}))
                    await _resolved(self.scale_down(names))
        finally:
            driver.controller_reason = ""

    def _units(self, names: set[Any]) -> list[Unit]:
        self._settings.worker_key = self.worker_key
        return self._driver.provisioner.pools.units(self._scaler, names, self.observed)

    def _survey(self) -> None:
        self._driver.handle(Survey())

    def _explain(self) -> str:
        reasons = self.cluster._explain()
        return reasons or " ".join(explanations.describe_scaler(self._scaler, time.monotonic()))


def scaler_settings(
    interval: Any = None,
    minimum: int | None = None,
    maximum: float | None = None,
    wait_count: int | None = None,
    target_duration: Any = None,
    patience: Any = None,
    prefer: str | None = None,
) -> ScalerSettings:
    """These arguments, and the user's settings for those that are not given."""
    settings = load()
    return ScalerSettings(
        settings.resolve("adaptive.interval", interval, "interval"),
        *_bounds(settings, minimum, maximum),
        settings.resolve("adaptive.wait-count", wait_count, "wait_count"),
        settings.resolve("adaptive.target-duration", target_duration, "target_duration"),
        settings.resolve("adaptive.patience", patience, "patience"),
        prefer=settings.resolve("adaptive.prefer", prefer, "prefer"),
    )


def _of_adapt() -> dict[str, str]:
    return dict.fromkeys(BOUNDS, "cluster.adapt()")


def _bounds(settings: Settings, minimum: int | None, maximum: float | None) -> tuple[int, float]:
    least = settings.resolve("adaptive.minimum", minimum, "minimum")
    most = settings.resolve("adaptive.maximum", maximum, "maximum")
    if least <= most:
        return least, most
    if (minimum is None) != (maximum is None):  # An argument wins over a setting.
        return (most, most) if minimum is None else (least, least)
    raise ValueError(
        f"The minimum of {least} workers is above the maximum of {most}. Widen the bounds."
    )


async def _resolved(result: Any) -> Any:
    return await result if inspect.isawaitable(result) else result


def if_alive(method: "weakref.WeakMethod[Callable[[], None]]") -> None:
    if bound := method():
        bound()


def _stop_timer(loop: IOLoop, timer: PeriodicCallback) -> None:
    if running_loop() is asyncio_loop_of(loop):
        timer.stop()
    elif timer.is_running():
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.add_callback(timer.stop)
