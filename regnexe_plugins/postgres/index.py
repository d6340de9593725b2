"""Reads the index in PostgreSQL. The functions in functions.py write it."""

import json
from collections.abc import Sequence
from datetime import date
from typing import Any

from regnexe_core.extend import ApprovalRow, IndexUpdate, SessionInfo, SessionKey, Usage, UsageTotal
from regnexe_plugins.postgres.background import Background
from regnexe_plugins.postgres.schema import digest_of, to_bytes, to_text

_WAITING = "FROM regnexe.approvals WHERE digest = sessions.digest AND NOT decided"
_TOTALS = """
    coalesce(sum(input_tokens), 0)::bigint AS input, coalesce(sum(output_tokens), 0)::bigint AS output,
    coalesce(sum(cached_tokens), 0)::bigint AS cached,
    CASE WHEN count(cost) = count(*) THEN coalesce(sum(cost), 0) END"""
_TOPIC_HASH = "hashtextextended(topic, 0)"


def update_as_json(update: IndexUpdate) -> str:
    """Return an update, without its snapshot, as `regnexe.apply_update` takes it. What does not change is left out."""
    changes = {
        "status": update.status,
        "resets": update.resets,
        "doubts": update.doubts,
        "approvals": [dict(zip(ApprovalRow._fields, row, strict=True)) for row in update.approvals],
        "usage": [{"day": day.isoformat(), **vars(usage)} for day, usage in update.usage.items()],
    }
    title = {} if update.title is None else {"title": to_bytes(update.title).hex()}
    return json.dumps({name: value for name, value in changes.items() if value} | title)


class PostgresIndex:
    """Implements `Index`."""

    def __init__(self, background: Background) -> None:
        self._query = background.query

    async def sessions(
        self, app_id: str | None, user_id: str | None, limit: int | None, active: bool
    ) -> list[SessionInfo]:
        """Return sessions as `Store.sessions` does."""
        where, values = _owner(app_id, user_id)
        query = f"""
            SELECT app_id, user_id, session_id, date_part('epoch', updated_at), active, title,
                CASE WHEN NOT stale THEN status END, (SELECT count(*) {_WAITING}), totals.*
            FROM (
                SELECT * FROM regnexe.sessions WHERE {where} {"AND active" if active else ""}
                ORDER BY updated_at DESC LIMIT %s
            ) AS sessions, LATERAL (SELECT {_TOTALS} FROM regnexe.usage WHERE session = sessions.id) AS totals
            ORDER BY updated_at DESC"""
        return list(map(_info, await self._query(query, [*values, limit])))

    async def stale(self, app_id: str | None, user_id: str | None) -> list[SessionKey]:
        """Return the sessions with records that the index does not reflect."""
        where, values = _owner(app_id, user_id)
        return await self._keys(f"regnexe.sessions WHERE {where} AND stale", values)

    async def rebuild(self, key: SessionKey, length: int | None, update: IndexUpdate) -> bool:
        """Replace what is known of a session, if it has this length."""
        values = [digest_of(key), length, update_as_json(update)]
        ((rebuilt,),) = await self._query("SELECT regnexe.rebuild(%s, %s, %s)", values)
        return bool(rebuilt)

    async def topics(self, app_id: str | None, *, decided: bool) -> list[str]:
        """Return the different topics among the decisions, or among the waiting approvals."""
        where, values = _approvals_of(app_id, None, decided)
        rows = f"SELECT {_TOPIC_HASH}, topic FROM regnexe.approvals WHERE {where}"
        # This jumps from each topic to the next, where DISTINCT would read every row.
        query = f"""
            WITH RECURSIVE found (hash, name) AS (
                ({rows} ORDER BY 1 LIMIT 1) UNION ALL
                SELECT next.* FROM found, LATERAL ({rows} AND {_TOPIC_HASH} > hash ORDER BY 1 LIMIT 1) AS next
            ) SELECT name FROM found"""
        return [topic for (topic,) in await self._query(query, values * 2)]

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
        where, values = _approvals_of(app_id, user_id, decided)
        rows, latest = (
            f"SELECT entry, at FROM regnexe.approvals WHERE {where} AND at >= %s",
            "ORDER BY at DESC LIMIT %s",
        )
        values += [since or 0.0, limit]
        if topics is not None:
            # Each topic's latest rows come straight from an index, however rare the topic is.
            rows = f"""
                SELECT entry, at FROM unnest(%s::text[]) AS wanted, LATERAL (
                    {rows} AND {_TOPIC_HASH} = hashtextextended(wanted, 0) AND topic = wanted {latest}
                ) AS rows"""
            values = [list(topics), *values, limit]
        return [entry for entry, _ in await self._query(f"{rows} {latest}", values)]

    async def prune_decisions(self, app_id: str | None, before: float) -> int:
        """Remove the old decisions of deleted sessions, and return their number."""
        where, values = _approvals_of(app_id, None, decided=True)
        delete = f"DELETE FROM regnexe.approvals WHERE {where} AND orphaned AND at < %s RETURNING 1"
        ((count,),) = await self._query(f"WITH gone AS ({delete}) SELECT count(*) FROM gone", [*values, before])
        return int(count)

    async def usage(self, app_id: str | None, user_id: str | None, since: date | None) -> list[UsageTotal]:
        """Return what each user used on each day."""
        where, values = _owner(app_id, user_id)
        query = f"SELECT user_id, day, {_TOTALS} FROM regnexe.usage WHERE {where} AND day >= %s GROUP BY 1, 2"
        rows = await self._query(query, [*values, since or date.min])
        return [UsageTotal(to_text(user), day, Usage(*amounts)) for user, day, *amounts in rows]

    async def at_rest(self, app_id: str | None, before: float) -> list[SessionKey]:
        """Return the old sessions that neither run nor wait, and those that have old files but never got a record."""
        where, values = _owner(app_id, None)
        tables = f"""
            regnexe.sessions WHERE {where} AND date_part('epoch', updated_at) < %s
                AND NOT active AND NOT EXISTS (SELECT {_WAITING})
            UNION SELECT app_id, user_id, session_id FROM regnexe.session_files
            WHERE {where} AND date_part('epoch', saved_at) < %s
                AND NOT EXISTS (SELECT FROM regnexe.sessions WHERE digest = session_files.digest)"""
        return await self._keys(tables, [*values, before] * 2)

    async def in_doubt(self, app_id: str | None) -> list[SessionKey]:
        """Return the active sessions with a call that may have had an effect."""
        where, values = _owner(app_id, None)
        return await self._keys(f"regnexe.sessions WHERE {where} AND active AND doubts > 0", values)

    async def _keys(self, tables: str, values: Sequence[object]) -> list[SessionKey]:
        return list(map(_key, await self._query(f"SELECT app_id, user_id, session_id FROM {tables}", values)))


def _owner(app_id: str | None, user_id: str | None) -> tuple[str, list[object]]:
    """Return the condition for the ids that are given, and its values."""
    given = {name: text for name, text in {"app_id": app_id, "user_id": user_id}.items() if text is not None}
    return " AND ".join(f"sha256({name}) = sha256(%s)" for name in given) or "true", [*map(to_bytes, given.values())]


def _approvals_of(app_id: str | None, user_id: str | None, decided: bool) -> tuple[str, list[object]]:
    where, values = _owner(app_id, user_id)
    return f"{where} AND {'decided' if decided else 'NOT decided'}", values


def _key(row: tuple[Any, ...]) -> SessionKey:
    return SessionKey(*map(to_text, row[:3]))


def _info(row: tuple[Any, ...]) -> SessionInfo:
    updated_at, active, title, status, waiting, *amounts = row[3:]
    return SessionInfo(*_key(row), updated_at, active, to_text(title), status, waiting, Usage(*amounts))
