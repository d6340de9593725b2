"""Runs safetensors as they are, on mistral.rs. It is slower than llama.cpp, and serves the models we cannot convert."""

import asyncio
import json
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from regnexe_core import ModelError
from regnexe_core.extend import Message, ModelRequest, Reasoning, Reply, Text, ToolCall, ToolResult, ToolSpec, Usage
from regnexe_plugins.local import grammars
from regnexe_plugins.local.runtime import Runtime, RuntimeSettings, call_id, default_threads, shows_tools


class MistralRs(Runtime):
    """A folder of safetensors, loaded."""

    def __init__(self, folder: Path, name: str, settings: RuntimeSettings) -> None:
        _configure(settings.threads)
        import mistralrs

        self.name, self.supports_tools = name, shows_tools(_chat_template(folder))
        self.parameters = sum(file.stat().st_size for file in folder.glob("*.safetensors")) // 2  # At 16 bits each.
        self._sampling = {"max_tokens": settings.max_tokens, "temperature": settings.temperature}
        self._library: Any = mistralrs  # Its type stubs disagree with the compiled module.
        self._runner = self._library.Runner(self._library.Which.Plain(str(folder)), token_source="none")
        self.context_window = settings.context_window or self._runner.max_sequence_length()

    async def complete(self, request: ModelRequest) -> Reply:
        """Return the model's reply. If no tool is offered, it is held to the request's output schema."""
        chunks = self._chunks(request)
        text = reasoning = ""
        calls: list[ToolCall] = []
        usage, truncated = Usage(), False
        # Each chunk is fetched by a thread of its own, so that a cancelled run stops generating.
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

    def _chunks(self, request: ModelRequest) -> Iterator[Any]:
        options: dict[str, Any] = {"messages": [turn for message in request.messages for turn in _turns(message)]}
        if request.tools:
            options["tool_schemas"] = [_function(tool) for tool in request.tools]
            options["tool_choice"] = self._library.ToolChoice.Auto
        elif request.output_schema:
            options |= {"grammar_type": "json_schema", "grammar": json.dumps(request.output_schema)}
        try:
            asked = self._library.ChatCompletionRequest(model="default", stream=True, **self._sampling, **options)
            yield from self._runner.send_chat_completion_request(asked)
        except (ValueError, RuntimeError) as error:
            raise ModelError(f"{self.name} failed: {error}") from error

    def choose(self, prompt: str, options: Sequence[str]) -> tuple[str, Usage]:
        """Return the option with which the model continues an argument of a function call. This blocks."""
        request = self._library.CompletionRequest(
            model="default",
            prompt=prompt,
            grammar=grammars.argument(options),
            grammar_type="lark",
            stop_seqs=["\n"],
            max_tokens=max(len(option.encode()) for option in options) + 2,
            temperature=0,
            top_k=1,
        )
        try:
            response = self._runner.send_completion_request(request)
        except (ValueError, RuntimeError) as error:
            raise ModelError(f"{self.name} failed: {error}") from error
        usage = Usage(response.usage.prompt_tokens, response.usage.completion_tokens)
        return response.choices[0].text.rstrip("\n")[:-1], usage


def _configure(threads: int | None) -> None:
    """mistral.rs takes these settings from the environment only."""
    os.environ.setdefault("RUST_LOG", "off")  # It logs to standard output, where results go.
    count = os.environ.setdefault("RAYON_NUM_THREADS", str(threads or default_threads()))
    os.environ.setdefault("CANDLE_NUM_THREADS", count)


def _chat_template(folder: Path) -> str:
    template, config = folder / "chat_template.jinja", folder / "tokenizer_config.json"
    if template.is_file():
        return template.read_text("utf-8")
    return str(json.loads(config.read_bytes()).get("chat_template")) if config.is_file() else ""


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
