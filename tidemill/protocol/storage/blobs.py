"""The file that holds one large value.

It has a table of sizes, the pickle stream, and each out-of-band buffer on a 64-byte boundary.
Run directories keep such files, so a change to the layout needs a new format there.
"""

import contextlib
import mmap
import os
import pickle
import re
import struct
import weakref
from collections.abc import Iterator
from typing import Any, BinaryIO

from tidemill.model.errors import ProtocolError
from tidemill.protocol.pickling import Pieces
from tidemill.runtime.scratch import restore_folder

_SIZE = struct.Struct("<Q")
_ALIGNMENT = 64
# A mapping holds a file descriptor, and a task may have thousands of inputs: the rest are copied.
_MAP_FROM_BYTES = 8 * 2**20
_MOST_MAPPINGS = 128
_mappings: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()
WRITE_ATTEMPTS = 5  # A cleaner may remove a file while it is being written.
DELETED = "its file was deleted"
_NAME = re.compile(r"[0-9a-z]{1,40}")


def blob_path(folder: str, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ProtocolError(f"{name!r} is not the name of a stored value.")
    return os.path.join(folder, name)


@contextlib.contextmanager
def creating(path: str) -> Iterator[BinaryIO]:
    """A file that appears under its name only once it is whole."""
    draft = f"{path}.part"
    try:
        restore_folder(os.path.dirname(path))
        with open(draft, "wb") as file:
            yield file
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def write_blob(path: str, pieces: Pieces) -> int:
    with storing(pieces, os.path.dirname(path)):
        for _ in range(WRITE_ATTEMPTS - 1):
            with contextlib.suppress(FileNotFoundError), creating(path) as file:
                return write_pieces(file, pieces)
        with creating(path) as file:
            return write_pieces(file, pieces)


def write_pieces(file: BinaryIO, pieces: Pieces) -> int:
    sizes = [len(pieces.buffers), sum(map(len, pieces.stream)), *map(len, pieces.buffers)]
    file.write(b"".join(map(_SIZE.pack, sizes)))
    file.writelines(pieces.stream)
    for buffer in pieces.buffers:
        file.write(bytes(-file.tell() % _ALIGNMENT))
        file.write(buffer)
    file.flush()
    return file.tell()


@contextlib.contextmanager
def storing(pieces: Pieces, folder: str) -> Iterator[None]:
    """A failed write does not say which disk is full."""
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot store a value of {pieces.nbytes} bytes in {folder}: "
            f"{error.strerror}. Make room there, or set temporary-directory.",
        ) from None


def read_blob(file: BinaryIO) -> Any:
    """Unpickle a blob. Mapped buffers are copied on write, so no reader can change the file."""
    count = _SIZE.unpack(file.read(_SIZE.size))[0]
    stream_size, *sizes = struct.unpack(f"<{count + 1}Q", file.read(_SIZE.size * (count + 1)))
    stream_start = file.tell()
    whole = None
    if sum(sizes) >= _MAP_FROM_BYTES and len(_mappings) < _MOST_MAPPINGS:
        mapping = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY)
        _mappings.add(mapping)
        whole = memoryview(mapping)
    buffers: list[Any] = []
    offset = stream_start + stream_size
    for size in sizes:
        offset += -offset % _ALIGNMENT
        buffers.append(whole[offset : offset + size] if whole else _copy(file, offset, size))
        offset += size
    file.seek(stream_start)
    return pickle.load(file, buffers=buffers)


def _copy(file: Any, offset: int, size: int) -> bytearray:
    buffer = bytearray(size)
    file.seek(offset)
    if file.readinto(buffer) != size:
        raise EOFError(f"{file.name} is cut short.")
    return buffer
