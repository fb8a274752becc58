"""Pickling what a client sends, and finding the futures in it."""

import contextlib
import pickle
from collections.abc import Callable, Collection
from types import FunctionType
from typing import Any, NamedTuple

from tidemill.client.fingerprint.bytecode import effects_of
from tidemill.client.fingerprint.fingerprint import fingerprint_callable
from tidemill.client.future import Future, pickling
from tidemill.client.submission.held_futures import asks_for_futures
from tidemill.protocol import classes
from tidemill.protocol.messages import INLINE_LIMIT, PartsRead
from tidemill.protocol.pickling import Pickler, Pieces, carried, dumps, load_pieces, serialize


class Packed(NamedTuple):
    payload: bytes | Pieces
    inputs: list[Future]  # Those that become their values.
    carried: list[Future]  # Those that arrive as futures, and so must be kept alive.
    parts: PartsRead | None = None


class ClientPickler(Pickler):
    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType:
            return self._reduce_function(obj)
        if pickling.found is not None and hasattr(kind, "__dask_graph__"):
            return _with_futures_intact(obj)
        return super().reducer_override(obj)

    def reduce_class(self, cls: type, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        version = None
        if not classes.is_as_it_arrived(cls):
            with contextlib.suppress(Exception):  # If it cannot be pickled, the pickler says so.
                now = fingerprint_callable(cls)
                version = classes.version_now(cls, now.digest, now.has_variables, now.is_constant)
        return classes.with_version(cls, reduced, version)

    def _reduce_function(self, function: FunctionType) -> Any:
        reduced = super().reducer_override(function)
        if reduced is NotImplemented:
            return reduced
        is_asker = pickling.found is not None and not pickling.intact and asks_for_futures(function)
        if is_asker and (intact := _with_futures_intact(function)) is not NotImplemented:
            return intact
        effects = effects_of(function.__code__)
        if effects.changes_classes or effects.foreign_attributes:
            make, arguments, *rest = reduced
            names = None if effects.changes_classes else sorted(effects.foreign_attributes)
            return classes.class_changer, (names, make, *arguments), *rest
        return reduced


class Intact(NamedTuple):
    """Pickles as the value, in which these futures stay futures and the others become values."""

    value: Any
    futures: Collection[Future]

    def __reduce__(self) -> tuple[Any, ...]:
        outer, pickling.intact = pickling.intact, set(self.futures)
        try:
            return _loading(serialize(self.value, pickler=ClientPickler))
        finally:
            pickling.intact = outer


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
    return packing(serialize, value, limit, pickler, resolving=resolving)


def packing(write: Callable[..., bytes | Pieces], *arguments: Any, resolving: bool) -> Packed:
    """Have a function pickle something, and note the futures that it comes across."""
    outer = pickling.found, carried.futures
    found = pickling.found = {} if resolving else None
    futures = carried.futures = list[Any]()
    try:
        payload = write(*arguments)
    finally:
        pickling.found, carried.futures = outer
    inputs, has_parts = [], False
    for _, future, parts in found.values() if found else ():
        inputs.append(future)
        has_parts |= parts is not None
    if not (found and has_parts):
        return Packed(payload, inputs, futures)
    read = (None if parts is None else tuple(sorted(set(parts))) for *_, parts in found.values())
    return Packed(payload, inputs, futures, tuple(read))


def dumps_for_workers(value: Any) -> bytes:
    return dumps(value, ClientPickler)


def _with_futures_intact(obj: Any) -> Any:
    """A dask collection, or a function that calls ``result``, needs its futures as futures."""
    payload, _, futures, _ = pack(obj)
    if not futures:
        return NotImplemented
    assert carried.futures is not None
    carried.futures += futures
    return _loading(payload)


def _loading(payload: bytes | Pieces) -> tuple[Any, ...]:
    if isinstance(payload, bytes):
        return pickle.loads, (payload,)
    buffers = list(map(pickle.PickleBuffer, payload.buffers))
    return load_pieces, (b"".join(payload.stream), buffers)
