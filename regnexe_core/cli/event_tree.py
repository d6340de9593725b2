"""A session's events as a tree of runs, model requests and calls."""

import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal

from regnexe_core import Event
from regnexe_core.agent.console_listener import one_line

_WIDTH = 100


@dataclass
class Node:
    kind: Literal["run", "model", "call", "compaction"]
    name: str
    started_at: float
    input: str = ""
    output: str = ""
    status: str = "unfinished"
    decision: str | None = None
    seconds: float | None = None
    input_tokens: int = 0
    output_tokens: int = 0
    """Both include the nodes below."""
    children: list["Node"] = field(default_factory=list)

    def finish(self, event: Event, status: str, output: str = "") -> None:
        self.status, self.output, self.seconds = status, output, round(event.time - self.started_at, 3)

    def count_tokens(self, event: Event) -> None:
        if usage := event.data.get("usage"):
            self.input_tokens, self.output_tokens = usage.input_tokens, usage.output_tokens


def tree_of(events: Iterable[Event]) -> list[Node]:
    """One node for each goal."""
    roots: list[Node] = []
    runs: dict[str, Node] = {}
    steps: dict[str | None, Node] = {}
    for event in events:
        if event.type == "run_started":
            run = runs[event.run_id] = Node("run", "".join(event.path[-1:]), event.time, event.data["task"])
            (steps[event.step_id].children if event.path else roots).append(run)
        else:
            _apply(event, runs[event.run_id], steps)
    for root in roots:
        _settle(root, cancelled=root.status == "cancelled")
    return roots


def _apply(event: Event, run: Node, steps: dict[str | None, Node]) -> None:
    def step(kind: Literal["model", "call"]) -> Node:
        if event.step_id not in steps:
            name = event.data["model"] if kind == "model" else event.capability_id
            steps[event.step_id] = Node(kind, name or "", event.time)
            run.children.append(steps[event.step_id])
        return steps[event.step_id]

    data = event.data
    match event.type:
        case "run_resumed":
            run.status, run.output, run.seconds = "unfinished", "", None
        case "run_finished":
            run.finish(event, data["result"].status, data["result"].error or data["result"].final_text)
            for each in run.children:
                if each.kind == "model" and each.status == "unfinished" and run.status == "error":
                    each.finish(event, "error")
        case "model_requested":
            model = step("model")  # A request that failed is made again under its id, perhaps of another model.
            model.name, model.started_at, model.status, model.seconds = data["model"], event.time, "unfinished", None
        case "model_replied":
            step("model").finish(event, "completed", data["text"])
            step("model").count_tokens(event)
        case "approval_requested":
            call = step("call")
            call.status, call.input = "waiting", json.dumps(data["approval"].arguments, ensure_ascii=False)
        case "approval_decided":
            call = step("call")
            call.status, call.decision = "unfinished", data["verdict"]
        case "tool_called":
            call = step("call")
            call.started_at, call.input = event.time, json.dumps(data["arguments"], ensure_ascii=False)
        case "tool_result":
            step("call").finish(event, "error" if data["is_error"] else "completed", data["text"])
        case "history_compacted":
            run.children.append(Node("compaction", "", event.time, status="completed"))
            run.children[-1].count_tokens(event)


def _settle(node: Node, *, cancelled: bool) -> None:
    if cancelled and node.status in ("unfinished", "waiting"):
        node.status = "cancelled"
    for child in node.children:
        _settle(child, cancelled=cancelled)
        node.input_tokens += child.input_tokens
        node.output_tokens += child.output_tokens


def lines(node: Node, indent: str = "") -> Iterator[str]:
    facts = [node.status]
    if node.decision:
        facts.append(f"decision: {node.decision}")
    if node.input_tokens or node.output_tokens:
        facts.append(f"tokens: {node.input_tokens} in, {node.output_tokens} out")
    if node.seconds is not None:
        facts.append(f"{node.seconds:.2f} s")
    words = [node.kind, one_line(node.name, _WIDTH), one_line(node.input, _WIDTH), f"[{'; '.join(facts)}]"]
    yield indent + " ".join(filter(None, words))
    for child in node.children:
        yield from lines(child, indent + "  ")
    if node.output and node.kind != "model":  # A run's last reply is its own output.
        yield f"{indent}  = {one_line(node.output, _WIDTH)}"
