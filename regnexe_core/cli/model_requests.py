"""Shows the system prompt and the tools of each model request, for `regnexe sessions show --requests`."""

import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

from regnexe_core import Event
from regnexe_core.cli import output
from regnexe_core.models.messages import ToolSpec


@dataclass(frozen=True)
class Request:
    """What a model was told and offered in one request."""

    model: str
    purpose: str
    path: tuple[str, ...]
    system_prompt: str
    tools: Sequence[ToolSpec]


def requests_of(events: Iterable[Event]) -> list[Request]:
    """Return a session's model requests, from runs at any depth, in the order in which they started."""
    started = [(event.data, event.path) for event in events if event.type == "model_requested"]
    return [
        Request(data["model"], data["purpose"], path, data["system_prompt"], data["tools"]) for data, path in started
    ]


def lines(requests: Iterable[Request]) -> Iterator[str]:
    """Yield printable lines. A prompt or a tool is shown in full the first time, and is only referred to after that."""
    first_use: dict[str, int] = {}
    shown_tools: set[str] = set()
    for number, request in enumerate(requests, 1):
        inside = f" in {' > '.join(request.path)}" if request.path else ""
        yield ""
        yield output.line(f"request {number}: {request.purpose} from {request.model}{inside}")
        if not request.system_prompt:
            yield "  system prompt: none"
        elif (first := first_use.setdefault(request.system_prompt, number)) != number:
            yield f"  system prompt: as in request {first}"
        else:
            yield "  system prompt:"
            yield output.quoted(request.system_prompt, "    ")
        yield output.line(f"  tools: {', '.join(tool.name for tool in request.tools) or 'none'}")
        for tool in request.tools:
            text = f"{tool.description}\nparameters: {json.dumps(tool.parameters, ensure_ascii=False)}"
            if (entry := f"    {output.line(tool.name)}\n{output.quoted(text, '      ')}") not in shown_tools:
                shown_tools.add(entry)
                yield entry
