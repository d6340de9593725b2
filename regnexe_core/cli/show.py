"""`regnexe show ID`"""

import json
from collections.abc import Iterator
from typing import Annotated

import typer

from regnexe_core import CapabilityDescriptor
from regnexe_core.cli import output
from regnexe_core.cli.listing import KINDS
from regnexe_core.cli.options import Options

_IN_THE_HEADING_OR_LAST = {"capability_id", "name", "type", "description", "parameters"}


def show(
    options: Options,
    capability_id: Annotated[str, typer.Argument(metavar="ID", help="An id that `regnexe list` prints.")],
) -> None:
    """Describe one capability and its parameters."""
    with options.builder().build() as agent:
        capability = agent.marketplace.resolve(capability_id)
    if options.json:
        output.json_result(capability.to_json())
    else:
        output.result("\n".join(_lines(capability)))


def _lines(capability: CapabilityDescriptor) -> Iterator[str]:
    yield f"{capability.capability_id} ({KINDS[capability.type]})"
    yield capability.description
    yield ""
    for name, value in capability.to_json().items():
        if value and name not in _IN_THE_HEADING_OR_LAST:
            yield f"{name}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"
    yield f"parameters: {json.dumps(capability.parameters, ensure_ascii=False, indent=2)}"
