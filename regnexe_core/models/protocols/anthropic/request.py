"""Writing a Messages request."""

from collections.abc import Sequence

from regnexe_core.models.json_bytes import dump, join_object
from regnexe_core.models.messages import Message, ToolCall, ToolSpec
from regnexe_core.models.model import ModelRequest
from regnexe_core.models.protocols.anthropic.history import Turn, began_without_thinking, call_name, to_turns
from regnexe_core.models.protocols.anthropic.settings import to_fields
from regnexe_core.models.protocols.base import Target


def headers(key: str | None) -> dict[str, str]:
    return {"anthropic-version": "2023-06-01", **({"x-api-key": key} if key else {})}


def encode(request: ModelRequest, target: Target) -> bytes:
    turns = to_turns(request.messages, target.origin)
    fields = to_fields(request, target, began_without_thinking=began_without_thinking(turns))
    system = [] if "system" in fields else _system(request.messages)
    tools = [tool.encodings.get("anthropic") or _encode_tool(tool) for tool in request.tools]
    vendors_tools = list(map(dump, fields.pop("tools", ())))
    if not tools and not vendors_tools and (tools := _tools_called_in(request.messages)):
        fields["tool_choice"] = {"type": "none"}
    if "cache_control" not in (target.settings.extra_body or {}):  # Else the user has taken caching in hand.
        _cache_through(system or tools)
        _cache_through(next((turn.blocks for turn in reversed(turns) if turn.role == "user"), []))
    return join_object(fields, tools=vendors_tools + tools, system=system, messages=list(map(_encode_turn, turns)))


def _cache_through(blocks: list[bytes]) -> None:
    """Ask for the prompt to be cached up to the last of `blocks`. The list must be this request's own."""
    if blocks:
        blocks[-1] = blocks[-1][:-1] + b',"cache_control":{"type":"ephemeral"}}'


def _system(messages: Sequence[Message]) -> list[bytes]:
    system = (message for message in messages if message.role == "system" and message.text.strip())
    return [message.encodings.get("anthropic") or _encode_system(message) for message in system]


def _encode_system(message: Message) -> bytes:
    encoded = message.encodings["anthropic"] = dump({"type": "text", "text": message.text})
    return encoded


def _encode_tool(tool: ToolSpec) -> bytes:
    wire = {"name": tool.name, "description": tool.description, "input_schema": {"type": "object", **tool.parameters}}
    encoded = tool.encodings["anthropic"] = dump(wire)
    return encoded


def _tools_called_in(messages: Sequence[Message]) -> list[bytes]:
    """Stand-ins, since some servers refuse a history with calls when the request defines no tools."""
    names = {call_name(part) for message in messages for part in message.parts if isinstance(part, ToolCall)}
    return [_encode_tool(ToolSpec(name, "No longer available.", {"properties": {}})) for name in sorted(names)]


def _encode_turn(turn: Turn) -> bytes:
    return b'{"role":"%b","content":[%b]}' % (turn.role.encode(), b",".join(turn.blocks))
