"""An ordinary streamed reply, in which a model that can call tools does so itself."""

import asyncio
import json
from collections.abc import Iterator
from typing import Any
from uuid import uuid4

from regnexe_core.extend import Message, ModelRequest, Reasoning, Reply, Text, ToolCall, ToolResult, ToolSpec, Usage
from regnexe_plugins.local.mistral_rs import Runtime


async def chat(runtime: Runtime, request: ModelRequest, sampling: dict[str, Any]) -> Reply:
    if request.output_schema and not request.tools:
        sampling = {**sampling, "grammar_type": "json_schema", "grammar": json.dumps(request.output_schema)}
    messages = [turn for message in request.messages for turn in _turns(message)]
    chunks = runtime.chat(messages=messages, tools=[_function(tool) for tool in request.tools], **sampling)
    text = reasoning = ""
    calls: list[ToolCall] = []
    usage, truncated = Usage(), False
    # One chunk to a thread, so that a cancelled run stops generating.
    while chunk := await asyncio.to_thread(next, chunks, None):
        delta = chunk.choices[0].delta
        reasoning += delta.reasoning_content or ""
        text += delta.content or ""
        calls += [_call(call.function.name, call.function.arguments) for call in delta.tool_calls or ()]
        if request.stream and delta.reasoning_content:
            request.on_delta("reasoning_delta", delta.reasoning_content)
        if request.stream and delta.content:
            request.on_delta("text_delta", delta.content)
        if chunk.usage:
            usage = Usage(chunk.usage.prompt_tokens, chunk.usage.completion_tokens)
        truncated = chunk.choices[0].finish_reason == "length"
    written: list[Reasoning | Text] = [Reasoning(reasoning), Text(text)]
    parts = (*(part for part in written if part.text), *calls)
    return Reply(parts, "length" if truncated else "tool_calls" if calls else "end", usage)


def call_id() -> str:
    return f"call_{uuid4().hex[:12]}"


def _turns(message: Message) -> Iterator[dict[str, str]]:
    if message.role == "tool":
        yield from ({"role": "tool", "content": part.text} for part in message.parts if isinstance(part, ToolResult))
        return
    # mistral.rs hands a template only the role and the content, so earlier calls are written out as Qwen writes them.
    calls = [
        f"<tool_call>\n{json.dumps({'name': part.name, 'arguments': part.arguments}, ensure_ascii=False)}\n</tool_call>"
        for part in message.parts
        if isinstance(part, ToolCall)
    ]
    yield {"role": message.role, "content": "\n".join(filter(None, [message.text, *calls]))}


def _function(tool: ToolSpec) -> str:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return json.dumps({"type": "function", "function": function})


def _call(name: str, written: str) -> ToolCall:
    try:
        arguments = json.loads(written or "{}")
    except ValueError:
        arguments = None
    if isinstance(arguments, dict):
        return ToolCall(call_id(), name, arguments)
    return ToolCall(call_id(), name, malformed=written)
