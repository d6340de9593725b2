"""A scripted OpenAI Chat Completions server on loopback, for benchmarks.

The model name is the script, e.g. "steps-10-delay-0-chunks-5":
  steps   call the offered *get_weather tool until this many tool results are in the request
  delay   milliseconds to wait before each reply
  chunks  pieces of text in the final answer: "w0 ", "w1 ", ...

Replies depend on the request alone. GET /stats returns the traffic counters and resets them.
Prints its port on the first line of stdout.
"""

import asyncio
import json
import re
import sys
from collections import Counter
from functools import lru_cache
from typing import Any

Json = dict[str, Any]
DEFAULTS = {"steps": 0, "delay": 0, "chunks": 5}
SSE_HEAD = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n\r\n"
stats: Counter[str] = Counter()


def json_response(payload: Json, status: str = "200 OK") -> bytes:
    body = json.dumps(payload).encode()
    head = f"HTTP/1.1 {status}\r\ncontent-type: application/json\r\ncontent-length: {len(body)}"
    return head.encode() + b"\r\n\r\n" + body


def envelope(model: str, kind: str, choices: list[Json], **extra: Any) -> Json:
    return {"id": "chatcmpl-1", "object": kind, "created": 1, "model": model, "choices": choices, **extra}


def event(data: str) -> bytes:
    body = f"data: {data}\n\n".encode()
    return b"%x\r\n%s\r\n" % (len(body), body)


def delta(model: str, content: Json, finish: str | None = None) -> bytes:
    choice = {"index": 0, "delta": content, "finish_reason": finish}
    return event(json.dumps(envelope(model, "chat.completion.chunk", [choice])))


@lru_cache(maxsize=16)
def text_events(model: str, chunks: int) -> list[bytes]:
    return [delta(model, {"content": f"w{i} "}) for i in range(chunks)]


def next_call(request: Json, steps: int) -> Json | None:
    done = sum(message["role"] == "tool" for message in request["messages"])
    if done >= steps:
        return None
    names = [tool["function"]["name"] for tool in request.get("tools") or []]
    name = next(name for name in names if name.endswith("get_weather"))
    function = {"name": name, "arguments": '{"city":"Beijing"}'}
    return {"id": f"call_{done}", "type": "function", "function": function}


async def complete(body: bytes, writer: asyncio.StreamWriter) -> None:
    try:
        request = json.loads(body)
        model = request["model"]
        script = DEFAULTS | {key: int(n) for key, n in re.findall(r"([a-z]+)-(\d+)", model)}
        call = next_call(request, script["steps"])
    except (ValueError, LookupError, StopIteration, TypeError) as error:
        writer.write(json_response({"error": {"message": repr(error)}}, "400 Bad Request"))
        return
    stats.update(requests=1, request_bytes=len(body), streamed=int(bool(request.get("stream"))))
    if script["delay"]:
        await asyncio.sleep(script["delay"] / 1000)

    finish = "tool_calls" if call else "stop"
    read, wrote = len(body) // 4, 8 if call else script["chunks"]
    usage = {"prompt_tokens": read, "completion_tokens": wrote, "total_tokens": read + wrote}
    if not request.get("stream"):
        text = "".join(f"w{i} " for i in range(script["chunks"]))
        reply = {"content": None, "tool_calls": [call]} if call else {"content": text}
        choice = {"index": 0, "message": {"role": "assistant", **reply}, "finish_reason": finish}
        writer.write(json_response(envelope(model, "chat.completion", [choice], usage=usage)))
        return

    middle = [delta(model, {"tool_calls": [{"index": 0, **call}]})] if call else text_events(model, script["chunks"])
    parts = [
        SSE_HEAD + delta(model, {"role": "assistant", "content": ""}),
        *middle,
        delta(model, {}, finish),
        event(json.dumps(envelope(model, "chat.completion.chunk", [], usage=usage))),
        event("[DONE]") + b"0\r\n\r\n",
    ]
    writer.write(b"".join(parts))


async def read_body(head: bytes, reader: asyncio.StreamReader) -> bytes:
    if length := re.search(rb"(?i)\r\ncontent-length: *(\d+)", head):
        return await reader.readexactly(int(length[1]))
    body = b""
    if re.search(rb"(?i)\r\ntransfer-encoding: *chunked", head):
        while size := int(await reader.readline(), 16):
            body += (await reader.readexactly(size + 2))[:-2]
        await reader.readline()
    return body


async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    fresh = True
    try:
        while True:
            head = await reader.readuntil(b"\r\n\r\n")
            body = await read_body(head, reader)
            path = head.split(b" ", 2)[1]
            if path == b"/stats":
                writer.write(json_response(dict(stats)))
                stats.clear()
            elif path.endswith(b"/chat/completions"):
                stats["connections"] += fresh
                fresh = False
                await complete(body, writer)
            else:
                writer.write(json_response({"error": {"message": "not found"}}, "404 Not Found"))
            await writer.drain()
    except (asyncio.IncompleteReadError, ConnectionError):
        pass
    finally:
        writer.close()


async def main(port: int) -> None:
    server = await asyncio.start_server(serve, "127.0.0.1", port, backlog=4096)
    print(server.sockets[0].getsockname()[1], flush=True)
    await server.serve_forever()


if __name__ == "__main__":
    asyncio.run(main(int(sys.argv[1]) if len(sys.argv) > 1 else 0))
