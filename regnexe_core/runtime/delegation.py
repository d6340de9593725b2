"""Turns a call into child runs: for a skill, a sub-agent, or a tool that returned `ChildRuns`."""

from regnexe_core.errors import ToolError, did_you_mean
from regnexe_core.journal.records import CallFinished, Child, Delegated
from regnexe_core.journal.state import Call
from regnexe_core.models.messages import Json
from regnexe_core.plugins.descriptors import CapabilityDescriptor
from regnexe_core.plugins.results import ChildRun, ChildRuns
from regnexe_core.runtime.host import Host
from regnexe_core.runtime.prompt import named
from regnexe_core.runtime.scope import public_scope

MAX_CHILDREN = 100


def task_of(arguments: Json) -> str:
    task = arguments.get("task")
    if not isinstance(task, str):
        raise ToolError("Invalid arguments: give one string, `task`, that says what to do.")
    return task


def to_agent(host: Host, call: Call, agent: CapabilityDescriptor, task: str) -> Delegated | CallFinished:
    if agent.context == "inline":
        return CallFinished(call.id, agent.system_prompt)
    _check_depth(host, call)
    return Delegated(call.id, (Child(task, agent.capability_id, agent.capability_id),))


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
    return Child(str(run.task), str(run.name), None, str(run.system_prompt), tools)


def _check_depth(host: Host, call: Call) -> None:
    if host.limits.max_depth is not None and len(call.run.path) >= host.limits.max_depth:
        raise ToolError(f"The limit max_depth={host.limits.max_depth} allows no deeper run. Do this work yourself.")
