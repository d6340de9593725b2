"""Turns a session's events into a tree of runs, model requests and calls."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from regnexe_core import Event
from regnexe_core.agent.console_listener import one_line
from regnexe_core.cli.formats import dollars

Kind = Literal["run", "model", "call", "compaction", "plan", "verdict", "steering"]
_KIND_OF_REQUEST: dict[str, Kind] = {"answer": "model", "summary": "compaction", "plan": "plan", "reflect": "verdict"}
_WIDTH = 100


@dataclass
class Node:
    """One line of the tree. Its tokens and its cost include those of the nodes below it."""

    kind: Kind
    name: str
    started_at: float
    input: str = ""
    output: str = ""
    status: str = "unfinished"
    decision: str | None = None
    by: str | None = None
    note: str = ""
    question: str | None = None
    files: list[str] = field(default_factory=list)
    """The names of the files that a run was given, or that a call returned."""
    seconds: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    cost: float | None = 0.0
    children: list["Node"] = field(default_factory=list)

    def finish(self, event: Event, status: str, output: str = "") -> None:
        """Record the outcome, and the usage if the event has one."""
        self.status, self.output, self.seconds = status, output, round(event.time - self.started_at, 3)
        if usage := event.data.get("usage"):
            self.input_tokens, self.output_tokens, self.cost = usage.input_tokens, usage.output_tokens, usage.cost


def tree_of(events: Iterable[Event]) -> list[Node]:
    """Return one node for each goal of a session."""
    tree = _Tree()
    for event in events:
        tree.add(event)
    for root in tree.roots:
        _add_up(root, cancelled=root.status == "cancelled")
    return tree.roots


def total_cost(nodes: Iterable[Node]) -> float | None:
    """Return the sum of the nodes' costs, or None if one of them is unknown."""
    costs = [node.cost for node in nodes]
    return None if None in costs else sum(cost or 0.0 for cost in costs)


class _Tree:
    def __init__(self) -> None:
        self.roots: list[Node] = []
        self._runs: dict[str, Node] = {}
        self._calls: dict[str | None, Node] = {}
        self._requests: dict[str, Node] = {}
        """The model request of each run that has no outcome yet, by the run's id."""

    def add(self, event: Event) -> None:
        data = event.data
        match event.type:
            case "run_started":
                run = Node("run", "".join(event.path[-1:]), event.time, data["task"], files=_file_names(event))
                self._runs[event.run_id] = run
                (self._calls[event.step_id].children if event.path else self.roots).append(run)
            case "run_resumed":
                run = self._runs[event.run_id]
                run.status, run.output, run.seconds = "unfinished", "", None
            case "run_finished":
                result = data["result"]
                self._runs[event.run_id].finish(event, result.status, result.error or result.final_text)
                if result.status == "error" and event.run_id in self._requests:
                    self._requests[event.run_id].finish(event, "error")
            case "steered":
                node = self._new_node(event, "steering")
                node.input, node.status, node.files = data["text"], "completed", _file_names(event)
            case "model_requested":
                # A request that failed keeps its node when it is made again, perhaps of another model.
                node = self._requests[event.run_id] = self._take_request(event, "model")
                node.kind, node.name = _KIND_OF_REQUEST[data["purpose"]], data["model"]
                node.started_at, node.status, node.seconds = event.time, "unfinished", None
            case "model_replied":
                self._take_request(event, "model").finish(event, "completed", data["text"])
            case "model_retried":
                self._take_request(event, "model").finish(event, "error", data["reason"])
            case "history_compacted":
                self._take_request(event, "compaction").finish(event, "completed")
            case "plan_made":
                plan = f"[{', '.join(data['capabilities'])}] {data['plan']}"
                self._take_request(event, "plan").finish(event, "completed", plan)
            case "reflected":
                self._take_request(event, "verdict").finish(event, data["verdict"], data["reason"])
            case "approval_requested" | "approval_decided" | "tool_called" | "tool_result":
                self._add_to_call(event)

    def _add_to_call(self, event: Event) -> None:
        if event.step_id not in self._calls:
            self._calls[event.step_id] = self._new_node(event, "call", event.capability_id or "")
        call, data = self._calls[event.step_id], event.data
        match event.type:
            case "approval_requested":
                call.status, call.question = "waiting", data["approval"].question
                call.input = json.dumps(data["approval"].arguments, ensure_ascii=False)
            case "approval_decided":
                call.status, call.decision, call.by, call.note = "unfinished", data["verdict"], data["by"], data["note"]
            case "tool_called":
                call.started_at, call.input = event.time, json.dumps(data["arguments"], ensure_ascii=False)
            case "tool_result":
                call.finish(event, "error" if data["is_error"] else "completed", data["text"])
                call.files = _file_names(event)

    def _take_request(self, event: Event, kind: Kind) -> Node:
        """Return the run's open request. Some compactions and verdicts need no model, and so get a new node."""
        return self._requests.pop(event.run_id, None) or self._new_node(event, kind)

    def _new_node(self, event: Event, kind: Kind, name: str = "") -> Node:
        node = Node(kind, name, event.time)
        self._runs[event.run_id].children.append(node)
        return node


def _file_names(event: Event) -> list[str]:
    return [file.name for file in event.data["files"]]


def _add_up(node: Node, *, cancelled: bool) -> None:
    """Give each node the usage of those below it, and mark what a cancellation left unfinished."""
    if cancelled and node.status in ("unfinished", "waiting"):
        node.status = "cancelled"
    for child in node.children:
        _add_up(child, cancelled=cancelled)
        node.input_tokens += child.input_tokens
        node.output_tokens += child.output_tokens
    node.cost = total_cost([node, *node.children])


def lines(node: Node, indent: str = "") -> Iterator[str]:
    """Yield the printable lines of a node and of those below it."""
    facts = [node.status]
    if node.decision:
        facts.append(f"decision: {node.decision}" + (f" by {one_line(node.by, _WIDTH)}" if node.by else ""))
    if node.input_tokens or node.output_tokens:
        facts.append(f"tokens: {node.input_tokens} in, {node.output_tokens} out")
    if node.cost:
        facts.append(f"cost: {dollars(node.cost)}")
    if node.seconds is not None:
        facts.append(f"{node.seconds:.2f} s")
    words = [node.kind, one_line(node.name, _WIDTH), one_line(node.input, _WIDTH), f"[{'; '.join(facts)}]"]
    yield indent + " ".join(filter(None, words))
    for heading, text in [("files", ", ".join(node.files)), ("asks", node.question), ("note", node.note)]:
        if text:
            yield f"{indent}  {heading}: {one_line(text, _WIDTH)}"
    for child in node.children:
        yield from lines(child, indent + "  ")
    # A model's reply is left out, because the last one is shown as the output of its run.
    if node.output and (node.kind != "model" or node.status == "error"):
        yield f"{indent}  = {one_line(node.output, _WIDTH)}"
