"""The messages that a model is sent, with an estimate of their size."""

import json
from collections.abc import Sequence
from dataclasses import dataclass, field

from regnexe_core.models.messages import Message, ToolCall

MAX_FOUND = 48


def estimated_tokens(message: Message) -> int:
    """On the high side for English, about right for code and for Chinese."""
    texts = (json.dumps(part.arguments) if isinstance(part, ToolCall) else part.text for part in message.parts)
    return 4 + sum(len(text) // 3 if text.isascii() else len(text.encode(errors="replace")) // 3 for text in texts)


@dataclass(eq=False)
class Conversation:
    """The root runs of a session share one. Each child run has its own."""

    messages: list[Message] = field(default_factory=list)
    found: dict[str, None] = field(default_factory=dict)
    """The ids that searches and calls have brought into the offer, in order."""
    task: Message | None = None
    """The latest goal, which compaction keeps word for word."""
    summary: str = ""
    head: int = 0
    """How many of the first messages stand in for what was compacted."""
    tokens: int = 0
    """The vendor's count at the last reply, and an estimate of what came after."""
    overflowed: bool = False
    """The vendor refused it as too long."""

    def add(self, message: Message, *, counted: int = 0) -> None:
        self.messages.append(message)
        self.tokens = counted or self.tokens + estimated_tokens(message)

    def bring(self, ids: Sequence[str]) -> None:
        """Past `MAX_FOUND` the oldest leave the offer, though never the framework's own tools. They stay callable."""
        self.found.update(dict.fromkeys(ids[:MAX_FOUND]))
        if (excess := len(self.found) - MAX_FOUND) > 0:
            for id in [id for id in self.found if id not in ids and not id.startswith("regnexe.")][:excess]:
                del self.found[id]

    def set_task(self, text: str) -> None:
        self.task = Message.of("user", text)
        self.add(self.task)

    def compact(self, cut: int, summary: str) -> None:
        kept = self.messages[cut:]
        head = [Message.of("user", f"A summary of the conversation so far:\n\n{summary}")] if summary else []
        if self.task and not any(message is self.task for message in kept):
            head.append(self.task)
        if not head and kept[0].role != "user":  # Vendors want the user to speak first.
            head.append(Message.of("user", "Earlier messages were dropped."))
        self.messages, self.head, self.summary, self.overflowed = head + kept, len(head), summary, False
        self.tokens = sum(map(estimated_tokens, self.messages))
