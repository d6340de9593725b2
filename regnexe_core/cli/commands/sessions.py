"""`regnexe sessions`"""

import sys
import time
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

import typer

from regnexe_core import RegnexeError, Session, SessionError
from regnexe_core.agent.console_listener import one_line
from regnexe_core.cli import event_tree, output
from regnexe_core.cli.find_sessions import bare_agent, existing, identity, label, matching, warn_unreadable
from regnexe_core.cli.options import Command, SessionOptions
from regnexe_core.cli.run_report import Quiet, advise, carry_on

Id = Annotated[str, typer.Argument(metavar="ID", help="An id that `regnexe sessions` prints.")]


def list_sessions(options: SessionOptions) -> None:
    """List sessions, latest first."""
    with bare_agent(options) as agent:
        summaries = [_summary(session) | {"updated_at": at} for session, at in matching(agent, options)]
    if options.json:
        output.json_result(summaries)
    elif summaries:
        output.table([["SESSION", "APP", "USER", "UPDATED", "STATUS", "TOKENS", "GOAL"], *map(_row, summaries)])
    else:
        output.note("There are no sessions.")


def _summary(session: Session) -> dict[str, Any]:
    try:
        runs = event_tree.tree_of(session.events())
    except SessionError as error:
        warn_unreadable(session, error)
        runs = []
    return identity(session) | _totals(runs)


def _totals(runs: list[event_tree.Node]) -> dict[str, Any]:
    return {
        "status": runs[-1].status if runs else "unreadable",
        "goal": runs[-1].input if runs else "",
        "input_tokens": sum(run.input_tokens for run in runs),
        "output_tokens": sum(run.output_tokens for run in runs),
    }


def _row(summary: dict[str, Any]) -> list[str]:
    return [
        *(summary[name] for name in ("session_id", "app_id", "user_id")),
        time.strftime("%Y-%m-%d %H:%M", time.localtime(summary["updated_at"])),
        summary["status"],
        str(summary["input_tokens"] + summary["output_tokens"]),
        one_line(summary["goal"], 60),
    ]


def show(options: SessionOptions, id: Id) -> None:
    """Show a session's runs and calls as a tree, with tokens and times."""
    with bare_agent(options) as agent:
        session = existing(agent, options, id)
        runs = event_tree.tree_of(session.events())
        if options.json:
            output.json_result(identity(session) | _totals(runs) | {"runs": [asdict(run) for run in runs]})
        else:
            output.result("\n".join(line for run in runs for line in event_tree.lines(run)))
            advise(options, session)


def export(options: SessionOptions, id: Id) -> None:
    """Print a whole session as JSON, for `import`."""
    with bare_agent(options) as agent:
        output.result(existing(agent, options, id).serialize())


def import_session(
    options: SessionOptions,
    file: Annotated[str, typer.Argument(metavar="FILE", help="What `export` printed, or - for standard input.")],
) -> None:
    """Add an exported session to the store, and print its id. It keeps its user and app."""
    try:
        text = (sys.stdin.buffer.read() if file == "-" else Path(file).expanduser().read_bytes()).decode("utf-8-sig")
    except OSError as error:
        raise RegnexeError(f"Cannot read {file}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise RegnexeError(f"{'The input' if file == '-' else file} is not UTF-8. Save the export as UTF-8.") from None
    with bare_agent(options) as agent:
        session = agent.restore_session(text, app_id=options.app, user_id=options.user)
    if not options.json:
        output.result(session.session_id)
    _confirm(options, session, f"Imported {label(session)}.")


def delete(options: SessionOptions, id: Id) -> None:
    """Remove a session for good."""
    with bare_agent(options) as agent:
        session = existing(agent, options, id)
        _confirm(options, session, f"Deleted {label(session)}.", deleted=session.delete())


def cancel(options: SessionOptions, id: Id) -> None:
    """End a session's run, wherever it is at work, and drop its approvals."""
    with bare_agent(options) as agent:
        session = existing(agent, options, id)
        cancelled = session.cancel()
    message = f"Cancelled the run of {label(session)}." if cancelled else f"There is no run to end in {label(session)}."
    _confirm(options, session, message, cancelled=cancelled)


def resume(options: SessionOptions, id: Id, quiet: Quiet = False) -> None:
    """Carry a run on after a crash, an error or a limit."""
    with bare_agent(options) as agent:
        session = existing(agent, options, id)
    carry_on(options, session, (), quiet)


def _confirm(options: SessionOptions, session: Session, message: str, **facts: bool) -> None:
    if options.json:
        output.json_result({**identity(session), **facts})
    else:
        output.note(message)


COMMANDS: dict[str, Command] = {
    "list": list_sessions,
    "show": show,
    "export": export,
    "import": import_session,
    "delete": delete,
    "cancel": cancel,
    "resume": resume,
}
