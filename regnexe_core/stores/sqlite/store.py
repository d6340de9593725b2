"""The SQLite store's operations. Each is a job for the database thread."""

import os
import time
from collections.abc import Mapping, Sequence
from functools import lru_cache
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Self

from regnexe_core.errors import RegnexeError, SessionError
from regnexe_core.journal.index import Index, IndexUpdate
from regnexe_core.journal.store import Claim, SessionInfo, SessionKey
from regnexe_core.stores.sqlite.claims import Claims
from regnexe_core.stores.sqlite.index import SQLiteIndex, apply_update, remove_from_index
from regnexe_core.stores.sqlite.process_locks import HOLDERS
from regnexe_core.stores.sqlite.schema import KEY, blobs
from regnexe_core.stores.sqlite.thread import DatabaseThread

LAG_SECONDS = 1
"""While a session runs, its `updated_at` may be this much older than its last write."""
# One query finds all that an append needs: whether the claim has its row, and the session, if there is one. The last
# column is the session's time if it is active and no other session has been written since, or else NULL.
_FIND_FOR_APPEND = """
    SELECT
        EXISTS (SELECT 1 FROM claims WHERE (app_id, user_id, session_id, step, token) = (?1, ?2, ?3, ?4, ?5)),
        id, coalesce(length, 0), coalesce(indexed, 0),
        CASE WHEN active AND updated_at = (SELECT max(updated_at) FROM sessions) THEN updated_at END
    FROM (SELECT 1) LEFT JOIN sessions ON (app_id, user_id, session_id) = (?1, ?2, ?3)"""


class SQLiteStore:
    """Implements `Store`, `Indexing` and `StoresFiles` in one file, which it opens on first use."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._thread = DatabaseThread(Path(os.path.expanduser(path)).absolute())
        self._claims = Claims(self._thread)
        self._index = SQLiteIndex(self._thread)

    @classmethod
    def from_url(cls, url: str) -> Self:
        """Make a store from "sqlite:///PATH". Raises `RegnexeError` if the URL does not name a file."""
        scheme, _, path = url.partition(":///")
        if url.lower().endswith(":memory:"):
            raise RegnexeError(f"The store {url!r} would keep nothing on disk. Use 'memory', or name a file.")
        if scheme.lower() != "sqlite" or not os.path.basename(path) or "?" in path or "\0" in path:
            raise RegnexeError(
                f"The store {url!r} must name a file, without options. "
                "Write sqlite:///relative.db (three slashes) or sqlite:////absolute.db (four)."
            )
        return cls(path)

    async def read(self, key: SessionKey, start: int = 0) -> list[str]:
        """Return the records from position `start` on."""
        return await self._thread.do("read", lambda db: _read(db, key, start))

    async def read_from_snapshot(self, key: SessionKey) -> tuple[str | None, list[str]]:
        """Return the session's snapshot, if it has one, and the records after it."""

        def work(db: Connection) -> tuple[str | None, list[str]]:
            query = f"SELECT position, CAST(snapshot AS BLOB) FROM sessions JOIN snapshots ON session = id WHERE {KEY}"
            with db:
                db.execute("BEGIN")
                position, snapshot = db.execute(query, blobs(*key)).fetchone() or (0, None)
                return None if snapshot is None else snapshot.decode(errors="replace"), _read(db, key, position)

        return await self._thread.do("read", work, alone=HOLDERS.count() == 0)

    async def append(
        self,
        key: SessionKey,
        position: int,
        records: Sequence[str],
        *,
        claim: Claim | None = None,
        durable: bool = True,
        active: bool = False,
        index: IndexUpdate | None = None,
    ) -> bool:
        """Add the records if the journal has exactly `position` records, and return whether it had."""
        step, token = (claim.step, claim.token) if claim else ("", "")
        place = _place_of(key, step)

        def work(db: Connection) -> bool | None:
            has_claim, *row = db.execute(_FIND_FOR_APPEND, (*place, token)).fetchone()
            if claim and not (has_claim and HOLDERS.is_alive(self._thread.path, token)):
                return None
            return _append(db, place[:3], row, position, records, active, index)

        alone = claim is not None and HOLDERS.count() == 1
        appended = await self._thread.do("durable write" if durable else "write", work, key, alone=alone)
        if appended is None:
            raise SessionError(f"The lease on session {key.session_id!r} was lost.")
        return appended

    async def wait(self, key: SessionKey, length: int) -> None:
        """Return when the journal has more than `length` records."""
        await self._thread.do("watch", lambda db: _find(db, blobs(*key))[1] > length, key)

    async def claim(self, key: SessionKey, step: str = "") -> Claim | None:
        """Claim one step or the whole session, or return None if a rival claim is held."""
        return await self._claims.take(key, step)

    async def release(self, claim: Claim, *, expendable: bool = False) -> None:
        """End a claim."""
        self._claims.release(claim)

    async def sessions(
        self, app_id: str | None = None, user_id: str | None = None, *, limit: int | None = None, active: bool = False
    ) -> list[SessionInfo]:
        """Return at most `limit` sessions, the most recently written first."""
        return await self._index.sessions(app_id, user_id, limit, active)

    def session_index(self) -> Index:
        """Return the store's index."""
        return self._index

    async def delete(self, key: SessionKey) -> bool:
        """Remove a session and the files that only it uses, and return whether there was one."""
        return await self._thread.do("durable write", lambda db: _delete(db, blobs(*key)))

    async def save_files(self, key: SessionKey, files: Mapping[str, bytes]) -> None:
        """Keep these bytes, given by their digest, for a session."""

        def work(db: Connection) -> None:
            db.executemany("INSERT OR IGNORE INTO files VALUES (?, ?)", files.items())
            uses = [(*blobs(*key), digest, time.time()) for digest in files]
            db.executemany("INSERT OR REPLACE INTO session_files VALUES (?, ?, ?, ?, ?)", uses)

        await self._thread.do("write", work)

    async def load_file(self, key: SessionKey, digest: str) -> bytes | None:
        """Return the bytes of a file that was saved for this session, or None."""
        query = f"SELECT data FROM session_files JOIN files USING (digest) WHERE {KEY} AND digest = ?"
        rows = await self._thread.select(query, *blobs(*key), digest)
        return rows[0][0] if rows else None

    async def aclose(self) -> None:
        """Close the file. The next operation opens it again."""
        await self._thread.aclose()


@lru_cache(maxsize=16)
def _place_of(key: SessionKey, step: str) -> tuple[bytes, ...]:
    return blobs(*key, step)


def _read(db: Connection, key: SessionKey, start: int) -> list[str]:
    # A record is read as bytes, so that one that is not valid text harms only its own session.
    query = f"""
        SELECT CAST(record AS BLOB) FROM sessions JOIN records ON session = id
        WHERE {KEY} AND position >= ? ORDER BY position"""
    return [record.decode(errors="replace") for (record,) in db.execute(query, (*blobs(*key), start))]


def _find(db: Connection, key: tuple[bytes, ...]) -> tuple[int, int]:
    """Return a session's row id and its length. Both are 0 if there is no such session."""
    return db.execute(f"SELECT id, length FROM sessions WHERE {KEY}", key).fetchone() or (0, 0)


def _append(
    db: Connection,
    key: tuple[bytes, ...],
    row: list[Any],
    position: int,
    records: Sequence[str],
    active: bool,
    index: IndexUpdate | None,
) -> bool:
    session, length, indexed, leads_since = row
    if length != position or not records:
        return bool(length == position)
    new_length = length + len(records)
    now = time.time()
    change = (new_length, new_length if index and indexed == length else -1, now, active)
    if not session:
        columns = "app_id, user_id, session_id, length, indexed, updated_at, active"
        session = (
            db.execute(f"INSERT INTO sessions ({columns}) VALUES (?, ?, ?, ?, ?, ?, ?)", key + change).lastrowid or 0
        )
    elif active and leads_since and 0 <= now - leads_since < LAG_SECONDS:
        # Setting the time would rewrite four SQL indexes, and would not change the order of any list.
        db.execute("UPDATE sessions SET length = ?, indexed = ? WHERE id = ?", (*change[:2], session))
    else:
        query = "UPDATE sessions SET length = ?, indexed = ?, updated_at = ?, active = ? WHERE id = ?"
        db.execute(query, (*change, session))
    db.executemany("INSERT INTO records VALUES (?, ?, ?)", [(session, *each) for each in enumerate(records, length)])
    if index:
        apply_update(db, session, key, index)
        if index.snapshot:
            db.execute("INSERT OR REPLACE INTO snapshots VALUES (?, ?, ?)", (session, position, index.snapshot))
    return True


def _delete(db: Connection, key: tuple[bytes, ...]) -> bool:
    digests = db.execute(f"SELECT digest FROM session_files WHERE {KEY}", key).fetchall()
    db.execute(f"DELETE FROM session_files WHERE {KEY}", key)
    is_used = "EXISTS (SELECT 1 FROM session_files WHERE digest = files.digest)"
    db.executemany(f"DELETE FROM files WHERE digest = ? AND NOT {is_used}", digests)
    if session := _find(db, key)[0]:
        db.execute("DELETE FROM sessions WHERE id = ?", (session,))
        db.execute("DELETE FROM records WHERE session = ?", (session,))
        remove_from_index(db, session, key)
    return bool(session)
