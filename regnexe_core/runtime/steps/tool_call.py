"""Performs one call that a model asked for: admit it, check its gate, record its start, run it, record its result.

The start is in the store before the tool runs. That order is why no side effect is ever repeated.
"""

import asyncio
import json
import time
from collections.abc import Awaitable, Callable
from copy import deepcopy
from dataclasses import replace
from functools import partial
from hashlib import sha256
from typing import Any
from weakref import WeakKeyDictionary

from regnexe_core.concurrency.tasks import call_on_loop, finish_despite_cancel
from regnexe_core.errors import OutcomeUnknown, SessionError, StoreError, ToolError, did_you_mean
from regnexe_core.journal.records import ApprovalRequested, CallFinished, CallStarted, Reason, Record, ToolVersion
from regnexe_core.journal.state import Call
from regnexe_core.models.messages import Json
from regnexe_core.plugins.descriptors import (
    CapabilityDescriptor,
    CapabilityType,
    PluginDescriptor,
    is_prompt,
    plugin_of,
)
from regnexe_core.plugins.files import File
from regnexe_core.plugins.results import ChildRuns, Question, result_text, to_content
from regnexe_core.plugins.tools import ToolContext
from regnexe_core.runtime.approvals import TEXT_SCHEMA, request_for
from regnexe_core.runtime.capabilities.access import resolve_call
from regnexe_core.runtime.capabilities.builtin_tools import BuiltinTools, ToolOutput, builtin_tools_for
from regnexe_core.runtime.capabilities.offer import offer_for
from regnexe_core.runtime.context import RunContext
from regnexe_core.runtime.events import EventType, call_event
from regnexe_core.runtime.middleware import ToolStep, apply_middleware
from regnexe_core.runtime.steps.child_runs import delegate_to_agent, delegate_to_children
from regnexe_core.runtime.steps.tool_code import CallSite, bound_tool, is_repeatable, unexpected
from regnexe_core.runtime.structured_output import Output
from regnexe_core.runtime.user_marketplace import UserMarketplace

STILL_RUNNING = (
    "The first attempt is still running, and may yet take effect. A second attempt cannot start until it has ended."
)
MAY_HAVE_RUN = "An earlier attempt may have taken effect."
_versions: WeakKeyDictionary[PluginDescriptor, dict[str, ToolVersion]] = WeakKeyDictionary()


class _NoResultYet(BaseException):
    """Ends the step with a record other than a result, or with a store's error.

    It is not an `Exception`, so that it passes through middleware that catches errors.
    """

    def __init__(self, record: Record | None = None, error: Exception | None = None) -> None:
        self.record, self.error = record, error


async def make_call(context: RunContext, call: Call) -> None:
    """Take a call one step further: to its result, to child runs, or to a person."""
    record = await _CallStep(context, call).outcome()

    def decide() -> list[Record]:
        # A result is kept even if the run was cancelled meanwhile, because the effect has happened.
        is_wanted = context.root.status is None or isinstance(record, CallFinished)
        return [record] if record and is_wanted and call.run.calls and call.is_ready else []

    try:
        await context.journal.write(decide, context.claim)
    except asyncio.CancelledError:  # If the first write reached the store, the second finds it there and adds nothing.
        await finish_despite_cancel(context.journal.write(decide, context.claim))
        raise


class _CallStep:
    def __init__(self, context: RunContext, call: Call) -> None:
        self._context, self._call = context, call
        offered_ids = call.run.conversation.offered_ids
        self._builtin_tools = builtin_tools_for(call.run, offered_ids) if offered_ids else {}
        self._own_output: ToolOutput | None = None
        """Middleware sees only the text of the framework's own results, so the rest is kept here."""
        # Once a person has decided, or an earlier attempt has started, middleware can no longer change what runs.
        self._settled_arguments = call.arguments if call.decision or call.attempts else None

    async def outcome(self) -> Record | None:
        call, context = self._call, self._context
        if call.in_doubt:
            return self._ask_about_outcome()
        try:
            if result := self._result_from_person():
                return result
            capability = self._admit()
            if request := self._ask_again(capability):
                return request
            layers = context.services.middleware().on_tool
            arguments = deepcopy(call.arguments) if layers else call.arguments
            step = ToolStep(capability, arguments, context.key, call.run.path, call.run.id, call.id)
            execute = partial(self._execute, capability)
            value = await (apply_middleware(layers, execute, step) if layers else execute(step))
            return await self._record_of(capability, value)
        except _NoResultYet as pause:
            if pause.error:
                raise pause.error from None
            return pause.record
        except ToolError as error:
            return CallFinished(call.id, str(error), is_error=True)
        except (Exception, SystemExit) as error:
            what = "ran, but its result could not be passed on" if call.started else "failed before it ran"
            return CallFinished(call.id, str(unexpected(f"The call to {call.capability_id!r} {what}", error)), True)

    def _result_from_person(self) -> CallFinished | None:
        """Return the result if a person's decision is the result, and None if the tool is to run."""
        call, asked, decision = self._call, self._call.approval, self._call.decision
        if asked is None or decision is None or (asked.reason == "question" and asked.resume_with is not None):
            return None
        if decision.verdict == "respond":
            return CallFinished(call.id, decision.text)
        if decision.verdict != "reject":
            return None
        if asked.reason == "question":
            return CallFinished(call.id, f"The user declined to answer. {decision.text}".rstrip(), is_error=True)
        sentences = ["The user rejected this call.", MAY_HAVE_RUN if call.attempts else "", decision.text]
        return CallFinished(call.id, " ".join(filter(None, sentences)), is_error=True)

    def _admit(self) -> CapabilityDescriptor:
        """Return the capability, or raise `ToolError` if the run may not make this call."""
        call, context, name = self._call, self._context, self._call.request.name
        capability = self._builtin_tools.get(call.capability_id) or resolve_call(context, call)
        if capability is None:
            why = context.services.tool_sources.why_down(call.capability_id, context.key)
            if why and context.marketplace._may_know_of(call.capability_id):
                raise ToolError(f"The tool {name!r} is not available now: {why}")
            offer = offer_for(context, call.run, call.run.conversation.offered_ids, self._builtin_tools)
            raise ToolError(f"Unknown tool {name!r}: it is not available here.{did_you_mean(name, list(offer)[:200])}")
        if call.truncated:
            raise ToolError("This call was truncated at the limit on output tokens, and did not run. Make it shorter.")
        if call.request.malformed is not None:
            raise ToolError(f"Invalid arguments: they are not a JSON object. You sent: {call.request.malformed[:200]}")
        return capability

    def _ask_again(self, capability: CapabilityDescriptor) -> ApprovalRequested | None:
        """A decision does not hold if the tool has changed since it was asked for, or while a first attempt runs."""
        call = self._call
        if call.decision is None:
            return None
        if call.version and (changes := _changes_between(call.version, _version_of(capability))):
            doubt = f" {MAY_HAVE_RUN}" if call.attempts and not call.repeatable else ""
            return self._ask(capability, call.arguments, "tool_changed", detail=changes + doubt)
        if self._is_still_running() and not is_repeatable(capability):
            return self._ask_about_outcome()
        return None

    def _is_still_running(self) -> bool:
        return self._context.services.tool_attempts.is_running(self._call.key())

    def _ask_about_outcome(self, why: str = "") -> ApprovalRequested:
        detail = " ".join(filter(None, [why, STILL_RUNNING if self._is_still_running() else ""]))
        return request_about_outcome(self._context.marketplace, self._call, detail)

    def _ask(self, capability: CapabilityDescriptor, arguments: Json, reason: Reason, **more: Any) -> ApprovalRequested:
        # A question is for the session's user, whoever approves the tool's calls.
        approvers = None if reason == "question" else self._context.marketplace.gate(capability).approvers
        known = {"description": capability.description, "approvers": approvers, "version": _version_of(capability)}
        return request_for(self._call, arguments, reason, **known, **more)

    async def _execute(self, capability: CapabilityDescriptor, step: ToolStep) -> Any:
        """Run the call. This is what the innermost middleware's `proceed` does."""
        call, context = self._call, self._context
        if call.in_doubt:
            raise ToolError("This call has run already, and is neither read_only nor idempotent.")
        arguments = step.arguments if self._settled_arguments is None else self._settled_arguments
        if capability.type is CapabilityType.MCP_TOOL or is_prompt(capability):
            value = await self._run_tool(capability, arguments, step)
        else:
            value = await delegate_to_agent(context, call, capability, arguments)
            await self._start(capability, arguments)
            if not isinstance(value, ToolOutput):
                raise _NoResultYet(value)
        if isinstance(value, ToolOutput):
            self._own_output = value
            return value.text
        return value

    async def _run_tool(self, capability: CapabilityDescriptor, arguments: Json, step: ToolStep) -> Any:
        call, context = self._call, self._context
        site = CallSite(context.services, context.marketplace, step, self._tool_context(), self._emit, self._file)
        instance = BuiltinTools(context, call.run) if call.capability_id in self._builtin_tools else None
        async with bound_tool(site, capability, arguments, instance) as bound:
            await self._start(capability, bound.arguments, bound.predicate_asks)
            try:
                return await bound.run()
            except OutcomeUnknown as error:
                if is_repeatable(capability):
                    raise
                state = error.resume_with and json.loads(result_text(error.resume_with))
                raise _NoResultYet(replace(self._ask_about_outcome(str(error)), resume_with=state)) from None

    async def _start(
        self,
        capability: CapabilityDescriptor,
        arguments: Json,
        predicate_asks: Callable[[], Awaitable[bool]] | None = None,
    ) -> None:
        """Return only if the call has passed its gate and its start is in the store."""
        call, context = self._call, self._context
        if call.decision is None and call.capability_id not in self._builtin_tools:
            waits = context.marketplace.gate(capability).waits
            if waits == "always" or (waits == "sometimes" and (predicate_asks is None or await predicate_asks())):
                raise _NoResultYet(self._ask(capability, arguments, "requires_approval"))
        attempts, repeatable = (
            call.attempts,
            capability.type is not CapabilityType.MCP_TOOL or is_repeatable(capability),
        )
        record = CallStarted(call.id, arguments, repeatable, None if repeatable else _version_of(capability))
        try:
            started = await context.write(record, when=lambda: call.attempts == attempts and call.is_ready)
        except Exception as error:
            raise _store_failure(error) from error
        if not started:
            raise _NoResultYet

    async def _record_of(self, capability: CapabilityDescriptor, value: Any) -> Record:
        call, context = self._call, self._context
        if isinstance(value, ChildRuns):
            return delegate_to_children(context, call, value)
        if isinstance(value, Question):
            schema = TEXT_SCHEMA if value.answer_type is str else Output.of(value.answer_type).schema
            state = None if value.resume_with is None else json.loads(result_text(value.resume_with))
            question = {"question": value.text, "answer_schema": schema, "resume_with": state}
            return self._ask(capability, call.arguments, "question", **question)
        content, own = to_content(value), self._own_output
        try:
            files = await context.services.save_files(context.key, content.files)
        except StoreError as error:
            raise _store_failure(error) from error
        return CallFinished(call.id, content.text, found=own.offers if own else (), whole=own is not None, files=files)

    def _tool_context(self) -> ToolContext:
        call, loop = self._call, asyncio.get_running_loop()
        asked, decision, answer = call.approval, call.decision, None
        resumed_with = deepcopy(asked.resume_with) if asked else None
        if asked and resumed_with is not None and decision and decision.verdict == "respond":
            is_text = asked.answer_schema in (None, TEXT_SCHEMA)
            answer = decision.text if is_text else Output(asked.answer_schema or {}).parse(decision.text)

        def progress(text: str) -> None:
            call_on_loop(loop, self._emit, "tool_progress", call.capability_id, call.id, {"text": str(text)})

        ids = self._context.key._asdict()
        return ToolContext(
            **ids, idempotency_key=call.key(), progress=progress, answer=answer, resumed_with=resumed_with
        )

    def _emit(self, type: EventType, capability_id: str, step_id: str, data: Json) -> None:
        """Send an event from inside the running tool, unless its call or its run has ended."""
        if self._call.result is None and self._context.root.status is None:
            event = call_event(type, self._call, self._context.key, time.time(), **data)
            event.capability_id, event.step_id = capability_id, step_id
            self._context.emit(event)

    async def _file(self, name: str) -> File | None:
        file = self._call.run.conversation.files.get(name)
        return await self._context.services.load_file(self._context.key, file) if file else None


def request_about_outcome(marketplace: UserMarketplace, call: Call, detail: str = "") -> ApprovalRequested:
    """Return the record that asks a person about a call that may have taken effect. Its plugin may be missing here."""
    capability = marketplace._find_anywhere(call.capability_id)
    return request_for(
        call,
        call.arguments,
        "outcome_unknown",
        description=capability.description if capability else "",
        detail=detail,
        approvers=marketplace._approvers_of(call.capability_id),
        version=call.version,
    )


def _store_failure(error: Exception) -> _NoResultYet:
    known = isinstance(error, SessionError)
    return _NoResultYet(error=error if known else StoreError(f"The store cannot be written: {error!r}"))


def _version_of(capability: CapabilityDescriptor) -> ToolVersion:
    """Return what an approval is bound to. It is worked out once for each capability of an installed plugin."""
    plugin, id, schema = plugin_of(capability), capability.capability_id, capability.parameters
    versions = _versions.setdefault(plugin, {})
    if id not in versions:
        required = schema.get("required", ())
        parameters = {name: _hash([each, name in required]) for name, each in schema.get("properties", {}).items()}
        versions[id] = ToolVersion(plugin.version, _hash(schema), parameters)
    return versions[id]


def _changes_between(old: ToolVersion, new: ToolVersion) -> str:
    """Return a sentence that says what changed in a tool, or "" if nothing did."""
    changes = []
    if old.plugin_version != new.plugin_version:
        changes.append(f"its plugin went from version {old.plugin_version or 'none'} to {new.plugin_version or 'none'}")
    if old.schema_hash != new.schema_hash:
        named = [
            f"the parameter {name!r} "
            + ("is new" if name not in old.parameters else "was removed" if name not in new.parameters else "changed")
            for name in old.parameters | new.parameters
            if old.parameters.get(name) != new.parameters.get(name)
        ]
        changes += named or ["the schema of its parameters changed"]
    return f"The tool has changed since this call was first asked about: {'; '.join(changes)}." if changes else ""


def _hash(value: Any) -> str:
    return sha256(json.dumps(value, sort_keys=True, default=str).encode()).hexdigest()[:16]
