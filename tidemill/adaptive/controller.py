"""The controller that applies the scaling policy to a cluster, periodically and on new demand."""

import asyncio
import contextlib
import functools
import inspect
import logging
import math
import time
import weakref
from collections import deque
from collections.abc import Callable, Hashable, Iterable
from typing import Any

from tornado.ioloop import IOLoop, PeriodicCallback

from tidemill.adaptive.policy import Grow, Policy, Shrink, Situation, Unit
from tidemill.config.settings import load
from tidemill.model.arguments import check_foreign_options
from tidemill.model.status import Status
from tidemill.runtime.loops import asyncio_loop_of, call_on_loop, running_loop
from tidemill.scheduler.entities import WorkerState

logger = logging.getLogger("tidemill.adaptive")

_DEFAULT_TARGET_SECONDS = 1.0
_DEFAULT_WAIT_COUNT = 3
_LOG_LENGTH = 10_000
# Options of dask's controller that choose among surplus workers, which ours does by itself.
_HARMLESS = ("memory_ratio", "attribute")


class _StartsOnceBuilt(type):
    """The loop may be another thread's, and must not step a subclass that is half built."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        controller = super().__call__(*args, **kwargs)
        controller._io_loop.add_callback(_if_alive, weakref.WeakMethod(controller._begin_ticking))
        return controller


class Adaptive(metaclass=_StartsOnceBuilt):
    """Scales a cluster to its work. Subclasses may override the properties and coroutines."""

    def __init__(
        self,
        cluster: Any,
        interval: Any = None,
        minimum: int | None = None,
        maximum: float | None = None,
        wait_count: int | None = None,
        target_duration: Any = None,
        worker_key: Callable[[WorkerState], Hashable] | None = None,
        **options: Any,
    ) -> None:
        check_foreign_options("Adaptive", options, _HARMLESS, ())
        if worker_key is not None and not callable(worker_key):
            raise TypeError(f"worker_key must be a function of a worker, not {worker_key!r}.")
        settings = load()
        self.interval: float = settings.resolve("adaptive.interval", interval, "interval")
        self.minimum, self.maximum = _bounds(settings, minimum, maximum)
        count = settings.resolve("adaptive.wait-count", wait_count, "wait_count")
        self.wait_count: int = _DEFAULT_WAIT_COUNT if count is None else count
        seconds = settings.resolve("adaptive.target-duration", target_duration, "target_duration")
        self.target_duration: float = seconds or _DEFAULT_TARGET_SECONDS
        self.worker_key = worker_key
        self.log: deque[tuple[float, dict[str, Any]]] = deque(maxlen=_LOG_LENGTH)
        self.state = "starting"
        self._adapting = self._saw_it_run = False
        self._follows_base_rule = seconds is not None
        self._policy = Policy()
        self._turn = asyncio.Lock()
        self._stepper: asyncio.Task[None] | None = None
        self._step_due = self._tick_due = False

        # The cluster, the timer and the scheduler all refer to the controller weakly.
        self._cluster = weakref.ref(cluster)
        self._io_loop: IOLoop = cluster.loop
        on_tick = functools.partial(_if_alive, weakref.WeakMethod(self._on_tick))
        timer = PeriodicCallback(on_tick, self.interval * 1000)
        self.periodic_callback: PeriodicCallback | None = timer
        weakref.finalize(self, _stop_timer, self._io_loop, timer).atexit = False
        cluster._controllers.add(self)

    @property
    def cluster(self) -> Any:
        return self._cluster()

    @property
    def plan(self) -> set[Any]:
        """The names of the workers that the cluster means to have."""
        return set(self.cluster.plan).difference(self.cluster._in_other_pools())

    @property
    def requested(self) -> set[Any]:
        """The names of the workers that it has asked for."""
        return set(self.cluster.requested)

    @property
    def observed(self) -> set[Any]:
        """The names of the workers that have arrived."""
        return set(self.cluster.observed)

    async def target(self) -> int:
        """How many workers the work calls for, whatever the bounds."""
        cluster = self.cluster
        if cluster._own_scheduler is None:
            return 0
        wanted: int = cluster._own_scheduler.adaptive_target(self.target_duration)
        if self.maximum == math.inf:
            wanted = cluster._within_machine(wanted, cautious=not self._follows_base_rule)
        return wanted

    async def safe_target(self) -> int:
        """The target within the bounds."""
        return int(max(self.minimum, min(self.maximum, await _resolved(self.target()))))

    async def scale_up(self, n: int) -> None:
        await _resolved(self.cluster.scale(n))

    async def scale_down(self, workers: Iterable[Any]) -> None:
        """Begin to retire workers. The controller does not wait for busy ones to finish."""
        workers = list(workers)
        self.cluster._begin_retiring([unit.names for unit in self._units(set(workers))])
        await _resolved(self.cluster.scale_down(workers))

    async def adapt(self) -> None:
        """Take one step, after any that is in flight. It counts as a tick."""
        loop = asyncio_loop_of(self._io_loop)
        if running_loop() is loop or not loop.is_running():
            await self._step(is_tick=True)
        else:
            step = asyncio.run_coroutine_threadsafe(self._step(is_tick=True), loop)
            await asyncio.wrap_future(step)

    def stop(self) -> None:
        call_on_loop(asyncio_loop_of(self._io_loop), self._stop_on_loop)

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.state}, {self.minimum} to {self.maximum} workers>"

    def _stop_on_loop(self) -> None:
        if self.state != "stopped":
            self.state = "stopped"
            timer, self.periodic_callback = self.periodic_callback, None
            assert timer is not None
            timer.stop()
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
                self._stepper.add_done_callback(lambda _: _if_alive(then))

    def _after_step(self) -> None:
        self._stepper = None
        if self._step_due:
            self._wake()

    async def _step(self, is_tick: bool) -> None:
        async with self._turn:
            if not self._may_act():
                return
            self._adapting = True
            try:
                await self._decide_and_act(is_tick)
            except Exception:
                logger.warning("Adaptive scaling encountered an error", exc_info=True)
            finally:
                self._adapting = False

    def _may_act(self) -> bool:
        """Wait for a cluster that is still starting, and stop for one that no longer runs."""
        status = getattr(self.cluster, "status", Status.closed)
        self._saw_it_run |= status == Status.running
        is_starting = not self._saw_it_run and status in (Status.created, Status.starting)
        if status != Status.running and not is_starting:
            self.stop()
        return self.state != "stopped" and not is_starting

    async def _decide_and_act(self, is_tick: bool) -> None:
        target = await _resolved(self.safe_target())
        if not self._may_act():
            return
        plan = self.plan
        now = Situation(len(plan), target, self.minimum, self.maximum, self.wait_count, is_tick)
        match self._policy.decide(now, lambda: self._units(plan)):
            case Grow(total):
                self.log.append((time.time(), {"status": "up", "n": total}))
                await _resolved(self.scale_up(total))
            case Shrink(names):
                self.log.append((time.time(), {"status": "down", "workers": list(names)}))
                await _resolved(self.scale_down(names))

    def _units(self, names: set[Any]) -> list[Unit]:
        units: list[Unit] = self.cluster._units(names, self.observed, self.worker_key)
        return units


def _bounds(settings: Any, minimum: Any, maximum: Any) -> tuple[int, float]:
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


def _if_alive(method: "weakref.WeakMethod[Callable[[], None]]") -> None:
    if bound := method():
        bound()


def _stop_timer(loop: IOLoop, timer: PeriodicCallback) -> None:
    if running_loop() is asyncio_loop_of(loop):
        timer.stop()
    elif timer.is_running():
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.add_callback(timer.stop)
