"""Performs one call that a model asked for. This is where no side effect is ever repeated."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from copy import deepcopy
from functools import partial
from typing import Any

from regnexe_core.concurrency.tasks import finish_despite_cancel
from regnexe_core.errors import OutcomeUnknown, SessionError, StoreError, ToolError, did_you_mean
from regnexe_core.journal.records import CallFinished, CallStarted, Record
from regnexe_core.journal.state import Call
from regnexe_core.models.messages import Json
from regnexe_core.plugins.context import ToolContext
from regnexe_core.plugins.descriptors import CapabilityDescriptor, CapabilityType
from regnexe_core.plugins.results import ChildRuns, result_text
from regnexe_core.runtime.approvals import ask_about
from regnexe_core.runtime.capabilities.access import called
from regnexe_core.runtime.capabilities.builtin_tools import Aids, Found, aids_of
from regnexe_core.runtime.capabilities.offer import offered
from regnexe_core.runtime.capabilities.prompt import named
from regnexe_core.runtime.middleware import ToolStep, through
from regnexe_core.runtime.steps.child_runs import task_of, to_agent, to_children
from regnexe_core.runtime.steps.tool_code import bound_tool, unexpected
from regnexe_core.runtime.work import Work


class _Leave(BaseException):
    """Ends the step with this record, or none, in place of a result. No `Exception`, so that middleware lets it by."""

    def __init__(self, record: Record | None = None, fault: Exception | None = None) -> None:
        self.record, self.fault = record, fault


async def make_call(work: Work, call: Call) -> None:
    record = await _outcome(work, call)

    def decide() -> list[Record]:
        # A result is kept even if the run was cancelled meanwhile: the effect has happened.
        wanted = work.root.status is None or isinstance(record, CallFinished)
        still_open = call in call.run.calls and not (call.result or call.waits or call.delegated)
        return [record] if record and wanted and still_open else []

    await finish_despite_cancel(work.journal.write(decide, work.claim))


async def _outcome(work: Work, call: Call) -> Record | None:
    if call.in_doubt:
        return ask_about(call, call.arguments, "outcome_unknown")
    if call.decision and call.decision.verdict == "respond":
        return CallFinished(call.id, call.decision.text)
    try:
        capability = _admit(work, call)
        layers = [each.on_tool for each in work.host.middleware()]
        arguments = deepcopy(call.arguments) if layers else call.arguments
        step = ToolStep(capability, arguments, work.journal.key, call.run.path, call.run.id, call.id)
        # Once a person has decided, or an earlier attempt has started, nothing can change what runs.
        settled = call.arguments if call.decision or call.attempts else None
        value = await through(layers, partial(_execute, work, call, capability, settled), step)
        if isinstance(value, ChildRuns):
            return to_children(work.host, call, value)
        if isinstance(value, Found):
            return CallFinished(call.id, str(value), found=value.ids, whole=True)
        return CallFinished(call.id, result_text(value))
    except _Leave as leave:
        if leave.fault:
            raise leave.fault from None
        return leave.record
    except ToolError as error:
        return CallFinished(call.id, str(error), is_error=True)
    except Exception as error:
        what = "ran, but its result could not be passed on" if call.started else "failed before it ran"
        return CallFinished(
            call.id, str(unexpected(f"The call to {call.capability_id!r} {what}", error)), is_error=True
        )


def _admit(work: Work, call: Call) -> CapabilityDescriptor:
    if call.decision and call.decision.verdict == "reject":
        doubt = " An earlier attempt may have taken effect." if call.attempts else ""
        raise ToolError(f"The user rejected this call.{doubt} {call.decision.text}".rstrip())
    capability = aids_of(call.run).get(call.capability_id) or called(work.host.marketplace, call)
    if capability is None:
        if why := work.host.connections.why_down(call.capability_id):
            raise ToolError(f"The tool {call.request.name!r} is not available now: {why}")
        near = did_you_mean(call.request.name, named(offered(work.host, call.run, aids_of(call.run))[:200]))
        raise ToolError(f"Unknown tool {call.request.name!r}: it is not available here.{near}")
    if call.truncated:
        raise ToolError("This call was truncated at the limit on output tokens, and did not run. Make it shorter.")
    if call.request.malformed is not None:
        raise ToolError(f"Invalid arguments: they are not a JSON object. You sent: {call.request.malformed[:200]}")
    return capability


async def _execute(
    work: Work, call: Call, capability: CapabilityDescriptor, settled: Json | None, step: ToolStep
) -> Any:
    if call.in_doubt:
        raise ToolError("This call has run already, and is neither read_only nor idempotent.")
    arguments = step.arguments if settled is None else settled
    if capability.type is not CapabilityType.MCP_TOOL:
        outcome = await to_agent(work.host, call, capability, task_of(arguments))
        await _start(work, call, arguments, repeatable=True, needs_approval=lambda: False)
        if isinstance(outcome, Found):
            return outcome
        raise _Leave(outcome)

    aids = Aids(work, call.run) if call.capability_id in aids_of(call.run) else None
    async with bound_tool(work.host, capability, arguments, _context(work, call), aids) as bound:
        repeatable = capability.read_only or capability.idempotent
        await _start(work, call, bound.arguments, repeatable=repeatable, needs_approval=bound.needs_approval)
        try:
            return await bound.run()
        except OutcomeUnknown:
            if repeatable:
                raise
            raise _Leave(ask_about(call, call.arguments, "outcome_unknown")) from None


async def _start(
    work: Work, call: Call, arguments: Json, *, repeatable: bool, needs_approval: Callable[[], bool]
) -> None:
    """Returns only if the call has passed its gate and its start is in the store."""
    if call.decision is None and call.capability_id not in aids_of(call.run):
        ruling = work.host.rules.ruling_on(call)
        if needs_approval() if ruling is None else ruling:
            raise _Leave(ask_about(call, arguments, "requires_approval"))
    attempts = call.attempts
    try:
        started = await work.write(
            CallStarted(call.id, arguments, repeatable),
            when=lambda: call.attempts == attempts and not call.result and not call.waits,
        )
    except Exception as error:
        fault = error if isinstance(error, SessionError) else StoreError(f"The store cannot be written: {error!r}")
        raise _Leave(fault=fault) from error
    if not started:
        raise _Leave


def _context(work: Work, call: Call) -> ToolContext:
    loop = asyncio.get_running_loop()

    def progress(text: str) -> None:
        if asyncio._get_running_loop() is loop:
            work.report_progress(call, str(text))
        else:
            with suppress(RuntimeError):  # The tool has outlived its run's loop.
                loop.call_soon_threadsafe(work.report_progress, call, str(text))

    return ToolContext(**work.journal.key._asdict(), idempotency_key=call.key(), progress=progress)
