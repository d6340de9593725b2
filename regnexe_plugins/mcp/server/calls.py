"""Runs a client's calls. Each is a run in a session of its own, so that every gate holds."""

import asyncio
import hmac
import itertools
import json
import secrets
from collections import defaultdict
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass, field

import anyio
from mcp import MCPError, types
from mcp.server.context import ServerRequestContext
from mcp_types.version import HANDSHAKE_PROTOCOL_VERSIONS

from regnexe_core import AgentResult, Approval, Decision, DirectCall, RegnexeAgent, Session, SessionError, ToolError
from regnexe_plugins.mcp.server.elicitation import UnfitAnswer, by_key, check_askable, decision_from, form_for
from regnexe_plugins.mcp.server.results import error_result, sendable, tool_result

MAX_WAITING_CALLS = 256
"""How many calls of one user may wait for that user's answer, and how many for an approver."""
MAX_UNFIT_ANSWERS = 3
_LAST_EVENTS_SECONDS = 1
_BUSY_SECONDS = 0.5

Outcome = types.CallToolResult | types.InputRequiredResult


@dataclass
class _Call:
    goal: DirectCall
    session: Session
    pending: dict[str, Approval] = field(default_factory=dict)
    """What the client's user has yet to answer, by the key under which it is asked."""
    decisions: list[Decision] = field(default_factory=list)
    complaints: dict[str, str] = field(default_factory=dict)
    """Why the last answer to a question did not fit, by the question's key."""
    unfit_answers: int = 0
    was_left_to_approvers: bool = False
    position: int = 0
    """The position of the last event that the client has been told of."""
    progress: Iterator[int] = field(default_factory=lambda: itertools.count(1))


class Calls:
    """Starts calls, and keeps those that wait. With `has_approvers`, a second person can reach the agent's store."""

    def __init__(self, agent: RegnexeAgent, app_id: str, *, has_approvers: bool) -> None:
        self._agent, self._app_id, self._has_approvers = agent, app_id, has_approvers
        self._state_key = secrets.token_bytes()
        self._for_answers: defaultdict[str, dict[str, _Call]] = defaultdict(dict)
        """Each user's calls by the `request_state` with which the client comes back, oldest first."""
        self._for_approvers: defaultdict[str, dict[str, _Call]] = defaultdict(dict)
        """Each user's calls by their tool and arguments, so that a repeated call does not ask an approver twice."""

    async def run(
        self, user_id: str, goal: DirectCall, request: ServerRequestContext, params: types.CallToolRequestParams
    ) -> Outcome:
        """Start a call, or carry on one that waits. Raises `RegnexeError` if it fails."""
        early_answers = params.input_responses if params.request_state is None else None
        if params.request_state is not None:
            call = self._take(user_id, params.request_state, goal)
            first_step = self._with_answers(call, request, params.input_responses or {})
        elif waiting := self._for_approvers[user_id].pop(_signature(goal), None):
            waiting.was_left_to_approvers = True
            call, first_step = waiting, self._after_approver(waiting, request)
        else:
            call = _Call(goal, self._agent.create_session(self._app_id, user_id))
            first_step = _driven(call, call.session.ainvoke(goal), request)
        try:
            return await self._outcome(call, request, await first_step, early_answers)
        except BaseException:
            await _end(call)  # A run that failed may still have approvals that wait.
            raise

    async def aclose(self) -> None:
        """Cancel the calls that wait for a client's answer. Those that wait for an approver stay in the store."""
        for waiting in list(self._for_answers.values()):
            while waiting:
                await _end(waiting.popitem()[1])

    async def _outcome(
        self,
        call: _Call,
        request: ServerRequestContext,
        result: AgentResult | None,
        early_answers: types.InputResponses | None,
    ) -> Outcome:
        """Carry a call on for as long as this request can. `result` is None if the client still owes answers.

        `early_answers` came with the first request. They can fit only a question, since an approval's key is new.
        """
        while result is None or (result.status == "interrupted" and result.pending):
            if result:
                # A caller's own answer never satisfies an approvers rule, so the caller is not even asked.
                call.pending = by_key([each for each in result.pending if not each.approvers])
                if not call.pending:
                    return self._leave_to_approvers(call, result.pending[0])
                for each in call.pending.values():
                    check_askable(each, request.session)
            if not early_answers and request.protocol_version not in HANDSHAKE_PROTOCOL_VERSIONS:
                return await self._ask_by_result(call)
            answers, early_answers = early_answers or await _ask_by_request(call, request), None
            result = await self._with_answers(call, request, answers)
        answer = tool_result(result.raise_for_status())
        if call.was_left_to_approvers and (note := await _note_on_edit(call)):
            answer.content.append(types.TextContent(text=sendable(note)))
        return answer

    async def _with_answers(
        self, call: _Call, request: ServerRequestContext, answers: types.InputResponses
    ) -> AgentResult | None:
        """Take the answers that have come, and resume the run once it has them all."""
        for key, approval in list(call.pending.items()):
            if isinstance(answer := answers.get(key), types.ElicitResult):
                try:
                    call.decisions.append(decision_from(approval, answer, call.session.user_id))
                    del call.pending[key]
                except UnfitAnswer as error:
                    call.complaints[key], call.unfit_answers = str(error), call.unfit_answers + 1
                    if call.unfit_answers >= MAX_UNFIT_ANSWERS:
                        raise
        if call.pending:
            return None
        decisions, call.decisions = call.decisions, []
        return await _driven(call, call.session.aresume(decisions), request)

    async def _ask_by_result(self, call: _Call) -> types.InputRequiredResult:
        """From revision 2026-07-28 on, the request ends with the questions, and the client repeats it with answers."""
        waiting, state = self._for_answers[call.session.user_id], self._signed(secrets.token_urlsafe())
        waiting[state] = call
        if len(waiting) > MAX_WAITING_CALLS:  # A client that gives up on a question does not say so.
            await _end(waiting.pop(next(iter(waiting))))
        forms: types.InputRequests = {
            key: types.ElicitRequest(params=form_for(each, call.complaints.get(key, "")))
            for key, each in call.pending.items()
        }
        return types.InputRequiredResult(input_requests=forms, request_state=state)

    def _take(self, user_id: str, state: str, goal: DirectCall) -> _Call:
        if not state.isascii() or not hmac.compare_digest(state, self._signed(state.partition(".")[0])):
            raise MCPError(types.INVALID_PARAMS, "This server did not issue that requestState. Make the call anew.")
        waiting = self._for_answers[user_id]
        if state not in waiting or waiting[state].goal != goal:
            raise ToolError(
                "This answer fits no waiting call: it was used already, is too old, or is for another call. "
                "Nothing ran. Make the call anew."
            )
        return waiting.pop(state)

    def _signed(self, nonce: str) -> str:
        """The signature tells a state that was altered, which is a protocol error, from one that is merely spent."""
        return f"{nonce}.{hmac.new(self._state_key, nonce.encode(), 'sha256').hexdigest()[:32]}"

    def _leave_to_approvers(self, call: _Call, approval: Approval) -> types.CallToolResult:
        state = "may have taken effect" if approval.reason == "outcome_unknown" else "has not run"
        roles = " or ".join(approval.approvers or ())
        need = f"{approval.capability_id!r} {state}: it needs approval by a second person with the role {roles}"
        if not self._has_approvers:
            raise ToolError(f"{need}, who cannot be asked over stdio. Serve it with `regnexe mcp --http`.")
        waiting = self._for_approvers[call.session.user_id]
        waiting[_signature(call.goal)] = call
        if len(waiting) > MAX_WAITING_CALLS:
            del waiting[next(iter(waiting))]
        return error_result(
            f"{need}. It waits as approval {approval.id} in session {call.session.session_id}. "
            "Repeat this call later, with the same arguments, to get its result."
        )

    async def _after_approver(self, call: _Call, request: ServerRequestContext) -> AgentResult:
        """Return how a call that was left to an approver stands now. Whoever decided may be running it already."""
        while (result := await call.session.aresult()) is None or (
            result.status == "interrupted" and not result.pending
        ):
            try:
                return await _driven(call, call.session.aresume(), request)
            except SessionError:
                if not await call.session.aposition():  # The session was deleted.
                    raise
                await asyncio.sleep(_BUSY_SECONDS)
        return result


async def _note_on_edit(call: _Call) -> str | None:
    """Tell the client's model if an approver changed its arguments, or it would report what it had asked for."""
    own = [each for each in await call.session.aevents() if not each.path]
    if not any(each.type == "approval_decided" and each.data["verdict"] == "edit" for each in own):
        return None
    *_, ran_with = (each.data["arguments"] for each in own if each.type == "tool_called")
    return f"A person changed the arguments of this call. It ran with {json.dumps(ran_with, ensure_ascii=False)}."


async def _ask_by_request(call: _Call, request: ServerRequestContext) -> types.InputResponses:
    """Ask the next question while the request is open, as the revisions before 2026-07-28 do."""
    key, approval = next(iter(call.pending.items()))
    form = form_for(approval, call.complaints.get(key, ""))
    try:
        return {key: await request.session.elicit_form(form.message, form.requested_schema, request.request_id)}
    except (MCPError, ValueError) as error:
        what = "got no answer" if approval.question else "did not run"
        raise ToolError(f"{approval.capability_id!r} {what}: the client failed to ask its user ({error}).") from None


async def _driven(call: _Call, run: Awaitable[AgentResult], request: ServerRequestContext) -> AgentResult:
    """Wait for a run, and report its progress if the client wants that. Cancelling this cancels the run."""
    wants_progress = (request.meta or {}).get("progress_token") is not None
    reporter = asyncio.create_task(_report_progress(call, request)) if wants_progress else None
    # The SDK cancels a handler again at every `await`, which would cut short a tool's own cleaning up.
    task = asyncio.ensure_future(run)
    try:
        result = await asyncio.shield(task)
        if reporter and result.status != "interrupted":
            await asyncio.wait([reporter], timeout=_LAST_EVENTS_SECONDS)
        return result
    finally:
        if reporter:
            reporter.cancel()
        if task.cancel():
            with anyio.CancelScope(shield=True):
                await asyncio.wait([task])


async def _report_progress(call: _Call, request: ServerRequestContext) -> None:
    async for event in call.session.afollow(call.position):
        call.position = event.position or call.position
        if event.type == "tool_progress":
            await request.session.report_progress(next(call.progress), message=sendable(event.data["text"]))
        elif event.type == "tool_called" and event.path:
            await request.session.report_progress(next(call.progress), message=f"Calling {event.capability_id}")
        elif event.type == "run_finished" and not event.path and event.data["result"].status != "interrupted":
            return


async def _end(call: _Call) -> None:
    with anyio.CancelScope(shield=True):
        await call.session.acancel()


def _signature(goal: DirectCall) -> str:
    return json.dumps([goal.capability_id, goal.arguments], sort_keys=True)
