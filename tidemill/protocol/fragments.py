"""One value as several pickles that share a memo, so that the large ones can be stored apart.

The large objects are pickled first, and so come out the same whatever else is in the value. One
unpickler reads them all in turn, so whatever was one object is one object again.
"""

import io
import pickle
from collections import deque
from collections.abc import Iterable
from typing import Any, NamedTuple

from tidemill.protocol.pickling import Pieces


class Fragment(NamedTuple):
    """A pickle as a value, which is unpickled only as a part of its series."""

    stream: list[Any]
    buffers: list[Any]

    @classmethod
    def of(cls, pickled: bytes | Pieces) -> "Fragment":
        if isinstance(pickled, bytes):
            return cls([pickled], [])
        return cls(*(list(map(pickle.PickleBuffer, each)) for each in pickled))


class Series(NamedTuple):
    """Pickles as the value of the last of these fragments. A future may stand for any."""

    fragments: list[Any]

    def __reduce__(self) -> tuple[Any, ...]:
        return load_series, tuple(self.fragments)


class _Chunks(io.RawIOBase):
    def __init__(self, chunks: Iterable[Any]) -> None:
        self._chunks = deque(memoryview(each) for each in chunks if len(each))

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if not self._chunks:
            return 0
        chunk = self._chunks.popleft()
        count = min(len(buffer), len(chunk))
        buffer[:count] = chunk[:count]
        if count < len(chunk):
            self._chunks.appendleft(chunk[count:])
        return count


def load_series(*fragments: Fragment) -> Any:
    stream = io.BufferedReader(_Chunks(chunk for each in fragments for chunk in each.stream))
    unpickler = pickle.Unpickler(stream, buffers=[b for each in fragments for b in each.buffers])
    return [unpickler.load() for _ in fragments][-1]
