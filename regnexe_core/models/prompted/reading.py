"""Reads tool calls out of a model's text, and keeps them out of the text that is streamed to the user."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from regnexe_core.models.messages import ToolCall, ToolSpec
from regnexe_core.models.protocols.tool_calls import read_call, with_distinct_ids

_OPEN, _CLOSE = "<tool_call>", "</tool_call>"
_FILLER = re.compile(r"(?:\s|,|```(?:json|tool_call|tool_code)?|\[TOOL_CALLS\])*")
_NAME = re.compile(r'"name"\s*:\s*"([^"]*)"')
_DECODER = json.JSONDecoder(strict=False)  # Models write line breaks into strings without escaping them.


def read_reply(text: str, tools: Sequence[ToolSpec]) -> tuple[str, list[ToolCall] | None]:
    """Split a reply into its words and its calls. The calls are None if the model did not try to make any.

    Text after the calls is dropped: there a model can only be making up their results.
    """
    words, tag, rest = text.partition(_OPEN)
    if tag:
        return words.strip(), with_distinct_ids(_tagged_calls(rest, tools))
    # Some models leave the tags out. Their JSON counts only if it is the whole reply and names offered tools.
    values, end = _json_values(text, 0)
    entries = _entries(values)
    if entries and end == len(text) and all(_is_offered(entry, tools) for entry in entries):
        return "", with_distinct_ids(_call(entry, tools) for entry in entries)
    return text, None


class VisibleText:
    """Takes a reply piece by piece, and gives back the pieces that cannot be part of a call."""

    def __init__(self) -> None:
        self.shown = ""
        self._held = ""

    def feed(self, piece: str) -> str:
        """Return the text that can be shown now."""
        self._held += piece
        if not self.shown and self._held.lstrip()[:1] in ("[", "{", "`"):  # This may be a call without its tags.
            return ""
        end = self._held.find(_OPEN)
        if end < 0:
            start = self._held.rfind("<")
            end = start if start >= 0 and _OPEN.startswith(self._held[start:]) else len(self._held)
        ready = self._held[:end].rstrip()
        self._held = self._held[len(ready) :]
        self.shown += ready
        return ready


def _tagged_calls(text: str, tools: Sequence[ToolSpec]) -> Iterator[ToolCall]:
    """Read the blocks of `text`, which starts just inside an opening tag. The last block may lack its closing tag."""
    position = 0
    while True:
        values, end = _json_values(text, position)
        yield from (_call(entry, tools) for entry in _entries(values))
        rest, _, after = text[end:].partition(_CLOSE)
        if rest.strip() and not rest.startswith(_OPEN) and (not values or _NAME.search(rest)):
            yield _unreadable(rest, tools)
        following = text[end:] if rest.startswith(_OPEN) else after.lstrip()
        if not following.startswith(_OPEN):
            return
        position = len(text) - len(following) + len(_OPEN)


def _json_values(text: str, position: int) -> tuple[list[Any], int]:
    """Return the JSON objects and lists that follow one another from `position`, and where they end."""
    values: list[Any] = []
    while True:
        filler = _FILLER.match(text, position)
        position = filler.end() if filler else position
        if not text.startswith(("[", "{"), position):
            return values, position
        try:
            value, position = _DECODER.raw_decode(text, position)
        except (ValueError, RecursionError):
            return values, position
        values.append(value)


def _entries(values: list[Any]) -> list[Any]:
    return [entry for value in values for entry in (value if isinstance(value, list) else [value])]


def _is_offered(entry: Any, tools: Sequence[ToolSpec]) -> bool:
    return (
        isinstance(entry, dict)
        and entry.keys() in ({"name", "arguments"}, {"name", "parameters"})
        and any(_full_name(str(entry["name"]), tools) == tool.name for tool in tools)
    )


def _call(entry: Any, tools: Sequence[ToolSpec]) -> ToolCall:
    if not isinstance(entry, dict) or not isinstance(entry.get("name"), str):
        return _unreadable(json.dumps(entry), tools)
    if entry.keys() - {"name", "id", "type"} and not entry.keys() & {"arguments", "parameters"}:
        return _unreadable(json.dumps(entry), tools)  # Running it would silently drop what the model meant to pass.
    return read_call("", _full_name(entry["name"], tools), entry.get("arguments", entry.get("parameters")))


def _unreadable(written: str, tools: Sequence[ToolSpec]) -> ToolCall:
    """A call that never runs. The loop tells the model what was wrong, so that it can try again."""
    name = _NAME.search(written)
    return read_call("", _full_name(name[1], tools) if name else "tool_call", f"{_OPEN}{written.strip()}")


def _full_name(name: str, tools: Sequence[ToolSpec]) -> str:
    """Models drop the plugin's prefix from a name. That is accepted where only one tool can be meant."""
    name = name.strip().replace(".", "__")
    meant = [tool.name for tool in tools if tool.name == name] or [
        tool.name for tool in tools if tool.name.endswith(f"__{name}")
    ]
    return meant[0] if len(meant) == 1 else name
