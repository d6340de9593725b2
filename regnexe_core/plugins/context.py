"""What a running tool is told about its call."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any


def _ignore(text: str) -> None:
    pass


@dataclass(frozen=True, kw_only=True)
class ToolContext:
    """A parameter of this type is filled by the agent. The model neither sees it nor can set it."""

    app_id: str = "default"
    user_id: str = "default"
    session_id: str = ""
    idempotency_key: str = ""
    """The same on every attempt at one call: pass it to services that drop repeated requests."""
    plugin: Any = None
    """The instance of the plugin, also in the tools of its nested sub-agents."""
    progress: Callable[[str], None] = field(default=_ignore, repr=False)
    """Sends a line of text to listeners as a "tool_progress" event, from any thread."""
