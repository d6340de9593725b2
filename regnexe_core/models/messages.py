"""Messages in no vendor's shape. Replies are written to the journal, so their fields are a stored format."""

from collections.abc import Hashable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

Json = dict[str, Any]
Stop = Literal["end", "tool_calls", "length", "refusal"]


@dataclass(frozen=True)
class Text:
    text: str
    opaque: Json | None = None
    """What the vendor wants back with this part, such as a signature. Only the message's `origin` ever gets it."""
    kind: Literal["text"] = "text"


@dataclass(frozen=True)
class Reasoning:
    text: str
    opaque: Json | None = None
    kind: Literal["reasoning"] = "reasoning"


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: Json = field(default_factory=dict)
    malformed: str | None = None
    """What the model wrote, if that was not a JSON object. Such a call never runs, and its `arguments` are empty."""
    opaque: Json | None = None
    kind: Literal["tool_call"] = "tool_call"


@dataclass(frozen=True)
class ToolResult:
    call_id: str
    text: str
    is_error: bool = False


Part = Text | Reasoning | ToolCall


class _Encodable:
    @cached_property
    def encodings(self) -> dict[Hashable, Any]:
        """Where a protocol keeps its encoding of this value, so that a step encodes only what is new."""
        return {}


@dataclass(frozen=True)
class Message(_Encodable):
    """One turn. A "tool" message holds the results of all the calls of the message before it, in their order."""

    role: Literal["system", "user", "assistant", "tool"]
    parts: tuple[Part | ToolResult, ...]
    origin: str = ""
    """Who wrote an assistant message: the only one to whom its opaque payloads and its reasoning go back."""

    @classmethod
    def of(cls, role: Literal["system", "user", "assistant"], text: str) -> "Message":
        return cls(role, (Text(text),))

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text | ToolResult))


@dataclass(frozen=True)
class ToolSpec(_Encodable):
    """A function as a model sees it."""

    name: str
    description: str
    parameters: Json
    read_only: bool = False


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    """All tokens of the prompt, cached ones included."""
    output_tokens: int = 0
    cached_tokens: int = 0

    @property
    def total_tokens(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
        )


@dataclass(frozen=True)
class Reply:
    """A model's whole answer to one request."""

    parts: tuple[Part, ...]
    stop: Stop = "end"
    usage: Usage = Usage()
    model: str = ""
    """The `name` of the model that answered."""
    origin: str = ""

    @property
    def text(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Text))

    @property
    def reasoning(self) -> str:
        return "".join(part.text for part in self.parts if isinstance(part, Reasoning))

    @property
    def tool_calls(self) -> list[ToolCall]:
        return [part for part in self.parts if isinstance(part, ToolCall)]

    @property
    def message(self) -> Message:
        """This reply as the next message of a conversation."""
        return Message("assistant", self.parts, self.origin)
