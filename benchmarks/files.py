"""Compares the cost of a step that has a large file in its conversation with that of sending the file alone.

Each run has a PDF and 10 model requests, to a server in another process that drops what it gets. The floor is a bare
httpx client that posts the same file as base64 in JSON. The figure is the client's CPU time, all threads included.
The contenders take turns, so that noise meets all alike.
"""

import argparse
import asyncio
import base64
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import AsyncExitStack, ExitStack
from functools import partial
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import httpx

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from regnexe_core import File, LLMModel, ModelType, RegnexeAgent, RegnexeAgentBuilder
from tests.support.postgres import Postgres

STEPS = 10


class Sink(BaseHTTPRequestHandler):
    """Asks for a tool until the last step of a run, and then answers with the size of the request."""

    protocol_version = "HTTP/1.1"

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        message = {"role": "assistant", "content": str(len(body))}
        if (done := body[-20_000:].count(b"tool_call_id")) < STEPS - 1:
            function = {"name": "turn_page", "arguments": "{}"}
            message["tool_calls"] = [{"id": f"call_{done}", "type": "function", "function": function}]
        reply = json.dumps({"choices": [{"index": 0, "message": message, "finish_reason": "stop"}]}).encode()
        self.wfile.write(b"HTTP/1.1 200 OK\r\ncontent-length: %d\r\n\r\n%s" % (len(reply), reply))


def turn_page() -> str:
    """Turn the page."""
    return "Turned."


async def run_agent(agent: RegnexeAgent, data: bytes) -> None:
    result = await agent.ainvoke("Read it.", files=[File(data, "application/pdf", "report.pdf")])
    assert result.status == "completed" and int(result.final_text) > len(data) * 4 / 3, result


async def encode_each_time(client: httpx.AsyncClient, data: bytes) -> None:
    text = base64.b64encode(data).decode()
    for _ in range(STEPS):
        (await client.post("/", json={"file": text})).raise_for_status()


async def encode_once(client: httpx.AsyncClient, data: bytes) -> None:
    body = json.dumps({"file": base64.b64encode(data).decode()}).encode()
    for _ in range(STEPS):
        (await client.post("/", content=body)).raise_for_status()


async def measure(base_url: str, stores: dict[str, str], megabytes: int, rounds: int) -> None:
    async with AsyncExitStack() as stack:
        client = await stack.enter_async_context(httpx.AsyncClient(base_url=base_url, timeout=60, trust_env=False))
        contenders = {
            "httpx, with `json=` for each request": partial(encode_each_time, client),
            "httpx, with one body for all requests": partial(encode_once, client),
        }
        for name, url in stores.items():
            builder = RegnexeAgentBuilder().with_model(LLMModel.create(ModelType.OPENAI, base_url, "sink", "no-key"))
            agent = await stack.enter_async_context(builder.with_tool(turn_page).with_store(url).build())
            contenders[f"Regnexe, {name} store"] = partial(run_agent, agent)
        times: dict[str, list[float]] = {name: [] for name in contenders}
        for size in [1000, *[megabytes * 10**6] * rounds]:  # The first round only warms up.
            data = b"%PDF-1.7\n" + os.urandom(size)
            for name, run in contenders.items():
                began = time.process_time()
                await run(data)
                times[name].append((time.process_time() - began) / STEPS)
    print(f"| With a file of {megabytes} MB | CPU time of a step, ms |\n|---|---|")
    for name, seconds in times.items():
        print(f"| {name} | {statistics.median(seconds[1:]) * 1000:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--megabytes", type=int, default=20)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--postgres", action="store_true", help="also measure a scratch PostgreSQL cluster")
    parser.add_argument("--serve", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.serve:
        server = ThreadingHTTPServer(("127.0.0.1", 0), Sink)
        print(server.server_port, flush=True)
        server.serve_forever()
    with ExitStack() as stack:
        stores = {"memory": "memory", "SQLite": f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/s.db"}
        if args.postgres:
            stores["PostgreSQL"] = stack.enter_context(Postgres(fsync=False)).url
        sink = stack.enter_context(subprocess.Popen([sys.executable, __file__, "--serve"], stdout=subprocess.PIPE))
        stack.callback(sink.terminate)
        asyncio.run(measure(f"http://127.0.0.1:{int(sink.stdout.readline())}/v1", stores, args.megabytes, args.rounds))


if __name__ == "__main__":
    main()
