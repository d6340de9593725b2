"""Sessions, their runs, their events and their approvals."""

from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, HTTPException, Path, Query
from fastapi.responses import StreamingResponse

from regnexe_core import Event, Session
from regnexe_plugins.server import schemas
from regnexe_plugins.server.access import User
from regnexe_plugins.server.routes.marketplace import Limit, public_capability
from regnexe_plugins.server.runs import Run, ServerRuns
from regnexe_plugins.server.session_index import UserDirectory, detail_of
from regnexe_plugins.server.wire import Json, json_text

router = APIRouter(prefix="/api", tags=["sessions"])
PathId = Annotated[schemas.SessionId, Path()]
WAITED: dict[int | str, dict[str, Any]] = {200: {"model": schemas.Result, "description": "The result, with `wait`"}}


class EventStream(StreamingResponse):
    media_type = "text/event-stream"


async def own_session(directory: UserDirectory, session_id: PathId) -> Session:
    return await directory.find(session_id)


OwnSession = Annotated[Session, Depends(own_session)]


@router.get("/me", response_model=schemas.Me)
async def read_user(user_id: User) -> Json:
    return Json(schemas.Me(user_id))


@router.post("/sessions", status_code=201, response_model=schemas.Created)
async def create_session(directory: UserDirectory, body: schemas.NewSession | None = None) -> Json:
    return Json(schemas.Created(directory.create(body.session_id if body else None).session_id), 201)


@router.get("/sessions", response_model=list[schemas.SessionSummary])
async def list_sessions(directory: UserDirectory, limit: Limit = 100) -> Json:
    """The user's sessions, latest first."""
    return Json(await directory.summaries(limit))


@router.get("/sessions/{session_id}", response_model=schemas.SessionDetail)
async def read_session(session: OwnSession) -> Json:
    return Json(await detail_of(session))


@router.delete("/sessions/{session_id}", status_code=204)
async def delete_session(directory: UserDirectory, session: OwnSession) -> None:
    """409 while it is running."""
    await directory.delete(session)


@router.post("/sessions/{session_id}/runs", status_code=202, response_model=schemas.Started, responses=WAITED)
async def start_run(runs: ServerRuns, user_id: User, session_id: PathId, body: schemas.NewRun) -> Json:
    """The run goes on without this connection. It creates the session, if the user has none of this id."""
    if body.capability_id is not None:
        await runs.agent.aconnect()
        public_capability(runs.agent.marketplace, body.capability_id)
    return await _answer(await runs.start(runs.session(user_id, session_id), body.aim()), body.wait)


@router.get("/sessions/{session_id}/events", response_class=EventStream, status_code=200)
async def follow_events(
    runs: ServerRuns,
    session: OwnSession,
    after: Annotated[int, Query(ge=0)] = 0,
    last_event_id: Annotated[int, Header(ge=0)] = 0,
) -> EventStream:
    """Server-sent events past a position, until the session rests. The `id` of a recorded one is its position."""
    # A browser reconnects to the same URL, with the header added.
    events = runs.follow(session, last_event_id or after)
    return EventStream(_frames(events), headers={"Cache-Control": "no-store", "X-Accel-Buffering": "no"})


@router.post("/sessions/{session_id}/resume", status_code=202, response_model=schemas.Started)
async def resume_run(runs: ServerRuns, session: OwnSession, body: schemas.Resumption | None = None) -> Json:
    """Carry on after an error, a limit or a crash."""
    return await _answer(await runs.resume(session), wait=bool(body and body.wait))


@router.post("/sessions/{session_id}/cancel", response_model=schemas.Cancelled)
async def cancel_run(session: OwnSession) -> Json:
    return Json(schemas.Cancelled(await session.acancel()))


@router.get("/approvals", response_model=list[schemas.SessionApproval])
async def list_approvals(directory: UserDirectory) -> Json:
    """The calls that wait for this user, in all their sessions."""
    return Json(await directory.approvals())


@router.post("/sessions/{session_id}/decisions", status_code=202, response_model=schemas.Started, responses=WAITED)
async def decide_approvals(runs: ServerRuns, session: OwnSession, body: schemas.Decisions) -> Json:
    """All are recorded or none. Repeating a decision is harmless, and contradicting one is 409."""
    asked = [event.data["approval"] for event in await session.aevents() if event.type == "approval_requested"]
    approvals = {approval.id: approval for approval in asked}
    for each in body.decisions:
        if each.id not in approvals:
            raise HTTPException(404, f"This session has no approval {each.id!r:.80}.")
    decisions = [(each.id, each.on(approvals[each.id])) for each in body.decisions]
    return await _answer(await runs.decide(session, decisions), body.wait)


async def _answer(run: Run, wait: bool) -> Json:
    if wait:
        return Json(schemas.Result.of(await run.result()))
    return Json(schemas.Started(run.session.session_id, run.after), 202)


async def _frames(events: AsyncGenerator[Event | None]) -> AsyncIterator[str]:
    async with aclosing(events):
        async for event in events:
            if event is None:
                yield ": keep-alive\n\n"
            else:
                id_line = "" if event.position is None else f"id: {event.position}\n"
                yield f"{id_line}data: {json_text(event)}\n\n"
