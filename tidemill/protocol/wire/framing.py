"""Frames: a four-byte length, then a msgpack array of messages. No I/O."""

import struct
from collections.abc import Sequence
from typing import Any, TypeAlias

import msgpack

from tidemill.model.errors import ProtocolError

Sendable: TypeAlias = tuple[Any, ...]  # A ``Message``, or one of the plain tuples of a slot.

MAX_FRAME_BYTES = 2**30
HEADER = struct.Struct("!I")

# File names that are not valid UTF-8 turn up in keys and error messages.
_TEXT_ERRORS = "surrogatepass"


def new_packer() -> Any:
    """A packer is not thread-safe, so each sender has its own."""
    return msgpack.Packer(unicode_errors=_TEXT_ERRORS, buf_size=1024)


def encode_frame(packer: Any, messages: Sequence[Sendable]) -> bytes:
    body: bytes = packer.pack(messages)
    _check_size(len(body))
    return HEADER.pack(len(body)) + body


def body_size(header: bytes | bytearray, offset: int = 0) -> int:
    size: int = HEADER.unpack_from(header, offset)[0]
    _check_size(size)
    return size


def decode_body(body: bytes | bytearray | memoryview) -> tuple[Any, ...]:
    try:
        messages = msgpack.unpackb(
            body, use_list=False, strict_map_key=False, unicode_errors=_TEXT_ERRORS
        )
    except (ValueError, TypeError) as error:
        raise ProtocolError(f"The peer sent a frame that is not msgpack: {error!r}") from None
    if type(messages) is not tuple:
        raise ProtocolError("The peer sent a frame that is not a list of messages.")
    return messages


def decode_records(count: int, packed: bytes) -> tuple[Any, ...]:
    """Decode ``count`` msgpack values that were packed one after another."""
    return decode_body(b"\xdd" + HEADER.pack(count) + packed)


def _check_size(size: int) -> None:
    if size > MAX_FRAME_BYTES:
        raise ProtocolError(f"A frame of {size} bytes is over the limit of {MAX_FRAME_BYTES}.")


class FrameDecoder:
    """Turns a stream, cut anywhere, back into arrays, for a ``Vocabulary`` to parse."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def feed(self, data: bytes) -> list[object]:
        stream: bytes | bytearray = data
        if self._buffer:
            self._buffer += data
            stream = self._buffer
        messages: list[object] = []
        start, available = 0, len(stream)
        while available - start >= HEADER.size:
            end = start + HEADER.size + body_size(stream, start)
            if end > available:
                break
            messages += decode_body(stream[start + HEADER.size : end])
            start = end
        if stream is self._buffer:
            del self._buffer[:start]
        elif start < available:
            self._buffer += data[start:]
        return messages
