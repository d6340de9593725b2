"""Writing a Responses request."""

import re
from collections.abc import Mapping

from regnexe_core.models.json_bytes import dump, join_object
from regnexe_core.models.messages import Json, Message, Reasoning, Text, ToolCall, ToolResult, ToolSpec
from regnexe_core.models.model import ModelRequest
from regnexe_core.models.protocols.base import Target
from regnexe_core.models.protocols.openai_chat.call_ids import with_accepted_ids
from regnexe_core.models.tool_names import wire_name

_NEVER_REASONS = re.compile(r"(openai/|ft:)?(chatgpt-|gpt-[34]|gpt-5-chat)")
"""OpenAI refuses a request that asks these models for encrypted reasoning."""


def encode(request: ModelRequest, target: Target) -> bytes:
    origin = target.origin
    history = with_accepted_ids(request.messages, origin)
    items = [message.encodings.get(origin) or _encode_message(message, origin) for message in history]
    tools = [tool.encodings.get("responses") or _encode_tool(tool) for tool in request.tools]
    fields = _fields(request, target)
    tools += map(dump, fields.pop("tools", ()))  # A vendor's own tools, from `extra_body`.
    return join_object(fields, input=list(filter(None, items)), tools=tools)


def _fields(request: ModelRequest, target: Target) -> Json:
    settings, schema, extra = target.settings, request.output_schema, target.settings.extra_body or {}
    fields: Json = {
        "model": target.model,
        "stream": request.stream,
        "store": False,
        "include": None if _NEVER_REASONS.match(target.model) else ["reasoning.encrypted_content"],
        "temperature": settings.temperature,
        "max_output_tokens": settings.max_tokens,
        "reasoning": {"effort": settings.reasoning_effort} if settings.reasoning_effort else None,
        "tool_choice": _tool_choice(settings.tool_choice) if request.tools or extra.get("tools") else None,
    }
    if schema and schema.get("type") == "object":
        fields["text"] = {"format": {"type": "json_schema", "name": "answer", "schema": schema, "strict": False}}
    for name, value in extra.items():
        fields[name] = _merged(fields.get(name), value)
    return {name: value for name, value in fields.items() if value is not None}


def _merged(ours: object, extra: object) -> object:
    """So that asking for `reasoning.summary`, say, does not undo `reasoning_effort`."""
    if isinstance(ours, dict) and isinstance(extra, Mapping):
        return {**ours, **extra}
    if isinstance(ours, list) and isinstance(extra, list) and extra:
        return [*(one for one in ours if one not in extra), *extra]
    return extra


def _tool_choice(choice: str | Json | None) -> str | Json | None:
    if isinstance(choice, str) and choice not in ("auto", "none", "required"):
        return {"type": "function", "name": wire_name(choice)}
    return choice


def _encode_tool(tool: ToolSpec) -> bytes:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    # Strict is the default here, and it makes every optional parameter a required one.
    encoded = tool.encodings["responses"] = dump({"type": "function", **function, "strict": False})
    return encoded


def _encode_message(message: Message, origin: str) -> bytes:
    """As many items as the message becomes, which may be none, with commas between them."""
    if message.role == "tool":
        results = (part for part in message.parts if isinstance(part, ToolResult))
        items = [{"type": "function_call_output", "call_id": one.call_id, "output": one.text} for one in results]
    elif message.role == "assistant":
        items = _assistant(message, is_own=message.origin == origin)
    else:
        items = [{"role": message.role, "content": message.text}]
    encoded = message.encodings[origin] = dump(items)[1:-1]
    return encoded


def _assistant(message: Message, *, is_own: bool) -> list[Json]:
    """Calls go last, as DeepSeek refuses a message between a call and its output.

    Reasoning goes only with the item that followed it, as OpenAI refuses it alone.
    """
    said: list[Json] = []
    calls: list[Json] = []
    reasoning: list[Json] = []
    for part in message.parts:
        opaque = (part.opaque or {}) if is_own and isinstance(part, Text | Reasoning | ToolCall) else {}
        if isinstance(part, Reasoning) and "type" in opaque:
            reasoning.append(opaque)
        elif isinstance(part, Text) and part.text:
            said += (*reasoning, _text(part.text, opaque, after_reasoning=bool(reasoning)))
            reasoning = []
        elif isinstance(part, ToolCall):
            for item in reasoning:
                (calls if item.get("encrypted_content") else said).append(item)
            calls.append(_call(part) | opaque)
            reasoning = []
    return said + calls


def _text(text: str, opaque: Json, *, after_reasoning: bool) -> Json:
    item: Json = {"type": "message", "role": "assistant", "content": text}  # llama.cpp needs the type.
    if "phase" in opaque:
        item["phase"] = opaque["phase"]
    if after_reasoning and "id" in opaque:  # The id is what pairs the two.
        content = [{"type": "output_text", "text": text, "annotations": []}]
        item.update(id=opaque["id"], status="completed", content=content)
    return item


def _call(call: ToolCall) -> Json:
    return {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": dump(call.arguments).decode()}
