"""The folder in which a run's finished results are kept.

docs/reference/run-directory.md has its format. Everything here blocks.
"""

import contextlib
import fcntl
import os
import sqlite3
import stat
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from xxhash import xxh3_64, xxh3_64_digest

from tidemill.runtime.drafts import replace_text

FORMAT = 2
_FORMAT_WITHOUT_CAMPAIGN = 1  # So that earlier releases can go on using such a folder.
_APPLICATION = 0x54494445
# The lock on the interpreter is lost and awaited for each statement, so each holds many rows.
_ROWS_AT_ONCE = 5000
_KEPT_IN_MEMORY = 256
_READ_BYTES = 2**20
_COLUMNS = "task, value, file, checksum"
_TABLE = "CREATE TABLE IF NOT EXISTS results (task BLOB, value BLOB, file TEXT, checksum BLOB)"
_open_here: set[Path] = set()  # A process is not kept out by its own lock.


class FolderInUse(RuntimeError):
    pass


class Record(NamedTuple):
    task: bytes
    value: bytes  # The pickle; or, if there is a file, that of the value's type.
    file: str | None = None


class RunDirectory:
    def __init__(self, path: str | os.PathLike[str], *, is_campaign: bool = False) -> None:
        self._format = FORMAT if is_campaign else _FORMAT_WITHOUT_CAMPAIGN
        self.path = Path(path).expanduser().resolve()
        self.values = self.path / "values"
        self.damaged = 0
        self.created = 0.0
        self._database = self.path / "results.sqlite"
        self._index: dict[bytes, bytes | int] = {}  # A small value itself, or else its row.
        self._in_use = threading.Lock()
        self._closing = contextlib.ExitStack()

    def open(self) -> None:
        try:
            self._claim()
            self._load()
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        with self._in_use:
            self._closing.close()

    def find(self, task: bytes) -> Record | None:
        found = self._index.get(task)
        if not isinstance(found, int):
            return None if found is None else Record(task, found)
        with self._in_use, contextlib.suppress(sqlite3.Error):
            row = self._connection.execute(
                "SELECT value, file FROM results WHERE rowid = ?", (found,)
            )
            record = Record(task, *row.fetchone())
            return record if record.file is None or (self.values / record.file).exists() else None
        return None

    def adopt(self, draft: str) -> str:
        """Move a whole file in among the values, durably, and return its name there."""
        name = os.urandom(16).hex()
        with open(draft, "rb") as file:
            os.fsync(file.fileno())
        os.rename(draft, self.values / name)
        folder = os.open(self.values, os.O_RDONLY)
        try:
            with contextlib.suppress(OSError):  # Some file systems cannot sync a folder.
                os.fsync(folder)
        finally:
            os.close(folder)
        return name

    def write(self, records: Sequence[tuple[bytes, bytes, str | None]]) -> None:
        small: list[bytearray] = []  # sqlite3 binds these much faster than bytes or None.
        large = []
        for task, value, file in records:
            if file is None:
                small += bytearray(task), bytearray(value), bytearray(xxh3_64_digest(task + value))
            else:
                large.append((task, value, file, self._checksum(task, value, file)))
        with self._in_use, self._connection:
            self._connection.executemany("INSERT INTO results VALUES (?,?,?,?)", large)
            for first in range(0, len(small), 3 * _ROWS_AT_ONCE):
                some = small[first : first + 3 * _ROWS_AT_ONCE]
                rows = ",".join(["(?,?,NULL,?)"] * (len(some) // 3))
                self._connection.execute(f"INSERT INTO results VALUES {rows}", some)

    def read_note(self, name: str) -> str:
        """The line that the run before left under this name, if any."""
        note = self.path / name
        return note.read_text(errors="replace") if note.exists() else ""

    def write_note(self, name: str, text: str) -> None:
        replace_text(self.path / name, text.encode(errors="replace").decode())

    def _claim(self) -> None:
        self.path.mkdir(mode=0o700, parents=True, exist_ok=True)
        for each in (self.path, self.values, self._database):
            with contextlib.suppress(FileNotFoundError):
                _check_private(each)
        busy = f"The run directory {self.path} is in use. Close its cluster, or use another."
        if self.path in _open_here:
            raise FolderInUse(busy)
        _open_here.add(self.path)
        self._closing.callback(_open_here.discard, self.path)
        lock = self._closing.enter_context(open(self.path / "lock", "ab"))  # noqa: SIM115
        self.created = os.fstat(lock.fileno()).st_mtime  # Nothing ever writes to it.
        try:
            fcntl.lockf(
                lock, fcntl.LOCK_EX | fcntl.LOCK_NB
            )  # Unlike flock, a fork does not keep it.
        except (BlockingIOError, PermissionError):
            raise FolderInUse(busy) from None
        except OSError as error:
            message = (
                f"{self.path} cannot be locked ({error.strerror}). Use a file system with locks."
            )
            raise OSError(error.errno, message) from None

    def _connect(self) -> None:
        os.close(os.open(self._database, os.O_RDWR | os.O_CREAT, 0o600))
        self._connection = sqlite3.connect(
            self._database, check_same_thread=False, cached_statements=0
        )
        self._closing.callback(self._connection.close)

    def _load(self) -> None:
        self._check_format()
        self.values.mkdir(mode=0o700, exist_ok=True)
        self._connect()
        try:
            files = self._read_index()
        except sqlite3.DatabaseError as error:
            if not is_damage(error):
                raise OSError(f"Cannot use {self._database}: {error}.") from None
            self._salvage()
            files = self._read_index()
        for leftover in {each.name for each in self.values.iterdir()} - files:
            if len(leftover) == 32 and leftover.isalnum():
                (self.values / leftover).unlink()

    def _check_format(self) -> None:
        """From the header itself, so that a file which is not ours is never touched."""
        with contextlib.suppress(FileNotFoundError), open(self._database, "rb") as file:
            header = file.read(100)
            version, application = (int.from_bytes(header[at : at + 4]) for at in (60, 68))
            if header.startswith(b"SQLite format 3\0") and len(header) == 100:
                if application not in (0, _APPLICATION):
                    raise RuntimeError(
                        f"{self._database} is not Tidemill's. Use another run directory."
                    )
                self._format = max(self._format, version)
                if version > FORMAT:
                    raise RuntimeError(
                        f"{self.path} has format {version}, and this Tidemill reads "
                        f"up to {FORMAT}. Upgrade Tidemill, or use another directory."
                    )

    def _read_index(self) -> set[str]:
        # A write-ahead log needs shared memory, which network file systems do not have.
        self._connection.executescript(
            "PRAGMA journal_mode = TRUNCATE; PRAGMA synchronous = FULL; BEGIN; "
            f"PRAGMA application_id = {_APPLICATION}; PRAGMA user_version = {self._format}; "
            f"{_TABLE}; COMMIT"
        )
        self._index.clear()
        files, damaged = set(), []
        rows = self._connection.execute(f"SELECT rowid, {_COLUMNS} FROM results")
        for row, *record, checksum in rows:
            task, value, file = record
            if not self._is_whole(record, checksum):
                damaged.append((row,))
                continue
            self._index[task] = value if file is None and len(value) <= _KEPT_IN_MEMORY else row
            files.add(file)
        with self._connection:
            self._connection.executemany("DELETE FROM results WHERE rowid = ?", damaged)
        self.damaged += len(damaged)
        return files

    def _salvage(self) -> None:
        """Start a new database with the rows of the damaged one that can still be read."""
        rows = [row for row in self._readable_rows() if self._is_whole(row[:3], row[3])]
        self._connection.close()
        self._database.replace(self._database.with_suffix(".damaged"))
        self._connect()
        self._read_index()
        self.write([row[:3] for row in rows])
        self.damaged += 1

    def _readable_rows(self) -> Iterator[tuple[bytes, bytes, str | None, bytes]]:
        with contextlib.suppress(sqlite3.Error):
            self._connection.rollback()
            self._connection.execute("PRAGMA writable_schema = ON")  # It then reads a cut file.
        for order in ("ASC", "DESC"):
            with contextlib.suppress(sqlite3.Error):
                query = f"SELECT {_COLUMNS} FROM results ORDER BY rowid {order}"
                yield from self._connection.execute(query)

    def _is_whole(self, record: Sequence[object], checksum: object) -> bool:
        task, value, file = record
        if not (
            isinstance(task, bytes) and isinstance(value, bytes) and isinstance(file, str | None)
        ):
            return False
        try:
            return self._checksum(task, value, file) == checksum
        except (OSError, ValueError):
            return False

    def _checksum(self, task: bytes, value: bytes, file: str | None) -> bytes:
        digest = xxh3_64(task + value)
        if file is not None:
            digest.update(file.encode())
            with open(self.values / file, "rb") as stored:
                while piece := stored.read(_READ_BYTES):
                    digest.update(piece)
        return digest.digest()


def is_damage(error: Exception) -> bool:
    """Otherwise the fault is the disk's or another program's, and the file must be left alone."""
    is_about_content = getattr(error, "sqlite_errorcode", None) in (None, sqlite3.SQLITE_ERROR)
    return is_about_content or not isinstance(error, sqlite3.OperationalError)


def is_in_use(folder: Path) -> bool:
    """Whether a cluster has this run directory open, on any machine."""
    if folder in _open_here:  # Closing any descriptor of the lock would give that up.
        return True
    try:
        with open(folder / "lock", "r+b") as lock:
            os.lockf(lock.fileno(), os.F_TEST, 0)
    except FileNotFoundError:
        return False
    except (BlockingIOError, PermissionError):
        return True
    return False


def _check_private(path: Path) -> None:
    status = path.stat()
    if status.st_mode & stat.S_IWOTH or status.st_uid != os.getuid():
        whose = "anyone can write it" if status.st_mode & stat.S_IWOTH else "it is another user's"
        raise PermissionError(
            f"{path} is refused as part of a run directory: {whose}, and what it holds is "
            f"unpickled. Use a folder of your own, or run: chmod o-w {path}"
        )
