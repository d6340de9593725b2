"""What a tool may return, and how it reads to a model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from pydantic_core import to_json


@dataclass(frozen=True)
class ChildRun:
    """A temporary agent with its caller's model, gates and limits."""

    task: str
    name: str = "child"
    """Stands in the `path` of the child's events."""
    system_prompt: str = ""
    tools: Sequence[str] | None = None
    """Ids of public capabilities that the caller has. `None` means all of those."""
    without: Sequence[str] = ()
    """Ids or globs to leave out of those."""
    failure_prefix: str = ""
    """An answer that starts with this counts as a failure."""


@dataclass(frozen=True)
class ChildRuns:
    """Return this from a tool, and the call is answered with the results of these runs."""

    runs: Sequence[ChildRun]
    in_order: bool = False
    """One after another, each seeing the earlier results, up to the first that fails. Otherwise all at once."""


def result_text(value: Any) -> str:
    """A string as it is, and anything else as JSON."""
    if isinstance(value, str):
        return value
    return to_json(value, fallback=str, bytes_mode="base64", inf_nan_mode="strings").decode()


@dataclass(frozen=True)
class DirectCall:
    """A goal that a person gives by naming a public capability. It passes every gate, as a model's call would."""

    capability_id: str
    arguments: Mapping[str, Any] = field(default_factory=dict)
