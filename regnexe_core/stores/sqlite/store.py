"""The store's operations, each as a piece of SQL for the worker."""

import asyncio
import os
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from sqlite3 import Connection
from typing import Any, Self

from regnexe_core.errors import RegnexeError, SessionError
from regnexe_core.journal.store import Claim, SessionInfo, SessionKey
from regnexe_core.stores.sqlite.process_locks import HOLDERS, new_token
from regnexe_core.stores.sqlite.thread import Job, Worker

_KEY = "app_id = ? AND user_id = ? AND session_id = ?"


class SQLiteStore:
    """Touches the disk only when it is first used."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._worker = Worker(Path(os.path.expanduser(path)).absolute())

    @classmethod
    def from_url(cls, url: str) -> Self:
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
        query = f"SELECT record FROM sessions JOIN records ON session = id WHERE {_KEY} AND position >= ?"
        return [record for (record,) in await self._select(f"{query} ORDER BY position", *_blobs(*key), start)]

    async def append(
        self,
        key: SessionKey,
        position: int,
        records: Sequence[str],
        *,
        claim: Claim | None = None,
        durable: bool = True,
        active: bool = False,
    ) -> bool:
        def work(db: Connection) -> bool | None:
            return None if claim and not self._holds(db, claim) else _append(db, key, position, records, active)

        appended = await self._do(Job("durable write" if durable else "write", work))
        if appended is None:
            raise SessionError(f"The lease on session {key.session_id!r} was lost.")
        return bool(appended)

    def _holds(self, db: Connection, claim: Claim) -> bool:
        query = f"SELECT 1 FROM claims WHERE {_KEY} AND step = ? AND token = ?"
        found = db.execute(query, (*_blobs(*claim.key, claim.step), claim.token)).fetchone()
        return bool(found) and HOLDERS.is_alive(self._worker.path, claim.token)

    async def wait(self, key: SessionKey, length: int) -> None:
        await self._do(Job("watch", lambda db: _find(db, key)[1] > length))

    async def claim(self, key: SessionKey, step: str = "") -> Claim | None:
        claim = Claim(key, step, new_token())
        job = Job("write", lambda db: self._take(db, claim))
        try:
            return claim if await self._do(job) else None
        except BaseException:
            job.future.add_done_callback(lambda _: HOLDERS.drop(claim.token))
            raise

    def _take(self, db: Connection, claim: Claim) -> bool:
        key, step = _blobs(*claim.key), _blobs(claim.step) * 2
        rivals = f"FROM claims WHERE {_KEY} AND (? = x'' OR step IN (?, x''))"
        tokens = db.execute(f"SELECT token {rivals}", key + step).fetchall()
        if any(HOLDERS.is_alive(self._worker.path, token) for (token,) in tokens):
            HOLDERS.drop(claim.token)  # An attempt that was rolled back may have taken it.
            return False
        if tokens:
            db.execute(f"DELETE {rivals}", key + step)
        db.execute("INSERT INTO claims VALUES (?, ?, ?, ?, ?)", (*key, step[0], claim.token))
        HOLDERS.hold(self._worker.path, claim.token)
        return True

    async def release(self, claim: Claim, *, expendable: bool = False) -> None:
        HOLDERS.drop(claim.token)  # This ends the claim. A row that stays is cleared by the next to claim.
        values = (*_blobs(*claim.key), claim.token)
        job = Job("write", lambda db: db.execute(f"DELETE FROM claims WHERE {_KEY} AND token = ?", values).rowcount)
        job.start()  # So that it cannot be cancelled.
        with suppress(SessionError):
            await self._do(job)

    async def sessions(
        self, app_id: str | None = None, user_id: str | None = None, *, limit: int | None = None, active: bool = False
    ) -> list[SessionInfo]:
        given = {name: value for name, value in {"app_id": app_id, "user_id": user_id}.items() if value is not None}
        where = " AND ".join([*(f"{name} = ?" for name in given), "active" if active else "1"])
        query = f"SELECT app_id, user_id, session_id, updated_at, active FROM sessions WHERE {where} "
        query += "ORDER BY 4 DESC LIMIT ?"
        values = (*_blobs(*given.values()), -1 if limit is None else limit)

        def work(db: Connection) -> list[SessionInfo]:
            rows = db.execute(query, values).fetchall()
            return [SessionInfo(_text(app), _text(user), _text(id), at, bool(busy)) for app, user, id, at, busy in rows]

        return list(await self._do(Job("read", work)))

    async def delete(self, key: SessionKey) -> bool:
        def work(db: Connection) -> int:
            session, _ = _find(db, key)
            _delete_files(db, key)
            db.execute("DELETE FROM records WHERE session = ?", (session,))
            return db.execute("DELETE FROM sessions WHERE id = ?", (session,)).rowcount

        return bool(await self._do(Job("durable write", work)))

    async def save_files(self, key: SessionKey, files: Mapping[str, bytes]) -> None:
        def work(db: Connection) -> None:
            db.executemany("INSERT OR IGNORE INTO files VALUES (?, ?)", files.items())
            uses = [(*_blobs(*key), digest, time.time()) for digest in files]
            db.executemany("INSERT OR REPLACE INTO session_files VALUES (?, ?, ?, ?, ?)", uses)

        await self._do(Job("write", work))

    async def load_file(self, key: SessionKey, digest: str) -> bytes | None:
        query = f"SELECT data FROM session_files JOIN files USING (digest) WHERE {_KEY} AND digest = ?"
        rows = await self._select(query, *_blobs(*key), digest)
        return rows[0][0] if rows else None

    async def aclose(self) -> None:
        await self._do(Job("close"))

    async def _select(self, query: str, *values: object) -> Any:
        return await self._do(Job("read", lambda db: db.execute(query, values).fetchall()))

    async def _do(self, job: Job) -> Any:
        return await asyncio.wrap_future(self._worker.submit(job))


def _find(db: Connection, key: SessionKey) -> tuple[int | None, int]:
    """A session's row id and its number of records."""
    return db.execute(f"SELECT id, length FROM sessions WHERE {_KEY}", _blobs(*key)).fetchone() or (None, 0)


def _append(db: Connection, key: SessionKey, position: int, records: Sequence[str], active: bool) -> bool:
    session, length = _find(db, key)
    if length != position or not records:
        return length == position
    change = (length + len(records), time.time(), active)
    if session is None:
        session = db.execute("INSERT INTO sessions VALUES (NULL, ?, ?, ?, ?, ?, ?)", (*_blobs(*key), *change)).lastrowid
    else:
        db.execute("UPDATE sessions SET length = ?, updated_at = ?, active = ? WHERE id = ?", (*change, session))
    db.executemany("INSERT INTO records VALUES (?, ?, ?)", [(session, *each) for each in enumerate(records, length)])
    return True


def _delete_files(db: Connection, key: SessionKey) -> None:
    """Remove the files of a session that no other session uses."""
    digests = db.execute(f"SELECT digest FROM session_files WHERE {_KEY}", _blobs(*key)).fetchall()
    db.execute(f"DELETE FROM session_files WHERE {_KEY}", _blobs(*key))
    is_used = "EXISTS (SELECT 1 FROM session_files WHERE digest = files.digest)"
    db.executemany(f"DELETE FROM files WHERE digest = ? AND NOT {is_used}", digests)


def _blobs(*texts: str) -> tuple[bytes, ...]:
    """SQLite's text cannot hold half a surrogate pair, and is unreliable after a NUL."""
    return tuple(text.encode(errors="surrogatepass") for text in texts)


def _text(blob: bytes) -> str:
    return blob.decode(errors="surrogatepass")
