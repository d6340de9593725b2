"""Turns what a server returns into a tool's value: text, JSON and files."""

import base64
import json
from collections.abc import Awaitable, Callable, Sequence
from typing import Any
from urllib.parse import unquote

from mcp import types
from pydantic import TypeAdapter

from regnexe_core import File, RegnexeError

Part = str | File
_BLOCK: TypeAdapter[types.ContentBlock] = TypeAdapter(types.ContentBlock)


async def isolate_bad_blocks(message: Any, call_next: Callable[[Any], Awaitable[dict[str, Any]]]) -> dict[str, Any]:
    """A middleware of the SDK, which would otherwise refuse a whole result for one block that it does not know."""
    result = await call_next(message)
    if message.method != "tools/call" or result.get("resultType", "complete") != "complete":
        return result
    blocks = [] if result.get("content") is None else result["content"]
    return result | {"content": [_readable(each) for each in blocks]} if isinstance(blocks, list) else result


def _readable(block: Any) -> Any:
    try:
        _BLOCK.validate_python(block, by_name=False)
    except ValueError:
        kind = block.get("type") if isinstance(block, dict) else None
        return {"type": "text", "text": f"[A part of the result cannot be read. Its type is {kind!r:.100}.]"}
    return block


def tool_value(result: types.CallToolResult) -> Any:
    """Return the structured result if there is one, together with all content that does not merely repeat it."""
    value = result.structured_content
    if value is None:
        return _joined([_part(block) for block in result.content])
    texts = [block.text for block in result.content if isinstance(block, types.TextContent)]
    # Servers wrap a value that is not an object, because older revisions allow only objects here.
    is_wrapped = isinstance(value, dict) and list(value) == ["result"] and _parsed("\n".join(texts)) != value
    value = value["result"] if is_wrapped else value
    extras = {
        "text": "\n".join(_not_repeating(texts, value)),
        "attachments": [_part(block) for block in result.content if not isinstance(block, types.TextContent)],
    }
    extras = {key: each for key, each in extras.items() if each}
    return {"result": value, **extras} if extras else value


def error_text(result: types.CallToolResult) -> str:
    """Return what a result with `isError` says, with each file reduced to its name."""
    parts = [_part(block) for block in result.content]
    texts = [each if isinstance(each, str) else f"[{each.name}, {each.media_type}]" for each in parts]
    if result.structured_content is not None and _parsed("\n".join(texts)) != result.structured_content:
        texts.append(json.dumps(result.structured_content, ensure_ascii=False))
    return "\n".join(texts)


def resource_value(result: types.ReadResourceResult) -> str | list[Part]:
    """Return the text of a resource, or its texts and files. Where there are several, each text follows its URI."""
    if len(result.contents) == 1 and isinstance(only := result.contents[0], types.TextResourceContents):
        return only.text
    return _joined([_resource_part(each) for each in result.contents])


def prompt_value(result: types.GetPromptResult, rest: str) -> str | list[Part]:
    """Return a prompt's messages and the rest of the person's words as one task. In a dialogue, each has its role."""
    is_dialogue = any(each.role != "user" for each in result.messages)
    parts = [(each.role, _part(each.content)) for each in result.messages]
    said = [f"{role}: {part}" if is_dialogue and isinstance(part, str) else part for role, part in parts]
    return _joined([*said, rest] if rest else said, "\n\n")


def _not_repeating(texts: Sequence[str], value: Any) -> list[str]:
    """Return the texts that are neither the value itself nor one of its items, as plain text or as JSON."""
    items = [value, *(value.values() if isinstance(value, dict) else value if isinstance(value, list) else ())]
    known = {_canonical(each) for each in items}
    return [text for text in texts if text.strip() and known.isdisjoint([_canonical(text), _canonical(_parsed(text))])]


def _canonical(value: Any) -> str:
    # Reading the numbers back as floats makes 1 and 1.0 equal, as they are in JSON.
    return json.dumps(json.loads(json.dumps(value), parse_int=float), sort_keys=True)


def _parsed(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text


def _joined(parts: list[Part], separator: str = "\n") -> str | list[Part]:
    texts = [each for each in parts if isinstance(each, str)]
    return separator.join(texts) if len(texts) == len(parts) else parts


def _part(block: types.ContentBlock) -> Part:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return _file(block.data, block.mime_type, "")
    if isinstance(block, types.ResourceLink):
        return f"[link: {block.name}, {block.uri}]"
    return _resource_part(block.resource)


def _resource_part(resource: types.TextResourceContents | types.BlobResourceContents) -> Part:
    if isinstance(resource, types.TextResourceContents):
        return f"[resource: {resource.uri}]\n{resource.text}"
    name = unquote(resource.uri.partition("?")[0].rpartition("/")[2])
    return _file(resource.blob, resource.mime_type or "application/octet-stream", name)


def _file(data: str, media_type: str, name: str) -> Part:
    try:
        return File(base64.b64decode(data), media_type, name)
    except (ValueError, RegnexeError) as error:  # The tool has run, so the rest of its result must still arrive.
        return f"[A file that the server returned cannot be used: {error}]"
