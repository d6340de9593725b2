"""Writing a Chat Completions request."""

from collections.abc import Sequence

from regnexe_core.models.json_bytes import dump, join_object
from regnexe_core.models.messages import Json, Message, Reasoning, ToolCall, ToolResult, ToolSpec
from regnexe_core.models.model import ModelRequest
from regnexe_core.models.protocols.base import Target
from regnexe_core.models.protocols.openai_chat.call_ids import with_accepted_ids
from regnexe_core.models.tool_names import wire_name


def headers(key: str | None) -> dict[str, str]:
    return {"authorization": f"Bearer {key}"} if key else {}


def encode(request: ModelRequest, target: Target) -> bytes:
    history = _with_one_system_message(request.messages) if target.quirks.one_system_message else request.messages
    origin = target.origin
    messages = [
        message.encodings.get(origin) or _encode_message(message, target)
        for message in with_accepted_ids(history, origin)
    ]
    tools = [tool.encodings.get("chat") or _encode_tool(tool) for tool in request.tools]
    fields = _fields(request, target)
    tools += map(dump, fields.pop("tools", ()))  # A vendor's own tools, from `extra_body`.
    return join_object(fields, messages=list(filter(None, messages)), tools=tools)


def _fields(request: ModelRequest, target: Target) -> Json:
    settings, schema = target.settings, request.output_schema
    fields: Json = {
        "model": target.model,
        "stream": request.stream,
        "stream_options": {"include_usage": True} if request.stream else None,
        "temperature": settings.temperature,
        target.quirks.max_tokens_field: settings.max_tokens,
        "reasoning_effort": settings.reasoning_effort,
        "tool_choice": _tool_choice(settings.tool_choice) if request.tools else None,
    }
    if schema and schema.get("type") == "object" and target.quirks.takes_output_schema:
        fields["response_format"] = {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}
    fields.update(settings.extra_body or {})
    return {name: value for name, value in fields.items() if value is not None}


def _tool_choice(choice: str | Json | None) -> str | Json | None:
    if isinstance(choice, str) and choice not in ("auto", "none", "required"):
        return {"type": "function", "function": {"name": wire_name(choice)}}
    return choice


def _with_one_system_message(messages: Sequence[Message]) -> Sequence[Message]:
    system = [message.text for message in messages if message.role == "system"]
    if len(system) < 2:
        return messages
    return [Message.of("system", "\n\n".join(system)), *(message for message in messages if message.role != "system")]


def _encode_tool(tool: ToolSpec) -> bytes:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    encoded = tool.encodings["chat"] = dump({"type": "function", "function": function})
    return encoded


def _encode_message(message: Message, target: Target) -> bytes:
    """As many JSON objects as the message becomes, which may be none, with commas between them."""
    if message.role == "tool":
        results = (part for part in message.parts if isinstance(part, ToolResult))
        objects = [{"role": "tool", "tool_call_id": result.call_id, "content": result.text} for result in results]
    elif message.role == "assistant":
        objects = _assistant(message, target)
    else:
        objects = [{"role": message.role, "content": message.text}]
    encoded = message.encodings[target.origin] = dump(objects)[1:-1]
    return encoded


def _assistant(message: Message, target: Target) -> list[Json]:
    is_own = message.origin == target.origin
    calls = [_call(part, is_own) for part in message.parts if isinstance(part, ToolCall)]
    if not calls and not message.text:
        return []  # Several vendors refuse an empty turn, and all accept two user turns in a row.
    wire: Json = {
        "role": "assistant",
        "content": message.text or (" " if target.quirks.needs_text_beside_calls else ""),
    }
    if calls:
        wire["tool_calls"] = calls
    if target.quirks.needs_reasoning_field:
        wire["reasoning_content"] = ""
    for part in message.parts:
        if is_own and isinstance(part, Reasoning):
            wire.update(_reasoning(part))
    return [wire]


def _reasoning(part: Reasoning) -> Json:
    """Reasoning goes back in the field that it came in, with the vendor's other fields beside it."""
    fields = dict(part.opaque or {})
    if field := fields.pop("field", "reasoning_content"):
        fields[field] = part.text
    return fields


def _call(call: ToolCall, is_own: bool) -> Json:
    # A malformed call goes back as "{}": some servers parse the history, and refuse all of it over one bad call.
    function = {"name": call.name, "arguments": dump(call.arguments).decode()}
    return {"id": call.id, "type": "function", "function": function, **(call.opaque or {} if is_own else {})}
