"""When a task cannot tell that it was not given a fresh copy. No I/O."""

import sys
import weakref
from collections.abc import Callable
from typing import Any

_IMMUTABLE = frozenset({type(None), bool, int, float, complex, str, bytes})
_MOST_ITEMS, _DEEPEST = 64, 3


def copier_of(value: Any) -> Callable[[], Any] | None:
    """A way to get what another unpickling would give, at a fraction of the cost."""
    kind = type(value)
    if kind is dict:
        return value.copy if _are_immutable(value) and _are_immutable(value.values()) else None
    if kind is list or kind is set:
        return value.copy if _are_immutable(value) else None
    return (lambda: value) if _are_immutable([value]) else None


def _are_immutable(items: Any, depth: int = 0) -> bool:
    kinds = set(map(type, items)) - _IMMUTABLE
    if not kinds:
        return True
    if depth > _DEEPEST or not kinds <= {tuple, frozenset}:
        return False
    inner = [item for each in items if type(each) in kinds for item in each]
    return _are_immutable(inner, depth + 1)


def _references(holder: Any, index: Any) -> int:
    return sys.getrefcount(holder[index])


_ONLY_ITS_HOLDER = _references([object()], 0)  # What that counts differs between Pythons.


def bytes_if_unshared(holder: Any, index: Any, depth: int = 0) -> int | None:
    """About how large ``holder[index]`` is, if nothing else can change it or see it change.

    Only arrays, atoms and a few plain containers qualify. Any other object may count on its
    ``__getstate__`` or ``__setstate__``.
    """
    kind = type(holder[index])
    if kind in _IMMUTABLE:
        return sys.getsizeof(holder[index])
    if _references(holder, index) > _ONLY_ITS_HOLDER:
        return None
    value = holder[index]
    if kind is getattr(sys.modules.get("numpy"), "ndarray", None):
        return value.nbytes if _owns_its_memory(value) else None
    if kind not in (tuple, list, dict) or len(value) > _MOST_ITEMS or depth >= _DEEPEST:
        return None
    if kind is dict and not _are_immutable(value):
        return None
    total = 0
    for each in value if kind is dict else range(len(value)):
        if (nbytes := bytes_if_unshared(value, each, depth + 1)) is None:
            return None
        total += nbytes
    return total


def _owns_its_memory(array: Any) -> bool:
    flags = array.flags
    if array.dtype.hasobject or weakref.getweakrefcount(array) or not flags.forc:
        return False
    if array.base is None:
        return bool(flags.owndata)
    bases = [array.base]  # So the array itself counts as one more reference.
    is_a_reshape = type(bases[0]) is type(array) and bases[0].nbytes == array.nbytes
    return (
        is_a_reshape
        and _references(bases, 0) <= _ONLY_ITS_HOLDER + 1
        and _owns_its_memory(bases[0])
    )
