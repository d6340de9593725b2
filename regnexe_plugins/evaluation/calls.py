"""The calls of a run, as its events tell them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from regnexe_core import Event
from regnexe_plugins.evaluation.cases import written_call


@dataclass
class Call:
    """A call at any depth, with what became of it."""

    id: str
    arguments: dict[str, Any]
    depth: int
    result: str | None = None
    is_error: bool = False
    has_started: bool = False
    has_children: bool = False
    """Whether it is a skill, a sub-agent or a tool that started runs of its own."""

    @property
    def was_refused(self) -> bool:
        """Whether it failed before it could start, because its tool was unknown or its arguments did not fit."""
        return self.is_error and not self.has_started

    def __str__(self) -> str:
        outcome = "has no result" if self.result is None else f"{'failed:' if self.is_error else '->'} {self.result}"
        return f"{written_call(self.id, self.arguments)} {outcome}"


def calls_in(events: Iterable[Event], stubbed: Iterable[str] = ()) -> list[Call]:
    """Return the calls in order, those that wait for a person included. `stubbed` holds the ids of stubbed steps."""
    calls: dict[str, Call] = {}
    for event in events:
        step, data = event.step_id or "", event.data
        if event.type in ("tool_called", "approval_requested"):
            arguments = data["arguments"] if event.type == "tool_called" else data["approval"].arguments
            call = calls.setdefault(step, Call(event.capability_id or "", arguments, len(event.path) + step.count("+")))
            call.has_started |= bool(data.get("attempt")) or step in stubbed
        elif event.type == "tool_result" and step in calls:
            calls[step].result, calls[step].is_error = data["text"], data["is_error"]
        elif event.type == "run_started" and step in calls:
            calls[step].has_children = True
    return [calls[step] for step in _as_written(list(calls))]


def _as_written(steps: list[str]) -> list[str]:
    """The calls of one reply start in no fixed order. Their ids differ in a last number, which is the model's order."""
    replies: dict[str, list[str]] = {}
    for step in steps:
        replies.setdefault(step if "+" in step else step.rpartition(".")[0], []).append(step)
    return [step for siblings in replies.values() for step in sorted(siblings, key=lambda step: (len(step), step))]
