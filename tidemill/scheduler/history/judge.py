"""Gathers the evidence for the verdict on a run, as the run goes."""

import heapq
import time
from typing import Any

from tidemill.runtime.machine import core_count
from tidemill.scheduler.driver.driver import SchedulerDriver
from tidemill.scheduler.history.run_log import RunLog
from tidemill.scheduler.port import JobWaits
from tidemill.scheduler.verdict.advice import RUNNING, Evidence, SlowRun
from tidemill.scheduler.verdict.critical_path import CriticalPath, Link, Path
from tidemill.scheduler.verdict.symptoms import Symptoms
from tidemill.scheduler.verdict.time_spent import TimeSpent, Totals
from tidemill.scheduler.verdict.verdict import verdict_on

_MOST_SLOW = 50


class Judge:
    def __init__(self, driver: SchedulerDriver, log: RunLog) -> None:
        self._driver, self._state, self._log = driver, driver.state, log
        self._time = TimeSpent()
        self._path = CriticalPath(driver.state.runs.trace)
        self._symptoms = Symptoms(driver.state, core_count())
        # Seconds, summed over threads.
        self.loading = self.storing = self.lost = self.retried = self._preparing = 0.0
        self.wasted_runs = 0
        self._longest_import = 0.0
        self._with_tasks = 0.0  # Until the last round ended.
        self._first_began = self._began = self._ended = 0.0
        driver.state.stages.on_round = self._on_round

    def imported(self, seconds: float, in_all: float) -> None:
        self._preparing += seconds
        self._longest_import = max(self._longest_import, in_all)

    def observe(self, elapsed: float, connected: float, used: float, requested: int) -> None:
        """``connected`` and ``used`` are the thread-seconds so far, and ``requested`` workers."""
        state, provider = self._state, self._driver.provider
        roster, queued = state.roster, state.placement.queued
        preparing = sum(each.nthreads for each in roster.workers.values() if each.is_preparing)
        self._preparing += min(preparing, queued) * (elapsed - self._time.totals.elapsed)
        each = roster.threads / len(roster.workers) if roster.workers else 1
        missing = min(queued, each * max(0, requested - len(roster.workers)))
        if provider is None and not roster.workers:  # They are started by hand.
            missing = queued
        spent = (used + self.lost, self.loading, self.storing, self._preparing)
        totals = Totals(elapsed, self._seconds_with_tasks(), connected, *spent, state.runs.finished)
        if (seconds := self._time.advance(totals, missing)) and state.stages.unfinished:
            self._symptoms.observe(seconds, provider.ceiling() if provider else None)

    def verdict(self) -> dict[str, Any]:
        """As of the last observation."""
        state, provider, now = self._state, self._driver.provider, time.monotonic()
        waits, totals = provider.job_waits() if provider else JobWaits(), self._time.totals
        running = (
            SlowRun(task.key, task.kind.name, now - started, RUNNING)
            for worker in state.roster.workers.values()
            for _, run, task, started in worker.begun_runs()
            if started is not None and run not in worker.seceded
        )
        ended = (SlowRun(r.key, r.kind, r.seconds, r.status) for r in self._log.slowest())
        slowest = heapq.nlargest(_MOST_SLOW, (*running, *ended), lambda run: run.seconds)
        trace = state.runs.trace
        paths = [Path([Link(*run[:3])], run.seconds) for run in slowest[:1]] or [Path([], 0.0)]
        paths += [self._path.find()] if trace.has_inputs else []
        evidence = Evidence(
            parts=self._time.parts(waits),
            path=max(paths, key=lambda path: path.seconds),
            symptoms=self._symptoms,
            waits=waits,
            kinds={kind.name: kind for kind in state.durations.kinds},
            slowest=slowest,
            finished=state.runs.finished,
            rounds=state.stages.rounds,
            is_elastic=provider is not None and provider.is_elastic(),
            task_seconds=totals.running,
            handing_out=self._time.handing_out,
            wasted_seconds=self.lost + self.retried,
            wasted_runs=self.wasted_runs,
            import_seconds=self._longest_import,
            reloading=self._driver.reloading,
        )
        span = (now if state.stages.open else self._ended) - self._first_began
        between = max(0.0, span - self._seconds_with_tasks()) if self._first_began else 0.0
        return verdict_on(evidence, between, is_partial=not trace.room)

    def _seconds_with_tasks(self) -> float:
        return self._with_tasks + (time.monotonic() - self._began if self._state.stages.open else 0)

    def _on_round(self, begins: bool) -> None:
        if begins:
            self._began = time.monotonic()
            self._first_began = self._first_began or self._began
        else:
            self._ended = time.monotonic()
            self._with_tasks += self._ended - self._began
