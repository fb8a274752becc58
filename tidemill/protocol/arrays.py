"""The NumPy arrays whose own pickles are wasteful. These name nothing but NumPy."""

import sys
from typing import Any

from tidemill.protocol.messages import INLINE_LIMIT

# A smaller broadcast array is filled in, as NumPy does it, and so arrives writable.
LARGEST_FILLED_IN = 2**20


def is_broadcast(array: Any) -> bool:
    """Whether it is large only by repeating its items."""
    return bool(
        array.nbytes > LARGEST_FILLED_IN
        and any(n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True))
    )


def reduce_array(array: Any, protocol: int) -> Any:
    """NumPy sends only contiguous numbers out of band, and copies the rest twice each way."""
    numpy = sys.modules.get("numpy")
    if numpy is None or type(array) is not numpy.ndarray or array.nbytes <= INLINE_LIMIT:
        return NotImplemented
    if is_broadcast(array):
        distinct = array[tuple(slice(None if step else 1) for step in array.strides)]
        return numpy.broadcast_to, (distinct.copy(), array.shape)
    if array.dtype.kind in "mM":
        return numpy.ndarray.view, (numpy.require(array, None, "W").view("i8"), array.dtype)
    if array.flags.forc or array.dtype.hasobject:
        return NotImplemented
    return array.copy().__reduce_ex__(protocol)
