"""Has the workers sample their tasks for as long as anyone wants a profile."""

import asyncio
import time
from collections.abc import Hashable, Sequence

from tidemill.protocol.stacks import Sample
from tidemill.scheduler.core.entities import WorkerState
from tidemill.scheduler.driver.driver import SchedulerDriver
from tidemill.scheduler.history.profile import Profile

_VIEWER = "a browser"
_VIEWER_SECONDS = 10.0
_ANSWER_SECONDS = 1.0  # A task that holds the GIL keeps its worker from answering.
_MOST_RUNS = 200_000  # Of those that have ended, and whose samples may still come.


class Profiler:
    def __init__(self, driver: SchedulerDriver, origin: float) -> None:
        self._driver = driver
        self._origin = origin
        self._askers: set[Hashable] = set()
        self._viewed_at = 0.0
        self._earlier_kinds: dict[int, str] = {}
        self.profile = Profile()

    @property
    def is_on(self) -> bool:
        return bool(self._askers)

    def want(self, asker: Hashable, is_wanted: bool) -> None:
        was_on, observer = self.is_on, self._driver.state.runs.observer
        (self._askers.add if is_wanted else self._askers.discard)(asker)
        if self.is_on != was_on and not self._driver.closing:
            self._earlier_kinds = observer.kinds_of_runs or self._earlier_kinds
            observer.kinds_of_runs = {} if self.is_on else None
            for worker in self._driver.state.roster.workers.values():
                self._driver.set_sampling(worker, self.is_on)

    def viewed(self) -> None:
        self._viewed_at = time.monotonic()
        self.want(_VIEWER, True)

    def review(self) -> None:
        observer = self._driver.state.runs.observer
        if time.monotonic() > self._viewed_at + _VIEWER_SECONDS:
            self.want(_VIEWER, False)
        if observer.kinds_of_runs and len(observer.kinds_of_runs) > _MOST_RUNS // 2:
            self._earlier_kinds, observer.kinds_of_runs = observer.kinds_of_runs, {}

    def worker_joined(self, worker: WorkerState) -> None:
        if self.is_on:
            self._driver.set_sampling(worker, True)

    async def collect(self) -> None:
        """Return once the samples so far are here."""
        workers = self._driver.state.roster.workers.values() if self.is_on else ()
        if answers := [self._driver.set_sampling(worker, True) for worker in workers]:
            await asyncio.wait(answers, timeout=_ANSWER_SECONDS)

    def take(self, worker: WorkerState, samples: Sequence[Sample]) -> None:
        now, live = time.monotonic() - self._origin, worker.runs()
        ended = self._driver.state.runs.observer.kinds_of_runs or {}
        for run, stack, seconds in samples:
            kind = live[run].kind.name if run in live else ended.get(run)
            if kind := kind or self._earlier_kinds.get(run):
                self.profile.add(now, worker.address, kind, stack, seconds)
