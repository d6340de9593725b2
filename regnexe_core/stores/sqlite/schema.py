"""The tables, as the statements that lead from each version of the schema to the next. Never change a released one.

The parts of a session's key are blobs, because SQLite's text cannot hold half a surrogate pair or, reliably, a NUL.
"""

APPLICATION_ID = int.from_bytes(b"RGNX")

_VERSION_1 = (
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
)

_VERSION_2 = (
    "CREATE TABLE files (digest TEXT PRIMARY KEY, data BLOB NOT NULL)",
    # A file is saved before the record that names it, so its session may have no row yet.
    """CREATE TABLE session_files (
        app_id BLOB, user_id BLOB, session_id BLOB, digest TEXT, saved_at REAL NOT NULL,
        PRIMARY KEY (app_id, user_id, session_id, digest)) WITHOUT ROWID""",
    "CREATE INDEX users_of_file ON session_files (digest)",
)

MIGRATIONS = (_VERSION_1, _VERSION_2)
VERSION = len(MIGRATIONS)
