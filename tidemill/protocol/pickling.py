"""Values as bytes: small ones whole, large ones as pieces that are never joined in memory."""

import copyreg
import functools
import io
import pickle
import sys
import threading
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any, NamedTuple, Protocol

import cloudpickle

from tidemill.protocol import classes
from tidemill.protocol.arrays import reduce_array
from tidemill.protocol.depth import dump_within_the_stack
from tidemill.protocol.messages import INLINE_LIMIT

PROTOCOL = 5
# Types whose pickle is short and needs none of cloudpickle's care.
SCALARS = frozenset({type(None), bool, int, float})
# The random generators that a process has one of: their type's name, and where they are.
_GENERATORS = {"Random": ("random", "_inst"), "RandomState": ("numpy.random.mtrand", "_rand")}


class Pieces(NamedTuple):
    """A pickle stream in chunks, and the buffers that it refers to out of band."""

    stream: list[Any]
    buffers: list[memoryview]

    @property
    def nbytes(self) -> int:
        return sum(map(len, self.stream)) + sum(map(len, self.buffers))


class Parts(tuple[Any, ...]):
    """The several outputs of a task. They are stored apart, so that a reader loads only its own."""


class Collector:
    """Takes what a pickler writes. It gets large ``bytes`` as they are, so nothing is copied."""

    __slots__ = ("buffers", "stream", "write")

    def __init__(self) -> None:
        self.stream: list[Any] = []
        self.buffers: list[memoryview] = []
        self.write = self.stream.append

    def keep_in_band(self, buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes <= INLINE_LIMIT:
            return True
        self.buffers.append(view)
        return False

    def take(self, limit: int) -> bytes | Pieces:
        """What has been written since the last time: whole, unless it is over the limit."""
        stream, buffers, self.buffers = self.stream.copy(), self.buffers, []
        self.stream.clear()
        if not buffers and sum(map(len, stream)) <= limit:
            return b"".join(stream)
        return Pieces(stream, buffers)


def _reduce_code(code: CodeType) -> tuple[Any, ...]:
    """cloudpickle leaves out the file's name, without which a traceback shows no source."""
    build, fields = cloudpickle.Pickler.dispatch_table[CodeType](code)
    return build, tuple(code.co_filename if each == "<dynamic-code>" else each for each in fields)


def travels_by_value(module_name: str) -> bool:
    """Whether cloudpickle sends this module's definitions themselves, rather than their names."""
    if module_name == "__main__" or module_name not in sys.modules:
        return True
    registered = cloudpickle.list_registry_pickle_by_value()
    return any(f"{module_name}.".startswith(f"{each}.") for each in registered)


def is_found_by_name(definition: Any) -> bool:
    found: Any = sys.modules.get(definition.__module__)
    for part in getattr(definition, "__qualname__", "").split("."):
        found = getattr(found, part, None)
    return found is definition


def _reduce_cached(cached: Any) -> Any:
    """A function with ``functools.cache`` pickles by name, even where that cannot be imported."""
    if is_found_by_name(cached) and not travels_by_value(cached.__module__):
        return cached.__qualname__
    return with_cache, (cached.__wrapped__, cached.cache_parameters())


def with_cache(function: Any, parameters: dict[str, Any]) -> Any:
    """Run directories hold pickles that name this."""
    return functools.lru_cache(**parameters)(function)


_REDUCERS = {CodeType: _reduce_code, type(functools.cache(id)): _reduce_cached}
_OF_CLOUDPICKLE = cloudpickle.Pickler.dispatch_table.maps[0]


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    dispatch_table: Any = None

    def __init__(self, file: Any, protocol: int, buffer_callback: Any = None) -> None:
        # cloudpickle chains these tables, which costs an exception for each that lacks a type.
        self.dispatch_table = copyreg.dispatch_table | _OF_CLOUDPICKLE | _REDUCERS
        super().__init__(file, protocol, buffer_callback)

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType:
            return super().reducer_override(obj)
        if not issubclass(kind, type):
            if (name := kind.__name__) == "ndarray":
                return reduce_array(obj, PROTOCOL)
            return _reduce_generator(obj) if name in _GENERATORS else NotImplemented
        reduced = super().reducer_override(obj)
        is_by_value = reduced is not NotImplemented and len(reduced) > 2
        return self.reduce_class(obj, reduced) if is_by_value else reduced

    def reduce_class(self, cls: type, reduced: tuple[Any, ...]) -> tuple[Any, ...]:
        return classes.with_version(cls, reduced)


def _reduce_generator(generator: object) -> Any:
    """``random.random`` is a method of one. A copy would give every task the same numbers."""
    home, name = _GENERATORS[type(generator).__name__]
    if getattr(sys.modules.get(home), name, None) is not generator:
        return NotImplemented
    return getattr, (sys.modules[home], name)


def dumps(value: Any, pickler: Callable[..., Any] = Pickler) -> bytes:
    file = io.BytesIO()
    dump_within_the_stack(pickler(file, PROTOCOL), value)
    return file.getvalue()


def load_pieces(stream: bytes, buffers: list[Any]) -> Any:
    return pickle.loads(stream, buffers=buffers)


def serialize(
    value: Any, limit: int = INLINE_LIMIT, pickler: Callable[..., Any] = Pickler
) -> bytes | Pieces:
    """A value's pickle, or its pieces if it is larger than ``limit``."""
    collector = Collector()
    dump_within_the_stack(pickler(collector, PROTOCOL, collector.keep_in_band), value)
    return collector.take(limit)


def pickled_type(value: object) -> bytes:
    kind = type(value)
    try:
        is_common = kind.__module__ in ("builtins", "numpy") and is_found_by_name(kind)
        data = pickle.dumps(kind, PROTOCOL) if is_common else dumps(kind)
    except Exception:
        return b""
    return data if len(data) <= INLINE_LIMIT else b""


class CarriedFuture(Protocol):
    def _outlive_run(self, run: int, futures: Sequence[Any]) -> None: ...


class _Carried(threading.local):
    futures: list[CarriedFuture] | None = None


# While a value is pickled: the futures in it that will arrive as futures.
carried = _Carried()


class _Inputs(threading.local):
    load: Callable[[int, int | None], Any]


# A future among a task's arguments is pickled as a call of ``input_value``, and so is replaced by
# its result wherever it sits.
inputs = _Inputs()


def input_value(index: int, part: int | None = None) -> Any:
    return inputs.load(index, part)
