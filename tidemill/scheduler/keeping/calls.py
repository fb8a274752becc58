"""Tasks' calls on their way into the journal and out again."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from xxhash import xxh3_64_intdigest

from tidemill.model.resources import MARKS
from tidemill.protocol.messages import Lineage, Package, PartsRead
from tidemill.scheduler.core.entities import Constraint, Function, Options
from tidemill.scheduler.core.state import SchedulerState
from tidemill.scheduler.keeping import schema
from tidemill.scheduler.keeping.journal import Journal

_MOST_REMEMBERED = 1000


class TaskRow(NamedTuple):
    """As it is in the table."""

    number: int
    key: Any  # None once a later task has taken it.
    name: str
    state: str
    is_listed: bool
    attempts: int
    retried: int
    batch: int
    origin: bytes
    inputs: bytes | None
    outputs: bytes | None
    command: Any
    payload: bytes

    @property
    def input_numbers(self) -> Sequence[int]:
        return schema.unpack(self.inputs) if self.inputs else ()


class Batch(NamedTuple):
    """What many tasks have in common."""

    function: Function | None
    options: Options  # Without an origin.
    parts: PartsRead | None


class Batches:
    """Each is stored once, under a hash of its content."""

    def __init__(self, journal: Journal, state: SchedulerState) -> None:
        self._journal, self._state = journal, state
        self._numbers: dict[Batch, int] = {}
        self._loaded: dict[int, Batch] = {}
        self._functions: dict[int, Function] = {}

    def store(self, function: Function | None, options: Options, parts: PartsRead | None) -> int:
        if options.lineage.origin:
            options = options._replace(lineage=options.lineage._replace(origin=b""))
        batch = Batch(function, options, parts)
        if batch not in self._numbers:
            code = function and _hash(function.pickled + bytes([function.is_stateless]))
            if function is not None:
                self._journal.add(schema.ADD_FUNCTION, code, *function[1:])
            packed = schema.pack({**_fields_of(options), "parts": parts})
            _make_room(self._numbers)
            self._numbers[batch] = _hash(b"%d " % (code or 0) + packed)
            self._journal.add(schema.ADD_BATCH, self._numbers[batch], code, packed)
        return self._numbers[batch]

    def load(self, number: int) -> Batch:
        """What a damaged journal has lost comes back without a function."""
        if number not in self._loaded:
            batch = Batch(None, Options(), None)
            query = "SELECT function, options FROM batches WHERE id = ?"
            for code, packed in list(self._journal.rows(query, number)):
                fields = schema.unpack(packed)
                batch = Batch(self._function(code), _options_of(fields), fields["parts"])
            _make_room(self._loaded)
            self._loaded[number] = batch
        return self._loaded[number]

    def _function(self, code: int | None) -> Function | None:
        if code not in self._functions:
            query = "SELECT id, pickled, is_stateless FROM functions WHERE id = ?"
            for found, pickled, is_stateless in list(self._journal.rows(query, code)):
                _make_room(self._functions)
                self._functions[found] = self._state.define_function(pickled, bool(is_stateless))
        return self._functions.get(code or 0)


def _fields_of(options: Options) -> dict[str, Any]:
    constraint, packages = options.constraint, options.lineage.packages
    return {
        "priority": options.priority,
        "retries": options.retries,
        "is_program": options.is_program,
        "sharing": options.sharing,
        # A deadline's plan ends with its scheduler.
        "needs": [need for need in constraint.needs if need[0] not in MARKS],
        "workers": constraint.workers,
        "loose": constraint.loose,
        "notice": constraint.notice,
        "packages": None if packages is None else sorted(packages),
    }


def _options_of(fields: dict[str, Any]) -> Options:
    packages = fields["packages"]
    return Options(
        fields["priority"],
        fields["retries"],
        Constraint(fields["needs"], fields["workers"], fields["loose"], fields["notice"]),
        fields["is_program"],
        Lineage(b"", None if packages is None else frozenset(map(Package._make, packages))),
        fields["sharing"],
    )


def _hash(content: bytes) -> int:
    return xxh3_64_intdigest(content) >> 1


def _make_room(table: dict[Any, Any]) -> None:
    if len(table) >= _MOST_REMEMBERED:
        table.clear()
