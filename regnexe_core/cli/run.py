"""`regnexe run GOAL`"""

import json
from dataclasses import asdict
from typing import Annotated, Any

import typer

from regnexe_core import AgentResult, ConsoleEventListener
from regnexe_core.cli import output
from regnexe_core.cli.options import Options

_EXIT_STATUS = {"completed": 0, "interrupted": 3}


def run(
    options: Options,
    goal: Annotated[str, typer.Argument(metavar="GOAL", help="What the agent should do, in quotes.")],
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Do not show the calls as they happen.")] = False,
) -> None:
    """Give the agent a goal and print its answer."""
    if not goal.strip():
        raise typer.BadParameter("it is empty. Say what the agent should do.", param_hint="GOAL")
    builder = options.builder()
    if not quiet:
        builder.with_event_listener(ConsoleEventListener())
    with builder.build() as agent:
        result = agent.invoke(goal, session_id=options.session)
        report(result, as_json=options.json)
    raise typer.Exit(_EXIT_STATUS.get(result.status, 1))


def report(result: AgentResult, *, as_json: bool) -> None:
    if as_json:
        output.json_result(_to_json(result))
    elif result.final_text:
        output.result(result.final_text)
    elif result.status == "completed":
        output.note("The model's answer is empty.")
    if result.status == "interrupted":
        waiting = ", ".join(approval.capability_id for approval in result.pending)
        output.note(f"The run waits for approval of {waiting} in session {result.session_id}.")
        for approval in result.pending:
            doubt = " It started before and may have taken effect." if approval.reason == "outcome_unknown" else ""
            output.note(f"  {approval.capability_id} {json.dumps(approval.arguments, ensure_ascii=False)}{doubt}")
    elif result.status != "completed":
        output.problem(str(result.error or f"the run ended as {result.status!r}"))


def _to_json(result: AgentResult) -> dict[str, Any]:
    return {
        "status": result.status,
        "final_text": result.final_text,
        "error": str(result.error) if result.error else None,
        "pending": [
            {"id": each.id, "capability_id": each.capability_id, "arguments": each.arguments, "reason": each.reason}
            for each in result.pending
        ],
        "usage": asdict(result.usage),
        "session_id": result.session_id,
    }
