"""The tasks that go on with no client, between the graph and the journal.

A kept task is wanted by ``holder`` until its outcome is in the journal. The graph then forgets it
like any other, and it is loaded again if someone asks for it. So only unfinished work takes memory.
"""

import re
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from tidemill.config.text import printable
from tidemill.model import campaigns
from tidemill.model.keys import Key, kind_of
from tidemill.protocol.messages import (
    CANCELLED,
    FAILED,
    HELD,
    PENDING,
    STORED,
    Failure,
    Outcome,
)
from tidemill.scheduler.core.durations import Kind
from tidemill.scheduler.core.entities import (
    MEMORY,
    PROCESSING,
    Blob,
    ClientState,
    Task,
)
from tidemill.scheduler.core.state import SchedulerState
from tidemill.scheduler.keeping import schema
from tidemill.scheduler.keeping.attempt_log import AttemptLog, error_of
from tidemill.scheduler.keeping.calls import Batches, TaskRow
from tidemill.scheduler.keeping.journal import Journal, Row
from tidemill.scheduler.recording.outputs import stamp_of

_LONGEST_CAUSE = 100
_NOT_SAVED = Failure(
    "OSError", "It was not in the journal when the scheduler died. Submit it again."
)


class Details(NamedTuple):
    """What a client has said of a task, beside its call."""

    command: str | None = None
    outputs: Sequence[str] = ()


class KeptTasks:
    def __init__(self, state: SchedulerState, journal: Journal, attempts: AttemptLog) -> None:
        self._state, self._graph, self._journal = state, state.graph, journal
        self._attempts = attempts
        self.batches = Batches(journal, state)
        self.holder = state.graph.custodian
        self.numbers = attempts.numbers
        self.unfinished: dict[Key, Task] = {}
        self.unsaved: dict[Task, int] = {}  # They have ended since the last commit.
        self.large: dict[Task, None] = {}  # Their values have yet to be safe in the store.
        self.files: set[str] = {name for (name,) in journal.rows(_FILES)}
        self.last_number: int = journal.value("SELECT max(id) FROM tasks") or 0
        self._outputs: dict[Task, Sequence[str]] = {}
        self._timed: set[Kind] = set()

    # Into the journal

    def keep(self, keys: Iterable[Key], name: str, details: Mapping[Key, Details]) -> None:
        """Keep these tasks of the graph, and all that they need."""
        roots = dict.fromkeys(self._state.known(keys))
        known: dict[Task, int] = {}
        carried = self._graph.carried
        for task in self._unjournalled(list(roots), known):
            is_listed = task in roots and bool(name or task.function or task.state is not MEMORY)
            own_name = task.kind.name if task.function else name or kind_of(task.key)
            known[task] = self._add(task, own_name, is_listed, details.get(task.key), known)
            if inner := [*carried.in_calls.get(task, ()), *carried.in_values.get(task, ())]:
                self.keep_unlisted(inner)
            roots.pop(task, None)
        for task in roots if name else ():  # It may have been kept only as an ancestor.
            self._journal.add(schema.SET_LISTED, True, known[task])

    def keep_unlisted(self, tasks: list[Task]) -> None:
        known: dict[Task, int] = {}
        for task in self._unjournalled(tasks, known):
            known[task] = self._add(task, task.kind.name, False, None, known)

    def hear(self, news: Iterable[tuple[Key, Outcome]]) -> None:
        """What the graph tells ``holder``. This changes nothing in the graph."""
        for key, outcome in news:
            if (task := self.unfinished.get(key)) is None:
                continue
            if self.large:
                self.large.pop(task, None)
            if isinstance(outcome, bytes):
                self._end(task, campaigns.FINISHED, outcome)
            elif outcome[0] == STORED:
                self.large[task] = None
            elif outcome[0] in (FAILED, HELD):
                failure = outcome[1 if outcome[0] == FAILED else 2]
                self._end(task, campaigns.FAILED, (FAILED, failure), *self._blame(task, failure))
            elif outcome[0] == CANCELLED:
                self._end(task, campaigns.CANCELLED, outcome, "cancelled", outcome[1])
            else:
                assert outcome[0] == PENDING
                self._attempts.paused.append(task)

    def copy_large(self) -> list[Blob]:
        """Have large results copied to the scheduler's store. Returns those that are there."""
        replicas = self._state.replicas
        blobs = [task.value for task in self.large if isinstance(task.value, Blob)]
        for blob in blobs:
            if blob.name not in replicas.spill.incoming:
                replicas.copy(blob, replicas.spill)
        return [blob for blob in blobs if replicas.spill in blob.holders]

    def stored(self, blob: Blob) -> None:
        """Its file in the scheduler's store is on the disk."""
        if (task := blob.task) in self.large and task.value is blob:
            del self.large[task]
            self.files.add(blob.name)
            self._end(task, campaigns.FINISHED, (*blob.outcome, blob.n_parts), file=blob.name)
            self._graph.drop_ancestry(task)

    def commit(
        self, more: Mapping[str, Iterable[Row]] | None = None, *, sync: bool = False
    ) -> None:
        """See ``Journal.commit``. Settle afterwards."""
        attempts = self._attempts
        self.hear(self._graph.news.pop(self.holder, ()))  # An attempt is saved with what it led to.
        for task in attempts.paused:
            if task in self.numbers and task not in self.large:
                is_running = task.state is PROCESSING and task.run in task.kind.started
                attempts.mark(task, campaigns.RUNNING if is_running else campaigns.WAITING)
        for kind in self._timed:
            row = (printable(kind.name), kind.finished, kind.seconds, kind.mean)
            self._journal.add(schema.PUT_KIND, *row)
        attempts.paused.clear()
        self._timed.clear()
        self._journal.commit(more, sync=sync)
        if self.unsaved:
            saved, self.unsaved = self.unsaved, {}
            self._graph.unwant(saved, self.holder)

    # Out of the journal

    def restore(self) -> None:
        """Put back what an earlier scheduler left unfinished."""
        for name, *totals in self._journal.rows("SELECT * FROM kinds"):
            self._state.durations.kind(name).resume(*totals)
        self.mark_all_waiting()
        if self._journal.value("SELECT total(count) FROM counts WHERE state = 'waiting'"):
            self.put_in_graph(self._journal.rows("SELECT * FROM tasks WHERE state = 'waiting'"))

    def mark_all_waiting(self) -> None:
        self._journal.commit({schema.SET_STATE: list(self._journal.rows(_RUNNING))})

    def put_in_graph(self, rows: Iterable[Row]) -> None:
        """Set tasks on their way that are in the journal as waiting, each after its inputs."""
        graph, state, numbers = self._graph, self._state, self.numbers
        lender = ClientState(uses_keys=False)  # Holds their inputs meanwhile.
        inputs: dict[int, Task] | None = None
        lent: list[Task] = []
        for row in map(TaskRow._make, rows):
            function, options, parts = self.batches.load(row.batch)
            key, dependencies = _key_of(row), tuple[Task, ...]()
            if row.inputs:
                inputs = (
                    {number: task for task, number in numbers.items()} if inputs is None else inputs
                )
                lacking = [each for each in row.input_numbers if each not in inputs]
                inputs |= (ended := self.load_ended(self.rows_of(lacking), lender, always=True))
                lent += ended.values()
                dependencies = tuple(inputs[each] for each in row.input_numbers if each in inputs)
                function = function if len(dependencies) == len(row.input_numbers) else None
            if row.origin:
                options = options._replace(lineage=options.lineage._replace(origin=row.origin))
            holders = self.free_key(key) if key in graph.tasks else ()
            kind = state.durations.kind(row.name)
            task = Task(
                key, kind, function, row.payload, dependencies if function else (), options, parts
            )
            task.attempts, task.retried = row.attempts, row.retried
            numbers[task], self.unfinished[key] = row.number, task
            if inputs is not None:
                inputs[row.number] = task
            if row.outputs:
                self._outputs[task] = schema.unpack(row.outputs)
            graph.add(task, self.holder)
            for client in holders:
                graph.tell(client, key, (PENDING,))
                graph.want(task, client)
            if function is None:
                graph.fail(task, _NOT_SAVED)
            elif options.constraint.needs and (refusal := state.supply.refusal(task, state.roster)):
                graph.fail(task, refusal)
        graph.unwant(lent, lender)

    def load(self, keys: Iterable[Key], client: ClientState) -> list[Task]:
        """Give a client the outcomes under those of these keys that the graph lacks."""
        lacking = [key for key in dict.fromkeys(keys) if key not in self._graph.tasks]
        return list(self.load_ended(self.rows_with(lacking), client).values()) if lacking else []

    def free_key(self, key: Key) -> tuple[ClientState, ...]:
        """Take a key from the ended task that has it. Returns the clients that held that."""
        task = self._graph.tasks[key]
        ours = (self.holder, self._graph.carried.holder)
        holders = tuple(each for each in task.wanted_by if each.uses_keys and each not in ours)
        for client in holders:
            self._graph.unwant([task], client)
        self._graph.tasks.pop(key, None)
        return holders

    def rows_with(self, keys: Sequence[Key]) -> list[TaskRow]:
        query = "SELECT * FROM tasks WHERE key IN ({})"
        cells = list(map(schema.to_cell, keys))
        return list(map(TaskRow._make, self._journal.rows_among(query, cells)))

    def rows_of(self, numbers: Sequence[int]) -> list[TaskRow]:
        query = "SELECT * FROM tasks WHERE id IN ({}) ORDER BY id"
        return list(map(TaskRow._make, self._journal.rows_among(query, sorted(numbers))))

    def load_ended(
        self, rows: list[TaskRow], client: ClientState, always: bool = False
    ) -> dict[int, Task]:
        """A task that was cancelled is left out, unless ``always``. It has then failed."""
        query = "SELECT task, outcome FROM outcomes WHERE task IN ({})"
        outcomes: dict[int, bytes] = dict(
            self._journal.rows_among(query, [row.number for row in rows])
        )
        loaded = {}
        for row in rows:
            key = _key_of(row)
            if row.state in (campaigns.FINISHED, campaigns.FAILED):
                outcome = schema.unpack(outcomes[row.number])
            elif row.state == campaigns.CANCELLED and always:
                outcome = (FAILED, Failure("RuntimeError", f"Its input {key!r} was cancelled."))
            else:
                continue
            options = self.batches.load(row.batch).options
            lineage = options.lineage._replace(origin=row.origin)
            self._state.provide(client, key, outcome, None, lineage, sharing=options.sharing)
            loaded[row.number] = self._graph.tasks[key]
        return loaded

    def _unjournalled(self, tasks: list[Task], known: dict[Task, int]) -> list[Task]:
        """Those of these and their ancestors, each after its inputs. ``known`` gets the others."""
        order: dict[Task, None] = {}
        stack = [(task, False) for task in reversed(tasks)]
        while stack:
            task, has_inputs_in_order = stack.pop()
            if has_inputs_in_order:
                order[task] = None
            elif task not in known and task not in order:
                if number := self._number_of(task):
                    known[task] = number
                else:
                    stack += [(task, True), *((each, False) for each in _inputs_of(task))]
        return list(order)

    def _number_of(self, task: Task) -> int:
        """Zero if it is not in the journal."""
        if task in self.numbers:
            return self.numbers[task]
        if task in self.unsaved:
            return self.unsaved[task]
        has_ended = task.state is MEMORY or isinstance(task.value, Failure)
        for row in self.rows_with([task.key]) if has_ended else ():
            state = campaigns.FINISHED if task.state is MEMORY else campaigns.FAILED
            if (row.origin, row.state) == (task.options.lineage.origin, state):
                return row.number
        return 0

    def _add(
        self,
        task: Task,
        name: str,
        is_listed: bool,
        details: Details | None,
        known: dict[Task, int],
    ) -> int:
        journal, (command, outputs) = self._journal, details or Details()
        self.last_number = number = self.last_number + 1
        key = task.key if self._graph.tasks.get(task.key) is task else None
        inputs = [known[each] for each in _inputs_of(task)]
        function = None if task.state is MEMORY else task.function
        batch = self.batches.store(function, task.options, task.parts if function else None)
        lists = (schema.pack(each) if each else None for each in (inputs, outputs))
        heading = (number, schema.to_cell(key), printable(name), campaigns.WAITING, is_listed, 0, 0)
        call = (batch, task.options.lineage.origin, *lists, schema.to_cell(command))
        journal.add(schema.ADD_TASK, *heading, *call, task.payload if function else b"")
        for each in inputs:
            journal.add(schema.ADD_EDGE, each, number)
        if key is None:  # An ancestor whose key a later task has. News of it must not be mistaken.
            task.key = _spare_key(number)
        self.numbers[task], self.unfinished[task.key] = number, task
        if outputs:
            self._outputs[task] = outputs
        self._graph.want(task, self.holder)
        return number

    def _blame(self, task: Task, failure: Failure) -> tuple[str, str]:
        """In a few words that like failures share, and in full."""
        if cause := next((each for each in task.dependencies if each.value is failure), None):
            while not cause.function or cause.kind.name == campaigns.BARRIER:
                earlier = (each for each in cause.dependencies if each.value is failure)
                if (further := next(earlier, None)) is None:
                    break
                cause = further
            return "never ran, since an input failed", f"It never ran, since {cause.key!r} failed."
        error = error_of(failure)
        first = re.split(r"\n|\. ", error, maxsplit=1)[0]
        words = re.sub(r"'[^']*'|\d[\d.,]*\b", "...", first)[:_LONGEST_CAUSE]
        return self._attempts.exits.get(self.numbers[task]) or words, error

    def _end(
        self,
        task: Task,
        state: str,
        outcome: Outcome,
        cause: str | None = None,
        error: str | None = None,
        file: str | None = None,
    ) -> None:
        self._attempts.mark(task, state)
        number = self.numbers.pop(task)
        del self.unfinished[task.key]
        self._attempts.exits.pop(number, None)
        self.unsaved[task] = number
        self._timed.add(task.kind)
        stamp = stamp_of(self._outputs.pop(task, ())) if self._outputs else b""
        texts = (schema.to_cell(cause), schema.to_cell(error))
        row = (number, file, stamp, *texts, schema.pack(outcome))
        self._journal.add(schema.PUT_OUTCOME, *row)


_FILES = "SELECT file FROM outcomes WHERE file IS NOT NULL"
_RUNNING = "SELECT 'waiting', attempts, retried, id FROM tasks WHERE state = 'running'"


def _inputs_of(task: Task) -> Sequence[Task]:
    """One that has its value is kept as that value."""
    return () if task.state is MEMORY else task.dependencies


def _key_of(row: TaskRow) -> Key:
    key: Key = _spare_key(row.number) if row.key is None else schema.from_cell(row.key)
    return key


def _spare_key(number: int) -> Key:
    return ("earlier", number)
