"""What clients ask to have done with kept tasks: adding, reusing, retrying and cancelling them."""

import contextlib
import itertools
import pickle
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from tidemill.config.text import printable
from tidemill.model import campaigns
from tidemill.model.errors import Refused
from tidemill.model.keys import Key
from tidemill.protocol.connections.campaign import AddCommands, NewCommand, Selection
from tidemill.protocol.messages import Call, Lineage
from tidemill.scheduler.core.entities import ClientState, Options, Task
from tidemill.scheduler.core.lineages import identity_of
from tidemill.scheduler.core.state import SchedulerState
from tidemill.scheduler.keeping import schema
from tidemill.scheduler.keeping.calls import TaskRow
from tidemill.scheduler.keeping.journal import Journal, Row
from tidemill.scheduler.keeping.kept import KeptTasks
from tidemill.scheduler.keeping.listing import Listing
from tidemill.scheduler.recording.outputs import stamp_of

_INPUTS_OF_A_BARRIER = 1000
_TO_RETRY = (campaigns.FAILED, campaigns.CANCELLED)
_BY_REQUEST = "'tidemill cancel' was run"
_DEPENDANTS = "SELECT id, state FROM edges JOIN tasks ON id = task WHERE input IN ({})"


class Requests:
    """Each that changes the journal does so before it touches the graph, so it can be refused."""

    def __init__(self, state: SchedulerState, journal: Journal, kept: KeptTasks) -> None:
        self._state, self._journal, self._kept = state, journal, kept
        self._listing = Listing(journal)

    def sift(self, client: ClientState, lineage: Lineage, calls: Sequence[Call]) -> list[Call]:
        """Give the client the results that still hold, and return the calls that have to run."""
        kept, graph = self._kept, self._state.graph
        if kept.unsaved:
            keys = {key for call in calls for key in (call[0], *call[2])}
            if any(task in kept.unsaved for task in self._state.known(keys)):
                with contextlib.suppress(OSError):
                    kept.commit()
        free = {call[0]: call for call in calls if not graph.reusable(call[0], lineage.origin)}
        rows = [
            row
            for row in kept.rows_with(list(free))
            if self._still_holds(row, lineage, free[schema.from_cell(row.key)][2])
        ]
        kept.load_ended(rows, client)
        reused = {schema.from_cell(row.key) for row in rows}
        return [call for call in calls if call[0] not in reused]

    def add_commands(self, request: AddCommands, options: Options) -> dict[str, Any]:
        kept, name = self._kept, printable(request.name)
        kept.commit()
        names = (f"{name}.{number}" for number in itertools.count(2))
        while request.if_named == "rename" and (self._listing.has_name(name) or self._keys(name)):
            name = next(names)
        commands = {f"{name}-{each[0]}": each for each in request.commands}
        self._check_room(next(iter(commands), name), options)
        batch = kept.batches.store(
            self._state.define_function(request.function, True), options, None
        )
        taken = self._keys(name)
        if request.if_named == "match":
            self._match(name, taken, commands, batch)
        elif clash := next((key for key in commands if key in taken), None):
            fix = "Choose another name, or use 'tidemill retry' to run it again."
            raise Refused(ValueError, f"There is a task {clash!r} already. {fix}")
        fresh = {key: each for key, each in commands.items() if key not in taken}
        rows = self._rows_for(name, batch, fresh, request.after)
        edges = ((each, row.number) for row in rows if row.inputs for each in row.input_numbers)
        kept.commit({schema.ADD_TASK: rows, schema.ADD_EDGE: edges}, sync=True)
        kept.last_number += len(rows)
        kept.put_in_graph(rows)
        return {"name": name, "added": len(fresh), "first": kept.last_number - len(fresh) + 1}

    def retry(self, selection: Selection) -> int:
        """With the failed inputs of these tasks, and what has failed because of them."""
        self._kept.commit()
        chosen = selection._replace(
            states=[s for s in selection.states or _TO_RETRY if s in _TO_RETRY]
        )
        rows = self._listing.select("id", chosen) if chosen.states else ()
        return self._retry([number for (number,) in rows])

    def cancel(self, selection: Selection) -> int:
        """Their dependants go with them."""
        kept = self._kept
        kept.commit()
        states = [
            each for each in selection.states or campaigns.STATES if each in campaigns.UNFINISHED
        ]
        rows = self._listing.select("key", selection._replace(states=states)) if states else ()
        return self._cancel([schema.from_cell(key) for (key,) in rows])

    def _cancel(self, keys: list[Key]) -> int:
        state, kept = self._state, self._kept
        before = self._listing.counts(Selection())[campaigns.CANCELLED]
        state.cancel(kept.holder, keys, True, _BY_REQUEST)
        kept.commit(sync=True)
        return self._listing.counts(Selection())[campaigns.CANCELLED] - before

    def _retry(self, numbers: list[int]) -> int:
        kept = self._kept
        rows = {row.number: row for row in kept.rows_of(numbers)}
        states = {campaigns.FAILED, *(row.state for row in rows.values())}

        def inputs(some: list[TaskRow]) -> Iterable[int]:
            return (number for row in some for number in row.input_numbers)

        def dependants(some: list[TaskRow]) -> Iterable[int]:
            found = self._journal.rows_among(_DEPENDANTS, [row.number for row in some])
            return [number for number, state in found if state in states]

        self._extend(rows, inputs)
        self._extend(rows, dependants)
        again = [rows[each]._replace(retried=0) for each in sorted(rows)]
        changes = [(campaigns.WAITING, 0, 0, row.number) for row in again]
        kept.commit({schema.SET_STATE: changes}, sync=True)
        kept.put_in_graph(again)
        return sum(row.is_listed for row in again)

    def _extend(
        self, rows: dict[int, TaskRow], neighbours: Callable[[list[TaskRow]], Iterable[int]]
    ) -> None:
        latest = list(rows.values())
        while latest:
            found = self._kept.rows_of(list(set(neighbours(latest)) - rows.keys()))
            latest = [row for row in found if row.state in _TO_RETRY]
            rows.update({row.number: row for row in latest})

    def _still_holds(self, row: TaskRow, lineage: Lineage, inputs: Sequence[Key]) -> bool:
        """Whether it is the same call, with its files as it left them and no input run again."""
        kept, journal = self._kept, self._journal
        recorded = kept.batches.load(row.batch).options.lineage._replace(origin=row.origin)
        if row.state != campaigns.FINISHED or identity_of("", recorded) != identity_of("", lineage):
            return False
        if any(kept.unfinished[key].function for key in inputs if key in kept.unfinished):
            return False
        replaced = "SELECT id FROM tasks WHERE key IS NULL AND length(payload) AND id IN ({})"
        if list(journal.rows_among(replaced, row.input_numbers)):
            return False
        query = "SELECT stamp FROM outcomes WHERE task = ?"
        return not row.outputs or stamp_of(schema.unpack(row.outputs)) == journal.value(
            query, row.number
        )

    def _keys(self, name: str) -> dict[str, Row]:
        """Each that a command of this name might have, with its task's id, state and listing."""
        query = "SELECT key, id, state, is_listed, name FROM tasks WHERE key >= ? AND key < ?"
        return {
            key: tuple(rest) for key, *rest in self._journal.rows(query, f"{name}-", f"{name}.")
        }

    def _check_room(self, key: str, options: Options) -> None:
        """Whoever submits from a terminal would not be there to see them all fail."""
        state = self._state
        probe = Task(key, state.durations.kind(campaigns.BARRIER), None, b"", (), options)
        if refusal := state.supply.refusal(probe, state.roster):
            raise Refused(ValueError, f"{refusal.message} Nothing was submitted.")

    def _match(
        self, name: str, taken: dict[str, Row], commands: dict[str, NewCommand], batch: int
    ) -> None:
        """Drop the tasks that are no longer asked for, and retry those that did not finish."""
        ours = {key: row for key, row in taken.items() if row[3] == name}
        self._cancel([key for key in ours if key not in commands])
        again = [
            (batch, commands[key][2], number)
            for key, (number, state, *_) in ours.items()
            if key in commands and state in _TO_RETRY
        ]
        listed = [
            (key in commands, n) for key, (n, _, was, _) in ours.items() if was != (key in commands)
        ]
        self._kept.commit({schema.SET_LISTED: listed, schema.SET_CALL: again})
        self._retry([number for *_, number in again])

    def _rows_for(
        self, name: str, batch: int, commands: dict[str, NewCommand], after: Sequence[str]
    ) -> list[TaskRow]:
        rows: list[TaskRow] = []

        def add(key: str | None, batch: int, inputs: list[int], text: Any, payload: bytes) -> int:
            number = self._kept.last_number + len(rows) + 1
            title, cell = name if key else campaigns.BARRIER, schema.to_cell(key)
            call = (batch, b"", schema.pack(inputs) if inputs else None, None, text, payload)
            rows.append(TaskRow(number, cell, title, campaigns.WAITING, bool(key), 0, 0, *call))
            return number

        shared = self._unfinished(after)
        while len(shared) > 1 and (len(commands) > 1 or len(shared) > _INPUTS_OF_A_BARRIER):
            nothing = self._state.define_function(pickle.dumps(bool), True)
            barrier = self._kept.batches.store(nothing, Options(), None)
            groups = (
                shared[n : n + _INPUTS_OF_A_BARRIER]
                for n in range(0, len(shared), _INPUTS_OF_A_BARRIER)
            )
            shared = [add(None, barrier, each, None, pickle.dumps(((), None))) for each in groups]
        for key, (_, text, payload, own) in commands.items():
            inputs = sorted({*shared, *self._unfinished(own)}) if own else shared
            add(key, batch, inputs, schema.to_cell(text), payload)
        return rows

    def _unfinished(self, words: Sequence[str]) -> list[int]:
        rows = self._listing.select("id, state", Selection(words)) if words else ()
        return [number for number, state in rows if state != campaigns.FINISHED]
