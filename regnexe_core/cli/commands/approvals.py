"""`regnexe approvals`"""

from collections.abc import Callable, Iterator
from dataclasses import asdict
from typing import Annotated

import typer

from regnexe_core import Approval, Session, SessionError
from regnexe_core.cli import output
from regnexe_core.cli.commands.call import parse_arguments
from regnexe_core.cli.find_sessions import bare_agent, identity, label, matching, warn_unreadable
from regnexe_core.cli.options import Command, SessionOptions
from regnexe_core.cli.run_report import Quiet, carry_on, describe

Ids = Annotated[list[str], typer.Argument(metavar="ID...", help="Ids that `regnexe approvals` prints, of one session.")]


def list_approvals(options: SessionOptions) -> None:
    """List the calls that wait for a decision."""
    found = list(_by_session(options, Session.pending))
    if options.json:
        output.json_result([asdict(each) | identity(session) for session, waiting in found for each in waiting])
    elif found:
        for session, waiting in found:
            output.result("\n  ".join([f"In {label(session)}:", *map(describe, waiting)]))
    else:
        output.note("No call waits for approval.")


def approve(
    options: SessionOptions,
    ids: Ids,
    edit: Annotated[
        str | None, typer.Option("--edit", metavar="JSON", help="Arguments to use in place of all the model's.")
    ] = None,
    quiet: Quiet = False,
) -> None:
    """Let calls run, and carry their run on."""
    if edit is not None and len(set(ids)) > 1:
        raise typer.BadParameter("it gives the arguments of one call. Name one approval.", param_hint="--edit")
    arguments = None if edit is None else parse_arguments(edit, "--edit")
    session, approvals = _find(options, ids)
    decisions = [each.approve() if arguments is None else each.edit(arguments) for each in approvals]
    carry_on(options, session, decisions, quiet)


def reject(
    options: SessionOptions,
    ids: Ids,
    message: Annotated[str, typer.Option("--message", metavar="TEXT", help="Tell the model why.")] = "",
    quiet: Quiet = False,
) -> None:
    """Refuse calls, and carry their run on."""
    session, approvals = _find(options, ids)
    carry_on(options, session, [each.reject(message) for each in approvals], quiet)


def respond(
    options: SessionOptions,
    id: Annotated[str, typer.Argument(metavar="ID", help="An id that `regnexe approvals` prints.")],
    result: Annotated[str, typer.Argument(metavar="RESULT", help="What the model gets as the call's result.")],
    quiet: Quiet = False,
) -> None:
    """Answer a call without running it, and carry its run on."""
    session, approvals = _find(options, [id])
    carry_on(options, session, [approvals[0].respond(result)], quiet)


def _find(options: SessionOptions, ids: list[str]) -> tuple[Session, list[Approval]]:
    """Decided approvals count too: a repeated command then gives the run's result, and never reaches a copy of it."""
    wanted = {id.strip().lower() for id in ids}

    def asked_for(session: Session) -> list[Approval]:
        asked = (event.data["approval"] for event in session.events() if event.type == "approval_requested")
        return [each for each in asked if each.id in wanted]

    found = list(_by_session(options, asked_for))
    if unknown := wanted - {each.id for _, approvals in found for each in approvals}:
        raise SessionError(
            f"There is no approval {', '.join(map(repr, sorted(unknown)))}, so nothing was decided. "
            "`regnexe approvals` lists those that wait; check --store, --user, --app and --session."
        )
    if len(found) > 1:
        raise SessionError(
            f"Nothing was decided, since this concerns {' and '.join(label(session) for session, _ in found)}. "
            "Decide for one session at a time, or narrow it down with --user, --app or --session."
        )
    return found[0]


def _by_session(
    options: SessionOptions, read: Callable[[Session], list[Approval]]
) -> Iterator[tuple[Session, list[Approval]]]:
    with bare_agent(options) as agent:
        for session, _ in matching(agent, options):
            try:
                if approvals := read(session):
                    yield session, approvals
            except SessionError as error:
                warn_unreadable(session, error)


COMMANDS: dict[str, Command] = {"list": list_approvals, "approve": approve, "reject": reject, "respond": respond}
