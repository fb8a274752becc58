"""Saving what can still be read of a damaged journal."""

import contextlib
import os
import shutil
import sqlite3
from pathlib import Path

from tidemill.model.wording import counted
from tidemill.scheduler.keeping import schema

# With the column by which each is in order. The counts follow from the tasks.
_TABLES = {
    **dict.fromkeys(
        ("notes", "functions", "batches", "tasks", "outcomes", "kinds", "jobs"), "rowid"
    ),
    "edges": "input",
    "attempts": "task",
}
_FORGET_OUTCOMES = """
UPDATE tasks SET state = 'waiting'
WHERE state IN ('finished', 'failed') AND id NOT IN (SELECT task FROM outcomes)
"""


def salvage(path: Path, keep_as: Path, new: sqlite3.Connection) -> str:
    """Copy the rows to a new journal, and say what is missing."""
    work = path.with_suffix(".salvage")
    for suffix in ("", "-wal"):
        with contextlib.suppress(FileNotFoundError):
            for copy in (keep_as, work):
                shutil.copyfile(f"{path}{suffix}", f"{copy}{suffix}")
    size = work.stat().st_size
    os.truncate(work, size - size % schema.PAGE_BYTES)  # Part of a page would give wrong values.
    new.execute("BEGIN")
    with contextlib.closing(sqlite3.connect(work)) as old:
        with contextlib.suppress(sqlite3.Error):
            old.execute("PRAGMA locking_mode = EXCLUSIVE")
            old.execute("PRAGMA writable_schema = ON")  # It then reads a file that is cut short.
        for table, column in _TABLES.items():
            for order in ("ASC", "DESC"):
                with contextlib.suppress(sqlite3.Error):
                    for row in old.execute(f"SELECT * FROM {table} ORDER BY {column} {order}"):
                        places = ",".join("?" * len(row))
                        new.execute(f"INSERT OR IGNORE INTO {table} VALUES ({places})", row)
        known = 0
        with contextlib.suppress(sqlite3.Error):
            known = old.execute("SELECT total(count) FROM counts").fetchone()[0]
    again = new.execute(_FORGET_OUTCOMES).rowcount
    count, last = new.execute("SELECT count(*), max(id) FROM tasks").fetchone()
    new.execute("COMMIT")
    for suffix in ("", "-wal"):
        Path(f"{work}{suffix}").unlink(missing_ok=True)
    text = f"{counted(count, 'task')} could be read."
    if gone := max(int(known), last or 0) - count:
        text += f" {gone:,} could not, and must be submitted again."
    return text + f" The outcomes of {again:,} could not, so those run again." * bool(again)
