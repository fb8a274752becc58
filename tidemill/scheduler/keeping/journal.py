"""The file that holds a campaign's tasks, outcomes, attempts and jobs. Everything here blocks.

It is an SQLite database with a write-ahead log. One process has it at a time, so the log needs no
shared memory, and works on a network file system.
"""

import contextlib
import os
import sqlite3
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from tidemill.model.campaigns import JOURNAL
from tidemill.scheduler.keeping import schema
from tidemill.scheduler.keeping.salvage import salvage
from tidemill.scheduler.recording.run_directory import FORMAT, is_damage

Row: TypeAlias = tuple[Any, ...]

_BUSY_SECONDS = 30.0
_LOG_HEADER_BYTES, _FRAME_HEADER_BYTES = 32, 24
_VALUES_AT_ONCE = 900
_REMARKS = "remarks"


class JournalDamaged(OSError):
    pass


class JournalBusy(OSError):
    pass


class Journal:
    """Changes wait in memory until ``commit``, and stay there if that fails."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.path = Path(folder, JOURNAL)
        self._changes: dict[str, list[Row]] = {each: [] for each in schema.CHANGES}
        self._is_durable = True  # Nothing has been committed since the last sync.

    def open(self, wait: float = _BUSY_SECONDS) -> None:
        try:
            with self._explaining():
                self._open(wait)
        except JournalDamaged:
            self.repair()

    def repair(self) -> None:
        """Go on with the rows that can still be read."""
        self.close()
        damaged = self.path.with_suffix(f".damaged-{os.urandom(3).hex()}")
        fresh = self.path.with_suffix(".new")
        fresh.unlink(missing_ok=True)
        with self._explaining():
            with contextlib.closing(_connect(fresh, 0)) as new:
                _create_tables(new)
                loss = salvage(self.path, damaged, new)
            _log_of(self.path).unlink(missing_ok=True)
            fresh.replace(self.path)
            self._open(0)
        self.remark(f"The journal was damaged, and is kept as {damaged}. {loss}")

    def close(self) -> None:
        if hasattr(self, "_connection"):
            self._connection.close()

    def add(self, change: str, *row: Any) -> None:
        self._changes[change].append(row)

    def commit(
        self, more: Mapping[str, Iterable[Row]] | None = None, *, sync: bool = False
    ) -> None:
        """Without ``sync`` it outlasts this process, but perhaps not this machine.

        ``more`` is committed too, or else forgotten.
        """
        if more or any(self._changes.values()) or (sync and not self._is_durable):
            self._write(self._changes, more, sync)

    def commit_jobs(self) -> None:
        """Durably, and without what waits to be said of tasks, which may be only half of it."""
        self._write({schema.PUT_JOB: self._changes[schema.PUT_JOB]}, None, True)

    def checkpoint(self) -> None:
        """Move the log's entries into the database itself."""
        with self._explaining():
            self._connection.execute("PRAGMA wal_checkpoint(TRUNCATE)")

    def rows(self, query: str, *values: Any) -> Iterator[Row]:
        """It sees only what has been committed."""
        with self._explaining():
            yield from self._connection.execute(query, values)

    def rows_among(self, query: str, values: Sequence[Any]) -> Iterator[Row]:
        """For a query that has ``IN ({})``."""
        for first in range(0, len(values), _VALUES_AT_ONCE):
            some = values[first : first + _VALUES_AT_ONCE]
            yield from self.rows(query.format(",".join("?" * len(some))), *some)

    def value(self, query: str, *values: Any) -> Any:
        rows = list(self.rows(query, *values))
        return rows[0][0] if rows else None

    def note(self, name: str, default: Any = None) -> Any:
        packed = self.value("SELECT value FROM notes WHERE name = ?", name)
        return default if packed is None else schema.unpack(packed)

    def put_note(self, name: str, value: object) -> None:
        notes = self._changes[schema.PUT_NOTE]
        notes[:] = [*(each for each in notes if each[0] != name), (name, schema.pack(value))]

    def remark(self, text: str) -> None:
        """For whoever next starts the campaign, since a mere look may be what finds damage."""
        self.put_note(_REMARKS, (*self.note(_REMARKS, ()), text))
        with contextlib.suppress(OSError):
            self.commit()

    def remarks(self, *, forget: bool) -> list[str]:
        if forget:
            self.put_note(_REMARKS, ())
        return list(self.note(_REMARKS, ()))

    def _write(
        self, changes: dict[str, list[Row]], more: Mapping[str, Iterable[Row]] | None, sync: bool
    ) -> None:
        connection = self._connection
        with self._explaining():
            connection.execute(f"PRAGMA synchronous = {'FULL' if sync else 'NORMAL'}")
            with connection:
                connection.execute("BEGIN")
                for change, rows in changes.items():
                    if rows:
                        connection.executemany(change, rows)
                for change in schema.CHANGES if more else ():
                    connection.executemany(change, (more or {}).get(change, ()))
                if sync:  # A transaction that changes nothing syncs nothing.
                    connection.execute(schema.PUT_NOTE, ("synced", schema.pack(os.urandom(4))))
        self._is_durable = sync
        for rows in changes.values():
            rows.clear()

    def _open(self, wait: float) -> None:
        entries = _entries_in(_log_of(self.path))
        if self.path.exists() and self.path.stat().st_size % schema.PAGE_BYTES:
            raise JournalDamaged(f"{self.path} does not end with a whole page.")
        self._connection = connection = _connect(self.path, wait)
        connection.execute("PRAGMA journal_mode = WAL")
        version = connection.execute("PRAGMA user_version").fetchone()[0]
        if version > FORMAT:
            raise RuntimeError(
                f"{self.path.parent} has format {version}, and this Tidemill reads up to {FORMAT}. "
                "Upgrade Tidemill."
            )
        if not version:
            _create_tables(connection)
        elif entries:
            with contextlib.suppress(sqlite3.OperationalError):  # The disk may be full.
                if entries > connection.execute("PRAGMA wal_checkpoint").fetchone()[1]:
                    self.remark(
                        "The journal's last entries were torn, as by a crash or a full disk, and "
                        "are left out. What the workers noted down is read in their place."
                    )

    @contextlib.contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.Error as error:
            if isinstance(error, sqlite3.DatabaseError) and is_damage(error):
                raise JournalDamaged(
                    f"{self.path} is damaged: {error}. Stop the campaign and start it again, which "
                    "saves what can be saved."
                ) from error
            if getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY:
                raise JournalBusy(f"Another process has {self.path} open. Try again.") from None
            raise OSError(f"Cannot write {self.path}: {error}. Make room there.") from None


def _connect(path: Path, wait: float) -> sqlite3.Connection:
    if not path.exists():
        os.close(os.open(path, os.O_RDWR | os.O_CREAT, 0o600))
    connection = sqlite3.connect(path, timeout=wait, isolation_level=None)
    connection.execute("PRAGMA locking_mode = EXCLUSIVE")
    return connection


def _create_tables(connection: sqlite3.Connection) -> None:
    connection.executescript(f"BEGIN; {schema.TABLES} PRAGMA user_version = {FORMAT}; COMMIT")


def _log_of(path: Path) -> Path:
    return path.with_name(f"{path.name}-wal")


def _entries_in(log: Path) -> int:
    """How many frames were begun in a write-ahead log. SQLite drops the torn ones in silence."""
    step = _FRAME_HEADER_BYTES + schema.PAGE_BYTES
    with contextlib.suppress(FileNotFoundError), open(log, "rb") as file:
        salts, count = file.read(_LOG_HEADER_BYTES)[16:24], 0
        while header := file.read(step)[:_FRAME_HEADER_BYTES]:
            # A log is used again from its start, so older frames may follow.
            if header[8:16] != salts and not (log.stat().st_size - _LOG_HEADER_BYTES) % step:
                break
            count += 1
        return count
    return 0
