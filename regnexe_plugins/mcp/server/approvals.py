"""Putting an approval to the client's user. Each refusal is a `ToolError`."""

import json
from collections.abc import Mapping, Sequence

from mcp import MCPError, types
from mcp.server.session import ServerSession

from regnexe_core import Approval, Decision, ToolError


def check_askable(approvals: Sequence[Approval], client: ServerSession) -> None:
    for approval in approvals:
        if approval.reason == "outcome_unknown":
            raise ToolError(
                f"{approval.capability_id!r} did not finish in time, and may have taken effect. "
                "Check that before you call it again."
            )
    elicitation = client.client_capabilities.elicitation if client.client_capabilities else None
    # A client that names no mode is from before there were modes, and shows forms.
    if elicitation is None or (elicitation.form is None and elicitation.url is not None):
        raise ToolError(
            f"{approvals[0].capability_id!r} did not run: it needs approval, and this client cannot ask for it. "
            "Use a client that supports elicitation."
        )


def question_about(approval: Approval) -> types.ElicitRequestFormParams:
    inside = f" (inside {' > '.join(approval.path)})" if approval.path else ""
    arguments = json.dumps(approval.arguments, ensure_ascii=False, indent=2)
    return types.ElicitRequestFormParams(
        message=_visible(f"Allow {approval.capability_id}{inside} to run with these arguments?\n{arguments}"),
        requested_schema={"type": "object", "properties": {}},
    )


def _visible(text: str) -> str:
    """With JSON's escapes for characters that could hide or reorder what a person approves."""
    return "".join(each if each.isprintable() or each == "\n" else json.dumps(each)[1:-1] for each in text)


async def ask(approval: Approval, client: ServerSession, request_id: types.RequestId | None) -> Decision:
    """Ask while the call is open, as the revisions before 2026-07-28 do."""
    question = question_about(approval)
    try:
        answer = await client.elicit_form(question.message, question.requested_schema, request_id)
    except (MCPError, ValueError) as error:
        raise ToolError(
            f"{approval.capability_id!r} did not run: the client failed to ask for approval ({error})."
        ) from None
    return _decision(approval, answer)


def decisions_from(approvals: Sequence[Approval], answers: Mapping[str, object]) -> list[Decision]:
    """Read the answers that come with a repeated call, from revision 2026-07-28 on."""
    return [_decision(each, answers.get(each.id)) for each in approvals]


def _decision(approval: Approval, answer: object) -> Decision:
    action = answer.action if isinstance(answer, types.ElicitResult) else None
    if action == "accept":
        return approval.approve()
    outcome = {"decline": "declined", "cancel": "cancelled", None: "not answered"}[action]
    raise ToolError(f"{approval.capability_id!r} did not run: the request for approval was {outcome}.")
