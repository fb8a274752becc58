"""The file that holds one large value, or the several outputs of one task.

A value has a table of sizes, the pickle stream, and each out-of-band buffer on a 64-byte boundary.
Run directories keep such files, so a change to that layout needs a new format there. Several
outputs have a table of where each begins and the last ends, and then each as a value.
"""

import contextlib
import itertools
import mmap
import os
import pickle
import re
import struct
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, BinaryIO

from tidemill.model.errors import ProtocolError
from tidemill.protocol.pickling import Pieces
from tidemill.protocol.storage.spares import claim_spare
from tidemill.runtime.scratch import restore_folder

_SIZE = struct.Struct("<Q")
_BOUNDS = struct.Struct("<QQ")
_ALIGNMENT = 64
# A client's results live long, and mapped ones hold on to deleted files.
_MAP_RESULTS_FROM = 8 * 2**20
# A mapping holds a file descriptor, and a task may have thousands of inputs: the rest are copied.
_MOST_MAPPINGS, _MOST_LARGE_MAPPINGS = 128, 256
_mappings: "weakref.WeakSet[mmap.mmap]" = weakref.WeakSet()
WRITE_ATTEMPTS = 5  # A cleaner may remove a file while it is being written.
DELETED = "its file was deleted"
_NAME = re.compile(r"[0-9a-z]{1,40}")


def blob_path(folder: str, name: str) -> str:
    if not _NAME.fullmatch(name):
        raise ProtocolError(f"{name!r} is not the name of a stored value.")
    return f"{folder}{os.sep}{name}"


@contextlib.contextmanager
def creating(path: str, nbytes: int = 0) -> Iterator[BinaryIO]:
    """A file that appears under its name only once it is whole. ``nbytes`` is its likely size."""
    draft = f"{path}.part"
    try:
        restore_folder(os.path.dirname(path))
        is_reused = claim_spare(draft, nbytes)
        with open(draft, "r+b" if is_reused else "wb") as file:
            yield file
            if is_reused:
                file.truncate()
        os.replace(draft, path)
    except BaseException:
        with contextlib.suppress(OSError):
            os.unlink(draft)
        raise


def lay_out(pieces: Pieces) -> list[Any]:
    """What the file of a value consists of, without copying any of it."""
    sizes = [len(pieces.buffers), sum(map(len, pieces.stream)), *map(len, pieces.buffers)]
    segments = [struct.pack(f"<{len(sizes)}Q", *sizes), *pieces.stream]
    end = len(segments[0]) + sizes[1]
    for buffer in pieces.buffers:
        segments += (padding := bytes(-end % _ALIGNMENT), buffer)
        end += len(padding) + len(buffer)
    return segments


def lay_out_parts(parts: Sequence[Pieces]) -> list[Any]:
    laid_out = [_padded(lay_out(each)) for each in parts]
    table_size = _SIZE.size * (len(parts) + 1)
    start = table_size + -table_size % _ALIGNMENT
    bounds = itertools.accumulate((sum(map(len, each)) for each in laid_out), initial=start)
    table = _padded([struct.pack(f"<{len(parts) + 1}Q", *bounds)])
    return [*table, *itertools.chain.from_iterable(laid_out)]


def _padded(segments: list[Any]) -> list[Any]:
    return [*segments, bytes(-sum(map(len, segments)) % _ALIGNMENT)]


def write_blob(path: str, segments: list[Any]) -> int:
    nbytes = sum(map(len, segments))
    with storing(nbytes, os.path.dirname(path)):
        for attempts_left in reversed(range(WRITE_ATTEMPTS)):
            try:
                with creating(path, nbytes) as file:
                    file.writelines(segments)
                break
            except FileNotFoundError:
                if not attempts_left:
                    raise
    return nbytes


@contextlib.contextmanager
def storing(nbytes: int, folder: str) -> Iterator[None]:
    """A failed write does not say which disk is full."""
    try:
        yield
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot store a value of {nbytes} bytes in {folder}: "
            f"{error.strerror}. Make room there, or set temporary-directory.",
        ) from None


def bounds_of_part(file: BinaryIO, part: int) -> tuple[int, int]:
    return _BOUNDS.unpack(os.pread(file.fileno(), _BOUNDS.size, part * _SIZE.size))


def read_blob(file: BinaryIO, start: int = 0, map_from: int = _MAP_RESULTS_FROM) -> Any:
    """Unpickle a value. Mapped buffers are copied on write, so no reader can change the file."""
    file.seek(start)
    count = _SIZE.unpack(file.read(_SIZE.size))[0]
    stream_size, *sizes = struct.unpack(f"<{count + 1}Q", file.read(_SIZE.size * (count + 1)))
    if not sizes:
        return pickle.load(file)
    stream_start = start + _SIZE.size * (count + 2)
    spans, end = [], stream_start + stream_size
    for size in sizes:
        end += -end % _ALIGNMENT + size
        spans.append((end - size, end))
    nbytes = sum(sizes)
    most = _MOST_LARGE_MAPPINGS if nbytes >= _MAP_RESULTS_FROM else _MOST_MAPPINGS
    if nbytes >= map_from and len(_mappings) < most:
        first = start - start % mmap.ALLOCATIONGRANULARITY
        mapping = mmap.mmap(file.fileno(), end - first, access=mmap.ACCESS_COPY, offset=first)
        _mappings.add(mapping)
        buffers: list[Any] = [memoryview(mapping)[a - first : b - first] for a, b in spans]
    else:
        buffers = [_copy(file, *span) for span in spans]
        file.seek(stream_start)
    return pickle.load(file, buffers=buffers)


def _copy(file: Any, start: int, end: int) -> bytearray:
    buffer = bytearray(end - start)
    file.seek(start)
    if file.readinto(buffer) != len(buffer):
        raise EOFError(f"{file.name} is cut short.")
    return buffer


def write_out(path: str) -> None:
    """Move a file's contents from memory to the disk."""
    with contextlib.suppress(OSError), open(path, "rb", buffering=0) as file:  # It may have gone.
        os.fsync(file.fileno())
        if hasattr(os, "posix_fadvise"):
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
