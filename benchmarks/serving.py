"""Holds many streaming sessions at once on a real `regnexe serve` with SQLite, and checks every one.

Each session is a goal, a tool call and an answer of its own, in paced pieces. The scripted model holds every answer
after its first piece until all clients have theirs, so all streams are provably open at the same moment.
It runs only on Linux, because memory and processor time come from /proc.
"""

import argparse
import asyncio
import gc
import json
import os
import re
import resource
import socket
import statistics
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import h11
from overhead.model_server import SSE_HEAD, delta, event, read_body

TOKEN = os.urandom(16).hex()
PIECES, PACE_SECONDS = 20, 0.05
TURN = ["model_requested", "model_replied"]
RECORDED = ["run_started", *TURN, "tool_called", "tool_result", *TURN, "run_finished"]
END = h11.EndOfMessage()
PLUGIN = '''
from regnexe_core import agent_tool, plugin


@plugin(id="weather", description="Forecasts.")
class Weather:
    @agent_tool(read_only=True)
    async def get_weather(self, city: str) -> str:
        """The weather in a city."""
        return f"sunny-in-{city}"
'''


@dataclass
class Client:
    """One user's session, and when each part of its answer came."""

    city: str
    following: asyncio.Event = field(default_factory=asyncio.Event)
    text: str = ""
    session_id: str = ""
    streamed: list[str] = field(default_factory=list)
    started: float = 0
    first_text: float = 0
    ended: float = 0


def answer(weather: str) -> list[str]:
    return [f"{weather}-{index} " for index in range(PIECES)]


class Load:
    """The clients, and the scripted model that answers them."""

    def __init__(self, sessions: int, api: str) -> None:
        self.clients = {f"city{number}": Client(f"city{number}") for number in range(sessions)}
        self.api = api
        self.heard = 0
        self.all_open = asyncio.Event()

    async def model(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.IncompleteReadError, ConnectionError, asyncio.CancelledError):
            while True:
                request = json.loads(await read_body(await reader.readuntil(b"\r\n\r\n"), reader))
                async for chunk in self.reply(request):
                    writer.write(chunk)
        writer.close()

    async def reply(self, request: dict[str, Any]) -> AsyncIterator[bytes]:
        last = request["messages"][-1]
        yield SSE_HEAD
        if last["role"] == "user":
            name = next(name for tool in request["tools"] if "get_weather" in (name := tool["function"]["name"]))
            function = {"name": name, "arguments": json.dumps({"city": last["content"]})}
            yield delta("m", {"tool_calls": [{"index": 0, "id": "1", "function": function}]}, "tool_calls")
        else:
            # Deltas are not recorded, so a client that has yet to follow would miss them.
            await self.clients[last["content"].removeprefix("sunny-in-")].following.wait()
            for piece in answer(last["content"]):
                yield delta("m", {"content": piece})
                await self.all_open.wait()
                await asyncio.sleep(PACE_SECONDS)
            yield delta("m", {}, "stop")
        yield event("[DONE]") + b"0\r\n\r\n"

    async def stream(self, client: Client, port: int) -> None:
        client.started = time.perf_counter()
        async with connect(port) as http:
            async for text in (follow_session if self.api == "sessions" else follow_chat)(client, http):
                client.following.set()
                if text and not client.text:
                    client.first_text = time.perf_counter()
                    self.heard += 1
                    if self.heard == len(self.clients):
                        self.all_open.set()
                client.text += text
        client.ended = time.perf_counter()


class Connection:
    """A minimal HTTP client. With httpx, 500 clients take more processor time than the server that they measure."""

    def __init__(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        self._reader, self._writer, self._http = reader, writer, h11.Connection(h11.CLIENT)

    async def lines(self, path: str, body: Any = None) -> AsyncIterator[bytes]:
        """Send a GET or, with a body, a POST. Yield the lines of the response as they come."""
        data = b"" if body is None else json.dumps(body).encode()
        headers = {"Host": "x", "Authorization": f"Bearer {TOKEN}", "Content-Type": "application/json"}
        headers["Content-Length"] = str(len(data))
        request = h11.Request(method="POST" if data else "GET", target=path, headers=list(headers.items()))
        self._writer.write(b"".join(self._http.send(each) or b"" for each in (request, h11.Data(data), END)))
        rest = b""
        while (received := self._http.next_event()) != END:
            if received is h11.NEED_DATA:
                self._http.receive_data(await self._reader.read(1 << 16))
            elif isinstance(received, h11.Data):
                *lines, rest = (rest + received.data).split(b"\n")
                for line in lines:
                    yield line
            elif not isinstance(received, h11.Response) or received.status_code >= 300:
                raise ConnectionError(f"{path.rpartition('/')[2]}: {getattr(received, 'status_code', 'closed')}")
        self._http.start_next_cycle()
        yield rest

    async def json(self, path: str, body: Any = None) -> Any:
        return json.loads(b"".join([line async for line in self.lines(path, body)]))

    async def events(self, path: str, body: Any = None) -> AsyncIterator[Any]:
        async for line in self.lines(path, body):
            if line.startswith(b"data: {"):
                yield json.loads(line.removeprefix(b"data: "))


@asynccontextmanager
async def connect(port: int) -> AsyncIterator[Connection]:
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    try:
        yield Connection(reader, writer)
    finally:
        writer.close()


async def follow_session(client: Client, http: Connection) -> AsyncIterator[str]:
    client.session_id = (await http.json("/api/sessions", {}))["session_id"]
    path = f"/api/sessions/{client.session_id}"
    after = (await http.json(f"{path}/runs", {"goal": client.city}))["after"]
    async for each in http.events(f"{path}/events?after={after}"):
        if each["position"] is not None:
            client.streamed.append(each["type"])
        yield each["data"]["text"] if each["type"] == "text_delta" else ""


async def follow_chat(client: Client, http: Connection) -> AsyncIterator[str]:
    body = {"model": "agent", "stream": True, "messages": [{"role": "user", "content": client.city}]}
    async for chunk in http.events("/v1/chat/completions", body):
        client.session_id = chunk["id"].removeprefix("chatcmpl-")
        yield chunk["choices"][0]["delta"].get("content") or ""


async def fault_of(client: Client, api: str, http: Connection) -> str | None:
    """Return what is wrong with a client's answer or with its session's journal, if anything is."""
    expected = "".join(answer(f"sunny-in-{client.city}"))
    if client.text != expected:
        return "wrong streamed text"
    if api == "sessions" and client.streamed != RECORDED:
        return "wrong streamed events"
    session = await http.json(f"/api/sessions/{client.session_id}")
    if [each["type"] for each in session["events"]] != RECORDED or session["result"]["final_text"] != expected:
        return "wrong journal"
    return None


@contextmanager
def serve(program: Path, model_port: int) -> Iterator[tuple[int, int]]:
    """Start the server, and give its port and its process id."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    env = {"REGNEXE_TOKEN": TOKEN, "REGNEXE_MODEL": "openai:m", "OPENAI_KEY": "none"}
    env |= {"OPENAI_BASE_URL": f"http://127.0.0.1:{model_port}/v1", "REGNEXE_STORE": "sqlite:///sessions.db"}
    command = [str(program.absolute()), "serve", "-p", "weather.py", "--port", str(port)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "weather.py").write_text(PLUGIN)
        with subprocess.Popen(command, cwd=folder, env=env | {"HOME": folder}, stdout=subprocess.DEVNULL) as server:
            try:
                yield port, server.pid
            finally:
                server.kill()


async def until_healthy(port: int) -> None:
    while True:
        with suppress(ConnectionError):
            async with connect(port) as http:
                await http.json("/healthz")
                return
        await asyncio.sleep(0.1)


def megabytes(pid: int, name: str) -> int:
    return int(re.findall(rf"{name}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0]) // 1024


def processor_seconds(pid: int) -> float:
    user, system = Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[11:13]
    return (int(user) + int(system)) / os.sysconf("SC_CLK_TCK")


def spread(seconds: list[float]) -> str:
    cuts = statistics.quantiles(seconds, n=20, method="inclusive")
    return f"p50 {cuts[9]:.2f} s, p95 {cuts[18]:.2f} s"


def report(clients: list[Client]) -> None:
    last_first = max(each.first_text for each in clients)
    print(f"open at the same moment: {sum(each.ended > last_first for each in clients)}")
    print(f"to first text: {spread([each.first_text - each.started for each in clients])}")
    print(f"to the end: {spread([each.ended - each.started for each in clients])}")
    print(f"from all open to the end: {spread([each.ended - last_first for each in clients])}")


async def measure(program: Path, sessions: int, api: str, seconds: float) -> bool:
    load = Load(sessions, api)
    clients = list(load.clients.values())
    model = await asyncio.start_server(load.model, "127.0.0.1", 0, backlog=4096)
    with serve(program, model.sockets[0].getsockname()[1]) as (port, pid):
        await asyncio.wait_for(until_healthy(port), 30)
        idle, at_start = megabytes(pid, "VmRSS"), processor_seconds(pid)
        streams = asyncio.gather(
            *(asyncio.wait_for(load.stream(each, port), seconds) for each in clients), return_exceptions=True
        )
        with suppress(TimeoutError):
            await asyncio.wait_for(load.all_open.wait(), seconds)
        files, at_first_text = len(os.listdir(f"/proc/{pid}/fd")), processor_seconds(pid)
        errors = await streams
        whole, to_text = (1000 * (spent - at_start) / sessions for spent in (processor_seconds(pid), at_first_text))
        print(f"server: {idle} MB idle, {megabytes(pid, 'VmHWM')} MB at peak, {files} open files")
        print(f"server's processor time for a session: {whole:.1f} ms, of which {to_text:.1f} ms up to its first text")
        faults = Counter[str]()
        async with connect(port) as http:
            for client, error in zip(clients, errors, strict=True):
                if fault := repr(error)[:100] if error else await asyncio.wait_for(fault_of(client, api, http), 10):
                    faults[fault] += 1
    print(f"lost: {faults.total()} of {sessions}", dict(faults) or "")
    if not faults:
        report(clients)
    return not faults


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=500)
    parser.add_argument("--api", choices=["sessions", "chat"], default="sessions")
    parser.add_argument("--seconds", type=float, default=60, help="after which a session counts as lost")
    here = Path(sys.executable).with_name("regnexe")
    parser.add_argument("--program", type=Path, default=here, help="the `regnexe` of another version, to compare")
    options = parser.parse_args()
    gc.disable()  # The clients' own pauses would count as the server's.
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    sys.exit(not asyncio.run(measure(options.program, options.sessions, options.api, options.seconds)))


if __name__ == "__main__":
    main()
