"""Classes that travel by value, such as a notebook's, and that must stay themselves.

cloudpickle knows a class by a random id, which means nothing to the next run, and lets any old
pickle overwrite its members. Here a class has a name that lasts, and a version for each state of
its members. Run directories hold pickles that name `find` and `fill`.
"""

import functools
import os
import time
from collections.abc import Callable, Collection
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol, TypeAlias
from weakref import WeakKeyDictionary, WeakSet, WeakValueDictionary

from tidemill.runtime.patches import Patch

Fill: TypeAlias = Callable[[], object]  # Gives a class the members that one pickle has for it.
AS_MADE = b"as made"  # The digest of a class that no client has described.
_random_ids = Patch("cloudpickle.cloudpickle:_DYNAMIC_CLASS_TRACKER_BY_CLASS").current
_by_random_id = Patch("cloudpickle.cloudpickle:_DYNAMIC_CLASS_TRACKER_BY_ID").current


class Version(NamedTuple):
    name: bytes  # The same in every run, if a client has fingerprinted it.
    digest: bytes = b""  # Of its members. Pickles of the first release have none.
    since: int = 0  # When they became so, in nanoseconds.
    has_variables: bool = True
    is_constant: bool = False  # As an enum is, so all tasks can share it.


class Scope(Protocol):
    """Chooses the classes of one task."""

    is_open: bool

    @property
    def may_change(self) -> bool: ...

    def find(self, wanted: Version, make: Callable[[], type]) -> type: ...

    def fill(self, cls: type, fill: Fill) -> None: ...

    def expect_changes(self, attributes: Collection[str] | None) -> None: ...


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


def is_as_it_arrived(cls: type) -> bool:
    """Whether the running task was given it, and has no code that would change it."""
    chooser = scope.get()
    return cls in _arrived and chooser is not None and chooser.is_open and not chooser.may_change


def version_now(cls: type, digest: bytes, has_variables: bool, is_constant: bool) -> Version:
    """For a client that is about to send a class whose members have this digest."""
    known = _version_of(cls)
    if known.digest == digest:
        return known
    version = Version(known.name, digest, known.since, has_variables, is_constant)
    if cls in _arrived and (is_in_worker or residents.get(known.name) is not cls):
        return version  # A worker's copy is no newer for being passed on, and stays as it is.
    versions[cls] = version._replace(since=max(time.time_ns(), known.since + 1))
    return versions[cls]


def with_version(
    cls: type, reduced: tuple[Any, ...], version: Version | None = None
) -> tuple[Any, ...]:
    """cloudpickle's way to rebuild a class, made to respect those that are already there."""
    make, arguments, members, _, _, set_members = reduced
    name, *details = version or _version_of(cls)
    return find, (name, make, arguments, *details), (set_members, members), None, None, fill


def find(name: bytes, make: Callable[..., type], arguments: tuple[Any, ...], *version: Any) -> type:
    *arguments_proper, random_id, extra = arguments
    wanted = Version(name or random_id.encode(), *version)

    def make_skeleton() -> type:
        cls = make(*arguments_proper, None, extra)
        versions[cls] = wanted
        _arrived.add(cls)
        _random_ids[cls] = random_id
        return cls

    if (chooser := scope.get()) is not None and chooser.is_open:
        cls = chooser.find(wanted, make_skeleton)
    elif (resident := residents.get(wanted.name)) is not None:
        cls = resident
    else:
        _unfilled.add(cls := make_skeleton())
        cls = residents.setdefault(wanted.name, cls)
    # The user's own pickles, and dask's tokens, know the class by cloudpickle's id.
    if is_in_worker or random_id not in _by_random_id:
        _by_random_id[random_id] = cls
    return cls


def fill(cls: type, state: tuple[Any, ...]) -> None:
    set_members = functools.partial(state[0], cls, state[1])
    if (chooser := scope.get()) is not None and chooser.is_open:
        chooser.fill(cls, set_members)
    elif cls in _unfilled:
        set_members()
        _unfilled.discard(cls)


def class_changer(
    attributes: Collection[str] | None, make: Callable[..., Any], *arguments: Any
) -> Any:
    """Rebuilds a function that assigns to a class, or else to these attributes of something."""
    if (chooser := scope.get()) is not None and chooser.is_open:
        chooser.expect_changes(attributes)
    return make(*arguments)


def _version_of(cls: type) -> Version:
    if cls not in versions:  # A task has made it, or it has no fingerprint.
        name = os.urandom(16)
        versions[cls], residents[name] = Version(name, AS_MADE, time.time_ns(), False), cls
    return versions[cls]
