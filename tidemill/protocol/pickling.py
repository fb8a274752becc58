"""Values as bytes: small ones whole, large ones as pieces that are never joined in memory."""

import io
import pickle
import threading
from collections import ChainMap
from collections.abc import Callable
from types import CodeType
from typing import Any, ClassVar, NamedTuple

import cloudpickle

from tidemill.protocol.messages import INLINE_LIMIT

PROTOCOL = 5
# Types whose pickle is short and needs none of cloudpickle's care.
SCALARS = frozenset({type(None), bool, int, float})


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


class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    dispatch_table: ClassVar[ChainMap[type, Any]] = ChainMap(
        {**cloudpickle.Pickler.dispatch_table.maps[0], CodeType: _reduce_code},
        *cloudpickle.Pickler.dispatch_table.maps[1:],
    )


def dumps(value: Any) -> bytes:
    file = io.BytesIO()
    Pickler(file, PROTOCOL).dump(value)
    return file.getvalue()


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

    pickler(_Sink(stream), PROTOCOL, keep_in_band).dump(value)
    if not buffers and sum(map(len, stream)) <= limit:
        return b"".join(stream)
    return Pieces(stream, buffers)


def pickled_type(value: object) -> bytes:
    try:
        data = dumps(type(value))
    except Exception:
        return b""
    return data if len(data) <= INLINE_LIMIT else b""


class _Inputs(threading.local):
    load: Callable[[int], Any]


# A future among a task's arguments is pickled as a call of ``input_value``, and so is replaced by
# its result wherever it sits.
inputs = _Inputs()


def input_value(index: int) -> Any:
    return inputs.load(index)
