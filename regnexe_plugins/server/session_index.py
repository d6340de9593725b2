"""A user's sessions: which exist, and what lists show of them."""

import time
from dataclasses import dataclass
from typing import Annotated, TypeVar

from fastapi import Depends, HTTPException, Request

from regnexe_core import Approval, Session
from regnexe_core.extend import SessionInfo
from regnexe_plugins.server.access import User
from regnexe_plugins.server.runs import Runs
from regnexe_plugins.server.schemas import Result, SessionApproval, SessionDetail, SessionSummary
from regnexe_plugins.server.streams import is_end

REMEMBERED = 10_000
"""The most that is kept of one user's empty sessions, and of their summaries."""
TITLE_LENGTH = 200
Value = TypeVar("Value")


@dataclass(frozen=True)
class Digest:
    summary: SessionSummary
    pending: list[Approval]


class Directory:
    def __init__(self, runs: Runs, user_id: str) -> None:
        self._runs, self._user_id = runs, user_id
        # A session has no journal before its first run, so until then only this process knows of it.
        self._empty: dict[str, float] = {}
        # An inbox is polled, and would otherwise read every journal each time.
        self._digests: dict[str, Digest] = {}

    def create(self, session_id: str | None) -> Session:
        session = self._runs.session(self._user_id, session_id)
        _remember(self._empty, session.session_id, time.time())
        return session

    async def find(self, session_id: str) -> Session:
        session = self._runs.session(self._user_id, session_id)
        if await session.aposition():
            self._empty.pop(session_id, None)
        elif session_id not in self._empty:
            raise HTTPException(404, f"There is no session {session_id!r}.")
        return session

    async def delete(self, session: Session) -> None:
        await session.adelete()
        self._empty.pop(session.session_id, None)
        self._digests.pop(session.session_id, None)

    async def summaries(self, limit: int) -> list[SessionSummary]:
        listed = {info.session_id: (await self._digest(info)).summary for info in await self._stored(limit)}
        for session_id, created_at in list(self._empty.items())[::-1][:limit]:
            if await self._runs.session(self._user_id, session_id).aposition():
                self._empty.pop(session_id, None)
            else:
                listed[session_id] = SessionSummary(session_id, created_at, "", "new")
        return sorted(listed.values(), key=lambda each: -each.updated_at)[:limit]

    async def approvals(self) -> list[SessionApproval]:
        return [
            SessionApproval(**vars(approval), session_id=info.session_id)
            for info in await self._stored(None)
            for approval in (await self._digest(info)).pending
        ]

    async def _stored(self, limit: int | None) -> list[SessionInfo]:
        return await self._runs.agent.asessions(self._runs.app_id, self._user_id, limit)

    async def _digest(self, info: SessionInfo) -> Digest:
        known = self._digests.get(info.session_id)
        if known and known.summary.updated_at == info.updated_at and not info.active:
            return known
        detail = await detail_of(self._runs.session(self._user_id, info.session_id))
        title = detail.events[0].data["task"][:TITLE_LENGTH] if detail.events else ""
        digest = Digest(SessionSummary(info.session_id, info.updated_at, title, detail.status), detail.pending)
        if not info.active:
            _remember(self._digests, info.session_id, digest)
        return digest


async def detail_of(session: Session) -> SessionDetail:
    """All is told from one reading of the events, so that the status fits the last of them."""
    events = await session.aevents()
    if events and not is_end(events[-1]):
        return SessionDetail(session.session_id, "running", None, await session.apending(), events)
    result = Result.of(events[-1].data["result"]) if events else None
    if result is None:
        return SessionDetail(session.session_id, "new", None, [], events)
    return SessionDetail(session.session_id, result.status, result, result.pending, events)


def _remember(table: dict[str, Value], key: str, value: Value) -> None:
    table[key] = value
    if len(table) > REMEMBERED:
        del table[next(iter(table))]


async def user_directory(request: Request, user_id: User) -> Directory:
    directories: dict[str, Directory] = request.app.state.directories
    directory = directories.pop(user_id) if user_id in directories else Directory(request.app.state.runs, user_id)
    _remember(directories, user_id, directory)  # Last again, so that it is the longest idle user who is forgotten.
    return directory


UserDirectory = Annotated[Directory, Depends(user_directory)]
