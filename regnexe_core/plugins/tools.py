"""Tools built from data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

from regnexe_core.plugins.source_locations import caller_place

Gate = bool | Callable[[dict[str, Any]], bool] | Callable[[dict[str, Any], Any], bool]
"""Whether a call waits for approval: a bool, or a predicate on the arguments and, if it wants, the `ToolContext`."""


@dataclass(frozen=True, kw_only=True)
class Tool:
    """A tool whose parameters are a JSON Schema. The handler, sync or async, takes the arguments as keywords."""

    name: str
    description: str
    handler: Callable[..., Any]
    parameters: Mapping[str, Any] = field(default_factory=lambda: {"type": "object", "properties": {}})
    tags: Sequence[str] = ()
    read_only: bool = False
    idempotent: bool = False
    requires_approval: Gate = False
    timeout: float | None = None
    source: str = field(default_factory=caller_place, repr=False, compare=False)
    """Where the tool was written, for error messages."""


class ToolSource(Protocol):
    """The instance of a plugin whose tools are known only at run time. It may be a context manager."""

    async def list_tools(self) -> Sequence[Tool]:
        """Asked before every step: return the very same list, at once, while nothing has changed."""
