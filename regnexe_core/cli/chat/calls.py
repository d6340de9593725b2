"""Keeps the calls of a turn as a tree, from the moment that they start until they are printed."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from rich.text import Text

from regnexe_core import Event
from regnexe_core.agent.console_listener import describe_event, one_line, result_summary

_WIDTH = 300
_MARKS = {
    "running": ("●", "cyan"),
    "waiting": ("?", "yellow"),
    "done": ("✓", "green"),
    "failed": ("✗", "red"),
}


@dataclass
class Call:
    """One call, with the calls that were made inside it."""

    name: str
    arguments: str = ""
    state: str = "running"
    detail: str = ""
    """The latest progress message while the call runs, and then its result."""
    children: list["Call"] = field(default_factory=list)

    def lines(self, indent: str = "") -> Iterator[Text]:
        """Yield the lines that show this call and those inside it."""
        yield Text.assemble((indent, "dim"), _MARKS[self.state], " ", (self.name, "bold"), " ", self.arguments)
        for child in self.children:
            yield from child.lines(f"{indent}│ ")
        if self.detail:
            yield Text.assemble((f"{indent}└ ", "dim"), (self.detail, "red" if self.state == "failed" else "dim"))

    def abandon(self) -> None:
        """Mark whatever has not finished as failed, because the run has ended."""
        if self.state in ("running", "waiting"):
            self.state, self.detail = "failed", "did not run" if self.state == "waiting" else "did not finish"
        for child in self.children:
            child.abandon()


class Calls:
    """The calls of one turn that have not been printed yet."""

    def __init__(self) -> None:
        self.roots: list[Call] = []
        self._by_step: dict[str | None, Call] = {}
        self._by_child_run: dict[str, Call] = {}

    def apply(self, event: Event) -> None:
        """Update the tree with an event."""
        data = event.data
        match event.type:
            case "run_started" if event.path and event.step_id in self._by_step:
                self._by_child_run[event.run_id] = self._by_step[event.step_id]
            case "tool_called":
                call = self._call(event)
                call.state, call.arguments = "running", _summary(data["arguments"])
            case "approval_requested":
                call = self._call(event)
                call.state, call.arguments = "waiting", _summary(data["approval"].arguments)
            case "plan_made" | "reflected" if event.run_id in self._by_child_run:
                self._by_child_run[event.run_id].detail = one_line(describe_event(event) or "", _WIDTH)
            case "tool_progress":
                self._call(event).detail = one_line(data["text"], _WIDTH)
            case "tool_result":
                call = self._call(event)
                call.state = "failed" if data["is_error"] else "done"
                call.detail = one_line(result_summary(event), _WIDTH)

    def take_finished(self) -> list[Call]:
        """Remove the outermost calls that have finished, and return them."""
        finished = [call for call in self.roots if call.state in ("done", "failed")]
        self.roots = [call for call in self.roots if call.state not in ("done", "failed")]
        return finished

    def _call(self, event: Event) -> Call:
        if event.step_id not in self._by_step:
            call = self._by_step[event.step_id] = Call(one_line(event.capability_id or "", _WIDTH))
            # The id of a call that a tool made with `ctx.call` is the tool's own, then "+" and a number.
            parent = self._by_step.get((event.step_id or "").rpartition("+")[0]) or self._by_child_run.get(event.run_id)
            (parent.children if parent else self.roots).append(call)
        return self._by_step[event.step_id]


def _summary(arguments: Any) -> str:
    if not isinstance(arguments, dict):
        return one_line(str(arguments), _WIDTH)
    pairs = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in arguments.items())
    return one_line(" ".join(pairs), _WIDTH)
