"""The forms in which `Model.ask` takes messages and tools."""

import binascii
import os
from base64 import b64decode
from collections.abc import Mapping, Sequence
from typing import Any

from regnexe_core.errors import ModelSetupError
from regnexe_core.models.messages import Json, Message, Part, Reasoning, Reply, Text, ToolCall, ToolResult, ToolSpec
from regnexe_core.models.protocols.tool_calls import read_call
from regnexe_core.models.tool_names import wire_name
from regnexe_core.plugins.files import File


def to_messages(prompt: str | Sequence[Message | Reply | Json], origin: str) -> list[Message]:
    """Return a prompt as messages. Dicts count as written by the model at `origin`, so their reasoning reaches it."""
    messages: list[Message] = []
    for given in [prompt] if isinstance(prompt, str | Mapping | Message) else prompt:
        message = _to_message(given, origin)
        if message.role == "tool" and messages and messages[-1].role == "tool":
            message = Message("tool", messages.pop().parts + message.parts)
        messages.append(message)
    if not messages:
        raise ModelSetupError("There is nothing to ask: give a prompt or at least one message.")
    return messages


def with_files(messages: list[Message], files: Sequence[File | str | os.PathLike[str]]) -> list[Message]:
    """Return the messages with files, or the files at some paths, added to the user's last turn."""
    listed = [files] if isinstance(files, File | str | os.PathLike) else files
    if not (parts := tuple(each if isinstance(each, File) else File.from_path(each) for each in listed)):
        return messages
    if messages[-1].role != "user":
        return [*messages, Message("user", parts)]
    return [*messages[:-1], Message("user", messages[-1].parts + parts)]


def to_tool_spec(tool: Any) -> ToolSpec:
    """Return the spec of a tool that is given as a function, a `Tool`, a descriptor or a vendor's dict."""
    if isinstance(tool, ToolSpec):
        return tool
    if isinstance(tool, Mapping):
        function = tool.get("function", tool)
        if not function.get("name"):
            raise ModelSetupError(f"A tool given as a dict needs a 'name', but this one has only {list(function)}.")
        parameters = function.get("parameters") or function.get("input_schema") or {"type": "object", "properties": {}}
        return ToolSpec(_spec_name(function["name"]), function.get("description") or "", parameters)
    from regnexe_core.plugins.scanner import describe_tool

    descriptor = tool if hasattr(tool, "capability_id") else describe_tool(tool)
    name = _spec_name(descriptor.capability_id)
    return ToolSpec(name, descriptor.description, dict(descriptor.parameters), descriptor.read_only)


def _spec_name(name: str) -> str:
    # Nothing maps a call's name back here, so a name as short as "ls", which most vendors take, stays as it is.
    return name if len(name) < 3 and name.isascii() and name.isidentifier() else wire_name(name)


def _to_message(given: Any, origin: str) -> Message:
    if isinstance(given, Message):
        return given
    if isinstance(given, Reply):
        return given.message
    if isinstance(given, str):
        return Message.of("user", given)
    match given:
        case {"role": "system" | "developer"}:
            return Message.of("system", _text(given))
        case {"role": "user", "content": list(parts)}:
            return Message("user", tuple(map(_user_part, parts)))
        case {"role": "user"}:
            return Message.of("user", _text(given))
        case {"role": "assistant"}:
            return Message("assistant", _assistant_parts(given), origin)
        case {"role": "tool", "tool_call_id": str(call_id)}:
            return Message("tool", (ToolResult(call_id, _text(given)),))
    raise ModelSetupError(
        f"Cannot read the message {given!r:.200}. Give a dict whose 'role' is system, user, assistant or tool; "
        "a tool message also needs a 'tool_call_id'."
    )


def _user_part(part: Any) -> Text | File:
    match part:
        case File():
            return part
        case {"text": str(text)}:
            return Text(text)
        case {"image_url": {"url": str(url)}}:
            return _file_in(url, "")
        case {"file": {"file_data": str(url)} as file}:
            return _file_in(url, file.get("filename") or "")
    raise ModelSetupError("The content of a user message must be a string, or a list of text, image and file parts.")


def _file_in(url: str, name: str) -> File:
    media_type, marker, data = url.removeprefix("data:").partition(";base64,")
    if not (url.startswith("data:") and marker):
        raise ModelSetupError("A file in a message must be a base64 `data:` URL. Regnexe fetches no address.")
    try:
        return File(b64decode(data), media_type, name)
    except binascii.Error as error:
        raise ModelSetupError(f"A file in a message is not valid base64: {error}.") from None


def _assistant_parts(message: Json) -> tuple[Part, ...]:
    parts: list[Part] = [
        Reasoning(message[field], {"field": field})
        for field in ("reasoning_content", "reasoning")
        if message.get(field)
    ]
    if details := message.get("reasoning_details"):
        parts.append(Reasoning("", {"field": None, "reasoning_details": details}))
    if text := _text(message):
        parts.append(Text(text))
    return (*parts, *map(_to_call, message.get("tool_calls") or ()))


def _to_call(call: ToolCall | Json) -> ToolCall:
    if isinstance(call, ToolCall):
        return call
    function = call.get("function", call)
    opaque = {"extra_content": call["extra_content"]} if call.get("extra_content") else None
    return read_call(call.get("id") or "", function.get("name") or "", function.get("arguments"), opaque=opaque)


def _text(message: Json) -> str:
    content = message.get("content") or ""
    if isinstance(content, str):
        return content
    if isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content):
        return "".join(part["text"] for part in content)
    raise ModelSetupError(f"The content of a {message['role']} message must be a string or a list of text parts.")
