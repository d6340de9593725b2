"""A scripted Chat Completions server on loopback.

with ModelServer([call("weather.get_weather", city="Oslo"), say("Sunny.")]) as server:
    agent = RegnexeAgentBuilder().with_model(server.model()).with_plugin(WeatherPlugin()).build()
    agent.invoke("Weather in Oslo?")
    assert server.requests[-1].results == ["Sunny in Oslo"]
"""

import json
import re
import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT_TOKENS, OUTPUT_TOKENS = 10, 5  # What every reply costs.


@dataclass(frozen=True)
class Reply:
    text: str = ""
    reasoning: str = ""
    calls: tuple = ()  # Pairs of a wire name and the arguments' text.
    status: int = 200
    finish: str = "stop"


def say(text, *, reasoning="", finish="stop"):
    return Reply(text, reasoning, finish=finish)


def call(name, /, **arguments):
    """Call a capability, by id or by wire name."""
    return call_raw(name, json.dumps(arguments))


def call_raw(name, arguments_text):
    return Reply(calls=((name.replace(".", "__"), arguments_text),), finish="tool_calls")


def together(*replies):
    """Several calls, and any text, in one reply."""
    calls = tuple(each for reply in replies for each in reply.calls)
    return Reply("".join(reply.text for reply in replies), calls=calls, finish="tool_calls")


def fail(status=400, message="The request was refused."):
    return Reply(message, status=status)


class Request(dict):
    """A request's body, with shortcuts to what tests ask about."""

    @property
    def tools(self):
        """The offered functions by wire name."""
        return {tool["function"]["name"]: tool["function"] for tool in self.get("tools") or ()}

    @property
    def system(self):
        return "\n".join(self.texts("system", "developer"))

    @property
    def results(self):
        return self.texts("tool")

    def texts(self, *roles):
        contents = (message.get("content") or "" for message in self["messages"] if message["role"] in roles)
        return [c if isinstance(c, str) else "".join(part.get("text", "") for part in c) for c in contents]


class ModelServer:
    """Answers from `script`: a list of replies, or a function from a `Request` to a reply. A string is a reply too."""

    def __init__(self, script=()):
        self.script = script if callable(script) else list(script)
        self.requests = []
        self.connections = 0
        self._lock = threading.Lock()

    def __enter__(self):
        self._http = _HTTPServer(("127.0.0.1", 0), _Handler)
        self._http.owner = self
        self.url = f"http://127.0.0.1:{self._http.server_port}/v1"
        threading.Thread(target=self._http.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *error):
        self._http.shutdown()
        self._http.server_close()

    def model(self, name="scripted"):
        from regnexe_core import LLMModel, ModelType

        return LLMModel.create(ModelType.OPENAI, self.url, name, "test-key")

    @property
    def env(self):
        """The variables that point another process at this server."""
        return {"REGNEXE_MODEL": "openai:scripted", "OPENAI_BASE_URL": self.url, "OPENAI_API_KEY": "test-key"}

    def answer(self, request):
        with self._lock:
            self.requests.append(request)
            if not callable(self.script):
                return self.script.pop(0) if self.script else fail(400, "The script has no reply left.")
        return self.script(request)


class _HTTPServer(ThreadingHTTPServer):
    request_queue_size = 128


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.owner.connections += 1
        try:
            super().handle()
        except ConnectionError:
            self.close_connection = True  # A cancelled or killed client hangs up.

    def do_POST(self):
        request = Request(json.loads(self.rfile.read(int(self.headers["Content-Length"]))))
        reply = self.server.owner.answer(request)
        reply = say(reply) if isinstance(reply, str) else reply
        if reply.status != 200:
            kind, text = "application/json", json.dumps({"error": {"message": reply.text}})
        elif request.get("stream"):
            events = [*map(json.dumps, _chunks(reply, request["model"])), "[DONE]"]
            kind, text = "text/event-stream", "".join(f"data: {event}\n\n" for event in events)
        else:
            kind, text = "application/json", json.dumps(_whole(reply, request["model"]))
        body = text.encode()
        self.send_response(reply.status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *arguments):
        pass


_USAGE = {
    "prompt_tokens": INPUT_TOKENS,
    "completion_tokens": OUTPUT_TOKENS,
    "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
}


def _tool_calls(reply):
    # Every reply counts from call_0 again, as some vendors do.
    return [
        {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": arguments}}
        for index, (name, arguments) in enumerate(reply.calls)
    ]


def _whole(reply, model):
    message = {"role": "assistant", "content": reply.text or None}
    if reply.reasoning:
        message["reasoning_content"] = reply.reasoning
    if reply.calls:
        message["tool_calls"] = _tool_calls(reply)
    choice = {"index": 0, "message": message, "finish_reason": reply.finish}
    return {"id": "r", "object": "chat.completion", "created": 0, "model": model, "choices": [choice], "usage": _USAGE}


def _chunks(reply, model):
    deltas = [{"role": "assistant"}]
    if reply.reasoning:
        deltas.append({"reasoning_content": reply.reasoning})
    deltas += [{"content": word} for word in re.findall(r"\S+\s*|\s+", reply.text)]
    deltas += [{"tool_calls": [{"index": index, **each}]} for index, each in enumerate(_tool_calls(reply))]
    head = {"id": "r", "object": "chat.completion.chunk", "created": 0, "model": model}
    for delta in deltas:
        yield {**head, "choices": [{"index": 0, "delta": delta, "finish_reason": None}]}
    yield {**head, "choices": [{"index": 0, "delta": {}, "finish_reason": reply.finish}]}
    yield {**head, "choices": [], "usage": _USAGE}
