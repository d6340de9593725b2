"""An index in memory. The memory store has one, and a store without an index gets one for each list."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import date

from regnexe_core.journal.index import ApprovalRow, IndexUpdate, UsageTotal
from regnexe_core.journal.store import SessionInfo, SessionKey, SessionStatus
from regnexe_core.models.messages import Usage

_NOTHING = Usage(cost=0.0)


@dataclass(slots=True)
class _Session:
    length: int = 0
    updated_at: float = 0
    active: bool = False
    stale: bool = False
    title: str = ""
    status: SessionStatus | None = None
    doubts: int = 0
    waiting: dict[str, ApprovalRow] = field(default_factory=dict)
    decisions: dict[ApprovalRow, None] = field(default_factory=dict)
    usage: dict[date, Usage] = field(default_factory=dict)


class MemoryIndex:
    """Implements `Index`, and may be used from any thread."""

    def __init__(self) -> None:
        self._sessions: dict[SessionKey, _Session] = {}
        self._outliving: dict[ApprovalRow, SessionKey] = {}
        """The decisions whose sessions have been deleted."""
        self._lock = threading.Lock()

    def note_append(self, key: SessionKey, length: int, at: float, active: bool, update: IndexUpdate | None) -> None:
        """Note that a session now has `length` records. Without an update it becomes stale."""
        with self._lock:
            session = self._sessions.get(key) or self._sessions.setdefault(key, _Session())
            session.length, session.updated_at, session.active = length, at, active
            if update:
                self._apply(session, update)
            else:
                session.stale = True

    def remove(self, key: SessionKey) -> None:
        """Forget a session, except for the decisions that outlive it."""
        with self._lock:
            if session := self._sessions.pop(key, None):
                self._outliving.update({row: key for row in session.decisions if row.outlives_session})

    def add_outliving(self, key: SessionKey, decision: ApprovalRow) -> None:
        """Add a decision of a session that was deleted, unless that session has been restored."""
        with self._lock:
            if key not in self._sessions or decision not in self._sessions[key].decisions:
                self._outliving[decision] = key

    def sessions(self, app_id: str | None, user_id: str | None, limit: int | None, active: bool) -> list[SessionInfo]:
        """Return sessions as `Store.sessions` does."""
        with self._lock:
            found = [(key, each) for key, each in self._of(app_id, user_id) if each.active or not active]
            found.sort(key=lambda pair: -pair[1].updated_at)
            return [_info(key, each) for key, each in found[:limit]]

    async def stale(self, app_id: str | None, user_id: str | None) -> list[SessionKey]:
        """Return the sessions that were appended to without an update."""
        with self._lock:
            return [key for key, each in self._of(app_id, user_id) if each.stale]

    async def rebuild(self, key: SessionKey, length: int | None, update: IndexUpdate) -> bool:
        """Replace what is known of a session, if it has this length."""
        with self._lock:
            old = self._sessions.get(key)
            if old is None or length not in (None, old.length):
                return False
            self._sessions[key] = _Session(old.length, old.updated_at, old.active, decisions=old.decisions)
            self._apply(self._sessions[key], update)
            return True

    async def topics(self, app_id: str | None, *, decided: bool) -> list[str]:
        """Return the different topics among the decisions, or among the waiting approvals."""
        return list({row.topic for row in self._rows(app_id, None, decided)})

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
        rows = [
            row
            for row in self._rows(app_id, user_id, decided)
            if (topics is None or row.topic in topics) and (since is None or row.at >= since)
        ]
        return [row.entry for row in sorted(rows, key=lambda row: -row.at)[:limit]]

    async def prune_decisions(self, app_id: str | None, before: float) -> int:
        """Remove the old decisions of deleted sessions, and return their number."""
        with self._lock:
            old = [row for row, key in self._outliving.items() if row.at < before and _matches(key, app_id, None)]
            for row in old:
                del self._outliving[row]
            return len(old)

    async def usage(self, app_id: str | None, user_id: str | None, since: date | None) -> list[UsageTotal]:
        """Return what each user used on each day."""
        totals: dict[tuple[str, date], Usage] = {}
        with self._lock:
            for key, session in self._of(app_id, user_id):
                for day, usage in session.usage.items():
                    if since is None or day >= since:
                        totals[key.user_id, day] = totals.get((key.user_id, day), _NOTHING) + usage
        return [UsageTotal(user, day, usage) for (user, day), usage in totals.items()]

    async def at_rest(self, app_id: str | None, before: float) -> list[SessionKey]:
        """Return the old sessions that are not active and have nothing waiting."""
        with self._lock:
            sessions = self._of(app_id, None)
            return [key for key, each in sessions if each.updated_at < before and not (each.active or each.waiting)]

    async def in_doubt(self, app_id: str | None) -> list[SessionKey]:
        """Return the active sessions with a call that may have had an effect."""
        with self._lock:
            return [key for key, each in self._of(app_id, None) if each.active and each.doubts > 0]

    def _apply(self, session: _Session, update: IndexUpdate) -> None:
        if update.resets:
            session.waiting, session.doubts = {}, 0
        if update.title is not None:
            session.title = update.title
        session.status = update.status or session.status
        session.doubts += update.doubts
        for row in update.approvals:
            if row.decided:
                session.waiting.pop(row.id, None)
                session.decisions[row] = None
                self._outliving.pop(row, None)  # Its session has been restored.
            else:
                session.waiting[row.id] = row
        for day, usage in update.usage.items():
            session.usage[day] = session.usage.get(day, _NOTHING) + usage

    def _of(self, app_id: str | None, user_id: str | None) -> Iterator[tuple[SessionKey, _Session]]:
        return ((key, session) for key, session in self._sessions.items() if _matches(key, app_id, user_id))

    def _rows(self, app_id: str | None, user_id: str | None, decided: bool) -> list[ApprovalRow]:
        with self._lock:
            sessions = [session for _, session in self._of(app_id, user_id)]
            if not decided:
                return [row for session in sessions for row in session.waiting.values()]
            outliving = [row for row, key in self._outliving.items() if _matches(key, app_id, user_id)]
            return outliving + [row for session in sessions for row in session.decisions]


def _matches(key: SessionKey, app_id: str | None, user_id: str | None) -> bool:
    return app_id in (None, key.app_id) and user_id in (None, key.user_id)


def _info(key: SessionKey, session: _Session) -> SessionInfo:
    status, usage = None if session.stale else session.status, sum(session.usage.values(), _NOTHING)
    return SessionInfo(*key, session.updated_at, session.active, session.title, status, len(session.waiting), usage)
