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
from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

from tornado.ioloop import IOLoop, PeriodicCallback

from tidemill.adaptive import explanations
from tidemill.adaptive.demand.lookahead import target_seconds
from tidemill.adaptive.limits.budget import parse_budget
from tidemill.adaptive.sizing.resize_rule import Grow, Shrink, Situation, Unit
from tidemill.adaptive.sizing.scaler import PoolScaler
from tidemill.cluster.ticker import Ticker
from tidemill.config.settings import load
from tidemill.config.units import format_duration, parse_duration
from tidemill.model.arguments import check_foreign_options, whole_number
from tidemill.model.status import Status
from tidemill.model.wording import Explanation, counted
from tidemill.runtime.loops import asyncio_loop_of, call_on_loop, running_loop
from tidemill.runtime.service import Done
from tidemill.scheduler.core.demand import workers_wanted
from tidemill.scheduler.core.entities import WorkerState

logger = logging.getLogger("tidemill.adaptive")

_LOG_LENGTH = 10_000
# Options of dask's controller that choose among surplus workers, which ours does by itself.
_HARMLESS = ("memory_ratio", "attribute")


class _StartsOnceBuilt(type):
    """The loop may be another thread's, and must not step a subclass that is half built."""

    def __call__(cls, *args: Any, **kwargs: Any) -> Any:
        controller = super().__call__(*args, **kwargs)
        controller._io_loop.add_callback(if_alive, weakref.WeakMethod(controller._begin_ticking))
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
        *,
        budget: str | None = None,
        patience: Any = None,
        **options: Any,
    ) -> None:
        check_foreign_options("Adaptive", options, _HARMLESS, ())
        if worker_key is not None and not callable(worker_key):
            raise TypeError(f"worker_key must be a function of a worker, not {worker_key!r}.")
        settings = load()
        self.interval: float = settings.resolve("adaptive.interval", interval, "interval")
        self.minimum, self.maximum = _bounds(settings, minimum, maximum)
        self._set_wait_count: int | None = settings.resolve(
            "adaptive.wait-count", wait_count, "wait_count"
        )
        self._set_target_duration: float | None = settings.resolve(
            "adaptive.target-duration", target_duration, "target_duration"
        )
        patience = settings.resolve("adaptive.patience", patience, "patience")
        self.worker_key = worker_key
        self.log: deque[tuple[float, dict[str, Any]]] = deque(maxlen=_LOG_LENGTH)
        self.state = "starting"
        self._adapting = self._saw_it_run = False
        self._work_target = self._bounded_target = 0
        self._budget = None if budget is None else cluster._new_budget(parse_budget(budget))
        self._scaler = self._attach(cluster)
        self._scaler.pool.patience = patience
        if self._budget is not None:
            self._scaler.planner.budget = self._budget
        self._turn = asyncio.Lock()
        self._stepper: asyncio.Task[None] | None = None
        self._step_due = self._tick_due = False

        # The cluster, the timer and the scheduler all refer to the controller weakly.
        self._cluster = weakref.ref(cluster)
        self._io_loop: IOLoop = cluster.loop
        on_tick = functools.partial(if_alive, weakref.WeakMethod(self._on_tick))
        timer = Ticker(on_tick, self.interval * 1000)
        self.periodic_callback: PeriodicCallback | None = timer
        weakref.finalize(self, _stop_timer, self._io_loop, timer).atexit = False

    @property
    def cluster(self) -> Any:
        return self._cluster()

    @property
    def wait_count(self) -> int:
        """As set, or else as many ticks as an idle worker is worth holding."""
        return self._wait_counts(time.monotonic())[0]

    @wait_count.setter
    def wait_count(self, count: int) -> None:
        self._set_wait_count = count

    @property
    def target_duration(self) -> float:
        """As set, or else the least work that is worth a new worker."""
        return self._set_target_duration or target_seconds(self._scaler.pool, time.monotonic())

    @target_duration.setter
    def target_duration(self, duration: Any) -> None:
        self._set_target_duration = parse_duration(duration)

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
        return self._target_of_work()

    async def safe_target(self) -> int:
        """The target within the bounds."""
        self._work_target = target = await _resolved(self.target())
        least, most = self._scaler.bounds(self.minimum, self.maximum, time.monotonic())
        return int(max(least, min(most, target)))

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

    def reserve(self, n: int, timeout: Any = "5 minutes") -> Done | None:
        """Have ``n`` workers ahead of the work: until it has come, or for ``timeout`` at most."""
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
            return "This controller has stopped." if self.state == "stopped" else self._explain()

        return Explanation(call_on_loop(asyncio_loop_of(self._io_loop), compose))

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
            if self._scaler.planner.budget is self._budget:
                self._scaler.planner.budget = None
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
            self._adapting = True
            try:
                await self._decide_and_act(is_tick)
            except Exception:
                logger.warning("Adaptive scaling encountered an error", exc_info=True)
            finally:
                self._adapting = False

    def _may_act(self) -> bool:
        """Wait for a cluster that is still starting, and stop for one that no longer runs."""
        status = getattr(self.cluster, "status", Status.closed).name  # Dask has its own enum.
        self._saw_it_run |= status == "running"
        is_starting = not self._saw_it_run and status in ("created", "starting")
        if status != "running" and not is_starting:
            self.stop()
        return self.state != "stopped" and not is_starting

    async def _decide_and_act(self, is_tick: bool) -> None:
        self._survey()
        target = await _resolved(self.safe_target())
        if not self._may_act():
            return
        plan, scaler, now = self.plan, self._scaler, time.monotonic()
        target = int(min(target, scaler.planner.affordable(scaler.pool, now)))
        self._bounded_target = target
        bounds = scaler.bounds(self.minimum, self.maximum, now)
        situation = Situation(len(plan), target, *bounds, *self._wait_counts(now), int(is_tick))
        match scaler.policy.decide(situation, lambda: self._units(plan)):
            case Grow(total):
                self.log.append((time.time(), {"status": "up", "n": total}))
                self._history(len(plan), total)
                await _resolved(self.scale_up(total))
            case Shrink(names):
                self.log.append((time.time(), {"status": "down", "workers": list(names)}))
                self._history(len(plan), len(plan) - len(names), leaving=names)
                await _resolved(self.scale_down(names))

    def _history(self, before: int, after: int, leaving: Sequence[Hashable] = ()) -> None:
        scheduler = getattr(self.cluster, "_own_scheduler", None)  # A dask cluster has none.
        if scheduler is not None and scheduler._history is not None:
            lines = self._grounds(afresh=False)
            if leaving:
                lines += explanations.describe_leaving(leaving, self.observed)
            scheduler._history.decided(self._scaler.pool.name, before, after, " ".join(lines))

    def _units(self, names: set[Any]) -> list[Unit]:
        is_own = self._scaler.is_kept_by if len(self._scaler.planner.pools) > 1 else None
        units: list[Unit] = self.cluster._units(names, self.observed, self.worker_key, is_own)
        return units

    def _attach(self, cluster: Any) -> PoolScaler:
        cluster._controllers.add(self)
        return PoolScaler(cluster._planner, cluster._planner.main)

    def _survey(self) -> None:
        self.cluster._survey()

    def _explain(self) -> str:
        return str(self.cluster._explain() or " ".join(self._reasons()))

    def _wait_counts(self, now: float) -> tuple[int, int]:
        count = self._set_wait_count
        return self._scaler.wait_counts(self.interval, now) if count is None else (count, count)

    def _target_of_work(self) -> int:
        cluster, scaler, now = self.cluster, self._scaler, time.monotonic()
        scheduler, pool, seconds = cluster._own_scheduler, scaler.pool, self._set_target_duration
        if scheduler is None:
            return 0
        if seconds is None:
            wanted = scaler.target(now)
            if pool is scaler.planner.main:
                wanted = wanted and max(wanted, scheduler._workers_for_memory())
        elif pool is scaler.planner.main:
            wanted = scaler.planner.sharers(pool).leave_to(pool, scheduler.adaptive_target(seconds))
        else:
            wanted = workers_wanted(scheduler._state, now, seconds, pool.threads, scaler.owns)
        if seconds is not None:  # The base rule counts only cores.
            wanted = wanted and max(wanted, scaler.planner.widest(pool))
        if self.maximum == math.inf:
            wanted = cluster._within_machine(pool, wanted, cautious=seconds is None)
        return max(int(wanted), pool.promised)

    def _reasons(self, afresh: bool = True) -> list[str]:
        lines, policy = self._grounds(afresh), self._scaler.policy
        if surplus := policy.surplus:
            due = format_duration(policy.next_due * self.interval)
            lines.append(f"Unless work comes, {counted(surplus, 'worker')} will go, from {due} on.")
        return lines

    def _grounds(self, afresh: bool) -> list[str]:
        """For the target as it is now, or else as the last step found it."""
        scaler, now = self._scaler, time.monotonic()
        if type(self).safe_target is not Adaptive.safe_target:
            target = self._bounded_target
            lines = [f"{type(self).__name__}.safe_target() sets the size."]
        elif type(self).target is not Adaptive.target:
            target, lines = self._work_target, [f"{type(self).__name__}.target() sets the size."]
        else:
            target, lines = self._target_of_work() if afresh else self._work_target, []
            if self._set_target_duration is not None:
                within = format_duration(self._set_target_duration)
                lines.append(f"The runnable tasks are to be done in {within}.")
            elif advice := scaler.advice:
                lines += explanations.describe_advice(advice, scaler.pool)
                if target < advice.target:
                    lines.append("With no maximum, it grows only as far as the machine has room.")
            if promised := scaler.pool.promised:
                lines.append(f"Tasks with a deadline are booked on {counted(promised, 'worker')}.")
        lines += explanations.describe_limits(scaler, target, self.minimum, self.maximum, now)
        return lines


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


def if_alive(method: "weakref.WeakMethod[Callable[[], None]]") -> None:
    if bound := method():
        bound()


def _stop_timer(loop: IOLoop, timer: PeriodicCallback) -> None:
    if running_loop() is asyncio_loop_of(loop):
        timer.stop()
    elif timer.is_running():
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.add_callback(timer.stop)
