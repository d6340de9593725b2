"""A history, whoever wrote it, as the turns that Messages accepts."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from regnexe_core.models.json_bytes import dump
from regnexe_core.models.messages import AnyPart, Json, Message, Reasoning, Text, ToolCall, ToolResult
from regnexe_core.models.tool_names import wire_name

_FORBIDDEN = re.compile(r"[^a-zA-Z0-9_-]")
_MAX_NAME_LENGTH = 64
_NOTHING_SAID = dump({"type": "text", "text": "(empty)"})


@dataclass
class Turn:
    """The encoded blocks of neighbouring messages of one side."""

    role: str
    blocks: list[bytes] = field(default_factory=list)
    results: int = 0
    """How many of the blocks are tool results, which must come first."""
    thinks: bool = False


def to_turns(messages: Sequence[Message], origin: str) -> list[Turn]:
    spoken = [message for message in messages if message.role != "system"]
    ids = _CallIds()
    turns: list[Turn] = []
    for position, message in enumerate(spoken, 1):
        moved_on = position < len(spoken) and spoken[position].role == "user"
        if blocks := _encoded(message, origin, ids.of(message), moved_on):
            _add(turns, message, blocks, origin)
    # A history that ends with the model's turn asks it to continue that turn.
    if not turns or (turns[-1].role == "assistant" and spoken[-1].role != "assistant"):
        turns.append(Turn("user", [_NOTHING_SAID]))
    return turns


def began_without_thinking(turns: Sequence[Turn]) -> bool:
    """Whether the model is amid a round of tool calls whose first turn has no thinking block."""
    thinks = True
    for turn in reversed(turns):
        if turn.role == "assistant":
            thinks = turn.thinks
        elif not turn.results:
            break
    return not thinks


def call_name(call: ToolCall) -> str:
    fits = 0 < len(call.name) <= _MAX_NAME_LENGTH and not _FORBIDDEN.search(call.name)
    return call.name if fits else wire_name(call.name)


class _CallIds:
    """Ids that are legal and unique. Each depends on earlier messages only, so the prompt's cached start stays put."""

    def __init__(self) -> None:
        self._taken: set[str] = set()
        self._latest: dict[str, str] = {}

    def of(self, message: Message) -> tuple[str, ...]:
        """One id for each part, empty for those that need none."""
        return tuple(map(self._of_part, message.parts))

    def _of_part(self, part: AnyPart) -> str:
        if isinstance(part, ToolResult):
            return self._latest.get(part.call_id, part.call_id)
        if not isinstance(part, ToolCall):
            return ""
        fitted = _FORBIDDEN.sub("_", part.id) or "call"
        while fitted in self._taken:
            fitted = f"{fitted}_{len(self._taken)}"
        self._taken.add(fitted)
        self._latest[part.id] = fitted
        return fitted


def _add(turns: list[Turn], message: Message, blocks: list[bytes], origin: str) -> None:
    role = "assistant" if message.role == "assistant" else "user"
    if not turns or turns[-1].role != role:
        turns.append(Turn(role, thinks=message.origin == origin and any(map(_is_thinking, message.parts))))
    turn = turns[-1]
    if message.role == "tool":
        turn.blocks[turn.results : turn.results] = blocks
        turn.results += len(blocks)
    else:
        turn.blocks += blocks


def _is_thinking(part: AnyPart) -> bool:
    return isinstance(part, Reasoning) and (part.opaque or {}).get("type") in ("thinking", "redacted_thinking")


def _encoded(message: Message, origin: str, ids: tuple[str, ...], moved_on: bool) -> list[bytes]:
    key = (origin, ids, moved_on and message.role == "assistant")
    encoded: list[bytes] | None = message.encodings.get(key)
    if encoded is None:
        blocks = list(_blocks(message, message.origin == origin, ids))
        encoded = message.encodings[key] = list(map(dump, _without_paused_calls(blocks) if moved_on else blocks))
    return encoded


def _without_paused_calls(blocks: list[Json]) -> list[Json]:
    """Once the user speaks, a call to a server's tool that got no result can no longer be resumed, and is refused."""
    answered = {block.get("tool_use_id") for block in blocks}
    return [block for block in blocks if not block["type"].endswith("_tool_use") or block.get("id") in answered]


def _blocks(message: Message, is_own: bool, ids: tuple[str, ...]) -> Iterator[Json]:
    for part, call_id in zip(message.parts, ids, strict=True):
        opaque = (part.opaque if is_own and isinstance(part, Text | Reasoning | ToolCall) else None) or {}
        match part:
            case Text() if part.text.strip():
                yield {"type": "text", "text": part.text, **opaque}
            case Reasoning() if opaque.get("type") == "thinking":
                yield {**opaque, "thinking": part.text}
            case Reasoning() if opaque.get("type"):
                yield opaque
            case ToolCall():
                own = {
                    name: value for name, value in opaque.items() if name != "extra_content"
                }  # That one is Gemini's.
                yield {"type": "tool_use", "id": call_id, "name": call_name(part), "input": part.arguments, **own}
            case ToolResult():
                yield _result(part, call_id)


def _result(result: ToolResult, call_id: str) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": call_id}
    if result.text.strip():
        block["content"] = result.text
    if result.is_error:
        block.setdefault("content", "The tool failed.")  # An empty error is refused.
        block["is_error"] = True
    return block
