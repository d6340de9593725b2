"""Opens the file: creates it if it is new, and refuses it, before any write, if it is not ours."""

import sqlite3
import threading
import time
from contextlib import suppress
from pathlib import Path

from regnexe_core.errors import SessionError
from regnexe_core.journal.records import FORMAT, check_format

APPLICATION_ID = int.from_bytes(b"RGNX")
BUSY_SECONDS = 30
_SCHEMA = (
    """CREATE TABLE sessions (
        id INTEGER PRIMARY KEY, app_id BLOB NOT NULL, user_id BLOB NOT NULL, session_id BLOB NOT NULL,
        length INTEGER NOT NULL, updated_at REAL NOT NULL, active INTEGER NOT NULL,
        UNIQUE (app_id, user_id, session_id))""",
    "CREATE INDEX latest ON sessions (updated_at)",
    "CREATE INDEX latest_of_user ON sessions (app_id, user_id, updated_at)",
    "CREATE INDEX at_work ON sessions (updated_at) WHERE active",
    """CREATE TABLE records (
        session INTEGER NOT NULL, position INTEGER NOT NULL, record TEXT NOT NULL, PRIMARY KEY (session, position))""",
    """CREATE TABLE claims (
        app_id BLOB, user_id BLOB, session_id BLOB, step BLOB, token TEXT NOT NULL,
        PRIMARY KEY (app_id, user_id, session_id, step)) WITHOUT ROWID""",
    f"PRAGMA application_id = {APPLICATION_ID}",
    f"PRAGMA user_version = {FORMAT}",
)
# Closing a file drops all of the process's locks on it, so no thread may connect while another is creating it.
_creating = threading.Lock()


def connect(path: Path) -> sqlite3.Connection:
    path.parent.mkdir(parents=True, exist_ok=True)
    with _creating, suppress(FileExistsError):
        path.touch(0o600, exist_ok=False)
    db = sqlite3.connect(path, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        is_new = _is_new(db, path)
        _use_wal(db)
        db.execute("PRAGMA fullfsync = ON")  # A plain fsync on macOS stops at the drive's cache.
        if is_new:
            _create_tables(db, path)
    except BaseException:
        db.close()
        raise
    return db


def is_busy(error: BaseException) -> bool:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF == sqlite3.SQLITE_BUSY


def _is_new(db: sqlite3.Connection, path: Path) -> bool:
    application, version, tables = db.execute(
        "SELECT *, (SELECT count(*) FROM sqlite_master) FROM pragma_application_id, pragma_user_version"
    ).fetchone()
    if application == APPLICATION_ID:
        check_format(version, f"The store {path}")
        return False
    if application or version or tables or path.stat().st_size == 1:  # SQLite takes a file of one byte for empty.
        raise SessionError(f"{path} is not a Regnexe store, and was left as it is. Give the store a file of its own.")
    return True


def _use_wal(db: sqlite3.Connection) -> None:
    """SQLite does not wait for a lock here, as it does elsewhere."""
    give_up = time.monotonic() + BUSY_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL").fetchall()
            return
        except sqlite3.OperationalError as error:
            if not is_busy(error) or time.monotonic() > give_up:
                raise
            time.sleep(0.01)


def _create_tables(db: sqlite3.Connection, path: Path) -> None:
    with db:
        db.execute("BEGIN IMMEDIATE")
        if _is_new(db, path):
            for statement in _SCHEMA:
                db.execute(statement)
