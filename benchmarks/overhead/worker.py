"""Runs one workload for one adapter and prints one JSON line. Started by run.py.

A "step" is one model request, so a run with N tool calls has N + 1 steps.
"""

import asyncio
import importlib
import json
import os
import resource
import socket
import sys
import time
from collections.abc import Awaitable, Callable
from typing import Any

from adapters import OnText, Run, Tool

Figures = dict[str, Any]
ADAPTER, WORKLOAD, PORT, STARTED = sys.argv[1], sys.argv[2], int(sys.argv[3]), float(sys.argv[4])
GOAL = "What is the weather in Beijing?"
calls: list[str] = []
refused: list[str] = []
real_getaddrinfo = socket.getaddrinfo


def loopback_only(host: Any, *args: Any, **kwargs: Any) -> Any:
    """A backstop to the telemetry switches: no other host name resolves in this process."""
    if host not in ("127.0.0.1", b"127.0.0.1"):
        refused.append(str(host))
        raise OSError(f"the benchmark is loopback only: {host!r}")
    return real_getaddrinfo(host, *args, **kwargs)


def get_weather(city: str) -> str:
    """Get today's weather for a city."""
    calls.append(city)
    return f"{city}: sunny, 22 C"


def filler(index: int, distinct: bool) -> Tool:
    def tool(query: str, limit: int = index if distinct else 10, exact: bool = False) -> str:
        raise AssertionError("the model never calls this tool")

    tool.__name__ = tool.__qualname__ = f"search_{index}"
    tool.__doc__ = f"Search the records of collection {index} and return the best matches."
    return tool


def build(steps: int, tools: int = 5, delay: int = 0, chunks: int = 5, distinct: bool = False) -> Run:
    functions = [get_weather, *(filler(index, distinct) for index in range(tools - 1))]
    model = f"steps-{steps}-delay-{delay}-chunks-{chunks}"
    run: Run = importlib.import_module(f"adapters.{ADAPTER}").build(functions, f"http://127.0.0.1:{PORT}/v1", model)
    return run


def answer(chunks: int = 5) -> str:
    return " ".join(f"w{i}" for i in range(chunks))


def traffic() -> dict[str, int]:
    with socket.create_connection(("127.0.0.1", PORT)) as server:
        server.sendall(b"GET /stats HTTP/1.1\r\n\r\n")
        return dict(json.loads(server.recv(4096).partition(b"\r\n\r\n")[2]))


def peak_mb() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


async def checked(run: Run, steps: int, chunks: int = 5, on_text: OnText = None) -> tuple[float, float, int]:
    """One verified run: CPU seconds, wall seconds, request bytes."""
    calls.clear()
    traffic()
    cpu, wall = time.process_time(), time.perf_counter()
    text = await run(GOAL, on_text)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    seen = traffic()
    if text.strip() != answer(chunks) or calls != ["Beijing"] * steps or seen["requests"] != steps + 1:
        raise RuntimeError(f"wrong run: {len(calls)} of {steps} tool calls, {seen}, text {text[:200]!r}")
    return cpu, wall, seen["request_bytes"]


async def median_run(repeats: int, run: Run, steps: int) -> Figures:
    cpu, wall, size = sorted([await checked(run, steps) for _ in range(repeats)])[repeats // 2]
    n = steps + 1
    return {"cpu_ms_step": 1e3 * cpu / n, "wall_ms_step": 1e3 * wall / n, "bytes_request": size / n}


async def cold() -> Figures:
    await checked(build(1), 1)
    return {"cpu_s": time.process_time(), "wall_s": time.time() - STARTED, "peak_mb": peak_mb()}


async def steps(count: int, repeats: int) -> Figures:
    await checked(build(1), 1)
    run = build(count)
    if count <= 10:
        await checked(run, count)
    return await median_run(repeats, run, count) | {"peak_mb": peak_mb()}


async def many_tools(count: int, distinct: bool = False) -> Figures:
    """With `distinct`, no two tools have the same parameters."""
    await checked(build(1), 1)
    start = time.process_time()
    run = build(3, tools=count, distinct=distinct)
    built = time.process_time() - start
    first, _, _ = await checked(run, 3)  # Some peers put off their work until the first run.
    warm = await median_run(1, run, 3)
    return warm | {"build_cpu_ms": 1e3 * built, "first_run_cpu_ms": 1e3 * first, "peak_mb": peak_mb()}


async def stream(repeats: int = 3, chunks: int = 2000) -> Figures:
    pieces: list[str] = []
    await checked(build(0), 0, on_text=pieces.append)
    run = build(0, chunks=chunks)
    pieces.clear()
    cpu, wall, _ = sorted([await checked(run, 0, chunks, pieces.append) for _ in range(repeats)])[repeats // 2]
    return {
        "cpu_us_chunk": 1e6 * cpu / chunks,
        "wall_s": wall,
        "pieces_seen": len(pieces) / repeats,
        "peak_mb": peak_mb(),
    }


async def concurrent(count: int, limit_s: float = 90) -> Figures:
    run = build(3, delay=200)
    await checked(run, 3)
    calls.clear()
    cpu, wall = time.process_time(), time.perf_counter()
    tasks = [asyncio.ensure_future(run(GOAL, None)) for _ in range(count)]
    done, late = await asyncio.wait(tasks, timeout=limit_s)
    cpu, wall = time.process_time() - cpu, time.perf_counter() - wall
    outcomes = [task.exception() or task.result().strip() for task in done]
    errors = [repr(outcome)[:120] for outcome in outcomes if outcome != answer()]
    if not errors and not late and calls != ["Beijing"] * 3 * count:
        raise RuntimeError(f"wrong run: {len(calls)} of {3 * count} tool calls")
    seen = traffic()
    figures = {"cpu_s": cpu, "wall_s": wall, "peak_mb": peak_mb(), "errors": len(errors), "unfinished": len(late)}
    return figures | {key: seen.get(key, 0) for key in ("requests", "connections")} | {"note": "; ".join(set(errors))}


async def many_runs(count: int) -> Figures:
    """Regnexe alone: peak memory after each fifth of the runs, which have one tool call each and use no network."""
    from regnexe_core import RegnexeAgentBuilder
    from regnexe_core.testing import ScriptedModel, call

    model = ScriptedModel(
        lambda request: answer() if request.messages[-1].role == "tool" else call("get_weather", city="Beijing")
    )
    agent = RegnexeAgentBuilder().with_model(model).with_tool(get_weather).build()
    peaks, start = {}, time.process_time()
    for number in range(1, count + 1):
        result = await agent.ainvoke(GOAL)
        if result.final_text != answer() or calls != ["Beijing"]:
            raise RuntimeError(f"wrong run: {calls}, {result}")
        calls.clear()
        model.requests.clear()
        if number % (count // 5) == 0:
            peaks[f"mb_at_{number}"] = peak_mb()
    return {"cpu_ms_run": 1e3 * (time.process_time() - start) / count} | peaks


async def size() -> Figures:
    """Distributions and megabytes in site-packages, with and without bytecode."""
    import sysconfig
    from importlib.metadata import distributions
    from pathlib import Path

    root = sysconfig.get_path("purelib")
    files = {path: path.stat().st_size / 1e6 for path in Path(root).rglob("*") if path.is_file()}
    source = sum(mb for path, mb in files.items() if path.suffix != ".pyc")
    versions = {dist.name: dist.version for dist in distributions(path=[root])}
    return {"mb": source, "mb_with_pyc": sum(files.values()), "dists": len(versions), "versions": versions}


WORKLOADS: dict[str, Callable[[], Awaitable[Figures]]] = {
    "cold": cold,
    "steps10": lambda: steps(10, repeats=7),
    "steps100": lambda: steps(100, repeats=1),
    "steps1000": lambda: steps(1000, repeats=1),
    "tools1000": lambda: many_tools(1000),
    "tools10000": lambda: many_tools(10_000),
    "distinct1000": lambda: many_tools(1000, distinct=True),
    "distinct10000": lambda: many_tools(10_000, distinct=True),
    "stream": stream,
    "conc500": lambda: concurrent(500),
    "conc5000": lambda: concurrent(5000),
    "runs50000": lambda: many_runs(50_000),
    "size": size,
}


async def main() -> None:
    figures = await WORKLOADS[WORKLOAD]()
    if refused:
        figures["note"] = f"tried to resolve {sorted(set(refused))}; {figures.get('note', '')}"
    print(json.dumps(figures), flush=True)
    os._exit(0)  # Shutdown is not measured, and unfinished runs must not hold the process.


if __name__ == "__main__":
    socket.getaddrinfo = loopback_only
    asyncio.run(main())
