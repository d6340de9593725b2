"""The middleware. Events open and end the spans of runs and calls; steps make them current."""

import asyncio
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import Any

from opentelemetry import trace
from opentelemetry.trace import Span, SpanKind, TracerProvider

from regnexe_core import Event, ModelSetupError, ToolError
from regnexe_core.extend import Middleware, ModelStep, Reply, SessionKey, ToolStep
from regnexe_plugins.otel import conventions, lifetime
from regnexe_plugins.otel.tree import STATUS, Tree, fail

# The SDK would record an exception's text, which may hold content.
_QUIET: dict[str, Any] = {"record_exception": False, "set_status_on_exception": False}
_MAX_SESSIONS_WITH_DECISIONS = 1_000


class Tracing(Middleware):
    """Give it to `with_middleware`. Goals, messages, arguments, results and error texts are recorded only on request.

    Without a `tracer_provider` it uses the global one, which records nothing until the program sets it.
    """

    outermost = True  # What other middleware masks must not reach a trace, in whichever order they were added.

    def __init__(self, tracer_provider: TracerProvider | None = None, *, content: bool = False) -> None:
        self._tracer = trace.get_tracer("regnexe", tracer_provider=tracer_provider)
        self._content = content
        self._decisions: dict[SessionKey, list[Event]] = {}
        """A decision is recorded before its run resumes, so it waits here for that run's spans."""

    def on_event(self, event: Event) -> None:
        """Open, annotate or end the spans that an event is about."""
        if event.type in ("text_delta", "reasoning_delta", "tool_progress"):
            return
        session = SessionKey(event.app_id, event.user_id, event.session_id)
        found = lifetime.find(self, session)
        if event.type in ("run_started", "run_resumed") and not event.path:
            # The previous run of this task raised an error, and so never sent its last event.
            if found and found.driver is asyncio.current_task():
                found.end("stopped")
            if event.type == "run_started":
                self._decisions.pop(session, None)  # Decisions that were kept belong to an earlier goal.
            found = lifetime.Lifetime(self, session, Tree(self._tracer, event.session_id, content=self._content))
        if found is None:
            if event.type == "approval_decided":
                self._keep_decision(session, event)
            return
        for each in (*self._decisions.pop(session, ()), event):
            found.tree.take(each)
        if event.type == "run_finished" and not event.path:
            found.end(event.data["result"].status)

    def _keep_decision(self, session: SessionKey, event: Event) -> None:
        self._decisions.setdefault(session, []).append(event)
        # The oldest are dropped: their runs were probably resumed in another process.
        for oldest in list(self._decisions)[:-_MAX_SESSIONS_WITH_DECISIONS]:
            self._decisions.pop(oldest, None)

    async def on_model(self, step: ModelStep, proceed: Callable[[ModelStep], Awaitable[Reply]]) -> Reply:
        """Make a model request inside a span of its own."""
        try:
            return await self._chat(step, proceed)
        except ModelSetupError as error:  # It is raised to the run's caller, who should find every span ended.
            if found := lifetime.find(self, step.session):
                found.end("error", error)
            raise

    async def _chat(self, step: ModelStep, proceed: Callable[[ModelStep], Awaitable[Reply]]) -> Reply:
        tree = self._tree_of(step)
        parent = trace.set_span_in_context(tree.run(step.run_id, step.path)) if tree else None
        attributes = conventions.operation("chat", step.session.session_id) | conventions.request(step)
        span = self._tracer.start_span(f"chat {step.model.name}", parent, SpanKind.CLIENT, attributes)
        with self._during(span):
            if self._content and span.is_recording():
                span.set_attributes(conventions.input_messages(step.request.messages))
            reply = await proceed(_noting_retries(step, span))
            # Other middleware may return something else, which the loop reports as an error.
            if isinstance(reply, Reply):
                span.set_attributes(conventions.response(reply))
                if self._content:
                    span.set_attributes(conventions.output_messages(reply))
            return reply

    async def on_tool(self, step: ToolStep, proceed: Callable[[ToolStep], Awaitable[Any]]) -> Any:
        """Run a call with its span as the current one, so that the tool's own spans nest in it."""
        if not (step.step_id and (tree := self._tree_of(step))):
            return await self._own_call(step, proceed)
        call = tree.call(step.step_id, step.capability.capability_id, step.run_id, step.path)
        with trace.use_span(call.span, **_QUIET):
            try:
                return await proceed(step)
            except Exception as error:
                call.error_type = _type_of(error)
                raise

    async def _own_call(self, step: ToolStep, proceed: Callable[[ToolStep], Awaitable[Any]]) -> Any:
        """`agent.call` has no run and no events."""
        name = step.capability.capability_id
        attributes = conventions.operation("execute_tool", step.session.session_id) | conventions.tool(name, None)
        span = self._tracer.start_span(f"execute_tool {name}", attributes=attributes)
        with self._during(span):
            if self._content:
                span.set_attribute("gen_ai.tool.call.arguments", conventions.as_text(step.arguments))
            value = await proceed(step)
            if self._content:
                with suppress(TypeError, ValueError):  # The host may get a value that has no JSON.
                    span.set_attribute("gen_ai.tool.call.result", conventions.as_text(value))
            return value

    def _tree_of(self, step: ModelStep | ToolStep) -> Tree | None:
        if found := lifetime.find(self, step.session):
            found.watch_step()
        return found.tree if found else None

    @contextmanager
    def _during(self, span: Span) -> Iterator[None]:
        with trace.use_span(span, end_on_exit=True, **_QUIET):
            try:
                yield
            except asyncio.CancelledError:
                span.set_attribute(STATUS, "cancelled")
                raise
            except Exception as error:
                fail(span, _type_of(error), str(error) if self._content else None)
                raise


def _noting_retries(step: ModelStep, span: Span) -> ModelStep:
    def on_delta(kind: Any, text: str) -> None:
        if kind == "model_retried":
            span.add_event(kind)
        step.request.on_delta(kind, text)

    return replace(step, request=replace(step.request, on_delta=on_delta))


def _type_of(error: Exception) -> str:
    """What a tool raised reaches middleware as the cause of a `ToolError`."""
    return type(error.__cause__ or error if type(error) is ToolError else error).__name__
