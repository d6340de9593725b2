"""Lists sessions, waiting approvals, decisions and usage from the index. An `app_id` of None means any app.

A store without an index gets the same answers more slowly, by folding its journals.
"""

import asyncio
import json
import logging
import os
from collections.abc import Callable, Sequence

from regnexe_core.journal.index import (
    ApprovalRow,
    AuditEntry,
    Index,
    IndexUpdate,
    UsageTotal,
    WaitingApproval,
    is_indexing,
)
from regnexe_core.journal.index_updates import (
    day_of,
    read_decision,
    read_topic,
    read_waiting,
    reindex,
    update_for_journal,
)
from regnexe_core.journal.memory_index import MemoryIndex
from regnexe_core.journal.records import Roles
from regnexe_core.journal.store import SessionInfo, SessionKey, Store

Where = Callable[[str, Roles | None], bool]
"""Selects by the id of a capability and by the approver roles that were recorded with the approval or decision."""

_AT_ONCE = 32
_ARCHIVE = ""
"""A store without an index keeps the decisions of deleted sessions in journals of this app id, which no app has."""

logger = logging.getLogger("regnexe")


async def list_sessions(
    store: Store, app_id: str | None, user_id: str | None = None, *, limit: int | None = None, active: bool = False
) -> list[SessionInfo]:
    """Return sessions as `Store.sessions` does, each with its title, status, waiting approvals and usage."""
    infos = await store.sessions(app_id, user_id, limit=limit, active=active)
    if limit and any(each.app_id == _ARCHIVE for each in infos):
        infos = await store.sessions(app_id, user_id, active=active)
    infos = [each for each in infos if each.app_id != _ARCHIVE][:limit]
    folded = await _fold_into_index(store, [each for each in infos if each.status is None])
    summaries = {each.key: each for each in folded.sessions(None, None, None, active=False)}
    return [summaries[each.key] if each.status is None else each for each in infos]


async def waiting_approvals(
    store: Store, app_id: str | None, *, user_id: str | None = None, where: Where | None = None
) -> list[WaitingApproval]:
    """Return the approvals and questions that wait, oldest first: those of `user_id`, and those `where` selects."""
    entries = await _entries(store, app_id, user_id, where, decided=False)
    return sorted(map(read_waiting, reversed(entries)), key=lambda each: each.requested_at)


async def decisions(
    store: Store,
    app_id: str | None,
    *,
    user_id: str | None = None,
    where: Where | None = None,
    since: float | None = None,
    limit: int | None = 100,
) -> list[AuditEntry]:
    """Return decisions, latest first: those on the sessions of `user_id`, and those that `where` selects."""
    entries = await _entries(store, app_id, user_id, where, decided=True, since=since, limit=limit)
    return sorted(map(read_decision, entries), key=lambda each: -each.at)[:limit]


async def _entries(
    store: Store,
    app_id: str | None,
    user_id: str | None,
    where: Where | None,
    *,
    decided: bool,
    since: float | None = None,
    limit: int | None = None,
) -> list[str]:
    index, entries = await _index_of(store, app_id, None if where else user_id), []
    if where is None or user_id is not None:
        entries += await index.approvals(app_id, decided=decided, user_id=user_id, since=since, limit=limit)
    if where and (topics := [each for each in await index.topics(app_id, decided=decided) if where(*read_topic(each))]):
        entries += await index.approvals(app_id, decided=decided, topics=topics, since=since, limit=limit)
    return list(dict.fromkeys(entries))


async def usage_totals(
    store: Store, app_id: str | None, *, user_id: str | None = None, since: float | None = None
) -> list[UsageTotal]:
    """Return what each user used on each day, from the day of `since` on, by day and then by user."""
    index = await _index_of(store, app_id, user_id)
    totals = await index.usage(app_id, user_id, day_of(since) if since and since > 0 else None)
    return sorted(totals, key=lambda each: (each.day, each.user_id))


async def sessions_at_rest(store: Store, app_id: str | None, before: float) -> list[SessionKey]:
    """Return the sessions that were last written before this time, and neither run nor wait."""
    return await (await _index_of(store, app_id)).at_rest(app_id, before)


async def sessions_in_doubt(store: Store, app_id: str | None) -> list[SessionKey]:
    """Return the unfinished sessions in which a call with side effects has started and has no outcome."""
    return await (await _index_of(store, app_id, active=True)).in_doubt(app_id)


async def delete_session(store: Store, key: SessionKey) -> bool:
    """Delete a session, but not its decisions under an approvers rule. Return whether there was one.

    The caller holds its lease.
    """
    if is_indexing(store):
        if key in await store.session_index().stale(key.app_id, key.user_id):
            await reindex(store, key)
    elif rows := [row for row in (await _update_of(store, key)).approvals if row.outlives_session]:
        await _archive(store, key.app_id, rows)
    return await store.delete(key)


async def prune_decisions(store: Store, app_id: str | None, before: float) -> int:
    """Remove the decisions from before this time whose sessions have been deleted, and return their number."""
    if is_indexing(store):
        return await store.session_index().prune_decisions(app_id, before)
    pruned = set()
    for key, rows in await _archived(store, app_id):
        if old := {row for row in rows if row.at < before}:
            await _archive(store, key.user_id, [row for row in rows if row not in old])
            await store.delete(key)
            pruned |= old
    return len(pruned)


async def _index_of(store: Store, app_id: str | None, user_id: str | None = None, *, active: bool = False) -> Index:
    """Return an index that is up to date for at least these sessions."""
    if is_indexing(store):
        await _update_all(store, await store.session_index().stale(app_id, user_id))
        return store.session_index()
    infos = [each for each in await store.sessions(app_id, user_id, active=active) if each.app_id != _ARCHIVE]
    index = await _fold_into_index(store, infos)
    for _, rows in await _archived(store, app_id):
        for row in rows:
            entry = read_decision(row.entry)
            index.add_outliving(SessionKey(entry.app_id, entry.user_id, entry.session_id), row)
    return index


async def _fold_into_index(store: Store, infos: Sequence[SessionInfo]) -> MemoryIndex:
    index = MemoryIndex()
    for info, update in zip(infos, await _update_all(store, [each.key for each in infos]), strict=True):
        index.note_append(info.key, 0, info.updated_at, info.active, update)
    return index


async def _update_all(store: Store, keys: Sequence[SessionKey]) -> list[IndexUpdate]:
    if len(keys) >= 1000 and is_indexing(store):
        logger.warning("Indexing %d sessions that an earlier release wrote. This happens only once.", len(keys))
    updates: list[IndexUpdate] = []
    for start in range(0, len(keys), _AT_ONCE):
        updates += await asyncio.gather(*(_update_of(store, key) for key in keys[start : start + _AT_ONCE]))
    return updates


async def _update_of(store: Store, key: SessionKey) -> IndexUpdate:
    """Fold a session's journal. If the store has an index, what was found is also written there."""
    if is_indexing(store):
        return await reindex(store, key)
    return update_for_journal(key, await store.read(key))


async def _archive(store: Store, app_id: str, rows: Sequence[ApprovalRow]) -> None:
    if rows:
        await store.append(SessionKey(_ARCHIVE, app_id, os.urandom(16).hex()), 0, list(map(json.dumps, rows)))


async def _archived(store: Store, app_id: str | None) -> list[tuple[SessionKey, list[ApprovalRow]]]:
    keys = [each.key for each in await store.sessions(_ARCHIVE, app_id) if each.app_id == _ARCHIVE]
    return [(key, [ApprovalRow(*json.loads(text)) for text in await store.read(key)]) for key in keys]
