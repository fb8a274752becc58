"""Single tasks as rows of plain values: the longest, the slowest, and those that are sought."""

import heapq
import itertools
import time
from collections.abc import Iterable
from typing import NamedTuple

from tidemill.model.keys import shown
from tidemill.protocol.messages import Failure
from tidemill.scheduler.core.entities import ACTIVE, PROCESSING, Task
from tidemill.scheduler.core.recipes import failed_input
from tidemill.scheduler.history.run_history import RunHistory
from tidemill.scheduler.history.run_log import Run, RunLog
from tidemill.scheduler.reporting.explanations import explain_task

_MOST_LISTED, _MOST_FOUND, _MOST_EXPLAINED = 10, 50, 3
_MOST_IN_A_REPORT = 20_000
_MOST_SEARCHED = 100_000
_LONGEST_NOTE = 2000


class Row(NamedTuple):
    key: str
    kind: str
    worker: str
    start: float | None
    seconds: float | None
    status: str
    note: str


def slowest(history: RunHistory) -> list[Row]:
    return list(map(_of_run, history.log.slowest()[:_MOST_LISTED]))


def longest_running(history: RunHistory) -> list[Row]:
    runs = (
        (started, task, worker, run)
        for worker in history.driver.state.roster.workers.values()
        for _, run, task, started in worker.begun_runs()
        if started is not None
    )
    rows = []
    for started, task, worker, run in heapq.nsmallest(_MOST_LISTED, runs, lambda each: each[0]):
        note = "It is waiting for other tasks." if run in worker.seceded else ""
        note = note if task.run == run else "Its result is no longer wanted."
        times = (round(started - history.origin, 3), round(time.monotonic() - started, 3))
        rows.append(Row(shown(task.key), task.kind.name, str(worker.name), *times, "running", note))
    return rows


def find(history: RunHistory, text: str) -> list[Row]:
    """The tasks whose keys hold the text: the very key first, and those yet to end before runs."""
    state, now = history.driver.state, time.monotonic()
    known = itertools.islice(reversed(state.graph.tasks.values()), _MOST_SEARCHED)
    exact = state.known([text])
    tasks = _without_a_run(dict.fromkeys([*exact, *(t for t in known if text in shown(t.key))]))
    tasks.sort(key=lambda task: shown(task.key) != text)
    rows = [_of_task(history, task) for task in tasks[:_MOST_FOUND]]
    for index, task in enumerate(tasks[:_MOST_EXPLAINED]):
        if state.graph.tasks.get(task.key) is task:
            note = explain_task(state, task.key, now, history.driver.provider)
            rows[index] = rows[index]._replace(note=note[:_LONGEST_NOTE])
    own = history.log.with_keys(lambda key: shown(key) == text)
    others = history.log.with_keys(lambda key: text in (name := shown(key)) and text != name)
    rows += map(_of_run, itertools.islice(itertools.chain(own, others), _MOST_FOUND))
    return sorted(rows, key=lambda row: row.key != text)[:_MOST_FOUND]


def yet_to_run(history: RunHistory) -> list[Row]:
    tasks = itertools.islice(reversed(history.driver.state.graph.tasks.values()), _MOST_IN_A_REPORT)
    return [_of_task(history, task) for task in _without_a_run(tasks)]


def latest_runs(log: RunLog) -> list[Row]:
    return list(map(_of_run, itertools.islice(log.newest_first(), _MOST_IN_A_REPORT)))


def _without_a_run(tasks: Iterable[Task]) -> list[Task]:
    """Those whose present state no run in the log tells."""
    return [
        task
        for task in tasks
        if task.state in ACTIVE
        or (isinstance(task.value, Failure) and (task.slot is None or task.losses))
    ]


def _of_task(history: RunHistory, task: Task) -> Row:
    key, kind = shown(task.key), task.kind.name
    if isinstance(task.value, Failure):
        note = task.value.message[:_LONGEST_NOTE]
        if failed_input(task):
            note = f"It never ran, because {task.value.origin!r} failed."
        return Row(key, kind, "", None, None, "error", note)
    if task.state is not PROCESSING or task.slot is None:
        return Row(key, kind, "", None, None, task.state, "")
    worker, started = str(task.slot.worker.name), task.stage.started.get(task.run)
    if started is None:
        return Row(key, kind, worker, None, None, task.state, "")
    return Row(
        key, kind, worker, started - history.origin, time.monotonic() - started, "running", ""
    )


def _of_run(run: Run) -> Row:
    times = (round(run.start, 3), round(run.seconds, 6))
    return Row(shown(run.key), run.kind, str(run.worker), *times, run.status, run.cause)
