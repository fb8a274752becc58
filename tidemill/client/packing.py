"""Pickling what a client sends, and finding the futures in it."""

import contextlib
import pickle
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple

from tidemill.client.bytecode import effects_of
from tidemill.client.fingerprint import fingerprint_callable
from tidemill.client.future import Future, pickling
from tidemill.protocol import classes
from tidemill.protocol.messages import INLINE_LIMIT
from tidemill.protocol.pickling import Pickler, Pieces, carried, dumps, load_pieces, serialize

_READERS_OF_FUTURES = frozenset({"result", "gather"})


class Packed(NamedTuple):
    payload: bytes | Pieces
    inputs: list[Future]  # Those that become their values.
    carried: list[Future]  # Those that arrive as futures, and so must be kept alive.


class ClientPickler(Pickler):
    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType:
            return self._reduce_function(obj)
        if pickling.found is not None and hasattr(kind, "__dask_graph__"):
            return _with_futures_intact(obj)
        return super().reducer_override(obj)

    def reduce_class(self, cls: type, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        with contextlib.suppress(Exception):  # If it cannot be pickled, the pickler will say so.
            members = fingerprint_callable(cls)
            classes.note_members(cls, members.digest, members.has_variables)
        return super().reduce_class(cls, reduced)

    def _reduce_function(self, function: FunctionType) -> Any:
        reduced = super().reducer_override(function)
        if reduced is NotImplemented:
            return reduced
        effects = effects_of(function.__code__)
        reads_futures = pickling.found is not None and effects.names & _READERS_OF_FUTURES
        if reads_futures and (intact := _with_futures_intact(function)) is not NotImplemented:
            return intact
        if effects.may_change_classes:
            make, arguments, *rest = reduced
            return classes.class_changer, (make, *arguments), *rest
        return reduced


def plain_pickler(file: Any, protocol: int, buffer_callback: Any) -> pickle.Pickler:
    """Far quicker, for values that hold no functions or classes."""
    return pickle.Pickler(file, protocol, buffer_callback=buffer_callback)


def pack(
    value: Any,
    limit: int = INLINE_LIMIT,
    pickler: Callable[..., Any] = ClientPickler,
    *,
    resolving: bool = False,
) -> Packed:
    """With ``resolving``, as for a task's arguments, futures are to become their values."""
    outer = pickling.found, carried.futures
    found = pickling.found = {} if resolving else None
    futures = carried.futures = list[Any]()
    try:
        payload = serialize(value, limit, pickler)
    finally:
        pickling.found, carried.futures = outer
    return Packed(payload, [future for _, future in found.values()] if found else [], futures)


def dumps_for_workers(value: Any) -> bytes:
    return dumps(value, ClientPickler)


def _with_futures_intact(obj: Any) -> Any:
    """A dask collection, or a function that calls ``result``, needs its futures as futures."""
    payload, _, futures = pack(obj)
    if not futures:
        return NotImplemented
    assert carried.futures is not None
    carried.futures += futures
    if isinstance(payload, bytes):
        return pickle.loads, (payload,)
    buffers = list(map(pickle.PickleBuffer, payload.buffers))
    return load_pieces, (b"".join(payload.stream), buffers)
