"""The open spans of one goal, from its start or resumption to its next stop."""

import re
from dataclasses import dataclass, field

from opentelemetry import trace
from opentelemetry.trace import Span, StatusCode, Tracer

from regnexe_core import AgentResult, Event
from regnexe_core.extend import Message, Reply, Text, Usage
from regnexe_plugins.otel import conventions

STATUS = "regnexe.status"
# A child run's id is its call's, a slash and a number; a call's id begins with its run's.
_RUN_OF_CALL = re.compile(r".*/\d+|\d+")


def fail(span: Span, error_type: str, text: str | None) -> None:
    span.set_attribute("error.type", error_type)
    span.set_status(StatusCode.ERROR, text and conventions.encodable(text))


@dataclass
class _Run:
    span: Span
    parent: "_Run | None"
    usage: Usage = field(default_factory=Usage)


@dataclass
class OpenCall:
    span: Span
    error_type: str = "ToolError"
    """What to report if the result turns out to be an error."""


class Tree:
    def __init__(self, tracer: Tracer, session_id: str, *, content: bool) -> None:
        self._tracer, self._session_id, self._content = tracer, session_id, content
        self._runs: dict[str, _Run] = {}
        self._calls: dict[str, OpenCall] = {}

    def run(self, run_id: str, path: tuple[str, ...]) -> Span:
        return self._run(run_id, path).span

    def _run(self, run_id: str, path: tuple[str, ...]) -> _Run:
        """Starts the span if need be, and those above it: a child run that is resumed has no event to say so."""
        if run_id not in self._runs:
            attributes = conventions.operation("invoke_agent", self._session_id)
            name, parent, context = "invoke_agent", None, None
            if path:
                call_id = run_id.rpartition("/")[0]
                caller_id = _RUN_OF_CALL.findall(call_id)[0]
                parent = self._run(caller_id, path[:-1])
                context = trace.set_span_in_context(self.call(call_id, path[-1], caller_id, path[:-1]).span)
                attributes["gen_ai.agent.name"] = agent = conventions.encodable(path[-1])
                name = f"invoke_agent {agent}"
            self._runs[run_id] = _Run(self._tracer.start_span(name, context, attributes=attributes), parent)
        return self._runs[run_id]

    def call(self, call_id: str, capability_id: str, run_id: str, path: tuple[str, ...]) -> OpenCall:
        if call_id not in self._calls:
            attributes = conventions.operation("execute_tool", self._session_id)
            attributes |= conventions.tool(capability_id, call_id)
            context = trace.set_span_in_context(self.run(run_id, path))
            name = f"execute_tool {attributes['gen_ai.tool.name']}"
            self._calls[call_id] = OpenCall(self._tracer.start_span(name, context, attributes=attributes))
        return self._calls[call_id]

    def count(self, run_id: str, usage: Usage) -> None:
        """A result's own usage would count again what was spent before a resumption."""
        run = self._runs.get(run_id)
        while run:
            run.usage += usage
            run.span.set_attributes(conventions.usage(run.usage))
            run = run.parent

    def take(self, event: Event) -> None:
        match event.type:
            case "run_started":
                span = self.run(event.run_id, event.path)
                if self._content:
                    span.set_attributes(conventions.input_messages([Message.of("user", event.data["task"])]))
            case "run_resumed":
                self.run(event.run_id, event.path).set_attribute("regnexe.resumed", True)
            case "history_compacted" | "answer_refused":
                self.run(event.run_id, event.path).add_event(event.type)
            case "tool_called":
                span = self._call_of(event).span
                if self._content:
                    span.set_attribute("gen_ai.tool.call.arguments", conventions.as_text(event.data["arguments"]))
            case "tool_result" | "approval_requested":
                self._end_call(event)
            case "run_finished":
                self._end_run(event, event.data["result"])

    def _call_of(self, event: Event) -> OpenCall:
        return self.call(event.step_id or "", event.capability_id or "", event.run_id, event.path)

    def _end_call(self, event: Event) -> None:
        call = self._call_of(event)
        # If a resumed child run opened the span, it bears that run's name until now.
        name = conventions.encodable(event.capability_id or "")
        call.span.update_name(f"execute_tool {name}")
        call.span.set_attribute("gen_ai.tool.name", name)
        if event.type == "approval_requested":
            call.span.set_attributes({STATUS: "interrupted", "regnexe.approval.reason": event.data["approval"].reason})
        elif event.data["is_error"]:
            fail(call.span, call.error_type, event.data["text"] if self._content else None)
        elif self._content:
            call.span.set_attribute("gen_ai.tool.call.result", conventions.as_text(event.data["text"]))
        self._calls.pop(event.step_id or "").span.end()

    def _end_run(self, event: Event, result: AgentResult) -> None:
        span = self.run(event.run_id, event.path)
        if result.status in ("error", "limit"):
            fail(span, result.status, result.error if self._content else None)
        elif result.status == "completed" and self._content:
            span.set_attributes(conventions.output_messages(Reply((Text(result.final_text),))))
        if event.path:
            span.set_attribute(STATUS, result.status)
            self._runs.pop(event.run_id).span.end()

    def end(self, status: str, fault: BaseException | None, at: int | None) -> None:
        """Ends all that is still open, the root last."""
        runs = [run.span for run in reversed(self._runs.values())]
        if fault and runs:
            fail(runs[-1], type(fault).__name__, str(fault) if self._content else None)
        for span in [*runs[:-1], *(call.span for call in self._calls.values()), *runs[-1:]]:
            span.set_attribute(STATUS, status)
            span.end(at)
        self._runs.clear()
        self._calls.clear()
