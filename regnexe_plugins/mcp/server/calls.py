"""A client's calls. Each is a run in a session of its own, so that every gate holds."""

import asyncio
import itertools
import secrets
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

import anyio
from mcp import types
from mcp.server.context import ServerRequestContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from regnexe_core import AgentResult, Approval, DirectCall, Event, RegnexeAgent, Session, ToolError
from regnexe_plugins.mcp.server.approvals import ask, check_askable, decisions_from, question_about
from regnexe_plugins.mcp.server.streams import sendable

MAX_WAITING_CALLS = 256

Outcome = types.CallToolResult | types.InputRequiredResult


class Progress:
    """A listener that passes each session's progress on to the request that drives it."""

    def __init__(self) -> None:
        self._requests: dict[str, tuple[ServerRequestContext, Iterator[int]]] = {}

    @contextmanager
    def following(self, session: Session, request: ServerRequestContext) -> Iterator[None]:
        self._requests[session.session_id] = request, itertools.count(1)
        try:
            yield
        finally:
            del self._requests[session.session_id]

    async def report(self, event: Event) -> None:
        if event.type == "tool_progress":
            message = event.data["text"]
        elif event.type == "tool_called" and event.path:
            message = f"Calling {event.capability_id}"
        else:
            return
        if event.session_id in self._requests:
            request, count = self._requests[event.session_id]
            await request.session.report_progress(next(count), message=sendable(message))


@dataclass
class _Call:
    goal: DirectCall
    session: Session
    pending: list[Approval] = field(default_factory=list)


class Calls:
    def __init__(self, agent: RegnexeAgent, progress: Progress) -> None:
        self._agent, self._progress = agent, progress
        self._waiting: dict[str, _Call] = {}
        """By the `request_state` with which the client comes back, oldest first."""

    async def run(
        self, goal: DirectCall, request: ServerRequestContext, params: types.CallToolRequestParams
    ) -> Outcome:
        """Start a call, or carry on the one that `params` has answers for. A failure is a `RegnexeError`."""
        state = params.request_state
        call = _Call(goal, self._agent.create_session()) if state is None else self._take(state, goal)
        try:
            with self._progress.following(call.session, request):
                result = await self._drive(call, request, params.input_responses or {})
        except BaseException:
            await self._end(call)
            raise
        if result.pending and result.status == "interrupted":
            call.pending = result.pending
            return await self._set_aside(call)
        if result.status != "completed":  # A run that failed may still have approvals that wait.
            await self._end(call)
        return types.CallToolResult(content=[types.TextContent(text=sendable(result.raise_for_status().final_text))])

    async def _drive(self, call: _Call, request: ServerRequestContext, answers: types.InputResponses) -> AgentResult:
        if call.pending:
            result = await _cancelled_once(call.session.aresume(decisions_from(call.pending, answers)))
        else:
            result = await _cancelled_once(call.session.ainvoke(call.goal))
        while result.pending and result.status == "interrupted":
            check_askable(result.pending, request.session)
            if request.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
                break
            decisions = [await ask(each, request.session, request.request_id) for each in result.pending]
            result = await _cancelled_once(call.session.aresume(decisions))
        return result

    async def _set_aside(self, call: _Call) -> types.InputRequiredResult:
        state = secrets.token_urlsafe()
        self._waiting[state] = call
        if len(self._waiting) > MAX_WAITING_CALLS:  # A client that gives up on a question does not say so.
            await self._end(self._waiting.pop(next(iter(self._waiting))))
        questions: types.InputRequests = {
            each.id: types.ElicitRequest(params=question_about(each)) for each in call.pending
        }
        return types.InputRequiredResult(input_requests=questions, request_state=state)

    def _take(self, state: str, goal: DirectCall) -> _Call:
        if state not in self._waiting or self._waiting[state].goal != goal:
            raise ToolError(
                "This answer fits no waiting call: it was used already, is too old, or is for another call. "
                "Nothing ran. Make the call anew."
            )
        return self._waiting.pop(state)

    async def _end(self, call: _Call) -> None:
        with anyio.CancelScope(shield=True):
            await call.session.acancel()

    async def aclose(self) -> None:
        while self._waiting:
            await self._end(self._waiting.popitem()[1])


async def _cancelled_once(run: Awaitable[AgentResult]) -> AgentResult:
    # The SDK cancels a handler again at every `await`, which would cut short a tool's own cleaning up.
    task = asyncio.ensure_future(run)
    try:
        return await asyncio.shield(task)
    finally:
        if task.cancel():
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task])
