"""The messages that a model sees, with an estimate of their size, and the words that the framework adds to them."""

import json
from bisect import bisect_left
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import PurePosixPath
from typing import Literal

from regnexe_core.journal.records import Cut, FileRef, Turn
from regnexe_core.models.file_parts import describe_file
from regnexe_core.models.messages import CORRECTION, Json, Message, Text, ToolCall, ToolResult
from regnexe_core.models.tool_names import wire_name

MAX_OFFERED_IDS = 48
TOKENS_OF_A_FILE = 1500
"""A guess, about right for an image or a page. The vendor's own count replaces it at the next reply."""
READ_RESULT = "regnexe.read_result"

ANSWER_AGAIN = "That answer could not be used. Answer again."
INTERRUPTED = "This call was interrupted, and has no result."
INTERRUPTED_WITH_EFFECT = (
    "This call was interrupted while it ran. It may have taken effect: check before you repeat it."
)
FILES_NOT_SHOWN = "The files so far are too large for you to see. You can still pass them to tools by name."


def edit_note(arguments: Json) -> str:
    """Return the note that tells a model which arguments a person gave its call."""
    ran_with = json.dumps(arguments, ensure_ascii=False)
    return f"\n\n[A person changed the arguments of this call. It ran with {ran_with}.]"


def plan_note(plan: str, still_missing: str) -> str:
    """Return the message that starts a round of the plan strategy."""
    review = f"The goal is not met yet: {still_missing}\n\n" if still_missing else ""
    return review + (f"Follow this plan, then give your whole answer:\n{plan}" if plan else "Carry on with the goal.")


def escalation_note(question: str, answer: str) -> str:
    """Return the user's answer to a judge's question. It quotes the question, which no other model has seen."""
    return f"I was asked: {question}\nMy answer: {answer}"


def page(text: str, offset: int, size: int | None, call_id: str) -> str:
    """Return up to `size` characters of a result from `offset` on, with a note on how to get the rest."""
    end = offset + (size or len(text))
    if end >= len(text):
        return text[offset:]
    more = f'Call {wire_name(READ_RESULT)} with id "{call_id}" and offset {end} for more.'
    return f"{text[offset:end]}\n[Characters {offset} to {end} of {len(text)}. {more}]"


@dataclass(frozen=True)
class MessageWithFiles(Message):
    """A message whose text describes files. Their bytes are attached when it is sent to a model that reads them."""

    attachments: tuple[tuple[FileRef, ...], ...] = ()
    """The files of each part, in the order of the parts."""


def estimated_tokens(message: Message) -> int:
    """The estimate is on the high side for English, and about right for code and for Chinese."""
    texts = (
        json.dumps(part.arguments) if isinstance(part, ToolCall) else getattr(part, "text", "")
        for part in message.parts
    )
    tokens = 4 + sum(len(text) // 3 if text.isascii() else len(text.encode(errors="replace")) // 3 for text in texts)
    if isinstance(message, MessageWithFiles):
        tokens += TOKENS_OF_A_FILE * sum(map(len, message.attachments))
    return tokens


def with_offered(offered_ids: dict[str, None], new_ids: Sequence[str]) -> dict[str, None]:
    """Add ids to an offer. Past `MAX_OFFERED_IDS`, the oldest that are not built in are unlisted, yet callable."""
    if not new_ids:
        return offered_ids
    ids = offered_ids | dict.fromkeys(new_ids[:MAX_OFFERED_IDS])
    if (excess := len(ids) - MAX_OFFERED_IDS) > 0:
        for id in [id for id in ids if id not in new_ids and not id.startswith("regnexe.")][:excess]:
            del ids[id]
    return ids


@dataclass(eq=False)
class Conversation:
    """The root runs of a session share one conversation. Each child run has its own."""

    messages: list[Message] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    """For each message, the position in the journal of the record that added it."""
    instructions: list[str] = field(default_factory=list)
    """The system messages of `history=`. They join the system prompt, so compaction never drops them."""
    offered_ids: dict[str, None] = field(default_factory=dict)
    """The ids that searches and calls have added to the offer, in order."""
    files: dict[str, FileRef] = field(default_factory=dict)
    """Every file that the model was told of, by the name that it was told."""
    task: Message | None = None
    """The latest goal, which compaction keeps word for word."""
    summary: str = ""
    head: int = 0
    """How many of the first messages stand in for what was compacted."""
    tokens: int = 0
    """The vendor's count at the last reply, plus an estimate of what came after."""
    overflowed: bool = False
    """The vendor refused the conversation as too long."""

    def add(self, message: Message, position: int, *, counted: int = 0) -> None:
        """Add a message from the record at `position`. `counted` is the vendor's count of all tokens, if known."""
        self.messages.append(message)
        self.positions.append(position)
        self.tokens = counted or self.tokens + estimated_tokens(message)

    def add_text(
        self, role: Literal["user", "assistant"], text: str, position: int, files: Sequence[FileRef] = ()
    ) -> None:
        """Add a message that holds a text and the descriptions of its files."""
        if not files:
            return self.add(Message.of(role, text), position)
        text, named = self._describe(text, files)
        # No vendor takes a file in the model's own turn.
        return self.add(MessageWithFiles(role, (Text(text),), "", (named if role == "user" else (),)), position)

    def add_correction(self, text: str, position: int) -> None:
        """Add the message that tells the model why it must answer again."""
        self.add(Message("user", (Text(text),), CORRECTION), position)

    def add_results(self, results: Sequence[ToolResult], files: Sequence[Sequence[FileRef]], position: int) -> None:
        """Add one message with the results of a reply's calls. `files` has an entry for each result."""
        if not any(files):
            return self.add(Message("tool", tuple(results)), position)
        described = [self._describe(result.text, own) for result, own in zip(results, files, strict=True)]
        parts = tuple(replace(result, text=text) for result, (text, _) in zip(results, described, strict=True))
        return self.add(MessageWithFiles("tool", parts, "", tuple(named for _, named in described)), position)

    def add_turn(self, turn: Turn, position: int) -> None:
        """Add one of the earlier messages that came with `history=`."""
        if turn.role == "system":
            self.instructions.append(turn.text)
        elif turn.role == "tool":
            self.add_results(turn.results, [*([()] * (len(turn.results) - 1)), turn.files], position)
        elif turn.calls:
            self.add(Message("assistant", (*([Text(turn.text)] if turn.text else []), *turn.calls)), position)
        else:
            self.add_text(turn.role, turn.text, position, turn.files)

    def set_task(self, text: str, position: int, files: Sequence[FileRef]) -> None:
        """Add a goal or a task as the user's message, and mark it as the one that compaction keeps."""
        self.add_text("user", text, position, files)
        self.task = self.messages[-1]

    def offer(self, ids: Sequence[str]) -> None:
        """Add capabilities to those that the model is offered."""
        self.offered_ids = with_offered(self.offered_ids, ids)

    def _describe(self, text: str, files: Iterable[FileRef]) -> tuple[str, tuple[FileRef, ...]]:
        named = tuple(map(self._register, files))
        return "\n".join(filter(None, [text, *map(_description, named)])), named

    def _register(self, file: FileRef) -> FileRef:
        """A model passes files by name, so a different file with a name that is taken gets a number."""
        path, name, number = PurePosixPath(file.name), file.name, 1
        while name in self.files and self.files[name].digest != file.digest:
            number += 1
            name = f"{path.stem}-{number}{path.suffix}"
        self.files[name] = replace(file, name=name)
        return self.files[name]

    def cut_before(self, index: int) -> Cut:
        """Return the stored form of a cut that drops the first `index` messages."""
        position = self.positions[index] if index < len(self.positions) else self.positions[-1] + 1
        return Cut(position, index - bisect_left(self.positions, position))

    def compact(self, cut: Cut, summary: str) -> None:
        """Replace the messages before `cut` with a summary, the names of the files, and the latest goal."""
        index = bisect_left(self.positions, cut.position) + cut.messages
        kept = self.messages[index:]
        notes = [f"A summary of the conversation so far:\n\n{summary}"] if summary else []
        if self.files:
            notes.append("The files so far:\n" + "\n".join(map(_description, self.files.values())))
        head = [Message.of("user", "\n\n".join(notes))] if notes else []
        if self.task and not any(message is self.task for message in kept):
            head.append(self.task)
        if not head and kept[0].role != "user":  # Vendors want the user to speak first.
            head.append(Message.of("user", "Earlier messages were dropped."))
        self.positions = [0] * len(head) + self.positions[index:]
        self.head, self.summary = len(head), summary
        self._replace_messages(head + kept)

    def detach_files(self, position: int) -> None:
        """Keep the descriptions of the files so far, and stop sending their bytes."""
        messages = [Message(each.role, each.parts, each.origin) for each in self.messages]
        self.task = next((new for old, new in zip(self.messages, messages, strict=True) if old is self.task), None)
        self._replace_messages(messages)
        self.add_text("user", FILES_NOT_SHOWN, position)

    def _replace_messages(self, messages: list[Message]) -> None:
        self.messages, self.overflowed = messages, False
        self.tokens = sum(map(estimated_tokens, messages))


def _description(file: FileRef) -> str:
    return describe_file(file.name, file.media_type, file.size)
