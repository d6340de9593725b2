"""Lists sessions, waiting approvals, decisions and usage. An `app_id` of None means any app."""

from collections.abc import AsyncIterator, Callable
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, datetime

from regnexe_core.errors import UnreadableJournal
from regnexe_core.journal.index import AuditEntry, UsageTotal, WaitingApproval
from regnexe_core.journal.journal import Journal
from regnexe_core.journal.state import SessionState
from regnexe_core.journal.store import SessionInfo, SessionKey, Store

Where = Callable[[str, tuple[str, ...] | None], bool]
"""Selects by the id of a capability and by the approver roles that were recorded with the approval or decision."""


async def _folded(store: Store, infos: list[SessionInfo]) -> AsyncIterator[tuple[SessionInfo, SessionState]]:
    for info in infos:
        journal = Journal(store, info.key)
        with suppress(UnreadableJournal):
            await journal.refresh()
            yield info, journal.state


def _selects(user_id: str | None, where: Where | None, owner: str, capability_id: str, record: object) -> bool:
    if where is None:
        return user_id in (None, owner)
    return user_id == owner or where(capability_id, getattr(record, "approvers", None))


async def list_sessions(
    store: Store, app_id: str | None, user_id: str | None = None, *, limit: int | None = None, active: bool = False
) -> list[SessionInfo]:
    """Return sessions as `Store.sessions` does, each with its title, status, waiting approvals and usage."""
    infos = await store.sessions(app_id, user_id, limit=limit, active=active)
    known = {
        info.key: replace(
            info,
            title=state.roots[0].goal.record.task[:200],
            status=state.roots[-1].status or "running",
            waiting=len(state.roots[-1].goal.waiting),
        )
        async for info, state in _folded(store, infos)
        if state.roots
    }
    return [known.get(info.key) or replace(info, status="unreadable") for info in infos]


async def waiting_approvals(
    store: Store, app_id: str | None, *, user_id: str | None = None, where: Where | None = None
) -> list[WaitingApproval]:
    """Return the approvals and questions that wait, oldest first."""
    return [
        WaitingApproval(
            info.key,
            id,
            call.capability_id,
            call.arguments,
            call.approval.reason,
            call.run.path,
            state.root.goal.record.task,
            call.approval.at,
            getattr(call.approval, "approvers", None),
        )
        async for info, state in _folded(store, await store.sessions(app_id))
        if state.root
        for id, call in state.root.goal.waiting.items()
        if call.approval and _selects(user_id, where, info.user_id, call.capability_id, call.approval)
    ]


async def decisions(
    store: Store,
    app_id: str | None,
    *,
    user_id: str | None = None,
    where: Where | None = None,
    since: float | None = None,
    limit: int | None = 100,
) -> list[AuditEntry]:
    """Return decisions, latest first."""
    found = [
        AuditEntry(
            *info.key,
            id,
            call.capability_id,
            call.request.arguments,
            each.arguments,
            call.approval.reason,
            each.verdict,
            each.text,
            getattr(each, "by", None),
            getattr(each, "note", ""),
            each.at,
            getattr(each, "approvers", None),
        )
        async for info, state in _folded(store, await store.sessions(app_id))
        for id, each in state.decisions.items()
        if (call := state.approvals[id]).approval and each.at >= (since or 0)
        if _selects(user_id, where, info.user_id, call.capability_id, each)
    ]
    return sorted(found, key=lambda each: -each.at)[:limit]


async def prune_decisions(store: Store, app_id: str | None, before: float) -> int:
    """Remove the decisions from before this time whose sessions have been deleted, and return their number."""
    return 0


async def usage_totals(
    store: Store, app_id: str | None, *, user_id: str | None = None, since: float | None = None
) -> list[UsageTotal]:
    """Return what each user used on each day, from the day of `since` on."""
    return [
        UsageTotal(info.user_id, datetime.fromtimestamp(root.goal.record.at, UTC).date(), root.usage)
        async for info, state in _folded(store, await store.sessions(app_id, user_id))
        for root in state.roots
        if root.goal.record.at >= (since or 0)
    ]


async def sessions_at_rest(store: Store, app_id: str | None, before: float) -> list[SessionKey]:
    """Return the sessions that were last written before this time, and neither run nor wait."""
    infos = await list_sessions(store, app_id)
    return [each.key for each in infos if each.updated_at < before and not (each.active or each.waiting)]


async def sessions_in_doubt(store: Store, app_id: str | None) -> list[SessionKey]:
    """Return the unfinished sessions in which a call with side effects has started and has no outcome."""
    return [
        info.key
        async for info, state in _folded(store, await store.sessions(app_id, active=True))
        if state.root and any(call.in_doubt for call in state.root.effects)
    ]


async def delete_session(store: Store, key: SessionKey) -> bool:
    """Delete a session and return whether there was one. The caller holds its lease."""
    return await store.delete(key)
