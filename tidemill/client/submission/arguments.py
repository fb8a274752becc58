"""Pickles a call so that a large object in it is stored once, however many calls are given it."""

import functools
import itertools
import pickle
import sys
from collections import Counter, OrderedDict, defaultdict, deque
from collections.abc import Callable, Collection
from types import FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any

from xxhash import xxh3_128

from tidemill.client.fingerprint.bytecode import captured
from tidemill.client.fingerprint.fingerprint import ATOMS
from tidemill.client.future import Future
from tidemill.client.submission.packing import Packed, pack, packing
from tidemill.protocol.depth import dump_within_the_stack
from tidemill.protocol.fragments import Fragment, Series
from tidemill.protocol.messages import INLINE_LIMIT
from tidemill.protocol.pickling import PROTOCOL, Collector, Pieces, dumps

# How far a call is searched for its large objects.
_MOST_LOOKS = 256
_MOST_LARGE = 16
_LARGEST_LEFT_IN = 1024  # A large object's pickle is short if an earlier one holds most of it.


class _TooLarge(BaseException):
    """No ``Exception``, which a ``__reduce__`` or a pickler might take for its own."""


class _Gauge:
    """Takes a pickle, and gives up as soon as that is large."""

    __slots__ = ("chunks", "room")

    def __init__(self) -> None:
        self.chunks: list[bytes] = []
        self.room = INLINE_LIMIT

    def write(self, chunk: Any) -> None:
        self.room -= len(chunk)
        if self.room < 0:
            raise _TooLarge
        self.chunks.append(chunk)


def _refuse_if_large(buffer: pickle.PickleBuffer) -> bool:
    if buffer.raw().nbytes > INLINE_LIMIT:
        raise _TooLarge
    return True


def _pickle_if_small(value: Any, pickler: Callable[..., Any]) -> bytes:
    gauge = _Gauge()
    dump_within_the_stack(pickler(gauge, PROTOCOL, _refuse_if_large), value)
    return b"".join(gauge.chunks)


def pack_call(
    arguments: Any, pickler: Callable[..., Any], store: Callable[[str, Packed], Future]
) -> tuple[Packed, list[Future]]:
    """``store`` is given each large piece, and a key made from its content. Returns those too."""
    try:
        return packing(_pickle_if_small, arguments, pickler, resolving=True), []
    except _TooLarge:
        stored: list[Future] = []
    series = [*_large_objects(arguments, pickler), arguments]
    return packing(_pickle_in_fragments, series, pickler, store, stored, resolving=True), stored


def _pickle_in_fragments(
    series: list[Any],
    pickler: Callable[..., Any],
    store: Callable[[str, Packed], Future],
    stored: list[Future],
) -> bytes:
    collector, fragments, repeats = Collector(), list[Any](), Counter[str]()
    with_one_memo = pickler(collector, PROTOCOL, collector.keep_in_band)
    for each in series:
        dump_within_the_stack(with_one_memo, each)
        pickled = collector.take(INLINE_LIMIT // 2 if each is series[-1] else _LARGEST_LEFT_IN)
        fragments.append(Fragment.of(pickled))
        if isinstance(pickled, Pieces):
            repeats[digest := digest_of(pickled)] += 1  # Equal arrays must stay two.
            fragments[-1] = store(f"argument-{digest}-{repeats[digest]}", pack(fragments[-1], 0))
            stored.append(fragments[-1])
    return dumps(Series(fragments))


def digest_of(pieces: Pieces) -> str:
    digest = xxh3_128()
    for piece in (*pieces.stream, *pieces.buffers):
        digest.update(piece)
    return digest.hexdigest()


def _large_objects(arguments: Any, pickler: Callable[..., Any]) -> list[Any]:
    """The smallest objects in it that are large, as far as a short search finds them."""
    found, seen, pending, looks = [], {id(arguments)}, [arguments], _MOST_LOOKS
    for value in pending:  # It grows.
        children = [each for each in _children_of(value) if _may_be_large(each)]
        looks -= len(children)
        children = children if looks >= 0 and len(seen) < _MOST_LARGE else []
        are_large = (each for each in children if _is_large(each, pickler))
        large = list(itertools.islice(are_large, _MOST_LARGE))
        if not large or len(large) == _MOST_LARGE:
            found += [value] if value is not arguments else []
            continue
        fresh = {id(each): each for each in large if id(each) not in seen}
        pending += fresh.values()
        seen.update(fresh)
    return found


def _may_be_large(value: Any) -> bool:
    return type(value) not in ATOMS or sys.getsizeof(value) > INLINE_LIMIT // 4


def _is_large(value: Any, pickler: Callable[..., Any]) -> bool:
    try:
        packing(_pickle_if_small, value, pickler, resolving=True)
    except _TooLarge:
        return True
    return False


def _children_of(value: Any) -> Collection[Any]:
    """Objects that its pickle is sure to hold, unless there are many."""
    kind = type(value)
    children: Collection[Any] = ()
    if kind in (tuple, list, deque):
        children = value
    elif kind in (dict, OrderedDict, defaultdict):
        children = value.values()
    elif kind is functools.partial or _is_a_task_of_dask(kind):
        keywords = value.keywords if kind is functools.partial else value.kwargs
        children = (value.func, *value.args, *keywords.values())
    elif kind is FunctionType:  # It is large, so it travels by value.
        children = (*captured(value).values(), *(value.__defaults__ or ()))
    elif kind is MethodType:
        children = (value.__self__,)
    elif kind.__name__ == "DataNode" and kind.__module__.startswith("dask."):
        children = (value.value,)
    elif kind is SimpleNamespace or _pickles_its_attributes(kind):
        children = _attributes_of(value)
    return children if len(children) <= _MOST_LOOKS else ()


def _attributes_of(value: Any) -> Collection[Any]:
    if isinstance(value, tuple):
        return value
    state: Any = object.__getstate__(value)
    in_dict, in_slots = state if type(state) is tuple else (state, None)
    return [*(in_dict or {}).values(), *(in_slots or {}).values()]


def _is_a_task_of_dask(kind: type) -> bool:
    return kind.__module__ == "dask._task_spec" and hasattr(kind, "kwargs")


def _pickles_its_attributes(kind: type) -> bool:
    hooks = [getattr(kind, name) for name in ("__reduce_ex__", "__reduce__", "__getstate__")]
    homes = {getattr(hook, "__objclass__", None) or hook.__module__ for hook in hooks}
    return homes <= {object, "dataclasses"} and not issubclass(kind, (type, ModuleType))
