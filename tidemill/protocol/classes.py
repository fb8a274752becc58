"""Classes that travel by value, such as a notebook's, and that must stay themselves.

cloudpickle knows a class by a random id, which means nothing to the next run, and lets any old
pickle overwrite its members. Run directories hold pickles that name `find` and `fill`.
"""

import time
from collections.abc import Callable
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakValueDictionary


class _Origin(NamedTuple):
    name: bytes = b""  # The same in every run; empty until a client has fingerprinted it.
    version: int = 0  # When its members reached a worker. 0 for the user's own, which stay.


_origins: WeakKeyDictionary[type, _Origin] = WeakKeyDictionary()
_named: WeakValueDictionary[bytes, type] = WeakValueDictionary()
is_in_worker = False  # Otherwise this is the user's process, whose classes have the last word.


def lacks_name(cls: type) -> bool:
    return _origins.get(cls, _Origin()) == _Origin()


def give_name(cls: type, name: bytes) -> None:
    """From now on, values of any class of this name arrive as values of this one."""
    _origins[cls], _named[name] = _defined_here(name), cls


def with_origin(cls: type, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
    """cloudpickle's way to rebuild a class, made to respect the one that is already there."""
    make, arguments, members, _, _, set_members = reduced
    name, version = _origins.setdefault(cls, _defined_here())
    state = (set_members, members, name, version if is_in_worker else 0)
    return find, (name, make, arguments), state, None, None, fill


def find(name: bytes, make: Callable[..., type], arguments: tuple[Any, ...]) -> type:
    if (known := _named.get(name)) is not None:
        return known
    return _named.setdefault(name, make(*arguments)) if name else make(*arguments)


def fill(cls: type, state: tuple[Any, ...]) -> None:
    set_members, members, name, version = state
    here = _origins.get(cls)
    # What comes straight from the user is the newest, whatever another node's clock has said.
    version = version or max(time.time_ns(), here.version if here else 0)
    if here is None or 0 < here.version <= version:
        set_members(cls, members)
        _origins[cls] = _Origin(name, version)


def _defined_here(name: bytes = b"") -> _Origin:
    return _Origin(name, time.time_ns() if is_in_worker else 0)
