"""`regnexe chat`. The modules that draw import rich and prompt_toolkit, so they are imported only on a terminal."""

import typer

from regnexe_core.cli import output
from regnexe_core.cli.chat.conversation import Conversation
from regnexe_core.cli.chat.piped import Piped
from regnexe_core.cli.options import SessionOptions
from regnexe_core.cli.run_report import Quiet, working_agent


def chat(options: SessionOptions, quiet: Quiet = False) -> None:
    """Talk with the agent. Without a terminal, read one goal a line."""
    if options.json or not (output.attended() and output.reserve_stdout().isatty()):
        piped = Piped(options)
        with working_agent(options, quiet) as agent:
            succeeded = Conversation(agent, options, piped).hold()
        raise typer.Exit(0 if succeeded else 1)

    from regnexe_core.cli.chat.screen import Screen
    from regnexe_core.cli.chat.terminal import Terminal

    screen = Screen(show_calls=not quiet)
    with working_agent(options, quiet=True, listener=screen) as agent:
        Conversation(agent, options, Terminal(screen, options)).hold()
