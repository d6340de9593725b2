"""The events of a run, as the text of one chat message."""

import json

from regnexe_core import AgentResult, Approval, Event

_RESTART = "\n\n[The text above broke off and is void. The answer starts again.]\n\n"
_MAX_ARGUMENTS_CHARS = 1000


class ChatReply:
    """What the root run's model says, a paragraph for each of its replies, and why the run stopped if it did."""

    def __init__(self, console_url: str) -> None:
        self._console_url = console_url
        self._paragraphs: list[str] = []
        self._draft = ""

    @property
    def text(self) -> str:
        """All that stands: what a stream gave, less the text that a retry voided."""
        return "\n\n".join(self._paragraphs)

    def add(self, event: Event) -> str:
        """The text that this event adds to a stream."""
        if event.path:
            return ""
        match event.type:
            case "text_delta":
                return self._extend(event.data["text"])
            case "model_retried":
                return self._void()
            case "model_replied":
                return self._settle(event.data["text"])
        return ""

    def finish(self, result: AgentResult) -> str:
        """The text that ends a stream."""
        return self._void() + self._settle(self._notice(result))

    def _extend(self, text: str) -> str:
        gap = "\n\n" if text and self._paragraphs and not self._draft else ""
        self._draft += text
        return gap + text

    def _void(self) -> str:
        draft, self._draft = self._draft, ""
        return _RESTART if draft else ""

    def _settle(self, text: str) -> str:
        # The record is what counts: a model may send no deltas, and middleware may change its reply.
        voided = "" if text.startswith(self._draft) else self._void()
        rest = self._extend(text.removeprefix(self._draft))
        self._draft = ""
        if text:
            self._paragraphs.append(text)
        return voided + rest

    def _notice(self, result: AgentResult) -> str:
        match result.status:
            case "interrupted":
                calls = "\n\n".join(map(_describe, result.pending))
                return (
                    f"This run waits for approval in session {result.session_id}:\n\n{calls}\n\n"
                    f"Decide in the console at {self._console_url} or with "
                    f"`POST {self._console_url}api/sessions/{result.session_id}/decisions`. "
                    "The run then goes on in that session. A message here decides nothing."
                )
            case "limit":
                return f"[The run stopped in session {result.session_id}: {result.error}]"
            case "cancelled":
                return "[The run was cancelled.]"
        return ""


def _describe(approval: Approval) -> str:
    arguments = json.dumps(approval.arguments, ensure_ascii=False)
    if len(arguments) > _MAX_ARGUMENTS_CHARS:
        arguments = arguments[:_MAX_ARGUMENTS_CHARS] + "…"
    doubt = ", which started and may have taken effect" if approval.reason == "outcome_unknown" else ""
    # Clients render Markdown. The JSON is one line, so nothing in it can leave the indented code block.
    return f"Approval `{approval.id}` for `{approval.capability_id}`{doubt}:\n\n    {arguments}"
