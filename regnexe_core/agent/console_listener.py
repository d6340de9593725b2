"""A listener that shows a run in a terminal, and the escaping that keeps other people's text from steering one."""

import json
import re
import sys
from typing import TextIO

from regnexe_core.runtime.events import Event

# Control characters other than tabs and line ends, the overrides of writing direction, and lone surrogates.
_UNPRINTABLE = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\x7f-\x9f\u202d\u202e\ud800-\udfff]|\r(?!\n)")


def printable(text: str) -> str:
    """`text` with what a terminal would obey spelled out. The escapes are JSON's, so JSON keeps its value."""
    return _UNPRINTABLE.sub(lambda match: f"\\u{ord(match[0]):04x}", text)


def one_line(text: str, width: int) -> str:
    """The start of `text`, as one printable line of at most `width` characters."""
    line = printable(" ".join(text.split(maxsplit=width)[:width]))
    return line if len(line) <= width else line[: width - 3] + "..."


class ConsoleEventListener:
    """Writes a line for each call and each result, indented by its depth, to `file` or standard error.

    Children run in parallel, so a nested line names the skill or sub-agent that it belongs to. Lines are cut at
    `width`. The final answer is left to the caller, who has it in the result.
    """

    def __init__(self, file: TextIO | None = None, *, width: int = 240) -> None:
        self._file = file
        self._width = width

    def __call__(self, event: Event) -> None:
        if line := _describe(event):
            owner = f"[{event.path[-1]}] " if event.path else ""
            file = self._file or sys.stderr
            file.write("  " * len(event.path) + one_line(owner + line, self._width) + "\n")
            file.flush()


def _describe(event: Event) -> str | None:
    data = event.data
    match event.type:
        case "model_replied" if data["tool_calls"] and data["text"].strip():
            return f"says: {data['text']}"
        case "model_retried":
            return f"asking the model again: {data['reason']}"
        case "tool_called":
            return f"-> {event.capability_id} {json.dumps(data['arguments'], ensure_ascii=False)}"
        case "tool_progress":
            return f".. {event.capability_id}: {data['text']}"
        case "tool_result":
            return f"<- {event.capability_id}{' failed' if data['is_error'] else ''}: {data['text']}"
        case "approval_requested":
            return f"?? {event.capability_id} waits for approval"
    return None
