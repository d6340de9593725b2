"""`regnexe check`"""

from dataclasses import asdict

import typer

from regnexe_core import RegnexeError, SimpleMarketplace
from regnexe_core.agent.diagnosis import Diagnosis, diagnose
from regnexe_core.cli import output
from regnexe_core.cli.options import Options
from regnexe_core.marketplace.protocol import Problem


def check(options: Options) -> None:
    """Load every plugin, with no model, and report all problems at once."""
    problems: list[Problem] = []
    try:
        diagnosis = diagnose(options.builder(problems))
    except RegnexeError as error:  # The settings say what to load, so without them nothing more can be checked.
        diagnosis = Diagnosis([Problem("settings", str(error))], [], SimpleMarketplace())
    problems += diagnosis.problems
    count = len(diagnosis.marketplace.capabilities())
    findings = {"problem": problems, "warning": diagnosis.warnings}
    if options.json:
        found = {f"{kind}s": [asdict(each) for each in listed] for kind, listed in findings.items()}
        output.json_result({"capabilities": count, **found})
    else:
        lines = [f"{kind}: {each}" for kind, listed in findings.items() for each in listed]
        summary = f"Capabilities: {count}. Problems: {len(problems)}. Warnings: {len(diagnosis.warnings)}."
        output.result("\n".join([*lines, summary]))
    raise typer.Exit(1 if problems else 0)
