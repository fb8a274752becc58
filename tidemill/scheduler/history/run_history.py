"""Keeps the history of a run as it happens, whether or not anyone is watching.

Times are seconds since the scheduler started. A task adds to running totals and no more: the rest
is done for each batch of results, or twice a second.
"""

import asyncio
import time
from collections import deque
from collections.abc import Iterable
from typing import Any

from tidemill.model.resources import cores_of
from tidemill.protocol.messages import Failure
from tidemill.scheduler.core.entities import Slot, Task, WorkerState
from tidemill.scheduler.core.stages import Stage
from tidemill.scheduler.core.state import Membership
from tidemill.scheduler.driver.driver import SchedulerDriver
from tidemill.scheduler.history.errors import Errors
from tidemill.scheduler.history.kinds import Kinds
from tidemill.scheduler.history.stream import Stream
from tidemill.scheduler.history.timeline import Decision, Decisions, Point, Timeline
from tidemill.scheduler.port import SchedulerEvent, Standing

_SAMPLE_SECONDS = 0.5
_SOON_SECONDS = 0.05
_MOST_DEPARTED = 200


class RunHistory:
    def __init__(self, driver: SchedulerDriver) -> None:
        self.driver = driver
        self.started = time.time()
        self.origin = time.monotonic()
        self.timeline = Timeline()
        self.decisions = Decisions()
        self.stream = Stream()
        self.errors = Errors()
        self.kinds = Kinds(driver.state)
        self.departed: deque[dict[str, Any]] = deque(maxlen=_MOST_DEPARTED)
        self._used = 0.0  # Core-seconds of the runs that have ended.
        self._held = self._held_until = 0.0  # Those of the workers' slots, busy or not.
        self._threads = 0
        self._has_changed = asyncio.Event()
        driver.state.runs.on_work = self._on_work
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
            cores_of(stage.needs) * (clock * len(stage.started) - sum(stage.started.values()))
            for stage in self._running_stages()
            if stage.started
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

    def _running_stages(self) -> Iterable[Stage]:
        """These and perhaps others, found by whichever way is shorter."""
        stages, roster = self.driver.state.stages, self.driver.state.roster
        if len(stages.active) <= roster.threads:
            return stages.active
        busy = (worker for worker in roster.workers.values() if worker.live_runs)
        return {task.stage: None for worker in busy for task in worker.runs().values()}

    async def _sample(self) -> None:
        self.timeline.add(self.point())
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

    def _on_work(self, slot: Slot, last: Task, tasks: int, failed: int, seconds: float) -> None:
        needs, now = last.options.constraint.needs, time.monotonic() - self.origin
        self._used += seconds * cores_of(needs) if needs else seconds
        if not slot.worker.disconnected or slot in self.stream.lanes:
            self.stream.add(slot, slot.worker.name, last.kind.name, now, seconds, tasks, failed)

    def _on_failure(self, task: Task, failure: Failure, dependents: int) -> None:
        self.errors.add(task, failure, dependents, self.now)

    def _on_event(self, event: SchedulerEvent) -> None:
        if isinstance(event, Membership):
            self._on_membership(event)

    def _on_membership(self, change: Membership) -> None:
        worker = change.worker
        self._hold(self.now)
        self._has_changed.set()
        if change.change == "joined":
            for slot in worker.slots:
                self.stream.join(slot)
        elif change.change != "stays":
            for slot in worker.slots:
                self.stream.leave(slot)
            ending = {"state": change.change, "reason": change.reason, "left": self.now}
            self.departed.appendleft({**worker_facts(worker), **ending})


def worker_facts(worker: WorkerState) -> dict[str, Any]:
    return {
        "name": str(worker.name),
        "host": worker.node.source.host or worker.host,
        "threads": worker.nthreads,
    }
