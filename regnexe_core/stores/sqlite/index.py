"""The index in SQLite: how an update is written, and how lists are read."""

import json
from collections.abc import Sequence
from datetime import date
from sqlite3 import Connection
from typing import Any

from regnexe_core.journal.index import IndexUpdate, UsageTotal
from regnexe_core.journal.store import SessionInfo, SessionKey
from regnexe_core.models.messages import Usage
from regnexe_core.stores.sqlite.schema import KEY, blobs, key_of, text_of
from regnexe_core.stores.sqlite.thread import DatabaseThread

_SAME_KEY = "(app_id, user_id, session_id) = (sessions.app_id, sessions.user_id, sessions.session_id)"
_WAITING = f"FROM approvals INDEXED BY approvals_of_session WHERE {_SAME_KEY} AND decided = 0"
_TOTALS = """
    coalesce(sum(input_tokens), 0), coalesce(sum(output_tokens), 0), coalesce(sum(cached_tokens), 0),
    CASE WHEN count(cost) = count(day) THEN total(cost) END"""
_ADD_USAGE = """
    INSERT INTO usage VALUES (?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (session, day) DO UPDATE SET
        input_tokens = input_tokens + excluded.input_tokens, output_tokens = output_tokens + excluded.output_tokens,
        cached_tokens = cached_tokens + excluded.cached_tokens, cost = cost + excluded.cost"""
_ADD_APPROVAL = """
    INSERT INTO approvals VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, 0)
    ON CONFLICT (app_id, user_id, session_id, decided, id, at) DO UPDATE SET orphaned = 0"""
_SUMMARIZE = """
    UPDATE sessions SET title = coalesce(?, title), status = coalesce(?, status),
        doubts = ? + CASE WHEN ? THEN 0 ELSE doubts END
    WHERE id = ?"""


def apply_update(db: Connection, session: int, key: tuple[bytes, ...], update: IndexUpdate) -> None:
    """Write an update, except its snapshot, for the session with this row id and this encoded key."""
    if update.resets or update.doubts or update.status or update.title is not None:
        title = None if update.title is None else blobs(update.title)[0]
        db.execute(_SUMMARIZE, (title, update.status, update.doubts, update.resets, session))
    if update.resets:
        db.execute(f"DELETE FROM approvals WHERE {KEY} AND decided = 0", key)
    for row in update.approvals:
        if row.decided:
            db.execute(f"DELETE FROM approvals WHERE {KEY} AND decided = 0 AND id = ?", (*key, row.id))
        db.execute(_ADD_APPROVAL, (*key, *row))
    for day, usage in update.usage.items():
        amounts = usage.input_tokens, usage.output_tokens, usage.cached_tokens, usage.cost
        db.execute(_ADD_USAGE, (session, day.isoformat(), *key[:2], *amounts))


def remove_from_index(db: Connection, session: int, key: tuple[bytes, ...]) -> None:
    """Remove what the index has of a deleted session, except the decisions that outlive it."""
    db.execute("DELETE FROM usage WHERE session = ?", (session,))
    db.execute("DELETE FROM snapshots WHERE session = ?", (session,))
    db.execute(f"DELETE FROM approvals WHERE {KEY} AND NOT outlives_session", key)
    db.execute(f"UPDATE approvals SET orphaned = 1 WHERE {KEY}", key)


class SQLiteIndex:
    """Implements `Index`. Queries name the SQL index to use, since SQLite has no statistics to choose one by."""

    def __init__(self, thread: DatabaseThread) -> None:
        self._thread = thread

    async def sessions(
        self, app_id: str | None, user_id: str | None, limit: int | None, active: bool
    ) -> list[SessionInfo]:
        """Return sessions as `Store.sessions` does."""
        where, values = _owner(app_id, user_id)
        by = "at_work" if active else _best_index("latest", app_id, user_id) or "latest"
        query = f"""
            SELECT sessions.app_id, sessions.user_id, session_id, updated_at, active, title,
                CASE WHEN indexed = length THEN status END, (SELECT count(*) {_WAITING}), {_TOTALS}
            FROM (
                SELECT * FROM sessions INDEXED BY {by} WHERE {where} {"AND active" if active else ""}
                ORDER BY updated_at DESC LIMIT ?
            ) AS sessions LEFT JOIN usage ON session = sessions.id
            GROUP BY sessions.id ORDER BY updated_at DESC"""
        return list(map(_info, await self._thread.select(query, *values, _limit(limit))))

    async def stale(self, app_id: str | None, user_id: str | None) -> list[SessionKey]:
        """Return the sessions with records that the index does not reflect."""
        where, values = _owner(app_id, user_id)
        return await self._keys(f"sessions INDEXED BY stale WHERE {where} AND indexed != length", *values)

    async def rebuild(self, key: SessionKey, length: int | None, update: IndexUpdate) -> bool:
        """Replace what is known of a session, if it has this length."""

        def work(db: Connection) -> bool:
            query = f"SELECT id FROM sessions WHERE {KEY} AND length = coalesce(?, length)"
            if not (row := db.execute(query, (*blobs(*key), length)).fetchone()):
                return False
            db.execute("UPDATE sessions SET indexed = length, title = x'', status = NULL, doubts = 0 WHERE id = ?", row)
            db.execute("DELETE FROM usage WHERE session = ?", row)
            db.execute(f"DELETE FROM approvals WHERE {KEY} AND decided = 0", blobs(*key))
            apply_update(db, row[0], blobs(*key), update)
            return True

        return await self._thread.do("write", work)

    async def topics(self, app_id: str | None, *, decided: bool) -> list[str]:
        """Return the different topics among the decisions, or among the waiting approvals."""
        if app_id is None:
            rows = await self._thread.select("SELECT DISTINCT topic FROM approvals WHERE decided = ?", decided)
        else:
            # This jumps from each topic to the next, where DISTINCT would read every row.
            query = """
                WITH RECURSIVE found (topic) AS (
                    SELECT '' UNION ALL
                    SELECT (SELECT min(topic) FROM approvals WHERE decided = ? AND app_id = ? AND topic > found.topic)
                    FROM found WHERE topic IS NOT NULL
                ) SELECT topic FROM found WHERE topic > ''"""
            rows = await self._thread.select(query, decided, *blobs(app_id))
        return [topic for (topic,) in rows]

    async def approvals(
        self,
        app_id: str | None,
        *,
        decided: bool,
        user_id: str | None = None,
        topics: Sequence[str] | None = None,
        since: float | None = None,
        limit: int | None = None,
    ) -> list[str]:
        """Return the entries that pass all filters, latest first."""
        where, values = _owner(app_id, user_id)
        by = _best_index("approvals", app_id, user_id) or "approvals_of_app"
        if topics is not None:
            by, where = "approvals_of_topic", f"{where} AND topic IN (SELECT value FROM json_each(?))"
            values.append(json.dumps(list(topics)))
        query = f"""
            SELECT entry FROM approvals INDEXED BY {by} WHERE {where} AND decided = ? AND at >= ?
            ORDER BY at DESC LIMIT ?"""
        rows = await self._thread.select(query, *values, decided, since or 0, _limit(limit))
        return [entry for (entry,) in rows]

    async def prune_decisions(self, app_id: str | None, before: float) -> int:
        """Remove the old decisions of deleted sessions, and return their number."""
        where, values = _owner(app_id, None)
        query = f"DELETE FROM approvals WHERE {where} AND decided = 1 AND orphaned AND at < ?"
        return await self._thread.do("durable write", lambda db: db.execute(query, (*values, before)).rowcount)

    async def usage(self, app_id: str | None, user_id: str | None, since: date | None) -> list[UsageTotal]:
        """Return what each user used on each day."""
        where, values = _owner(app_id, user_id)
        by = _best_index("usage", app_id, user_id) or "usage_of_app"
        query = f"SELECT user_id, day, {_TOTALS} FROM usage INDEXED BY {by} WHERE {where} AND day >= ? GROUP BY 1, 2"
        rows = await self._thread.select(query, *values, (since or date.min).isoformat())
        return [UsageTotal(text_of(user), date.fromisoformat(day), Usage(*amounts)) for user, day, *amounts in rows]

    async def at_rest(self, app_id: str | None, before: float) -> list[SessionKey]:
        """Return the old sessions that neither run nor wait, and those that have old files but never got a record."""
        where, values = _owner(app_id, None)
        tables = f"""
            sessions WHERE {where} AND updated_at < ? AND NOT active AND NOT EXISTS (SELECT 1 {_WAITING})
            UNION SELECT app_id, user_id, session_id FROM session_files WHERE {where} AND saved_at < ?
                AND NOT EXISTS (SELECT 1 FROM sessions WHERE (app_id, user_id, session_id) =
                    (session_files.app_id, session_files.user_id, session_files.session_id))"""
        return await self._keys(tables, *values, before, *values, before)

    async def in_doubt(self, app_id: str | None) -> list[SessionKey]:
        """Return the active sessions with a call that may have had an effect."""
        where, values = _owner(app_id, None)
        return await self._keys(f"sessions INDEXED BY at_work WHERE {where} AND active AND doubts > 0", *values)

    async def _keys(self, tables: str, *values: object) -> list[SessionKey]:
        rows = await self._thread.select(f"SELECT app_id, user_id, session_id FROM {tables}", *values)
        return list(map(key_of, rows))


def _owner(app_id: str | None, user_id: str | None) -> tuple[str, list[object]]:
    """Return the condition for the ids that are given, and its values."""
    given = {name: value for name, value in {"app_id": app_id, "user_id": user_id}.items() if value is not None}
    return " AND ".join(f"{name} = ?" for name in given) or "1", [*blobs(*given.values())]


def _best_index(prefix: str, app_id: str | None, user_id: str | None) -> str | None:
    return None if app_id is None else f"{prefix}_of_app" if user_id is None else f"{prefix}_of_user"


def _limit(limit: int | None) -> int:
    return -1 if limit is None else min(limit, 2**63 - 1)


def _info(row: tuple[Any, ...]) -> SessionInfo:
    updated_at, active, title, status, waiting, *amounts = row[3:]
    return SessionInfo(*key_of(row), updated_at, bool(active), text_of(title), status, waiting, Usage(*amounts))
