"""Folds one record into the state, in time that does not depend on the length of the history."""

from collections.abc import Sequence

from regnexe_core.journal.conversation import Conversation
from regnexe_core.journal.records import (
    AnswerRefused,
    ApprovalRequested,
    CallFinished,
    CallStarted,
    ChildStarted,
    Compacted,
    Decided,
    Delegated,
    GoalSet,
    ModelReplied,
    ModelRequested,
    Overflowed,
    Record,
    RunFinished,
    RunResumed,
)
from regnexe_core.journal.state import Call, Goal, Run, SessionState
from regnexe_core.models.messages import Message, ToolCall, ToolResult
from regnexe_core.models.tool_names import wire_name

READ_RESULT = "regnexe.read_result"


def fold(state: SessionState, record: Record) -> None:
    _keep_time(state.root, record)
    state.length += 1
    state.active = active_after(state, [record])
    match record:
        case ModelRequested():
            run = state.runs[record.run]
            run.asking = True
            run.goal.requests += 1
            run.conversation.bring(record.found)
        case ModelReplied():
            _model_replied(state, record)
        case CallStarted():
            _call_started(state.calls[record.call], record)
        case CallFinished():
            call = state.calls[record.call]
            call.result = record
            if all(each.result for each in call.run.calls):
                _close_calls(call.run)
        case GoalSet():
            _goal_set(state, record)
        case ChildStarted():
            _child_started(state, record)
        case AnswerRefused():
            run = state.runs[record.run]
            run.answer = None
            run.refusals += 1
            run.conversation.add(Message.of("user", record.text))
        case Overflowed():
            run = state.runs[record.run]
            run.asking, run.conversation.overflowed = False, True
        case Compacted():
            run = state.runs[record.run]
            run.asking = False
            run.conversation.compact(record.cut, record.summary)
            for above in run.lineage():
                above.usage += record.usage
        case ApprovalRequested():
            call = state.approvals[record.approval] = state.calls[record.call]
            call.approval, call.decision, call.started, call.arguments = record, None, False, record.arguments
            call.run.goal.waiting[record.approval] = call
        case Decided():
            call = state.approvals[record.approval]
            call.decision = state.decisions[record.approval] = record
            call.arguments = call.arguments if record.arguments is None else record.arguments
            del call.run.goal.waiting[record.approval]
        case Delegated():
            state.calls[record.call].delegated = record
        case RunFinished():
            run = state.runs[record.run]
            run.ended_at = state.length
            run.partial_text = run.answer.text if run.answer else ""
            run.status, run.text, run.asking, run.answer = record.status, record.text, False, None
            if record.status == "cancelled":
                run.goal.waiting.clear()
        case RunResumed():
            run = state.runs[record.run]
            run.status, run.text, run.refusals = None, "", 0
            run.goal.terms, run.goal.resumptions = record.terms, run.goal.resumptions + 1
            if not (run.calls or run.answer) and run.replies and run.conversation.messages[-1].role == "assistant":
                # Its answer was cut off or refused, and some vendors take no history that ends in their own turn.
                run.conversation.add(Message.of("user", "That answer could not be used. Answer again."))


def active_after(state: SessionState, records: Sequence[Record]) -> bool:
    active = state.active
    for record in records:
        if isinstance(record, GoalSet | RunResumed | Decided):
            active = True
        elif isinstance(record, RunFinished) and state.runs[record.run].parent is None:
            active = False
    return active


def _keep_time(root: Run | None, record: Record) -> None:
    # A decision comes from outside, at any time, and says nothing of whether the run was at work.
    if root is None or isinstance(record, GoalSet | Decided):
        return
    if root.status is None and not isinstance(record, RunResumed):
        root.goal.seconds += max(0, record.at - root.goal.last_at)
    root.goal.last_at = record.at


def _goal_set(state: SessionState, record: GoalSet) -> None:
    if state.root:
        state.root.status = state.root.status or "cancelled"  # It crashed, and the user has moved on.
        _close_calls(state.root)
    run = state.runs[record.run] = Run(record.run, Goal(record, record.at, terms=record.terms), state.conversation)
    state.roots.append(run)
    for turn in record.earlier:
        run.conversation.add(Message.of("assistant" if turn.by_model else "user", turn.text))
    run.conversation.set_task(record.task)
    if direct := record.direct:
        request = ToolCall("", direct.capability_id, direct.arguments)
        run.direct = Call(f"{run.id}.0.1", run, request, direct.capability_id, direct.arguments)
        state.calls[run.direct.id] = run.direct
        run.calls.append(run.direct)


def _child_started(state: SessionState, record: ChildStarted) -> None:
    call = state.calls[record.call]
    assert call.delegated
    child = call.delegated.children[len(call.children)]
    conversation = Conversation(found=dict.fromkeys(child.found))
    conversation.set_task(record.task)
    state.runs[record.run] = Run(record.run, call.run.goal, conversation, call, child, (*call.run.path, child.name))
    call.children.append(state.runs[record.run])


def _model_replied(state: SessionState, record: ModelReplied) -> None:
    run, reply = state.runs[record.run], record.reply
    run.asking = False
    run.replies += 1
    run.conversation.add(reply.message, counted=reply.usage.total_tokens if reply.usage.input_tokens else 0)
    for above in run.lineage():
        above.usage += reply.usage
    for number, (request, capability_id) in enumerate(zip(reply.tool_calls, record.capability_ids, strict=True), 1):
        call = Call(f"{run.id}.{run.replies}.{number}", run, request, capability_id, request.arguments)
        state.calls[call.id] = call
        run.calls.append(call)
    if not run.calls:
        run.answer = reply
    elif reply.stop == "length":
        # Even if its arguments parse: a call that was cut off before they began looks like one that has none.
        run.calls[-1].truncated = True


def _call_started(call: Call, record: CallStarted) -> None:
    call.started, call.repeatable, call.arguments = True, record.repeatable, record.arguments
    call.attempts += 1
    if call.attempts == 1 and not call.repeatable:
        for above in call.run.lineage():
            above.effects.append(call)


def _close_calls(run: Run) -> None:
    """Give every call of the last reply a result, since vendors refuse a history in which one has none."""
    if run.calls:
        results = tuple(map(_result, run.calls))
        if (direct := run.goal.record.direct) and run.calls[0] is run.direct:
            run.conversation.add(Message.of("user" if direct.inline else "assistant", results[0].text))
        else:
            run.conversation.add(Message("tool", results))
        for call in run.calls:
            run.conversation.bring(call.result.found if call.result else ())
            if _is_oversized(call):
                run.conversation.bring([READ_RESULT])
        run.calls = []


def _result(call: Call) -> ToolResult:
    if call.result:
        return ToolResult(
            call.request.id, page(call, 0) if _is_oversized(call) else call.result.text, call.result.is_error
        )
    if (call.attempts and not call.repeatable) or any(child.effects for child in call.children):
        text = "This call was interrupted while it ran. It may have taken effect: check before you repeat it."
    else:
        text = "This call was interrupted, and has no result."
    return ToolResult(call.request.id, text, is_error=True)


def _is_oversized(call: Call) -> bool:
    limit = call.run.goal.record.max_result_chars
    return bool(limit and call.result and not call.result.whole and len(call.result.text) > limit)


def page(call: Call, offset: int) -> str:
    """As much of a result, from `offset` on, as the model sees at a time."""
    text = call.result.text if call.result else ""
    end = offset + (call.run.goal.record.max_result_chars or len(text))
    if end >= len(text):
        return text[offset:]
    more = f'Call {wire_name(READ_RESULT)} with id "{call.id}" and offset {end} for more.'
    return f"{text[offset:end]}\n[Characters {offset} to {end} of {len(text)}. {more}]"
