"""`regnexe call ID JSON`"""

import json
from typing import Annotated, Any

import typer

from regnexe_core.cli import output
from regnexe_core.cli.options import SessionOptions
from regnexe_core.plugins.results import result_text

_EXAMPLE = """Write an object in single quotes, such as '{"city": "Oslo"}'."""


def call(
    options: SessionOptions,
    capability_id: Annotated[str, typer.Argument(metavar="ID", help="The id of a tool.")],
    arguments: Annotated[str, typer.Argument(metavar="[JSON]", help="Its arguments, as a JSON object.")] = "{}",
) -> None:
    """Run one tool, with no model and no approval, and print its result."""
    parsed = parse_arguments(arguments, "JSON")
    app, user = options.owner
    with options.builder().build() as agent:
        with output.each_error_once():
            value = agent.call(capability_id, parsed, app_id=app, user_id=user, session_id=options.session or "")
        if options.json and isinstance(value, str):
            output.json_result(value)
        else:
            output.result(result_text(value))


def parse_arguments(arguments: str, where: str) -> dict[str, Any]:
    try:
        parsed = json.loads(arguments)
    except (ValueError, RecursionError) as error:
        raise typer.BadParameter(f"{error}. {_EXAMPLE}", param_hint=where) from None
    if not isinstance(parsed, dict):
        raise typer.BadParameter(f"it is not an object. {_EXAMPLE}", param_hint=where)
    return parsed
