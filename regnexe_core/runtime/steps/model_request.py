"""Performs one model request."""

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable
from functools import partial

from regnexe_core.errors import ContextTooLongError, ModelError, ModelSetupError, PluginError, RegnexeError
from regnexe_core.journal.records import Compacted, ModelReplied, ModelRequested, Overflowed, Record, RunFinished
from regnexe_core.journal.state import Run
from regnexe_core.models.messages import Reply, ToolSpec
from regnexe_core.models.model import DeltaType, Model, ModelRequest
from regnexe_core.plugins.descriptors import CapabilityDescriptor, code_of, plugin_of
from regnexe_core.runtime.capabilities.access import agent_of
from regnexe_core.runtime.capabilities.builtin_tools import aids_of
from regnexe_core.runtime.capabilities.offer import matches_of_goal, offered
from regnexe_core.runtime.capabilities.prompt import named, system_messages, tool_spec
from regnexe_core.runtime.compaction import boundaries, cut_to_fit, summary_request
from regnexe_core.runtime.context import Host
from regnexe_core.runtime.events import run_event
from regnexe_core.runtime.middleware import ModelStep, through
from regnexe_core.runtime.steps.planner import model_step
from regnexe_core.runtime.work import Work

logger = logging.getLogger("regnexe")
MAX_SUMMARY_RETRIES = 12
Offer = dict[str, CapabilityDescriptor]


async def ask_model(work: Work, run: Run) -> RegnexeError | None:
    """Record the reply or the failure. A failure is also returned, and a fault of set-up is raised.

    Where the conversation is too long, the step compacts it instead, and the planner lists the step again.
    """
    host, step, messages = work.host, model_step(run), run.conversation.messages

    def still_open() -> bool:
        return run.status is None and model_step(run) == step and run.conversation.messages is messages

    outcome: Record
    try:
        model = _model_of(host, run)
        cut = host.history.cut(run.conversation, model.context_window)
        if cut and host.history.mode == "window":
            await work.write(Compacted(run.id, cut), when=still_open)
            return None
        if not run.asking:
            requested = ModelRequested(run.id, model.name, await matches_of_goal(host, run))
            if not await work.write(requested, when=lambda: still_open() and not host.limits.spent(work.root)):
                return None
        outcome = await (_summarise(work, run, model, cut) if cut else _reply(work, run, model))
    except ModelSetupError as error:
        await work.write(RunFinished(work.root.id, "error", str(error)))
        raise
    except ModelError as error:
        await work.write(RunFinished(run.id, "error", str(error)), when=still_open)
        return error
    await work.write(outcome, when=still_open)
    return None


async def _reply(work: Work, run: Run, model: Model) -> ModelReplied | Overflowed:
    offer = named(offered(work.host, run, aids_of(run)))
    try:
        reply = await _complete(work, run, model, _request(work, run, offer))
    except ContextTooLongError as error:
        if cut_to_fit(run.conversation, None, forced=True) is None:
            raise
        return Overflowed(run.id, str(error))
    # A name that was not offered is kept as the id that it spells. Whether the run may call that is checked later.
    ids = [offer[c.name].capability_id if c.name in offer else c.name.replace("__", ".") for c in reply.tool_calls]
    return ModelReplied(run.id, reply, tuple(ids))


async def _summarise(work: Work, run: Run, model: Model, cut: int) -> Compacted:
    """If even the transcript is too long, take less of it and, once that is one group of messages, clip it."""
    max_chars, retries = None, 0
    while True:
        request = summary_request(run.conversation.messages[:cut], max_chars)
        try:
            reply = await _complete(work, run, model, ModelRequest(request))
        except ContextTooLongError:
            if (retries := retries + 1) > MAX_SUMMARY_RETRIES:
                raise
            if earlier := [each for each in boundaries(run.conversation) if each < cut]:
                cut = earlier[(len(earlier) - 1) // 2]
            else:
                max_chars = len(request[-1].text) // 2
        else:
            return Compacted(run.id, cut, reply.text.strip() or run.conversation.summary, reply.usage)


def _model_of(host: Host, run: Run) -> Model:
    for above in run.lineage():
        if (agent := agent_of(host.marketplace, above)) and agent.model:
            try:
                return host.model(code_of(plugin_of(agent)).models.get(agent.capability_id, agent.model))
            except PluginError as error:
                raise ModelError(f"Its plugin could not start: {error}") from error
    return host.model(None)


def _role(host: Host, run: Run) -> str:
    if run.child is None:
        return host.system_prompt
    if run.child.capability_id is None:
        return run.child.system_prompt
    if agent := agent_of(host.marketplace, run):
        return run.child.system_prompt or agent.system_prompt or agent.description
    raise ModelError(f"{run.child.capability_id!r} was disabled or uninstalled while it ran.")


def _request(work: Work, run: Run, offer: Offer) -> ModelRequest:
    return ModelRequest(
        messages=system_messages(_role(work.host, run), offer.values(), run) + run.conversation.messages,
        tools=[tool_spec(name, capability) for name, capability in offer.items()],
        output_schema=None if run.parent else run.goal.record.output_schema,
        on_delta=_delta_sink(work, run),
        search=partial(_search, work.host, offer),
    )


def _delta_sink(work: Work, run: Run) -> Callable[[DeltaType, str], None]:
    key, step = work.journal.key, model_step(run)

    def on_delta(kind: DeltaType, text: str) -> None:
        if work.is_heard:
            data = {"reason" if kind == "model_retried" else "text": text}
            work.tell(run_event(kind, run, key, step, time.time(), data))

    return on_delta


async def _search(host: Host, offer: Offer, query: str) -> list[ToolSpec]:
    names = {capability.capability_id: name for name, capability in offer.items()}
    found = await asyncio.to_thread(host.marketplace.search, query, limit=100)
    return [tool_spec(names[each.capability_id], each) for each in found if each.capability_id in names]


async def _complete(work: Work, run: Run, model: Model, request: ModelRequest) -> Reply:
    def send(step: ModelStep) -> Awaitable[Reply]:
        return step.model.complete(step.request)

    layers = [each.on_model for each in work.host.middleware()]
    try:
        reply = await through(
            layers, send, ModelStep(model, request, work.journal.key, run.path, run.id, model_step(run))
        )
        if not isinstance(reply, Reply):
            raise TypeError(f"a model or its middleware must return a Reply, not {type(reply).__name__}")
    except ModelError:
        raise
    except Exception as error:
        logger.exception("The model %r, or middleware around it, failed.", model.name)
        raise ModelError(f"{model.name}: {type(error).__name__}: {error}") from error
    return reply
