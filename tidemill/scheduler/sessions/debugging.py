"""Answers a client's questions about what its tasks have done, and are doing."""

import asyncio
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, assert_never

from tidemill.model.keys import Key, kind_of
from tidemill.protocol.connections import debugging as asks
from tidemill.protocol.connections.debugging import DebuggingQuestion
from tidemill.protocol.stacks import Stack
from tidemill.scheduler.core.entities import PROCESSING, WAITING, ClientState, Task
from tidemill.scheduler.history import pages
from tidemill.scheduler.history.profile import flame_graph
from tidemill.scheduler.history.run_history import RunHistory

if TYPE_CHECKING:
    from tidemill.scheduler.keeping.service import KeepingService

_FIRST_LOOK_SECONDS = 1.0
_NODE_SECONDS = 20.0


class DebuggingHandler:
    def __init__(
        self, history: RunHistory, client: ClientState, keeping: "KeepingService | None"
    ) -> None:
        self._history = history
        self._keeping = keeping
        self._driver, self._state = history.driver, history.driver.state
        self._client = client
        self._askers: set[tuple[ClientState, str]] = set()

    def answer_to(self, question: DebuggingQuestion) -> object:
        """The answer, or a coroutine that returns it."""
        match question:
            case asks.Report():
                return self._report()
            case asks.ReadRecipe(key, of_cause):
                return self._state.graph.recipes.of(
                    key, of_cause=of_cause, on_disk=self._in_journal
                )
            case asks.ReadCallStacks(keys):
                return self._call_stacks(keys)
            case asks.CountRuns():
                return self._history.log.count
            case asks.ReadRuns():
                return self._runs(question)
            case asks.ReadWorkerLogs(names, most):
                return self._history.worker_logs.read(names, most)
            case asks.WantProfile(asker, is_wanted):
                self._want_profile(asker, is_wanted)
                return None
            case asks.ReadProfile():
                was_on = self._history.profiler.is_on
                if question.goes_on:  # At once, since tasks may be submitted right behind it.
                    self._want_profile("", True)
                return self._profile(question, is_new=question.goes_on and not was_on)
            case _:
                assert_never(question)

    def close(self) -> None:
        for asker in self._askers:
            self._history.profiler.want(asker, False)

    def _in_journal(self, key: Key) -> asks.Recipe | None:
        return self._keeping.recipe(key) if self._keeping else None

    def _want_profile(self, name: str, is_wanted: bool) -> None:
        (self._askers.add if is_wanted else self._askers.discard)(asker := (self._client, name))
        self._history.profiler.want(asker, is_wanted)

    async def _report(self) -> dict[str, Any]:
        await self._history.profiler.collect()
        return pages.with_runs(pages.whole(self._history, has_ended=False), self._history.log)

    async def _call_stacks(self, keys: Sequence[Key] | None) -> list[tuple[str, Key, Stack]]:
        wanted = None if keys is None else _running_for(self._state.known(keys))
        asked = {
            worker: (runs, self._driver.read_stacks(worker))
            for worker in self._state.roster.workers.values()
            if (runs := worker.runs()) and (wanted is None or not wanted.isdisjoint(runs.values()))
        }
        if asked:
            await asyncio.wait([answer for _, answer in asked.values()], timeout=_NODE_SECONDS)
        found = []
        for worker, (before, answer) in asked.items():
            runs, stacks = before | worker.runs(), answer.result() if answer.done() else None
            if not answer.done():
                stacks = tuple((run, asks.NODE_IS_SILENT) for _, run, *_ in worker.begun_runs())
            found += [
                (worker.address, runs[run].key, stack)
                for run, stack in (stacks if isinstance(stacks, tuple) else ())
                if run in runs and (wanted is None or runs[run] in wanted)
            ]
        return found

    def _runs(self, question: asks.ReadRuns) -> list[tuple[Any, ...]]:
        history = self._history
        start, stop = self._period(question.start, question.stop)
        runs: list[tuple[Any, ...]] = []
        for run in history.log.newest_first():
            is_enough = len(runs) == question.most and question.start is None
            if run.number < question.first or is_enough:
                break
            if start <= run.start + run.seconds <= stop:
                runs.append(run._replace(start=history.started + run.start)[1:])
        return runs[::-1][: question.most if question.stop is None else None]

    async def _profile(self, question: asks.ReadProfile, is_new: bool) -> asks.Profiled:
        profiler, roster = self._history.profiler, self._state.roster
        if is_new and self._state.stages.unfinished:
            await asyncio.sleep(_FIRST_LOOK_SECONDS)
        await profiler.collect()
        if not question.goes_on:
            self._want_profile("", False)
        key, names = question.key, question.workers
        kinds = None if key is None else {kind_of(key), *([key] if isinstance(key, str) else [])}
        addresses = None if names is None else self._history.worker_logs.read(names, 0)
        samples = profiler.profile.select(kinds, addresses, *self._period(*question.period))
        live = [
            each.address for each in roster.workers.values() if not names or each.answers_to(names)
        ]
        boxes = flame_graph(samples) if question.with_graph else []
        return asks.Profiled(samples, live, boxes, is_new and self._state.runs.finished > 0)

    def _period(self, start: float | None, stop: float | None) -> tuple[float, float]:
        """Unix times as times of the run."""
        started = self._history.started
        return (
            -math.inf if start is None else start - started,
            math.inf if stop is None else stop - started,
        )


def _running_for(tasks: list[Task]) -> set[Task]:
    """Those of these that are running, and the running tasks that the others wait for."""
    seen, stack = set(tasks), tasks
    while stack:
        if (task := stack.pop()).state is WAITING:
            stack += (new := set(task.dependencies) - seen)
            seen |= new
    return {task for task in seen if task.state is PROCESSING}
