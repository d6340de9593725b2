"""Guided mode: search picks the tool, the model fills its arguments, and the result is shown as it is."""

import asyncio
import json
from collections.abc import Sequence

from regnexe_core import ModelError
from regnexe_core.extend import Message, ModelRequest, Reply, Text, ToolCall, ToolSpec, Usage
from regnexe_plugins.local.guided import spans
from regnexe_plugins.local.guided.arguments import MissingArgument, fill_arguments
from regnexe_plugins.local.runtime import Runtime, call_id

MAX_GOAL = 2000
_MAX_LISTED = 10


async def guide(runtime: Runtime, request: ModelRequest) -> Reply:
    """Return the one call that fits the goal or, once that is made, the call and its result as the answer."""
    if request.output_schema:
        raise ModelError("A guided model shows a tool's result as it is. For output_type, use one that calls tools.")
    reply = await _next_reply(runtime, request)
    if request.stream and reply.text:
        request.on_delta("text_delta", reply.text)
    return reply


async def _next_reply(runtime: Runtime, request: ModelRequest) -> Reply:
    turns = [message for message in request.messages if message.role != "system"]
    if len(turns) > 1 and turns[-1].role == "tool":
        return _say(_report(*turns[-2:]))
    goal = turns[-1].text if turns else ""
    if len(goal) > MAX_GOAL:
        raise ModelError(f"A guided model takes a goal of up to {MAX_GOAL} characters; this one has {len(goal)}.")
    found = await request.search(goal) if request.search else _by_shared_words(goal, request.tools)
    if tool := next((tool for tool in found if tool.read_only), None):
        return await asyncio.to_thread(_call, runtime, goal, tool)
    return _say(_nothing_matches(request.tools))


def _call(runtime: Runtime, goal: str, tool: ToolSpec) -> Reply:
    usage = Usage()

    def choose(prompt: str, options: Sequence[str]) -> str:
        nonlocal usage
        choice, spent = runtime.choose(prompt, options)
        usage += spent
        if choice not in options:
            raise ModelError(f"{runtime.name} wrote {choice!r}, which is not in the goal. Put the value in quotes.")
        return choice

    try:
        arguments = fill_arguments(goal, tool, choose)
    except MissingArgument as missing:
        text = f"{_id(tool.name)} fits best, but the goal gives no value for its '{missing}'. Ask again with one."
        return Reply((Text(text),), usage=usage)
    return Reply((ToolCall(call_id(), tool.name, arguments),), "tool_calls", usage)


def _by_shared_words(goal: str, tools: Sequence[ToolSpec]) -> list[ToolSpec]:
    """Outside an agent there is no marketplace to search."""
    words = spans.stems(goal)
    shared = {tool.name: len(words & spans.stems(f"{tool.name} {tool.description}")) for tool in tools}
    return sorted((tool for tool in tools if shared[tool.name]), key=lambda tool: -shared[tool.name])


def _report(asked: Message, answered: Message) -> str:
    # Asked to put a result into words, a small model sometimes says the opposite.
    calls = [part for part in asked.parts if isinstance(part, ToolCall)]
    return "\n".join([*map(_written, calls), answered.text])


def _written(call: ToolCall) -> str:
    arguments = (f"{name}={json.dumps(value, ensure_ascii=False)}" for name, value in call.arguments.items())
    return f"{_id(call.name)}({', '.join(arguments)})"


def _nothing_matches(tools: Sequence[ToolSpec]) -> str:
    usable = [tool for tool in tools if tool.read_only]
    if not usable:
        return "No tool matches this goal: a guided model uses only read-only tools, and there are none."
    lines = [f"- {_id(tool.name)}: {tool.description}".partition("\n")[0] for tool in usable[:_MAX_LISTED]]
    if len(usable) > _MAX_LISTED:
        lines.append(f"- and {len(usable) - _MAX_LISTED} more")
    return "\n".join(["No read-only tool matches this goal. I can use one of these:", *lines])


def _id(function_name: str) -> str:
    return function_name.replace("__", ".")


def _say(text: str) -> Reply:
    return Reply((Text(text),))
