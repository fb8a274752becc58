"""As with dask, only futures in plain containers become values. Those in objects stay. No I/O."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

from tidemill.client.future import Future


class HiddenFutures:
    """All futures but those that are in plain sight in a call's arguments."""

    def __init__(self, arguments: Any) -> None:
        self._arguments = arguments

    def __bool__(self) -> bool:
        return False  # It names none, so functions are looked into as ever.

    def __contains__(self, future: Any) -> bool:
        is_a_piece_of_the_call = str(future.key).startswith("argument-")
        return not is_a_piece_of_the_call and future.key not in self._in_sight

    @functools.cached_property
    def _in_sight(self) -> set[Any]:
        return {future.key for future in _futures_in_sight(self._arguments)}


def _futures_in_sight(arguments: Any) -> Iterator[Future]:
    stack, seen = [arguments], set()
    while stack:
        value = stack.pop()
        if isinstance(value, Future):
            yield value
        elif id(value) not in seen and (inside := _items_of(value)):
            seen.add(id(value))
            stack += inside


def _items_of(value: Any) -> Any:
    if isinstance(value, dict):
        return value.values()
    if dataclasses.is_dataclass(type(value)):
        return [getattr(value, field.name, None) for field in dataclasses.fields(value)]
    return value if isinstance(value, (list, tuple, set, frozenset)) else ()
