"""Keeps the history of a run as it happens, whether or not anyone is watching.

Times are seconds since the scheduler started. A task adds to running totals and no more: the rest
is done for each batch of results, or twice a second.
"""

import asyncio
import logging
import time
from collections import deque
from collections.abc import Sequence
from typing import Any

from tidemill.model.resources import cores_of
from tidemill.protocol.connections.slot import Costs
from tidemill.protocol.messages import Failure, Origin
from tidemill.protocol.stacks import Sample
from tidemill.scheduler.core import interruptions
from tidemill.scheduler.core.entities import ACTIVE, Slot, Task, WorkerState
from tidemill.scheduler.core.observer import (
    ERROR,
    LOST,
    RUN_FIELDS,
    STOPPED,
    Mishap,
    RunObserver,
    headline,
    runs_in,
)
from tidemill.scheduler.core.state import Membership
from tidemill.scheduler.driver.driver import SchedulerDriver, WorkerObserver, event_of
from tidemill.scheduler.history.errors import Errors
from tidemill.scheduler.history.judge import Judge
from tidemill.scheduler.history.kinds import Kinds
from tidemill.scheduler.history.profiler import Profiler
from tidemill.scheduler.history.run_log import RunLog
from tidemill.scheduler.history.stream import Stream
from tidemill.scheduler.history.timeline import Decision, Decisions, Point, Timeline
from tidemill.scheduler.history.worker_logs import WorkerLogs
from tidemill.scheduler.port import SchedulerEvent, Standing

_SAMPLE_SECONDS = 0.5
_SOON_SECONDS = 0.05
_MOST_DEPARTED = 200


class RunHistory(RunObserver, WorkerObserver):
    def __init__(self, driver: SchedulerDriver) -> None:
        self.driver = driver
        self.started = time.time()
        self.origin = time.monotonic()
        self.timeline = Timeline()
        self.decisions = Decisions()
        self.stream = Stream()
        self.errors = Errors()
        self.kinds = Kinds(driver.state)
        self.log = RunLog()
        self.worker_logs = WorkerLogs()
        self.profiler = Profiler(driver, self.origin)
        self._judge = Judge(driver, self.log)
        self.departed: deque[dict[str, Any]] = deque(maxlen=_MOST_DEPARTED)
        self._used = 0.0  # Core-seconds of the runs that have ended.
        self._held = self._held_until = 0.0  # Those of the workers' slots, busy or not.
        self._threads = 0
        self._has_changed = asyncio.Event()
        driver.state.runs.observer = driver.observer = self
        driver.state.graph.on_failure = self._on_failure
        driver.listeners.append(self._on_event)
        driver.background.repeat(self._sample)

    @property
    def now(self) -> float:
        return time.monotonic() - self.origin

    def decided(self, pool: str, before: int, after: int, reason: str) -> None:
        self.decisions.add(Decision(round(self.now, 3), pool, before, after, reason))
        self._has_changed.set()

    def point(self) -> Point:
        state, now = self.driver.state, self.now
        running, clock = len(state.roster.workers), now + self.origin
        provider = self.driver.provider
        standing = provider.standing() if provider else Standing(running, running, 0.0)
        held = max(standing.core_seconds, self._hold(now))
        used = self._used + sum(
            cores_of(task.options.constraint.needs) * (clock - started)
            for worker in state.roster.workers.values()
            if len(worker.idle) < worker.nthreads or worker.seceded
            for _, _, task, started in worker.begun_runs()
            if started is not None
        )
        return Point(
            time=round(now, 3),
            wanted=standing.wanted,
            requested=standing.requested,
            running=running,
            unfinished=state.stages.unfinished,
            finished=state.runs.finished,
            used=round(min(used, held), 3),  # Tasks that wait for others overlap with them.
            held=round(held, 3),
        )

    def verdict(self) -> dict[str, Any]:
        self._observe()
        return self._judge.verdict()

    def worked(
        self,
        slot: Slot,
        last: Task,
        ended: list[Any],
        raised: int,
        seconds: float,
        costs: Costs,
    ) -> None:
        needs, now = last.options.constraint.needs, time.monotonic() - self.origin
        worker, judge, (loading, storing, peak) = slot.worker, self._judge, costs
        self._used += seconds * cores_of(needs) if needs else seconds
        judge.loading += loading / 1e9
        judge.storing += storing / 1e9
        if peak > worker.peak_memory:
            worker.peak_memory = peak
        if last.options.is_program:  # A command is measured by itself.
            last.kind.peak_memory = max(last.kind.peak_memory, peak)
        if not ended:
            return
        self.log.add(slot, ended, now, loading / 1e9, storing / 1e9)
        if raised:
            self._note_retries(ended, cores_of(needs))
        if not worker.disconnected or slot in self.stream.lanes:
            who, count = (worker.name, slot.index), len(ended) // RUN_FIELDS
            self.stream.add(
                slot, who, last.kind.name, ended[-RUN_FIELDS], now, seconds, count, raised
            )

    def retried(self, task: Task, failure: Failure) -> None:
        self.errors.add_retried(task, failure, self.now)
        self._log_failure(task, failure)

    def cut_short(
        self, slot: Slot, run: int, task: Task, started: float | None, reason: str
    ) -> None:
        now, seconds = self.now, 0.0 if started is None else time.monotonic() - started
        why = f"Its worker {reason or 'left before it had ended'}."
        stop = slot.stops[run][0] if run in slot.stops else ""
        is_lost = stop in ("", interruptions.EVICTED) and task.state in ACTIVE
        mishap = Mishap(LOST, why) if is_lost else Mishap(STOPPED, "It ended with its worker.")
        self.log.add(slot, [task.key, task.kind.name, seconds, mishap], now)
        block = (slot, (slot.worker.name, slot.index), task.kind.name, task.key, now, seconds)
        if is_lost:
            self._judge.lost += seconds * cores_of(task.options.constraint.needs)
            self._judge.wasted_runs += 1
            self.stream.add_loss(*block, why)
            self.errors.add_retried(task, Failure("Lost", why), now)
            self.worker_logs.add(
                slot.worker.address, logging.WARNING, f"Task {task.key!r} was lost."
            )
        elif slot in self.stream.lanes:
            self.stream.add(*block, 1, stop == interruptions.OVERRAN)

    def printed(self, address: str, origin: Origin, data: bytes) -> None:
        self.worker_logs.add_output(address, origin, data)

    def imported(self, worker: WorkerState, seconds: float) -> None:
        self._judge.imported(seconds, worker.import_seconds)

    def sampled(self, worker: WorkerState, samples: Sequence[Sample]) -> None:
        self.profiler.take(worker, samples)

    def _note_retries(self, ended: list[Any], cores: float) -> None:
        tasks = self.driver.state.graph.tasks
        for key, _, seconds, result in runs_in(ended):
            has_raised = type(result) is Mishap and result.status == ERROR
            if has_raised and key in tasks and tasks[key].state in ACTIVE:
                self._judge.retried += seconds * cores
                self._judge.wasted_runs += 1

    def _observe(self) -> Point:
        point = self.point()
        self._judge.observe(self.now, self._held, point.used, point.requested)
        return point

    async def _sample(self) -> None:
        self.timeline.add(self._observe())
        self.profiler.review()
        self.kinds.mark(time.monotonic())
        self._has_changed.clear()
        loop = asyncio.get_running_loop()
        timer = loop.call_later(_SAMPLE_SECONDS - _SOON_SECONDS, self._has_changed.set)
        try:
            await self._has_changed.wait()
        finally:
            timer.cancel()
        await asyncio.sleep(_SOON_SECONDS)

    def _hold(self, now: float) -> float:
        self._held += self._threads * (now - self._held_until)
        self._held_until, self._threads = now, self.driver.state.roster.threads
        return self._held

    def _on_failure(self, task: Task, failure: Failure, dependents: int) -> None:
        self.errors.add(task, failure, dependents, self.now)
        if failure.origin == task.key:
            self._log_failure(task, failure)

    def _log_failure(self, task: Task, failure: Failure) -> None:
        if task.slot is not None:
            text = f"Task {task.key!r} failed: {failure.traceback.rstrip() or headline(failure)}"
            self.worker_logs.add(task.slot.worker.address, logging.ERROR, text)

    def _on_event(self, event: SchedulerEvent) -> None:
        if isinstance(event, Membership):
            self._on_membership(event)

    def _on_membership(self, change: Membership) -> None:
        worker = change.worker
        self._hold(self.now)
        self._has_changed.set()
        if change.change == "joined":
            self.worker_logs.join(worker)
            self.profiler.worker_joined(worker)
            for slot in worker.slots:
                self.stream.join(slot)
        elif change.change != "stays":
            for slot in worker.slots:
                self.stream.leave(slot)
            ending = {"state": change.change, "reason": change.reason, "left": self.now}
            self.departed.appendleft({**worker_facts(worker), **ending})
            self.worker_logs.leave(worker)
        self.worker_logs.add(worker.address, *event_of(change))


def worker_facts(worker: WorkerState) -> dict[str, Any]:
    return {
        "name": str(worker.name),
        "host": worker.node.source.host or worker.host,
        "threads": worker.nthreads,
        "peak_memory": max(worker.peak_memory, worker.memory),
        "memory_limit": worker.memory_limit,
    }
