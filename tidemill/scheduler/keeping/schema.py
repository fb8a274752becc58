"""The journal's tables, and how values are put into them.

docs/reference/run-directory.md describes them. Users have such files, so a change needs a new
format there, and a migration.
"""

from typing import Any, Final

import msgpack

from tidemill.model.keys import Key

PAGE_BYTES: Final = 4096
TABLES: Final = """
CREATE TABLE notes (name TEXT PRIMARY KEY, value BLOB);
CREATE TABLE functions (id INTEGER PRIMARY KEY, pickled BLOB, is_stateless INTEGER);
CREATE TABLE batches (id INTEGER PRIMARY KEY, function INTEGER, options BLOB);
CREATE TABLE tasks (
    id INTEGER PRIMARY KEY, key UNIQUE, name TEXT, state TEXT, is_listed INTEGER,
    attempts INTEGER, retried INTEGER, batch INTEGER, origin BLOB, inputs BLOB, outputs BLOB,
    command, payload BLOB
);
CREATE INDEX notable_tasks ON tasks (state)
    WHERE state = 'running' OR state = 'failed' OR state = 'cancelled';
CREATE TABLE edges (input INTEGER, task INTEGER, PRIMARY KEY (input, task)) WITHOUT ROWID;
CREATE TABLE outcomes (
    task INTEGER PRIMARY KEY, file TEXT, stamp BLOB, cause, error, outcome BLOB
);
CREATE INDEX files ON outcomes (file) WHERE file IS NOT NULL;
CREATE TABLE attempts (
    task INTEGER, number INTEGER, state TEXT, job TEXT, address TEXT, worker TEXT, host TEXT,
    started REAL, ended REAL, exit_status INTEGER, peak_memory INTEGER, stdout, stderr, error,
    PRIMARY KEY (task, number)
) WITHOUT ROWID;
CREATE INDEX running_attempts ON attempts (state) WHERE state = 'running';
CREATE TABLE kinds (name TEXT PRIMARY KEY, finished INTEGER, seconds REAL, mean REAL);
CREATE TABLE jobs (
    token TEXT PRIMARY KEY, id TEXT, pool TEXT, has_ended INTEGER, core_seconds REAL, record BLOB
);
CREATE TABLE counts (
    name TEXT, state TEXT, is_listed INTEGER, count INTEGER, PRIMARY KEY (name, state, is_listed)
) WITHOUT ROWID;
CREATE TRIGGER take_key BEFORE INSERT ON tasks BEGIN
    UPDATE tasks SET key = NULL, is_listed = 0 WHERE key = new.key AND id != new.id;
END;
CREATE TRIGGER count_new AFTER INSERT ON tasks BEGIN
    INSERT INTO counts VALUES (new.name, new.state, new.is_listed, 1)
        ON CONFLICT (name, state, is_listed) DO UPDATE SET count = count + 1;
END;
CREATE TRIGGER count_changed AFTER UPDATE OF state, is_listed ON tasks BEGIN
    UPDATE counts SET count = count - 1
        WHERE name = old.name AND state = old.state AND is_listed = old.is_listed;
    INSERT INTO counts VALUES (new.name, new.state, new.is_listed, 1)
        ON CONFLICT (name, state, is_listed) DO UPDATE SET count = count + 1;
END;
"""

PUT_NOTE: Final = "REPLACE INTO notes VALUES (?,?)"
ADD_FUNCTION: Final = "INSERT OR IGNORE INTO functions VALUES (?,?,?)"
ADD_BATCH: Final = "INSERT OR IGNORE INTO batches VALUES (?,?,?)"
ADD_TASK: Final = "INSERT INTO tasks VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?)"
ADD_EDGE: Final = "INSERT OR IGNORE INTO edges VALUES (?,?)"
SET_LISTED: Final = "UPDATE tasks SET is_listed = ? WHERE id = ? AND key IS NOT NULL"
SET_CALL: Final = "UPDATE tasks SET batch = ?, payload = ? WHERE id = ?"
SET_STATE: Final = (
    "UPDATE tasks SET state = ?, attempts = max(attempts, ?), retried = ? WHERE id = ?"
)
PUT_OUTCOME: Final = "REPLACE INTO outcomes VALUES (?,?,?,?,?,?)"
PUT_ATTEMPT: Final = "REPLACE INTO attempts VALUES (?,?,?,?,?,?,?,?,?,?,?,?,?,?)"
END_ATTEMPT: Final = (
    "UPDATE attempts SET state = ?, ended = ?, error = ? "
    "WHERE task = ? AND number = ? AND state = 'running'"
)
PUT_KIND: Final = "REPLACE INTO kinds VALUES (?,?,?,?)"
PUT_JOB: Final = "REPLACE INTO jobs VALUES (?,?,?,?,?,?)"
# A commit makes its changes in this order.
CHANGES: Final = (
    *(PUT_NOTE, ADD_FUNCTION, ADD_BATCH, ADD_TASK, ADD_EDGE, SET_LISTED, SET_CALL, SET_STATE),
    *(PUT_OUTCOME, PUT_ATTEMPT, END_ATTEMPT, PUT_KIND, PUT_JOB),
)


def pack(value: object) -> bytes:
    packed: bytes = msgpack.packb(value, unicode_errors="surrogatepass")
    return packed


def unpack(packed: bytes) -> Any:
    return msgpack.unpackb(
        packed, use_list=False, strict_map_key=False, unicode_errors="surrogatepass"
    )


def to_cell(value: Key | None) -> str | bytes | None:
    """Text stays readable. Other keys, and file names that are not UTF-8, are packed."""
    if value is None or (isinstance(value, str) and (value.isascii() or _is_utf8(value))):
        return value
    return pack(value)


def from_cell(cell: str | bytes | None) -> Any:
    return unpack(cell) if isinstance(cell, bytes) else cell


def _is_utf8(text: str) -> bool:
    return text.encode(errors="replace").decode() == text
