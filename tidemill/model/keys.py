"""Task keys, and the kind of task that a key stands for."""

import functools
import re
from typing import Any, TypeAlias

Key: TypeAlias = str | bytes | int | float | tuple[Any, ...]

# A last word that only tells instances apart: one that holds a digit, or a long hexadecimal one.
_SERIAL_SUFFIX = re.compile(r"(?:-[^-]*\d[^-]*|-[a-f]{8,}|_\d+)$")
_LONGEST_KIND = 200
_LONGEST_SHOWN = 300
_DEEPEST_KEY = 100


def check_key(key: object, _depth: int = 0) -> Key:
    """Return the key in plain built-in types, so that it is equal to itself after the wire."""
    if isinstance(key, str):
        return str.__str__(key)
    if isinstance(key, tuple):
        if _depth >= _DEEPEST_KEY:
            raise ValueError(
                f"A key's tuples can be nested {_DEEPEST_KEY} deep at most. Flatten it."
            )
        return tuple(check_key(part, _depth + 1) for part in key)
    if isinstance(key, bytes):
        return bytes(key)
    if isinstance(key, float) and key == key:
        return float(key)
    if hasattr(key, "__index__") and -(2**63) <= key.__index__() < 2**63:
        return int(key.__index__())
    raise TypeError(
        f"{key!r} cannot be a task's key. Use a string, or a tuple of strings and numbers."
    )


def shown(key: Key) -> str:
    """As ``print`` shows it, within reason."""
    return str(key)[:_LONGEST_SHOWN]


def kind_of(key: Key) -> str:
    """The name under which the durations of tasks like this one are configured and learned."""
    while isinstance(key, tuple) and key:
        key = key[0]
    return _strip_serial(key[:_LONGEST_KIND]) if isinstance(key, str) else "task"


@functools.lru_cache(maxsize=256)
def _strip_serial(name: str) -> str:
    while match := _SERIAL_SUFFIX.search(name, 1):
        name = name[: match.start()]
    return name


def name_of(function: object) -> str:
    """The first part of the keys of a function's tasks."""
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", None)
    return (name if isinstance(name, str) else type(function).__name__).strip("<>")[:50]
