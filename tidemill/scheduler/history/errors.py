"""Failed runs, grouped by the user's line and the message. No I/O and no clock."""

import re
from dataclasses import dataclass, field
from typing import Any, NamedTuple, TypeAlias

from tidemill.model.keys import Key, shown
from tidemill.protocol.messages import Failure
from tidemill.scheduler.core.entities import Task
from tidemill.scheduler.core.observer import headline

_MOST_GROUPS, _MOST_LISTED, _MOST_ORIGINS = 100, 50, 10_000
_LONGEST_MESSAGE, _LONGEST_LINE = 2000, 300
_VALUES = re.compile(r"""'[^']*'|"[^"]*"|\S*[\d/]\S*""")
_NAME = re.compile(r"[^:\n]*")
_EXIT = re.compile(r"(?:[^:]*:)?[^:]*")

# Where it was raised and what; the message without its values; and the message.
_Signature: TypeAlias = tuple[str, ...]
# Beyond so many groups that share the first parts of their signatures, those become one.
_MOST_ALIKE = {3: 5, 2: 20}


class Listed(NamedTuple):
    key: str
    worker: str
    line: str  # The first of its own message.
    was_retried: bool
    time: float


@dataclass(eq=False)
class Group:
    id: int
    name: str
    message: str
    place: str
    traceback: str
    first: float
    last: float
    count: int = 0  # Tasks that failed for good.
    retried: int = 0  # Runs that were followed by another.
    dependents: int = 0
    is_varied: bool = False  # Its messages differ.
    kinds: dict[str, None] = field(default_factory=dict)
    tasks: list[Listed] = field(default_factory=list)

    def absorb(self, other: "Group") -> None:
        self.count += other.count
        self.retried += other.retried
        self.dependents += other.dependents
        self.last, self.is_varied = max(self.last, other.last), True
        self.kinds |= other.kinds
        self.tasks = sorted([*self.tasks, *other.tasks], key=lambda each: each.time)[:_MOST_LISTED]

    def row(self) -> dict[str, Any]:
        fields = {name: value for name, value in vars(self).items() if name != "kinds"}
        return {**fields, "kind": ", ".join(list(self.kinds)[:3]), "tasks": self.tasks.copy()}


class Errors:
    """Past the limit, the first half of the groups stays, since early errors cause later ones."""

    def __init__(self) -> None:
        self.groups: dict[_Signature, Group] = {}
        self.failed = 0  # Tasks, also those that failed with an input.
        self.count = 0  # Rises with any change.
        self._signatures: dict[Key | None, _Signature] = {}  # Of the latest tasks that failed.

    def add(self, task: Task, failure: Failure, dependents: int, now: float) -> None:
        self.failed += 1 + dependents
        self.count += 1
        has_not_run = failure.origin not in (None, task.key)  # It came after its input had failed.
        if has_not_run and (group := self._find(self._signatures.get(failure.origin, ()))):
            group.dependents += 1 + dependents
            return
        group, self._signatures[task.key] = self._list(task, failure, False, now)
        group.count += 1
        group.dependents += dependents
        if len(self._signatures) > _MOST_ORIGINS:
            self._signatures = dict(list(self._signatures.items())[_MOST_ORIGINS // 2 :])

    def add_retried(self, task: Task, failure: Failure, now: float) -> None:
        self.count += 1
        self._list(task, failure, True, now)[0].retried += 1

    def _list(
        self, task: Task, failure: Failure, was_retried: bool, now: float
    ) -> tuple[Group, _Signature]:
        text = headline(failure)[:_LONGEST_MESSAGE]
        signature = _signature(task, failure, text)
        if (group := self._find(signature)) is None:
            name = _first(_NAME, text)
            group = Group(self.count, name, text, failure.place, failure.traceback, now, now)
            self.groups[signature] = group
            self._make_room(signature)
            group = self._find(signature) or group
        group.last = now
        if len(group.tasks) < _MOST_LISTED:
            worker, line = str(task.slot.worker.name) if task.slot else "", text.partition("\n")[0]
            group.kinds[task.kind.name] = None
            group.tasks.append(
                Listed(shown(task.key), worker, line[:_LONGEST_LINE], was_retried, now)
            )
        return group, signature

    def _find(self, signature: _Signature) -> Group | None:
        found = (self.groups.get(signature[:length]) for length in range(len(signature), 1, -1))
        return next(filter(None, found), None)

    def _make_room(self, signature: _Signature) -> None:
        for length, most in _MOST_ALIKE.items():
            prefix = signature[:length]
            alike = [each for each in self.groups if each[:length] == prefix]
            if len(alike) > most:
                first, *rest = alike
                for each in rest:
                    self.groups[first].absorb(self.groups.pop(each))
                self.groups = {prefix if k == first else k: v for k, v in self.groups.items()}
        if len(self.groups) > _MOST_GROUPS:
            later = list(self.groups)[_MOST_GROUPS // 2 :]
            del self.groups[min(later, key=lambda each: self.groups[each].last)]


def _signature(task: Task, failure: Failure, text: str) -> _Signature:
    what = _first(_EXIT if failure.gist else _NAME, text)
    pattern = _VALUES.sub("", text[:_LONGEST_LINE])
    where = failure.place or task.kind.name
    if failure.error == "raised":
        return (where, what, pattern, text)
    # Tidemill's own messages name the task and its worker.
    return (where, what, _VALUES.sub("", text.replace(repr(task.key), "").partition("\n")[0]))


def _first(pattern: re.Pattern[str], text: str) -> str:
    found = pattern.match(text)
    return found[0] if found else ""
