"""The least an agent loop can do: no validation, hooks, retries or tool threads."""

import inspect
import json
from typing import Any

import httpx

from . import API_KEY, MAX_STEPS, OnText, Run, Tool

Json = dict[str, Any]
JSON_TYPES = {str: "string", int: "integer", bool: "boolean"}


def describe(tool: Tool) -> Json:
    params = inspect.signature(tool).parameters.values()
    schema = {
        "type": "object",
        "properties": {p.name: {"type": JSON_TYPES[p.annotation]} for p in params},
        "required": [p.name for p in params if p.default is p.empty],
    }
    function = {"name": tool.__name__, "description": tool.__doc__, "parameters": schema}
    return {"type": "function", "function": function}


def build(tools: list[Tool], base_url: str, model: str) -> Run:
    client = httpx.AsyncClient(timeout=120)
    url, headers = f"{base_url}/chat/completions", {"authorization": f"Bearer {API_KEY}"}
    by_name = {tool.__name__: tool for tool in tools}
    specs = [describe(tool) for tool in tools]

    async def ask(messages: list[Json], on_text: OnText) -> Any:
        body = {"model": model, "messages": messages, "tools": specs, "stream": on_text is not None}
        if on_text is None:
            response = await client.post(url, json=body, headers=headers)
            return response.raise_for_status().json()["choices"][0]["message"]
        pieces: list[str] = []
        calls: list[Json] = []  # The server sends each tool call whole.
        async with client.stream("POST", url, json=body, headers=headers) as response:
            async for line in response.raise_for_status().aiter_lines():
                if line.startswith("data: {"):
                    for choice in json.loads(line[6:])["choices"]:
                        calls += choice["delta"].get("tool_calls", ())
                        if text := choice["delta"].get("content"):
                            pieces.append(text)
                            on_text(text)
        return {"role": "assistant", "content": "".join(pieces), "tool_calls": calls}

    async def run(goal: str, on_text: OnText) -> str:
        messages: list[Json] = [{"role": "user", "content": goal}]
        for _ in range(MAX_STEPS):
            message = await ask(messages, on_text)
            if not message.get("tool_calls"):
                return str(message["content"])
            messages.append(message)
            for call in message["tool_calls"]:
                result = by_name[call["function"]["name"]](**json.loads(call["function"]["arguments"]))
                messages.append({"role": "tool", "tool_call_id": call["id"], "content": result})
        raise RuntimeError("too many steps")

    return run
