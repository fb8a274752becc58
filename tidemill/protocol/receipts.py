"""The files in which a campaign's workers note each run of a kept task, before they report it.

With them, a scheduler learns what its predecessor never heard or never wrote down. Each is a
series of msgpack arrays: the worker's identity, and then receipts.
"""

import contextlib
import os
import threading
from collections.abc import Iterator
from typing import NamedTuple

import msgpack
from xxhash import xxh3_64_hexdigest

from tidemill.protocol.messages import Attempt, Outcome
from tidemill.protocol.wire.framing import new_packer

_PART_BYTES = 4 * 2**20  # A worker then begins another file, so that this one can be removed.


class Author(NamedTuple):
    job: str  # Its token.
    address: str
    name: str
    host: str


class Receipt(NamedTuple):
    run: int
    attempt: Attempt
    outcome: Outcome | None  # None when the run begins.


def stem_of(job: str, address: str) -> str:
    return f"{job}@{xxh3_64_hexdigest(address.encode())}"


class ReceiptWriter:
    """Any thread may use it. What a full disk refuses is written with the next receipt."""

    def __init__(self, folder: str, author: Author) -> None:
        self._path = os.path.join(folder, stem_of(author.job, author.address))
        self._pack = new_packer().pack
        self._heading: bytes = self._pack(author)
        self._lock = threading.Lock()
        self._file: int | None = None
        self._unwritten, self._part, self._size = b"", 0, 0

    def add(self, receipt: Receipt) -> None:
        with self._lock:
            self._unwritten += self._pack(receipt)
            self._write(may_begin_part=receipt.outcome is not None)

    def flush(self) -> None:
        """Make it all visible on other machines."""
        with self._lock:
            self._write(may_begin_part=False)
            with contextlib.suppress(OSError):
                if self._file is not None:
                    os.fsync(self._file)

    def close(self) -> None:
        with self._lock:
            if self._file is not None:
                os.close(self._file)
                self._file, self._part = None, self._part + 1

    def _write(self, may_begin_part: bool) -> None:
        with contextlib.suppress(OSError):
            while self._unwritten:
                if self._file is None:
                    flags = os.O_WRONLY | os.O_CREAT | os.O_APPEND
                    self._file = os.open(f"{self._path}.{self._part:06}", flags, 0o600)
                    self._unwritten = self._heading + self._unwritten
                written = os.write(self._file, self._unwritten)
                self._unwritten, self._size = self._unwritten[written:], self._size + written
            if may_begin_part and self._file is not None and self._size > _PART_BYTES:
                file, self._file, self._part, self._size = self._file, None, self._part + 1, 0
                os.close(file)


class ReceiptReader:
    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._progress: dict[str, tuple[Author, int]] = {}

    def jobs(self) -> set[str]:
        return {name.partition("@")[0] for name in os.listdir(self._folder)}

    def read(self, prefix: str = "") -> Iterator[tuple[Author, Receipt]]:
        """Those that are new since the last call, from the files whose names begin so."""
        for name in sorted(each for each in os.listdir(self._folder) if each.startswith(prefix)):
            # A node that crashed may have left anything at the end.
            with contextlib.suppress(OSError, ValueError, TypeError):
                yield from self._read(name)

    def _read(self, name: str) -> Iterator[tuple[Author, Receipt]]:
        author, start = self._progress.get(name, (None, 0))
        with open(os.path.join(self._folder, name), "rb") as file:
            file.seek(start)
            arrays = msgpack.Unpacker(file, use_list=False, unicode_errors="surrogatepass")
            if author is None and (heading := next(arrays, None)) is not None:
                author = Author(*heading)
                self._progress[name] = (author, arrays.tell())
            for run, attempt, outcome in arrays:
                assert author is not None
                self._progress[name] = (author, start + arrays.tell())
                yield author, Receipt(run, Attempt(*attempt), outcome)


class ReceiptSweeper:
    """Removes files that have had nothing to add since the sweep before."""

    def __init__(self, folder: str) -> None:
        self._folder = folder
        self._complete: set[str] = set()

    def clear(self) -> None:
        for _ in range(2):
            self.sweep(set())

    def sweep(self, in_use: set[str]) -> None:
        """``in_use`` has the stems of the workers that are there."""
        for name in self._complete:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(os.path.join(self._folder, name))
        names = sorted(os.listdir(self._folder))
        latest = {name.rpartition(".")[0]: name for name in names}
        self._complete = set(names) - {latest[stem] for stem in latest.keys() & in_use}
