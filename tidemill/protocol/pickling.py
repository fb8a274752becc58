"""Values as bytes: small ones whole, large ones as pieces that are never joined in memory."""

import functools
import io
import pickle
import sys
import threading
from collections import ChainMap
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any, ClassVar, NamedTuple, Protocol

import cloudpickle

from tidemill.protocol import classes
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


class _Sink:
    """The pickler hands large ``bytes`` over as they are, so keeping them costs no copy."""

    __slots__ = ("write",)

    def __init__(self, chunks: list[Any]) -> None:
        self.write = chunks.append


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


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    dispatch_table: ClassVar[ChainMap[type, Any]] = ChainMap(
        {
            **cloudpickle.Pickler.dispatch_table.maps[0],
            CodeType: _reduce_code,
            type(functools.cache(id)): _reduce_cached,
        },
        *cloudpickle.Pickler.dispatch_table.maps[1:],
    )

    def reducer_override(self, obj: Any) -> Any:
        kind = type(obj)
        if kind is FunctionType:
            return super().reducer_override(obj)
        if not issubclass(kind, type):
            return _reduce_generator(obj) if kind.__name__ in _GENERATORS else NotImplemented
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
    stream: list[Any] = []
    buffers: list[memoryview] = []

    def keep_in_band(buffer: pickle.PickleBuffer) -> bool:
        view = buffer.raw()
        if view.nbytes <= INLINE_LIMIT:
            return True
        buffers.append(view)
        return False

    dump_within_the_stack(pickler(_Sink(stream), PROTOCOL, keep_in_band), value)
    if not buffers and sum(map(len, stream)) <= limit:
        return b"".join(stream)
    return Pieces(stream, buffers)


def pickled_type(value: object) -> bytes:
    try:
        data = dumps(type(value))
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
    load: Callable[[int], Any]


# A future among a task's arguments is pickled as a call of ``input_value``, and so is replaced by
# its result wherever it sits.
inputs = _Inputs()


def input_value(index: int) -> Any:
    return inputs.load(index)
