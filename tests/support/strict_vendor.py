"""A scripted server for all three protocols that refuses what the real vendors refuse.

Recordings show that we can read a reply. This server shows that our requests would be accepted: it checks each against
the types of the vendor's own SDK, and then against the rules below. Replies are those of `model_server`.
"""

import hashlib
import json
import re
import threading
from collections.abc import Iterator
from functools import cache
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from pydantic import TypeAdapter, ValidationError

from tests.support.model_server import say

BINDING_BETA = "thinking-binding-controls-2026-08-01"
SKIP_SIGNATURE = "skip_thought_signature_validator"
PROTOCOLS = ["openai", "responses", "anthropic"]


class Refused(Exception):
    pass


class StrictVendor(ThreadingHTTPServer):
    """Answers from `script`, a list of replies or a function of the request's body. `refusals` lists its 400s."""

    def __init__(self, script=(), *, check_types=True):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.script = script if callable(script) else list(script)
        self.check_types = check_types
        self.requests, self.headers, self.paths, self.refusals = [], [], [], []
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()

    def model(self, protocol, name="scripted", **settings):
        from regnexe_core import LLMModel

        return LLMModel.create(protocol, self.url, name, "test-key", max_retries=0, **settings)

    def answer(self, path, headers, body):
        protocol = "openai" if "completions" in path else "responses" if "responses" in path else "anthropic"
        check, write = _PROTOCOLS[protocol]
        if self.check_types:
            _check_types(protocol, body)
        check(body, headers)
        self.requests.append(body)
        self.headers.append(headers)
        self.paths.append(path)
        require(self.script, "The script has no reply left.")
        reply = self.script(body) if callable(self.script) else self.script.pop(0)
        return write(say(reply) if isinstance(reply, str) else reply, body, len(self.requests))


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self):
        body = json.loads(self.rfile.read(int(self.headers["content-length"])))
        try:
            status, answer = 200, self.server.answer(self.path, self.headers, body)
        except Refused as refusal:
            self.server.refusals.append(str(refusal))
            status, answer = 400, {"error": {"type": "invalid_request_error", "message": str(refusal)}}
        data = json.dumps(answer).encode()
        self.send_response(status)
        self.send_header("content-length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_):
        pass


def require(condition, message):
    if not condition:
        raise Refused(message)


@cache
def _adapter(protocol):
    if protocol == "anthropic":
        from anthropic.types import MessageParam as Item
    elif protocol == "responses":
        from openai.types.responses import ResponseInputItemParam as Item
    else:
        from openai.types.chat import ChatCompletionMessageParam as Item
    return TypeAdapter(list[Item])


def _check_types(protocol, body):
    def consume(value):  # The SDKs declare lists as iterables, which pydantic validates only when they are read.
        if isinstance(value, dict | list | Iterator):
            for each in value.values() if isinstance(value, dict) else value:
                consume(each)

    try:
        consume(_adapter(protocol).validate_python(body.get("messages") or body["input"]))
    except ValidationError as error:
        raise Refused(str(error)) from None


def _check_schemas(schemas, *, patterns):
    for schema in schemas:
        require(schema.get("type") == "object", "A tool's schema must have the type 'object'.")
        require(not schema.keys() & {"oneOf", "anyOf", "allOf", "not", "enum"}, "No combinator at the top level.")
        require(not (patterns and re.search(r'"pattern": "[^"]*\\\\p\{', json.dumps(schema))), "It is not a 'regex'.")


def _check_chat(body, headers):
    model, messages = body["model"], body["messages"]
    _check_schemas([tool["function"]["parameters"] for tool in body.get("tools", ())], patterns=True)
    reasons = re.match(r"gpt-(5\.6|6)", model) and body.get("reasoning_effort") != "none"
    require(not (reasons and body.get("tools")), "Function tools with reasoning need /v1/responses.")
    require(not ("mistral" in model and "stream_options" in body), "Extra inputs are not permitted.")
    unanswered = []
    for before, message in zip([{}, *messages], messages, strict=False):
        if message["role"] == "tool":
            require(message["tool_call_id"] in unanswered, "A tool message must answer a call.")
            unanswered.remove(message["tool_call_id"])
            continue
        require(not unanswered, "Tool calls must be followed by their results.")
        calls = message.get("tool_calls", ())
        unanswered = [each["id"] for each in calls]
        if "mistral" in model:
            require((before.get("role"), message["role"]) != ("tool", "user"), "Unexpected 'user' after 'tool'.")
            require(all(re.fullmatch("[a-zA-Z0-9]{9}", id) for id in unanswered), "An id must have a length of 9.")
        if "gemini" in model and calls:
            signature = calls[0].get("extra_content", {}).get("google", {}).get("thought_signature")
            require(signature in ("signed", SKIP_SIGNATURE), "Function call is missing a thought_signature.")


def _write_chat(reply, body, number):
    calls = [
        {"id": f"call_{number}_{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, (name, arguments) in enumerate(reply.calls)
    ]
    usage = {"prompt_tokens": 10, "completion_tokens": 5, "total_tokens": 15}
    if "gemini" in body["model"]:
        usage["total_tokens"] += 2_000
        for first in calls[:1]:
            first["extra_content"] = {"google": {"thought_signature": "signed"}}
    message = {"role": "assistant", "content": reply.text, "tool_calls": calls}
    return {"choices": [{"message": message, "finish_reason": reply.finish}], "usage": usage}


def _check_responses(body, headers):
    _check_schemas([tool["parameters"] for tool in body.get("tools", ())], patterns=True)
    reasons = re.match(r"gpt-(5\.6|6)", body["model"]) and body.get("reasoning") != {"effort": "none"}
    require(not (reasons and "temperature" in body), "Unsupported parameter: 'temperature'.")


def _write_responses(reply, body, number):
    said = [{"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": reply.text}]}]
    calls = [
        {"type": "function_call", "call_id": f"call_{number}_{index}", "name": name, "arguments": arguments}
        for index, (name, arguments) in enumerate(reply.calls)
    ]
    return {"status": "completed", "output": said + calls, "usage": {"input_tokens": 10, "output_tokens": 5}}


def _signature(body, messages):
    """Bind a thinking block to all that came before it, apart from cache markers and other thinking blocks."""
    turns = [[block for block in message["content"] if block["type"] != "thinking"] for message in messages]
    text = json.dumps([body.get("system"), body.get("tools"), turns])
    return hashlib.sha256(text.replace(', "cache_control": {"type": "ephemeral"}', "").encode()).hexdigest()


def _check_messages(body, headers):
    model, thinking = body.get("model", ""), body.get("thinking", {})
    _check_schemas([tool["input_schema"] for tool in body.get("tools", ())], patterns=False)
    require(
        not (re.search("-(4-[78]|5)", model[7:].replace("-4-5", "")) and "temperature" in body), "No `temperature`."
    )
    require(not ("5-5" in model and thinking.get("type") == "disabled"), "Thinking cannot be disabled.")
    if "block_binding" in thinking:
        require(BINDING_BETA in headers.get("anthropic-beta", ""), "block_binding: Extra inputs are not permitted.")
        require(thinking["type"] == "adaptive", "block_binding needs adaptive thinking.")
    if thinking.get("block_binding") != {"prefix_mismatch_behavior": "drop_block"}:
        for index, message in enumerate(body["messages"]):
            for block in message["content"]:
                is_stale = block["type"] == "thinking" and block["signature"] != _signature(
                    body, body["messages"][:index]
                )
                require(not is_stale, "Invalid `signature`. The block is bound to a different conversation.")


def _write_messages(reply, body, number):
    signature = _signature(body, body["messages"])
    content = [{"type": "thinking", "thinking": reply.reasoning, "signature": signature}] if reply.reasoning else []
    content += [{"type": "text", "text": reply.text}] if reply.text else []
    content += [
        {"type": "tool_use", "id": f"toolu_{number}_{index}", "name": name, "input": json.loads(arguments)}
        for index, (name, arguments) in enumerate(reply.calls)
    ]
    stop = {"stop": "end_turn", "tool_calls": "tool_use"}.get(reply.finish, reply.finish)
    return {
        "type": "message",
        "content": content,
        "stop_reason": stop,
        "usage": {"input_tokens": 10, "output_tokens": 5},
    }


_PROTOCOLS = {
    "openai": (_check_chat, _write_chat),
    "responses": (_check_responses, _write_responses),
    "anthropic": (_check_messages, _write_messages),
}
