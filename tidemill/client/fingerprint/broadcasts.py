"""The fingerprint of a broadcast array is that of its pickle, which NumPy fills in."""

import sys
from typing import Any

from xxhash import xxh3_128

from tidemill.protocol import arrays
from tidemill.protocol.pickling import PROTOCOL

_ITEMS_AT_ONCE = 2**16
_LARGEST = 2**33


class FilledIn:
    """Stands for the bytes of an array, which are never all in memory."""

    def __init__(self, array: Any) -> None:
        self._array = array

    def digest(self) -> bytes:
        if self._array.nbytes > _LARGEST:
            raise MemoryError("Hashing it would take too long.")
        digest, flags = xxh3_128(), ["external_loop", "buffered"]
        for run in sys.modules["numpy"].nditer(
            self._array, flags, order="C", buffersize=_ITEMS_AT_ONCE
        ):
            digest.update(run.tobytes())
        return digest.digest()


def reduce_in_place(value: Any) -> Any:
    is_an_array = type(value) is getattr(sys.modules.get("numpy"), "ndarray", None)
    if not (is_an_array and arrays.is_broadcast(value)) or value.dtype.hasobject:
        return value.__reduce_ex__(PROTOCOL)
    build, arguments, (version, *_) = value[:0].__reduce__()
    return build, arguments, (version, value.shape, value.dtype, False, FilledIn(value))
