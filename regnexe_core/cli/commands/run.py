"""`regnexe run GOAL`"""

from typing import Annotated

import typer

from regnexe_core.cli.options import SessionOptions
from regnexe_core.cli.run_report import Quiet, drive, working_agent


def run(
    options: SessionOptions,
    goal: Annotated[str, typer.Argument(metavar="GOAL", help="What the agent should do, in quotes.")],
    quiet: Quiet = False,
) -> None:
    """Give the agent a goal and print its answer."""
    if not goal.strip():
        raise typer.BadParameter("it is empty. Say what the agent should do.", param_hint="GOAL")
    with working_agent(options, quiet) as agent:
        session = agent.create_session(*options.owner, options.session)
        drive(options, session, lambda: session.invoke(goal))
