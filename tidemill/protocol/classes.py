"""Classes that travel by value, such as a notebook's, and that must stay themselves.

cloudpickle knows a class by a random id, which means nothing to the next run, and lets any old
pickle overwrite its members. Here a class has a name that lasts, and a version for each state of
its members. Run directories hold pickles that name `find` and `fill`.
"""

import functools
import os
import time
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeAlias
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

Fill: TypeAlias = Callable[[], object]  # Gives a class the members that one pickle has for it.
AS_MADE = b"as made"  # The digest of a class that no client has described.


class Version(NamedTuple):
    name: bytes  # The same in every run, if a client has fingerprinted it.
    digest: bytes = b""  # Of its members. Pickles of the first release have none.
    since: int = 0  # When they became so, in nanoseconds.
    has_variables: bool = True


class Scope(Protocol):
    """Chooses the classes of one task."""

    is_open: bool

    def find(self, wanted: Version, make: Callable[[], type]) -> type: ...

    def fill(self, cls: type, fill: Fill) -> None: ...

    def expect_changes(self) -> None: ...


scope = ContextVar[Scope | None]("scope", default=None)
versions: WeakKeyDictionary[type, Version] = WeakKeyDictionary()
# What values become outside a task. The user's own classes are here, and have the last word.
residents: WeakValueDictionary[bytes, type] = WeakValueDictionary()
is_in_worker = False
_arrived: WeakSet[type] = WeakSet()
_unfilled: WeakSet[type] = WeakSet()


def lacks_name(cls: type) -> bool:
    return cls not in versions


def give_name(cls: type, name: bytes) -> None:
    """From now on, values of any class of this name arrive as values of this one."""
    versions[cls], residents[name] = Version(name), cls


def name_on_arrival(cls: type) -> bytes:
    """Nothing for a class that was defined in this process."""
    return versions[cls].name if cls in _arrived else b""


def note_members(cls: type, digest: bytes, has_variables: bool) -> None:
    """For a client that is about to send a class."""
    known = _version_of(cls)
    if known.digest != digest:
        # What a task passes on is no newer than what it was given.
        is_passed_on = cls in _arrived and (is_in_worker or scope.get() is not None)
        since = known.since if is_passed_on else max(time.time_ns(), known.since + 1)
        versions[cls] = Version(known.name, digest, since, has_variables)


def with_version(cls: type, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    """cloudpickle's way to rebuild a class, made to respect those that are already there."""
    make, (*arguments, _random_id, extra), members, _, _, set_members = reduced
    name, *version = _version_of(cls)
    where = (name, make, (*arguments, None, extra), *version)
    return find, where, (set_members, members), None, None, fill


def find(name: bytes, make: Callable[..., type], arguments: tuple[Any, ...], *version: Any) -> type:
    *arguments_proper, random_id, extra = arguments
    wanted = Version(name or random_id.encode(), *version)

    def make_skeleton() -> type:
        cls = make(*arguments_proper, None, extra)
        versions[cls] = wanted
        _arrived.add(cls)
        return cls

    if (chooser := scope.get()) is not None and chooser.is_open:
        return chooser.find(wanted, make_skeleton)
    if (cls := residents.get(wanted.name)) is None:
        _unfilled.add(cls := make_skeleton())
    return residents.setdefault(wanted.name, cls)


def fill(cls: type, state: tuple[Any, ...]) -> None:
    set_members = functools.partial(state[0], cls, state[1])
    if (chooser := scope.get()) is not None and chooser.is_open:
        chooser.fill(cls, set_members)
    elif cls in _unfilled:
        set_members()
        _unfilled.discard(cls)


def class_changer(make: Callable[..., Any], *arguments: Any) -> Any:
    """Rebuilds a function that may assign to a class's attributes."""
    if (chooser := scope.get()) is not None and chooser.is_open:
        chooser.expect_changes()
    return make(*arguments)


def _version_of(cls: type) -> Version:
    if cls not in versions:  # A task has made it, or it has no fingerprint.
        name = os.urandom(16)
        versions[cls], residents[name] = Version(name, AS_MADE, time.time_ns(), False), cls
    return versions[cls]
