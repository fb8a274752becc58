"""The ready queues in the order of their turns. No I/O.

Every task may have needs of its own, and so a queue of its own. The queues are therefore kept in a
balanced tree (a treap) in which each branch knows the least that any queue in it needs. When even
that is not to be had, the whole branch is passed over.
"""

import random
from collections.abc import Callable, Hashable
from typing import NamedTuple, TypeAlias

from tidemill.scheduler.core.entities import Constraint, WorkerState
from tidemill.scheduler.core.placement.queues import ReadyQueue
from tidemill.scheduler.core.placement.roster import Roster

Turn: TypeAlias = tuple[float, ...]
FIRST_TURN: Turn = ()


class Floor(NamedTuple):
    """What some queues that need the same sorts of things ask for at the least."""

    constraint: Constraint  # With the smallest of each amount, and no workers.
    among: frozenset[WorkerState] | None  # Whom they may run on, unless that is anyone.


Floors: TypeAlias = dict[Hashable, Floor]
Sieve: TypeAlias = Callable[[Floor], bool]


class _Branch:
    __slots__ = ("earlier", "floors", "later", "queue", "roster_version", "turn", "weight")

    def __init__(self, queue: ReadyQueue, turn: Turn, weight: float) -> None:
        self.queue, self.turn, self.weight = queue, turn, weight
        self.earlier: _Branch | None = None
        self.later: _Branch | None = None
        self.floors: Floors | None = None  # Worked out when they are asked for.
        self.roster_version: int | None = None  # For which they hold, if they depend on it.


class Turns:
    def __init__(self, roster: Roster) -> None:
        self._roster = roster
        self.moved: dict[ReadyQueue, None] = {}  # Queues whose turn may have changed.
        self._filed: dict[ReadyQueue, Turn] = {}
        self._root: _Branch | None = None
        self._weights = random.Random(0)

    def remove(self, queue: ReadyQueue) -> None:
        self.moved.pop(queue, None)
        if queue in self._filed:
            self._root = _without(self._root, self._filed.pop(queue))

    def first(self, since: Turn, sieve: Sieve | None = None) -> tuple[Turn, ReadyQueue] | None:
        """The next queue from this turn on that passes the sieve.

        A sieve that lets a floor pass must also pass every lower one.
        """
        while self.moved:
            self._file(self.moved.popitem()[0])
        found = self._search(self._root, since, sieve)
        return None if found is None else (found.turn, found.queue)

    def _file(self, queue: ReadyQueue) -> None:
        turn = _turn_of(queue)
        if self._filed.get(queue) != turn:
            self.remove(queue)
            self._filed[queue] = turn
            earlier, later = _split(self._root, turn)
            self._root = _join(_join(earlier, _Branch(queue, turn, self._weights.random())), later)

    def _search(self, branch: _Branch | None, since: Turn, sieve: Sieve | None) -> _Branch | None:
        while branch is not None:
            if branch.turn >= since:
                if sieve and not any(map(sieve, self._floors(branch).values())):
                    return None
                if found := self._search(branch.earlier, since, sieve):
                    return found
                if sieve is None or sieve(self._floor_of(branch.queue.constraint)):
                    return branch
            branch = branch.later
        return None

    def _floors(self, branch: _Branch) -> Floors:
        version = self._roster.version
        if branch.floors is None or branch.roster_version not in (None, version):
            own = self._floor_of(branch.queue.constraint)
            floors = branch.floors = {_sort_of(own): own}
            branch.roster_version = version if branch.queue.constraint.workers else None
            for side in filter(None, (branch.earlier, branch.later)):
                for sort, floor in self._floors(side).items():
                    floors[sort] = _lower(floors[sort], floor) if sort in floors else floor
                if side.roster_version is not None:
                    branch.roster_version = version
        return branch.floors

    def _floor_of(self, constraint: Constraint) -> Floor:
        if not constraint.workers:
            return Floor(constraint, None)
        named = self._roster.restricted_to(constraint)
        return Floor(constraint._replace(workers=()), None if named is None else frozenset(named))


def _turn_of(queue: ReadyQueue) -> Turn:
    # At equal priority, tasks that can run anywhere yield to those that cannot, and among
    # those, the sort that has waited longest goes first.
    is_modest = not queue.constraint.needs and not queue.constraint.workers
    return (-queue.line()[0].options.priority, is_modest, queue.served, queue.number)


def after(turn: Turn) -> Turn:
    return (*turn, 0)


def _sort_of(floor: Floor) -> Hashable:
    constraint = floor.constraint
    names = tuple(name for name, _ in constraint.needs)
    return (names, constraint.kind, constraint.needs_whole_job, floor.among is None)


def _lower(one: Floor, other: Floor) -> Floor:
    needs = tuple(map(min, one.constraint.needs, other.constraint.needs))
    among = None if one.among is None or other.among is None else one.among | other.among
    return Floor(one.constraint._replace(needs=needs), among)


def _split(branch: _Branch | None, turn: Turn) -> tuple[_Branch | None, _Branch | None]:
    if branch is None:
        return None, None
    branch.floors = None
    if branch.turn < turn:
        branch.later, later = _split(branch.later, turn)
        return branch, later
    earlier, branch.earlier = _split(branch.earlier, turn)
    return earlier, branch


def _join(earlier: _Branch | None, later: _Branch | None) -> _Branch | None:
    if earlier is None or later is None:
        return earlier or later
    if earlier.weight > later.weight:
        earlier.later, earlier.floors = _join(earlier.later, later), None
        return earlier
    later.earlier, later.floors = _join(earlier, later.earlier), None
    return later


def _without(branch: _Branch | None, turn: Turn) -> _Branch | None:
    assert branch is not None
    if branch.turn == turn:
        return _join(branch.earlier, branch.later)
    branch.floors = None
    if turn < branch.turn:
        branch.earlier = _without(branch.earlier, turn)
    else:
        branch.later = _without(branch.later, turn)
    return branch
