"""Starts or carries on a run, reports how it ended, and says what to type next."""

import json
import shlex
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict
from typing import Annotated, Any, NoReturn

import typer

from regnexe_core import AgentResult, Approval, ConsoleEventListener, Decision, RegnexeAgent, RegnexeError, Session
from regnexe_core.agent.settings import load_settings
from regnexe_core.cli import output
from regnexe_core.cli.options import SessionOptions
from regnexe_core.plugins.descriptors import all_ids, plugin_of
from regnexe_core.runtime.events import Listener

Quiet = Annotated[bool, typer.Option("--quiet", "-q", help="Do not show the calls as they happen.")]

WAITING = 3
_EXIT_STATUS = {"completed": 0, "interrupted": WAITING}
_OWN_TOOLS = "regnexe."


def working_agent(options: SessionOptions, quiet: bool, listener: Listener | None = None) -> RegnexeAgent:
    builder = options.builder().with_store(options.store_url())
    settings = load_settings()
    if not (options.model or settings.model) and (options.engine or settings.engine or "local") == "local":
        raise RegnexeError(
            "No model is set, so nothing was changed. Add -m VENDOR:NAME to this command, or set REGNEXE_MODEL."
        )
    if not quiet:
        builder.with_event_listener(ConsoleEventListener())
    if listener:
        builder.with_event_listener(listener)
    return builder.build()


def carry_on(options: SessionOptions, found: Session, decisions: Sequence[Decision], quiet: bool) -> NoReturn:
    with working_agent(options, quiet) as agent:
        session = agent.create_session(found.app_id, found.user_id, found.session_id)
        require_capabilities(options, agent, session)
        drive(options, session, lambda: session.resume(decisions))


def require_capabilities(options: SessionOptions, agent: RegnexeAgent, session: Session) -> None:
    if missing := _missing_capabilities(agent, session):
        raise RegnexeError(
            f"The run uses {', '.join(missing)}, which no loaded plugin provides, so nothing was changed. "
            "Add the -p options that the run began with to this command, or end the run:\n"
            f"  {options.command('sessions cancel', session, session.session_id)}"
        )


def _missing_capabilities(agent: RegnexeAgent, session: Session) -> list[str]:
    """Without them the run would go on, and record for good that its tools are unknown."""
    if (result := session.result()) and result.status in ("completed", "cancelled"):
        return []
    used: dict[str | None, str] = {}
    for event in session.events():
        if event.type == "run_started" and not event.path:
            used.clear()
        elif event.type in ("tool_called", "approval_requested") and event.capability_id:
            used[event.step_id] = event.capability_id
        elif event.type == "tool_result" and event.data["is_error"]:  # The model may have made the name up.
            used.pop(event.step_id, None)
    agent.connect()
    loaded = {id for plugin in set(map(plugin_of, agent.marketplace.capabilities())) for id in all_ids(plugin)}
    return sorted(id for id in set(used.values()) - loaded if not id.startswith(_OWN_TOOLS))


def drive(options: SessionOptions, session: Session, work: Callable[[], AgentResult]) -> NoReturn:
    output.note(f"session: {output.line(session.session_id)}")  # First, so that it is known after a crash.
    try:
        result = work()
        if result.pending and output.attended():
            from regnexe_core.cli.chat.asking import settle

            result = settle(session, result, lambda resume: resume())
    except KeyboardInterrupt:
        action = f"run GOAL --session {shlex.quote(session.session_id)}"
        output.note(f"Cancelled. To go on: {options.command(action, session)}")
        raise
    except RegnexeError as error:
        if output.debugging():
            raise
        output.problem(str(error))
        with suppress(RegnexeError):  # The store may be what failed.
            advise(options, session)
        raise typer.Exit(1) from None
    report(result, as_json=options.json)
    if result.status not in ("completed", "cancelled"):
        advise(options, session)
    raise typer.Exit(_EXIT_STATUS.get(result.status, 1))


def report(result: AgentResult, *, as_json: bool) -> None:
    if as_json:
        output.json_result(_to_json(result))
    elif result.final_text:
        output.result(result.final_text)
    elif result.status == "completed":
        output.note("The model's answer is empty.")
    if result.status not in _EXIT_STATUS:
        output.problem(
            result.error or "The run was cancelled, and nothing more of it runs. Give the session a new goal."
        )


def advise(options: SessionOptions, session: Session) -> None:
    """Say how to carry on the session's run, if it has not ended."""
    result, pending = session.result(), session.pending()
    if (result and result.status in ("completed", "cancelled")) or not (result or session.events()):
        return
    if pending:
        output.note(f"The run waits for approval of {', '.join(each.capability_id for each in pending)}:")
        for approval in pending:
            output.note(f"  {describe(approval)}")
    if not keeps_sessions(options):
        output.note("The memory store ends with this command. Use another --store to be able to carry a run on.")
    elif pending:
        ids = [each.id for each in pending]
        output.note(f"To approve:\n  {options.command('approvals approve', session, *ids)}")
        for each in pending:
            if each.reason == "outcome_unknown":
                command = options.command("approvals respond", session, each.id, "RESULT")
                output.note(f"Approving runs {each.id} again. If it did take effect, give its result:\n  {command}")
        output.note(f"To reject:\n  {options.command('approvals reject', session, *ids)}")
    else:
        heading = "To resume" if result else "The run has not ended. Unless it is at work elsewhere, resume it"
        output.note(f"{heading}:\n  {options.command('sessions resume', session, session.session_id)}")


def keeps_sessions(options: SessionOptions) -> bool:
    return not options.store_url().strip().lower().startswith("memory")


def describe(approval: Approval) -> str:
    """The arguments are never cut short: they are what a person agrees to."""
    inside = f" in {' > '.join(approval.path)}" if approval.path else ""
    doubt = ": it started before and may have taken effect" if approval.reason == "outcome_unknown" else ""
    arguments = json.dumps(approval.arguments, ensure_ascii=False)
    return output.line(f"{approval.id}  {approval.capability_id} {arguments}{inside} ({approval.reason}{doubt})")


def _to_json(result: AgentResult) -> dict[str, Any]:
    return {
        "status": result.status,
        "final_text": result.final_text,
        "error": result.error,
        "pending": [asdict(each) for each in result.pending],
        "usage": asdict(result.usage),
        "session_id": result.session_id,
    }
