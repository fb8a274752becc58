"""What the scheduler tells of stacks and runs, in the shapes that dask gives them."""

import linecache
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

from tidemill.model.keys import Key
from tidemill.protocol.stacks import SAMPLE_SECONDS, Frame, Stack


def call_stacks(found: Iterable[tuple[str, Key, Stack]]) -> dict[str, dict[Key, list[str]]]:
    by_worker = defaultdict[str, dict[Key, list[str]]](dict)
    for address, key, stack in found:
        by_worker[address][key] = list(map(_as_text, stack))
    return dict(by_worker)


def _as_text(frame: Frame) -> str:
    file, name, line, _ = frame
    return f'  File "{file}", line {line}, in {name}\n\t{_source(frame)}' if file else f"  {name}"


def _source(frame: Frame) -> str:
    """From here, since only this process has the text of a notebook's cells."""
    return linecache.getline(frame[0], frame[2]).lstrip() if frame[0] else ""


def task_record(run: Sequence[Any]) -> dict[str, Any]:
    key, _, _, address, thread, start, seconds, loading, status, cause, nbytes = run
    startstops = [{"action": "compute", "start": start, "stop": start + seconds}]
    if loading > 0:
        startstops.insert(0, {"action": "deserialize", "start": start - loading, "stop": start})
    return {
        "key": key,
        "worker": address,
        "thread": thread,
        "status": status,
        "cause": cause,
        "nbytes": nbytes,
        "startstops": tuple(startstops),
    }


def profile_tree(samples: Iterable[tuple[Stack, float]]) -> dict[str, Any]:
    return _node("root", ("", "", 0, 0), list(samples), 0)


def _node(name: str, frame: Frame, rows: list[tuple[Stack, float]], depth: int) -> dict[str, Any]:
    callees = defaultdict[str, list[tuple[Stack, float]]](list)
    for stack, seconds in sorted(rows, key=lambda row: -row[1]):
        if depth < len(stack):
            file, function, _, first = stack[depth]
            callees[f"{function};{file};{first}"].append((stack, seconds))
    return {
        "count": sum(round(seconds / SAMPLE_SECONDS) for _, seconds in rows),
        "children": {
            each: _node(each, own[0][0][depth], own, depth + 1) for each, own in callees.items()
        },
        "identifier": name,
        "description": {
            "filename": frame[0],
            "name": frame[1],
            "line_number": frame[2],
            "line": _source(frame),
        },
    }
