"""Asks the person at the terminal to decide the calls that wait."""

import json
from collections.abc import Callable
from functools import partial

from regnexe_core import AgentResult, Approval, Decision, Session, ToolError
from regnexe_core.cli import output
from regnexe_core.cli.chat.keyboard import ask, discard_typed_ahead
from regnexe_core.cli.chat.preview import preview, visible
from regnexe_core.cli.chat.screen import new_console

Work = Callable[[], AgentResult]


def settle(session: Session, result: AgentResult, watch: Callable[[Work], AgentResult]) -> AgentResult:
    """Ask and resume until nothing waits. Ctrl-D leaves the rest waiting; Ctrl-C cancels the run, and is raised."""
    while result.pending:
        try:
            decision = _decide(result.pending[0], others=len(result.pending) - 1)
        except EOFError:
            break
        except KeyboardInterrupt:
            session.cancel()
            raise
        output.note("")
        try:
            result = watch(partial(session.resume, [decision]))
        except ToolError as error:  # The edited arguments do not fit, so the call still waits.
            output.problem(str(error))
    return result


def _decide(approval: Approval, others: int) -> Decision:
    console = new_console()
    for line in preview(approval, others, console.width):
        console.print(line, soft_wrap=True)
    discard_typed_ahead()
    verb = "Run it again?" if approval.reason == "outcome_unknown" else "Run it?"
    while True:
        match ask(f"{verb} [y]es, [n]o, [e]dit, [r]espond: ").strip().lower():
            case "y" | "yes":
                return approval.approve()
            case "n" | "no":
                return approval.reject(ask("Tell the model why (optional): ").strip())
            case "r" | "respond":
                if text := ask("The result to give the model (empty to go back): ").strip():
                    return approval.respond(text)
            case "e" | "edit":
                if decision := _edit(approval):
                    return decision
            case _:
                output.note("Type y, n, e or r, then Enter. Ctrl-C cancels the run; Ctrl-D leaves it waiting.")


def _edit(approval: Approval) -> Decision | None:
    output.note("Enter runs it as edited. Empty it to go back.")
    command = approval.arguments.get("command")
    if isinstance(command, str) and visible(command) == command:
        command = ask("command: ", command)
        return approval.edit(approval.arguments | {"command": command}) if command.strip() else None
    text = visible(json.dumps(approval.arguments, ensure_ascii=False))
    while (text := ask("arguments: ", text)).strip():
        try:
            return approval.edit(json.loads(text))
        except (ValueError, RecursionError, ToolError) as error:
            output.problem(f"That is not a JSON object: {error}")
    return None
