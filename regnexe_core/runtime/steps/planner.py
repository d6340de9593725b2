"""Reads from the state what comes next. It is pure: the same state gives the same moves in every process."""

from collections.abc import Iterator

from regnexe_core.journal.records import AnswerRefused, CallFinished, ChildStarted, Record, RunFinished
from regnexe_core.journal.state import Call, Run
from regnexe_core.models.messages import Reply
from regnexe_core.runtime.limits import Limits
from regnexe_core.runtime.structured_output import BadOutput, Output

MAX_REFUSALS = 2
Move = Record | str
"""A record that follows from the journal alone, or the id of a step that needs a model or a tool."""


def next_moves(root: Run, limits: Limits, output: Output | None) -> list[Move]:
    """Empty only when the root run has a status. Steps that are under way are listed too."""
    if root.status:
        return []
    spent = limits.spent(root)
    if moves := list(_run_moves(root, spent is None, output)):
        return moves
    return [RunFinished(root.id, "interrupted") if root.goal.waiting else RunFinished(root.id, "limit", spent or "")]


def model_step(run: Run) -> str:
    return f"{run.id}#{run.replies + 1}"


def _run_moves(run: Run, may_ask: bool, output: Output | None = None) -> Iterator[Move]:
    if run.answer:
        yield _judge(run, run.answer, output)
    elif (result := run.direct and run.direct.result) and (result.is_error or not _is_inline(run)):
        yield RunFinished(run.id, "error" if result.is_error else "completed", result.text)
    elif not run.calls and (may_ask or run.asking):
        yield model_step(run)
    for call in run.calls:
        if call.result or call.waits:
            continue
        if call.delegated:
            yield from _child_moves(call, may_ask)
        else:
            yield call.id


def _is_inline(run: Run) -> bool:
    return bool(run.goal.record.direct and run.goal.record.direct.inline)


def _judge(run: Run, answer: Reply, output: Output | None) -> Record:
    if (prefix := run.child and run.child.failure_prefix) and answer.text.lstrip(" \n*#").startswith(prefix):
        return RunFinished(run.id, "error", answer.text.partition(prefix)[2].strip(" \n*"))
    if output:
        try:
            output.parse(answer.text)
        except BadOutput as fault:
            if run.refusals < MAX_REFUSALS:
                return AnswerRefused(run.id, f"That answer is not valid: {fault}. Answer again, with the JSON alone.")
            return RunFinished(run.id, "error", f"The model's answer does not fit the output type: {fault}")
    if answer.stop == "length" and not output:
        return RunFinished(run.id, "limit", "The model reached its limit on output tokens before its answer was whole.")
    return RunFinished(run.id, "completed", answer.text)


def _child_moves(call: Call, may_ask: bool) -> Iterator[Move]:
    assert call.delegated
    wanted, in_order = call.delegated.children, call.delegated.in_order
    active = [child for child in call.children if child.status is None]
    failed = any(child.status not in (None, "completed") for child in call.children)
    if len(call.children) < len(wanted) and not (in_order and (active or failed)):
        task = wanted[len(call.children)].task
        if in_order and call.children:
            task = f"{task}\n\nThe results so far:\n\n{_report(call.children)}"
        yield ChildStarted(f"{call.id}/{len(call.children) + 1}", task, call.id)
    elif active:
        for child in active:
            yield from _run_moves(child, may_ask)
    else:
        text = _outcome(call.children[0]) if len(wanted) == 1 else _report(call.children)
        if skipped := wanted[len(call.children) :]:
            text += f"\n\nNot started: {', '.join(child.name for child in skipped)}."
        yield CallFinished(call.id, text, is_error=failed)


def _report(children: list[Run]) -> str:
    return "\n\n".join(f"## {child.path[-1]}\n{_outcome(child)}" for child in children)


def _outcome(child: Run) -> str:
    if child.status == "completed":
        return child.text
    # The caller sees nothing of the child's conversation, and would otherwise ask for all of it again.
    effects = ", ".join(call.request.name for call in child.effects)
    warning = f"\nBefore that it made calls that may have taken effect and must not be repeated: {effects}."
    return f"{child.path[-1]} failed: {child.text}{warning if effects else ''}"
