"""Events: each record as listeners see it, and the deltas that travel beside the journal."""

import asyncio
import inspect
import logging
from collections import deque
from collections.abc import Awaitable, Callable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from regnexe_core.journal import records
from regnexe_core.journal.state import Call, Run, SessionState
from regnexe_core.journal.store import SessionKey
from regnexe_core.runtime.approvals import approval_of
from regnexe_core.runtime.result import result_of

logger = logging.getLogger("regnexe")


@dataclass(slots=True)
class Event:
    type: str
    path: tuple[str, ...] = ()
    """The ids of the enclosing skills and sub-agents."""
    capability_id: str | None = None
    """What is called or, for the events of a child run itself, its skill or sub-agent."""
    data: dict[str, Any] = field(default_factory=dict)
    session_id: str = ""
    run_id: str = ""
    step_id: str | None = None
    """The same for all events of one call, or of one model request. A child run's start and end have their call's."""
    time: float = 0
    app_id: str = ""
    user_id: str = ""
    position: int | None = None
    """Rises, with gaps, over a session's recorded events, and is the same in every process. Deltas have none."""


Listener = Callable[[Event], object]


def position_of(length: int) -> int:
    """That of the last event of a journal with so many records. A record makes two at most."""
    return 2 * length


def run_event(type: str, run: Run, key: SessionKey, step: str | None, at: float, data: dict[str, Any]) -> Event:
    agent = run.child.capability_id if run.child else None
    return Event(type, run.path, agent, data, key.session_id, run.id, step, at, key.app_id, key.user_id)


def call_event(type: str, call: Call, key: SessionKey, at: float, data: dict[str, Any]) -> Event:
    event = run_event(type, call.run, key, call.id, at, data)
    event.capability_id = call.capability_id
    return event


def events_of(record: records.Record, state: SessionState, key: SessionKey) -> list[Event]:
    """`state` is the fold up to and with `record`."""
    events = list(_events_of(record, state, key))
    for back, event in enumerate(reversed(events)):
        event.position = position_of(state.length) - back
    return events


def _events_of(record: records.Record, state: SessionState, key: SessionKey) -> Iterator[Event]:
    def of_run(type: str, id: str, request: int | None = None, **data: Any) -> Event:
        run = state.runs[id]
        step = f"{id}#{request}" if request else run.parent.id if run.parent else None
        return run_event(type, run, key, step, record.at, data)

    def of_call(type: str, call: Call, **data: Any) -> Event:
        return call_event(type, call, key, record.at, data)

    match record:
        case records.GoalSet() | records.ChildStarted():
            yield of_run("run_started", record.run, task=record.task)
        case records.RunResumed():
            yield of_run("run_resumed", record.run)
        case records.ModelRequested():
            yield of_run("model_requested", record.run, state.runs[record.run].replies + 1, model=record.model)
        case records.ModelReplied(reply=reply):
            data = {
                name: getattr(reply, name) for name in ("text", "reasoning", "tool_calls", "usage", "stop", "model")
            }
            yield of_run("model_replied", record.run, state.runs[record.run].replies, **data)
        case records.AnswerRefused():
            yield of_run("answer_refused", record.run, reason=record.text)
        case records.Overflowed():
            yield of_run("model_retried", record.run, state.runs[record.run].replies + 1, reason=record.text)
        case records.Compacted():
            request = state.runs[record.run].replies + 1
            yield of_run("history_compacted", record.run, request, summary=record.summary, usage=record.usage)
        case records.ApprovalRequested():
            call = state.calls[record.call]
            yield of_call("approval_requested", call, approval=approval_of(call))
        case records.Decided():
            yield of_call(
                "approval_decided", state.approvals[record.approval], id=record.approval, verdict=record.verdict
            )
        case records.CallStarted():
            yield of_call("tool_called", state.calls[record.call], arguments=record.arguments)
        case records.CallFinished():
            call = state.calls[record.call]
            if not call.attempts:  # Refused before it ran. Listeners still get every result after its call.
                yield of_call("tool_called", call, arguments=call.arguments)
            yield of_call("tool_result", call, text=record.text, is_error=record.is_error)
        case records.RunFinished():
            yield of_run("run_finished", record.run, result=result_of(state.runs[record.run], key.session_id))


class Emitter:
    """Gives events to listeners, in order. No listener can end a run, and an async one does not hold it up."""

    def __init__(self, listeners: Sequence[Listener]) -> None:
        self.listeners = list(listeners)
        self._unawaited: deque[Awaitable[Any]] = deque()
        self._awaiting: asyncio.Task[None] | None = None

    def emit(self, event: Event) -> None:
        for listener in self.listeners:
            try:
                outcome = listener(event)
            except Exception:
                logger.exception("A listener failed on a %r event.", event.type)
                continue
            if outcome is not None and inspect.isawaitable(outcome):
                self._unawaited.append(outcome)
                if self._awaiting is None or self._awaiting.done():
                    self._awaiting = asyncio.create_task(self._await_all())

    async def _await_all(self) -> None:
        while self._unawaited:
            try:
                await self._unawaited.popleft()
            except Exception:
                logger.exception("An async listener failed.")

    async def drain(self) -> None:
        if self._awaiting:
            await asyncio.wait([self._awaiting])
