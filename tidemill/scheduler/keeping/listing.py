"""What can be told of a campaign from its journal alone, whether or not it is running."""

import functools
import re
from collections.abc import Iterator, Sequence
from typing import Any, assert_never

from tidemill.config.text import printable, quote
from tidemill.model import campaigns
from tidemill.model.errors import Refused
from tidemill.model.keys import Key
from tidemill.model.resources import cores_of
from tidemill.protocol.connections import campaign as asks
from tidemill.protocol.connections.campaign import Inquiry, Selection
from tidemill.scheduler.keeping import schema
from tidemill.scheduler.keeping.journal import Journal, Row

_IDS = re.compile(r"([0-9]{1,18})(?:-([0-9]{1,18}))?")
_MOST_NAMES, _MOST_CAUSES, _FAILURES_SAMPLED = 100, 10, 100_000
_ATTEMPT_FIELDS = (
    *("attempt", "state", "host", "job", "worker", "started", "ended"),
    *("exit_status", "peak_memory", "stdout", "stderr", "error"),
)
_ATTEMPTS = """
SELECT task, number, state, host, jobs.id, worker, started, ended, exit_status, peak_memory,
    stdout, stderr, error
FROM attempts LEFT JOIN jobs ON token = job WHERE task IN ({}) ORDER BY task, number
"""
_FINISHED = """
SELECT tasks.id, name,
    (SELECT total(ended - started) FROM attempts WHERE task = tasks.id AND state = 'finished'),
    options,
    (SELECT group_concat(task, ' ') FROM edges WHERE input = tasks.id)
FROM tasks LEFT JOIN batches ON batches.id = batch
WHERE state = 'finished' AND tasks.id > ? ORDER BY tasks.id LIMIT ?
"""
_CAUSES = f"""
SELECT cause, count(*), min(id), key FROM (
    SELECT cause, id, key FROM tasks JOIN outcomes ON task = id
    WHERE state = 'failed' AND is_listed LIMIT {_FAILURES_SAMPLED}
) GROUP BY cause ORDER BY count(*) DESC, min(id) LIMIT {_MOST_CAUSES}
"""


class Listing:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    def answer_to(self, inquiry: Inquiry) -> Any:
        match inquiry:
            case asks.ListTasks(selection, after, most):
                return self._page(selection, after, most)
            case asks.FindKeys(selection):
                rows = self.select("key, origin", selection, "ORDER BY id")
                return [(schema.from_cell(key), origin) for key, origin in rows]
            case asks.CountTasks(selection):
                return self.counts(selection)
            case asks.TraceTasks(after, most):
                rows = self._journal.rows(_FINISHED, after, most)
                return [
                    (*row, _cores(options), [*map(int, (edges or "").split())])
                    for *row, options, edges in rows
                ]
            case asks.CampaignStatus():
                return self.status()
            case _:
                assert_never(inquiry)

    def select(self, columns: str, selection: Selection, rest: str = "") -> Iterator[Row]:
        conditions, values = ["is_listed"], list[Any]()
        if selection.words:
            each = [self._meaning(word, values) for word in selection.words]
            conditions.append(f"({' OR '.join(each)})")
        if selection.keys:
            conditions.append(f"id IN ({','.join(map(str, self._numbers_of(selection.keys)))})")
        if selection.names:
            conditions.append(f"name IN ({','.join('?' * len(selection.names))})")
            values += map(printable, selection.names)
        if selection.states:  # Spelled out, so that SQLite sees that it can use its index.
            states = [f"state = '{each}'" for each in campaigns.STATES if each in selection.states]
            conditions.append(f"({' OR '.join(states) or 0})")
        where = " AND ".join(conditions)
        return self._journal.rows(f"SELECT {columns} FROM tasks WHERE {where} {rest}", *values)

    def counts(self, selection: Selection) -> dict[str, int]:
        """For whole names, they are known without a look at the tasks."""
        words, keys, names, states = selection
        are_names = all(self.has_name(each) and not self._numbers_of([each]) for each in words)
        if keys or states or (words and (names or not are_names)):
            return _with_total(dict(self.select("state, count(*)", selection, "GROUP BY state")))
        chosen = list(map(printable, words or names))
        among = f"AND name IN ({','.join('?' * len(chosen))})" if chosen else ""
        query = f"SELECT state, sum(count) FROM counts WHERE is_listed {among} GROUP BY state"
        return _with_total(dict(self._journal.rows(query, *chosen)))

    def status(self) -> dict[str, Any]:
        by_name: dict[str, dict[str, int]] = {}
        for name, state, count in self._journal.rows(
            "SELECT name, state, count FROM counts WHERE is_listed AND count"
        ):
            by_name.setdefault(name, {})[state] = count
        largest = sorted(by_name.items(), key=lambda item: -sum(item[1].values()))[:_MOST_NAMES]
        causes = list(self._journal.rows(_CAUSES))
        return {
            "tasks": self.counts(Selection()),
            "names": [{"name": name, **_with_total(counts)} for name, counts in largest],
            "failures": [
                {"cause": schema.from_cell(cause), "count": count, "first": schema.from_cell(key)}
                for cause, count, _, key in causes
            ],
            "core_hours": self._journal.value("SELECT total(core_seconds) FROM jobs") / 3600,
            "unended_jobs": self._journal.value("SELECT count(*) FROM jobs WHERE NOT has_ended"),
            "was_stopped": not self._journal.note("is_running", False),
            "warnings": self._journal.remarks(forget=False),
        }

    def has_name(self, name: str) -> bool:
        query = "SELECT 1 FROM counts WHERE name = ? AND is_listed AND count"
        return bool(self._journal.value(query, printable(name)))

    def _meaning(self, word: str, values: list[Any]) -> str:
        if numbers := self._numbers_of([word]):
            return f"id = {numbers[0]}"
        if self.has_name(word):
            values.append(printable(word))
            return "name = ?"
        if ids := _IDS.fullmatch(word):
            condition = f"id BETWEEN {int(ids[1])} AND {int(ids[2] or ids[1])}"
            if self._journal.value(f"SELECT 1 FROM tasks WHERE is_listed AND {condition} LIMIT 1"):
                return condition
        raise Refused(
            ValueError,
            f"No task has the id, key or name {quote(word)}. 'tidemill tasks' lists them.",
        )

    def _numbers_of(self, keys: Sequence[Key]) -> list[int]:
        query, cells = (
            "SELECT id FROM tasks WHERE is_listed AND key IN ({})",
            map(schema.to_cell, keys),
        )
        return [number for (number,) in self._journal.rows_among(query, list(cells))]

    def _page(self, selection: Selection, after: int, most: int) -> list[dict[str, Any]]:
        error = "SELECT error FROM outcomes WHERE task = id AND state IN ('failed', 'cancelled')"
        columns, rest = (
            f"id, key, name, state, command, ({error})",
            f"AND id > {after:d} ORDER BY id",
        )
        tasks: dict[int, dict[str, Any]] = {}
        for number, *cells in self.select(columns, selection, f"{rest} LIMIT {most:d}"):
            fields = zip(("key", "name", "state", "command", "error"), cells, strict=True)
            described = {name: schema.from_cell(cell) for name, cell in fields}
            tasks[number] = {"id": number, **described, "attempts": []}
        for number, *cells in self._journal.rows_among(_ATTEMPTS, list(tasks)):
            attempt = dict(zip(_ATTEMPT_FIELDS, map(schema.from_cell, cells), strict=True))
            tasks[number]["attempts"].append(attempt)
        return list(tasks.values())


@functools.lru_cache(maxsize=64)
def _cores(options: bytes | None) -> int:
    return int(cores_of(schema.unpack(options)["needs"])) if options else 1


def _with_total(counts: dict[str, int]) -> dict[str, int]:
    return {**dict.fromkeys(campaigns.STATES, 0), **counts, "total": sum(counts.values())}
