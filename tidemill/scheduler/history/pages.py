"""A run's history as plain values, a page at a time. Each page's size has a limit."""

import itertools
import time
from collections.abc import Callable
from typing import Any

from tidemill.scheduler.core.entities import Slot
from tidemill.scheduler.history.run_history import RunHistory, worker_facts
from tidemill.scheduler.reporting import reports

_LATEST_DECISIONS = 30
_MOST_ROWS = 500
_MOST_EVENTS = 100
_LONGEST_EVENT = 2000
_NO_CLUSTER = {
    "title": "Scheduler",
    "explanation": "This scheduler has no cluster. Workers join it when someone starts them.",
    "pools": [],
}

Page = dict[str, Any]


def page(history: RunHistory, name: str) -> Page:
    """One of ``PAGES``, or else only what all of them have."""
    point = history.point()
    common = {
        **(history.driver.provider.summary() if history.driver.provider else _NO_CLUSTER),
        "started": history.started,
        "now": point._asdict(),
        "failed": history.errors.failed,
        "decision_count": history.decisions.count,
    }
    if name in ("scaling", "tasks"):
        common["timeline"] = [*history.timeline.points(), point]
        common["kinds"] = history.kinds.rows(time.monotonic())
    return common | PAGES[name](history) if name in PAGES else common


def whole(history: RunHistory) -> Page:
    everything = page(history, "scaling")
    for compose in PAGES.values():
        everything |= compose(history)
    return everything


def _scaling(history: RunHistory) -> Page:
    return {"decisions": history.decisions.kept[-_LATEST_DECISIONS:]}


def _decisions(history: RunHistory) -> Page:
    return {"decisions": history.decisions.kept.copy()}


def _tasks(history: RunHistory) -> Page:
    stream = history.stream
    spans = [
        (s.lane, s.worker, s.kind, _ms(s.start), _ms(s.end), _ms(s.seconds), s.tasks, s.failed)
        for s in stream.spans
    ]
    running = []
    for slot, lane in stream.lanes.items():
        assert isinstance(slot, Slot)
        for run, task in itertools.islice(slot.runs.items(), 1):
            if (started := task.stage.started.get(run)) is not None:
                since = _ms(started - history.origin)
                running.append((lane, str(slot.worker.name), task.kind.name, since))
    return {"spans": spans, "open_spans": running, "is_partial": stream.is_partial}


def _workers(history: RunHistory) -> Page:
    driver = history.driver
    live = [
        {
            **worker_facts(worker),
            "state": reports.worker_status(worker),
            "busy": sum(bool(slot.runs) or slot.is_lent for slot in worker.slots),
            "cpu": worker.cpu,
            "memory": worker.memory,
            "memory_limit": worker.memory_limit,
        }
        for worker in itertools.islice(driver.state.roster.workers.values(), _MOST_ROWS)
    ]
    latest = itertools.islice(reversed(driver.log), _MOST_EVENTS)
    events = [(when - history.started, text[:_LONGEST_EVENT]) for when, _, text, _ in latest]
    return {"workers": live, "departed": list(history.departed), "events": events}


def _jobs(history: RunHistory) -> Page:
    jobs = history.driver.provider.jobs() if history.driver.provider else []
    return {"jobs": jobs[:_MOST_ROWS], "job_count": len(jobs)}


def _errors(history: RunHistory) -> Page:
    return {"errors": [group.copy() for group in history.errors.groups.values()]}


def _ms(seconds: float) -> int:
    return int(seconds * 1000)  # Whole numbers are much quicker to write as JSON.


PAGES: dict[str, Callable[[RunHistory], Page]] = {
    "scaling": _scaling,
    "decisions": _decisions,
    "tasks": _tasks,
    "workers": _workers,
    "jobs": _jobs,
    "errors": _errors,
}
