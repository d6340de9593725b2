"""Turns a call into child runs: for a skill, a sub-agent, or a tool that returned `ChildRuns`."""

import asyncio
import json
from dataclasses import replace

from regnexe_core.errors import ToolError, did_you_mean
from regnexe_core.journal.records import Child, Delegated, Direct
from regnexe_core.journal.state import Call
from regnexe_core.models.messages import Json
from regnexe_core.models.tool_names import wire_name
from regnexe_core.plugins.descriptors import CapabilityDescriptor, CapabilityType
from regnexe_core.plugins.results import ChildRun, ChildRuns, DirectCall, result_text
from regnexe_core.runtime.capabilities.access import borrowed, public_scope
from regnexe_core.runtime.capabilities.builtin_tools import READ_SKILL_FILE, Found
from regnexe_core.runtime.capabilities.prompt import named
from regnexe_core.runtime.capabilities.skill_files import bundled_files, with_arguments
from regnexe_core.runtime.context import Host

MAX_CHILDREN = 100


def task_of(arguments: Json) -> str:
    task = arguments.get("task")
    if not isinstance(task, str):
        raise ToolError("Invalid arguments: give one string, `task`, that says what to do.")
    return task


def as_direct(host: Host, goal: DirectCall) -> tuple[str, Direct]:
    """The goal in words, for the conversation, and as the journal keeps it."""
    capability, text = host.marketplace.resolve(goal.capability_id), result_text(dict(goal.arguments))
    arguments = json.loads(text)
    if capability.type is not CapabilityType.MCP_TOOL:
        text = str(arguments.setdefault("task", ""))
    return f"/{goal.capability_id} {text}".strip(), Direct(
        goal.capability_id, arguments, capability.context == "inline"
    )


async def to_agent(host: Host, call: Call, agent: CapabilityDescriptor, task: str) -> Delegated | Found:
    id, prompt, found = agent.capability_id, with_arguments(agent, task), []
    if agent.folder and (files := await asyncio.to_thread(bundled_files, agent)):
        prompt += f"\n\nRead this skill's files with {wire_name(READ_SKILL_FILE)}, skill {id!r}: {', '.join(files)}"
        found.append(READ_SKILL_FILE)
    if agent.context == "inline":
        return Found(prompt, found + [each.capability_id for each in borrowed(host.marketplace, agent, call.run)])
    _check_depth(host, call)
    # The prompt is recorded only where it differs from what the descriptor has.
    child = Child(task or "Follow your instructions.", id, id, "" if prompt == agent.system_prompt else prompt)
    return Delegated(call.id, (replace(child, found=tuple(found)),))


def to_children(host: Host, call: Call, wanted: ChildRuns) -> Delegated:
    if not 0 < len(wanted.runs) <= MAX_CHILDREN:
        raise ToolError(f"Ask for 1 to {MAX_CHILDREN} child runs, not {len(wanted.runs)}.")
    _check_depth(host, call)
    # Models know capabilities by their wire names, and authors by their ids.
    ids = {name: each.capability_id for name, each in named(public_scope(host.marketplace, call.run)).items()}
    ids |= {id: id for id in ids.values()}
    return Delegated(call.id, tuple(_child(run, ids) for run in wanted.runs), wanted.in_order)


def _child(run: ChildRun, ids: dict[str, str]) -> Child:
    for name in run.tools or ():
        if name not in ids:
            raise ToolError(
                f"A child run gets only what its caller has, and {name!r} is not that.{did_you_mean(name, ids)}"
            )
    tools = None if run.tools is None else tuple(ids[name] for name in run.tools)
    return Child(
        str(run.task), str(run.name), None, str(run.system_prompt), tools, tuple(run.without), run.failure_prefix
    )


def _check_depth(host: Host, call: Call) -> None:
    if host.limits.max_depth is not None and len(call.run.path) >= host.limits.max_depth:
        raise ToolError(f"The limit max_depth={host.limits.max_depth} allows no deeper run. Do this work yourself.")
