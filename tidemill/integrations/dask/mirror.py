"""Keeps Tidemill's outline of the graph for a Dask scheduler that runs in this process."""

import itertools
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from distributed.diagnostics.plugin import SchedulerPlugin

from tidemill.scheduler.core.durations import Durations
from tidemill.scheduler.core.stages import Stage, Stages

_RUNNABLE = ("queued", "no-worker", "processing")
_UNFINISHED = ("waiting", *_RUNNABLE)


@dataclass(slots=True)
class _Entry:
    stage: Stage
    is_runnable: bool = False
    run: int = 0


class Mirror(SchedulerPlugin):
    def __init__(
        self, scheduler: Any, stages: Stages, durations: Durations, on_demand: Callable[[], None]
    ) -> None:
        self.name = f"tidemill-adaptive-{id(self)}"
        self.stages = stages
        self._scheduler = scheduler
        self._durations = durations
        self._on_demand = on_demand
        self._entries: dict[Any, _Entry] = {}
        self._changed = dict.fromkeys(scheduler.tasks)
        self._runs = itertools.count(1)

    def transition(self, key: Any, start: str, finish: str, *args: Any, **details: Any) -> None:
        """Only takes a note: dask moves a task before its dependencies, and we need them first."""
        self._changed[key] = None
        entry = self._entries.get(key)
        if start == "processing" and entry is not None:
            self._end_run(entry)
        if finish == "memory" and (task := self._scheduler.tasks.get(key)):
            for span in details.get("startstops") or ():
                if span["action"] == "compute":
                    self._durations.kind(task.prefix.name).observe(span["stop"] - span["start"])
        elif finish in ("queued", "no-worker") or start == "released":
            self._on_demand()

    def catch_up(self) -> None:
        changed, self._changed, tasks = self._changed, {}, self._scheduler.tasks
        for key in changed:  # First those that have come, so that no stage ends in between.
            if key in tasks and tasks[key].state in _UNFINISHED:
                self._enter(tasks[key])
        for key in changed.keys() & self._entries.keys():
            entry, state = self._entries[key], tasks[key].state if key in tasks else ""
            if entry.is_runnable != (state in _RUNNABLE):
                entry.is_runnable = not entry.is_runnable
                self.stages.count(entry.stage, 1 if entry.is_runnable else -1)
            if state not in _UNFINISHED:
                self.stages.leave(self._entries.pop(key).stage)
        self._note_long_runs()

    def _enter(self, task: Any) -> None:
        stack = [task]
        while stack:
            task = stack[-1]
            if task.key in self._entries:
                stack.pop()
                continue
            inputs = [each for each in task.dependencies if each.state in _UNFINISHED]
            if unknown := [each for each in inputs if each.key not in self._entries]:
                stack += unknown
                continue
            parents = [self._entries[each.key].stage for each in inputs]
            kind = self._durations.kind(task.prefix.name)
            self._entries[task.key] = _Entry(self.stages.enter(kind, (), parents))

    def _note_long_runs(self) -> None:
        now, workers = time.monotonic(), self._scheduler.workers.values()
        running = [pair for worker in workers for pair in worker.executing.items()]
        for task, seconds in sorted(running, key=lambda pair: -pair[1]):
            entry = self._entries.get(task.key)
            if entry is not None and not entry.run and task.state == "processing":
                entry.run, stage = next(self._runs), entry.stage
                stage.started[entry.run] = stage.kind.started[entry.run] = now - seconds

    @staticmethod
    def _end_run(entry: _Entry) -> None:
        entry.stage.started.pop(entry.run, None)
        entry.stage.kind.started.pop(entry.run, None)
        entry.run = 0
