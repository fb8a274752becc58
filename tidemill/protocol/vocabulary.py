"""How a message is defined, and how one that arrives is checked. No I/O.

Every receiver does the same: ``match VOCABULARY.parse(raw)``, with a case for each class and
``assert_never`` last, so that mypy finds a message without a handler.

Neither msgspec nor dataclasses would do. Keys may hold lone surrogates, which msgspec refuses, and
a dataclass takes over twenty times as long to define, which each new worker would pay for.
"""

import functools
import reprlib
import types
import typing
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any, ClassVar, Generic, Self, TypeAlias, TypeVar, dataclass_transform

from tidemill.model.errors import ProtocolError

_new_tuple = tuple.__new__
_Rebuild: TypeAlias = Callable[[Any], Any]
_Classes: TypeAlias = tuple[type, ...]

# msgpack has one kind of array, and a whole number may stand for a flag or a float.
_ON_THE_WIRE: dict[Any, _Classes] = {
    Any: (object,),
    Sequence: (tuple, list),
    list: (tuple, list),
    bool: (int,),
    float: (float, int),
}


@dataclass_transform()
class Message(tuple[Any, ...]):
    """A subclass declares its fields as a dataclass would, without defaults. Its name is the verb.

    An instance is the tuple ``(verb, *fields)``, so msgpack packs it as it is.
    """

    __match_args__: ClassVar[tuple[str, ...]]

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.__match_args__ = tuple(cls.__annotations__)  # type: ignore[misc]
        for position, name in enumerate(cls.__match_args__, 1):
            setattr(cls, name, property(itemgetter(position)))

    def __new__(cls, *fields: Any, **named: Any) -> Self:
        if named or len(fields) != len(cls.__match_args__):
            rest = cls.__match_args__[len(fields) :]
            if not named or named.keys() != set(rest):
                raise TypeError(f"{cls.__name__} takes {_fields_of(cls)}.")
            fields += tuple(named[name] for name in rest)
        return _new_tuple(cls, (cls.__name__,) + fields)  # noqa: RUF005 - the faster form.

    def __repr__(self) -> str:
        return f"{self[0]}({', '.join(map(reprlib.repr, self[1:]))})"


M = TypeVar("M", bound=Message)


class Vocabulary(Generic[M]):
    """The messages that one end of a connection may send."""

    def __init__(self, sender: str, messages: Any) -> None:
        """``messages`` is a union of their classes, or one class."""
        self._sender = sender
        self.classes: dict[str, type[M]] = {
            cls.__name__: cls for cls in typing.get_args(messages) or [messages]
        }

    def parse(self, raw: Any) -> M:
        """The message that a decoded array stands for. One from this process passes as it is."""
        try:
            cls = self.classes[raw[0]]
        except (LookupError, TypeError):
            raise ProtocolError(
                f"{self._sender} sent an unknown message: {reprlib.repr(raw)}"
            ) from None
        if type(raw) is cls:
            return raw
        expected, records = _layout(cls)
        try:
            if len(raw) == len(expected) and all(map(isinstance, raw, expected)):
                if records:
                    raw = list(raw)
                    for position, rebuild in records:
                        raw[position] = rebuild(raw[position])
                return _new_tuple(cls, raw)
        except (TypeError, ValueError):
            pass
        raise ProtocolError(
            f"{self._sender} sent a malformed {cls.__name__}, which takes {_fields_of(cls)}: "
            f"{reprlib.repr(tuple(raw[1:]))}"
        )


def _fields_of(cls: type[Message]) -> str:
    return ", ".join(cls.__match_args__) or "no fields"


@functools.cache
def _layout(cls: type[Message]) -> tuple[list[_Classes], list[tuple[int, _Rebuild]]]:
    """What each item must be an instance of, and where named tuples are to be rebuilt.

    The items of a field are not checked, or a batch would pay for each of its tasks.
    """
    hints = [str, *cls.__annotations__.values()]
    rebuilders = enumerate(map(_rebuilder, hints))
    return list(map(_classes, hints)), [(at, rebuild) for at, rebuild in rebuilders if rebuild]


def _classes(hint: Any) -> _Classes:
    origin = typing.get_origin(hint) or hint
    if origin in (types.UnionType, typing.Union):
        return tuple(cls for member in typing.get_args(hint) for cls in _classes(member))
    return _ON_THE_WIRE.get(origin) or ((tuple,) if issubclass(origin, tuple) else (origin,))


def _rebuilder(hint: Any) -> _Rebuild | None:
    """For a named tuple, an optional one or a sequence of them, which arrive as plain tuples."""
    origin, members = typing.get_origin(hint), typing.get_args(hint)
    if origin is Sequence and (of_item := _rebuilder(members[0])):
        return lambda items: tuple(map(of_item, items))
    if members[1:] == (types.NoneType,) and (of_value := _rebuilder(members[0])):
        return lambda value: None if value is None else of_value(value)
    if not hasattr(hint, "_fields"):
        return None
    inner = [_rebuilder(each) for each in hint.__annotations__.values()]
    if not any(inner):
        return typing.cast(_Rebuild, hint._make)
    return lambda fields: hint._make(
        [rebuild(each) if rebuild else each for rebuild, each in zip(inner, fields, strict=True)]
    )
