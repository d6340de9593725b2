"""From a server's result to a tool's value."""

import json
from typing import Any

from mcp import types


def result_value(result: types.CallToolResult) -> Any:
    """The structured result if there is one, and else the text."""
    value = result.structured_content
    if value is None:
        return result_text(result)
    if isinstance(value, dict) and list(value) == ["result"] and not _is_json_of(result_text(result), value):
        # Servers wrap a value that is no object, because older protocols allow only objects here.
        value = value["result"]
    attachments = [_text(block) for block in result.content if not isinstance(block, types.TextContent)]
    return {"result": value, "attachments": attachments} if attachments else value


def result_text(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return json.dumps(result.structured_content, ensure_ascii=False)
    return "\n".join(map(_text, result.content))


def _text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ImageContent | types.AudioContent):
        return f"[{block.type}: {block.mime_type}, {_size(block.data)}, not shown]"
    if isinstance(block, types.ResourceLink):
        return f"[link: {block.name}, {block.uri}]"
    resource = block.resource
    if isinstance(resource, types.TextResourceContents):
        return f"[resource: {resource.uri}]\n{resource.text}"
    return f"[resource: {resource.uri}, {resource.mime_type or 'binary'}, {_size(resource.blob)}, not shown]"


def _size(base64: str) -> str:
    return f"{len(base64.rstrip('=')) * 3 // 4:,} bytes"


def _is_json_of(text: str, value: Any) -> bool:
    try:
        return bool(json.loads(text) == value)
    except (ValueError, RecursionError):
        return False
