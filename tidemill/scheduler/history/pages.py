"""A run's history as plain values, a page at a time. Each page's size has a limit."""

import itertools
import time
from collections.abc import Callable
from typing import Any

from tidemill.model.keys import shown
from tidemill.scheduler.core.entities import Slot
from tidemill.scheduler.history import task_rows
from tidemill.scheduler.history.profile import flame_graph
from tidemill.scheduler.history.run_history import RunHistory, worker_facts
from tidemill.scheduler.history.run_log import RunLog
from tidemill.scheduler.history.stream import Thread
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
        "cancelled": history.driver.state.graph.cancelled,
        "error_count": history.errors.count,
        "decision_count": history.decisions.count,
    }
    if name in ("scaling", "tasks"):
        common["timeline"] = [*history.timeline.points(), point]
        common["kinds"] = history.kinds.rows(time.monotonic())
    return common | PAGES[name](history) if name in PAGES else common


def found(history: RunHistory, text: str) -> Page:
    return {"rows": task_rows.find(history, text), "time": history.now}


def whole(history: RunHistory, *, has_ended: bool) -> Page:
    everything = page(history, "scaling")
    for compose in (_decisions, _tasks, _workers, _jobs, _errors, _profile):
        everything |= compose(history)
    return {**everything, "rows": task_rows.yet_to_run(history), "has_ended": has_ended}


def with_runs(everything: Page, log: RunLog) -> Page:
    """These are many, and so are only added for someone who is to read them."""
    runs = task_rows.latest_runs(log)
    return {**everything, "rows": everything["rows"] + runs, "has_all_runs": len(runs) == log.count}


def with_the_rest_cancelled(everything: Page) -> Page:
    """As they are, when the cluster closes."""

    def settled(kind: Page) -> Page:
        cancelled = kind["cancelled"] + kind["unfinished"]
        return {**kind, "cancelled": cancelled, "unfinished": 0, "running": 0}

    rows = [
        e if e.status == "error" else e._replace(status="cancelled") for e in everything["rows"]
    ]
    return {
        **everything,
        "cancelled": everything["cancelled"] + everything["now"]["unfinished"],
        "now": {**everything["now"], "unfinished": 0},
        "kinds": list(map(settled, everything["kinds"])),
        "rows": rows,
    }


def _scaling(history: RunHistory) -> Page:
    return {"decisions": history.decisions.kept[-_LATEST_DECISIONS:], **_verdict(history)}


def _verdict(history: RunHistory) -> Page:
    return {"verdict": history.verdict()}


def _profile(history: RunHistory) -> Page:
    return {"flame_graph": flame_graph(history.profiler.profile.select())}


def _watched_profile(history: RunHistory) -> Page:
    history.profiler.viewed()
    return _profile(history)


def _decisions(history: RunHistory) -> Page:
    return {"decisions": history.decisions.kept.copy()}


def _tasks(history: RunHistory) -> Page:
    stream = history.stream
    spans = [
        (
            *_block(s.who, s.kind, s.start),
            _ms(s.end),
            _ms(s.seconds),
            s.tasks,
            s.failed,
            shown(s.key),
            s.loss,
        )
        for s in stream.spans
    ]
    workers = {slot.worker: None for slot in stream.lanes if isinstance(slot, Slot)}
    running = [
        (
            *_block((worker.name, slot.index), task.kind.name, started - history.origin),
            shown(task.key),
        )
        for worker in workers
        for slot, run, task, started in worker.begun_runs()
        if started is not None and run not in worker.seceded
    ]
    return {
        "spans": spans,
        "open_spans": running,
        "is_partial": stream.is_partial,
        "longest": task_rows.longest_running(history),
        "slowest": task_rows.slowest(history),
    }


def _block(who: Thread, kind: str, start: float) -> tuple[int, str, str, int]:
    return who[1], str(who[0]), kind, _ms(start)


def _workers(history: RunHistory) -> Page:
    driver = history.driver
    live = [
        {
            **worker_facts(worker),
            "state": reports.worker_status(worker),
            "busy": sum(bool(slot.runs) or slot.is_lent for slot in worker.slots),
            "cpu": worker.cpu,
            "memory": worker.memory,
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
    return {"errors": [group.row() for group in history.errors.groups.values()]}


def _ms(seconds: float) -> int:
    return int(seconds * 1000)  # Whole numbers are much quicker to write as JSON.


PAGES: dict[str, Callable[[RunHistory], Page]] = {
    "scaling": _scaling,
    "decisions": _decisions,
    "tasks": _tasks,
    "workers": _workers,
    "jobs": _jobs,
    "errors": _errors,
    "verdict": _verdict,
    "profile": _watched_profile,
}
