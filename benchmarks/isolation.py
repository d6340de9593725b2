"""Measures what isolating a plugin costs: a call, a warm start and a listing. Prints a Markdown table."""

import argparse
import asyncio
import os
import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path

from regnexe_core import RegnexeAgentBuilder
from regnexe_plugins.isolation import isolated

PLUGIN = '''
from regnexe_core import tool

@tool(read_only=True)
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b
'''
CALLS = 500
started_processes: list[str] = []


def note_process(event: str, arguments: tuple) -> None:
    if event in ("subprocess.Popen", "os.fork", "os.posix_spawn", "os.system"):
        started_processes.append(event)


async def milliseconds_a_call(agent) -> float:
    """Return the median wall time of many calls, made one after another."""
    times = []
    for number in range(CALLS):
        began = time.perf_counter()
        value = await agent.acall("add", {"a": number, "b": 1})
        times.append(time.perf_counter() - began)
        if value != number + 1:
            raise RuntimeError(f"The call returned {value!r}.")
    return 1000 * statistics.median(times)


async def seconds_to_start(source: Path) -> float:
    """Return the wall time from `isolated` to the first result, for a source that is installed."""
    began = time.perf_counter()
    async with RegnexeAgentBuilder().with_plugin(*isolated(source)).build() as agent:
        await agent.acall("add", {"a": 1, "b": 1})
        return time.perf_counter() - began


async def processes_to_list(source: Path) -> int:
    started_processes.clear()
    async with RegnexeAgentBuilder().with_plugin(*isolated(source)).build() as agent:
        if [each.capability_id for each in agent.marketplace.capabilities()] != ["add"]:
            raise RuntimeError("The tool is not listed.")
    return len(started_processes)


async def measure(source: Path, rounds: int) -> None:
    inside = RegnexeAgentBuilder().with_tool(runpy.run_path(str(source))["add"])
    async with inside.build() as near, RegnexeAgentBuilder().with_plugin(*isolated(source)).build() as far:
        samples = [(await milliseconds_a_call(near), await milliseconds_a_call(far)) for _ in range(rounds)]
    if not started_processes:
        raise RuntimeError("The start of the plugin's process went unnoticed.")
    here, there = map(statistics.median, zip(*samples, strict=True))
    start = statistics.median([await seconds_to_start(source) for _ in range(rounds)])
    print("| | Measured | Target |\n|---|---|---|")
    print(f"| A call, beyond the {here:.2f} ms that it takes in process | {there - here:.2f} ms | Under 1 ms |")
    print(f"| A warm start, up to the first result | {start:.2f} s | Under 1 s |")
    print(f"| Processes started to build an agent and list its tools | {await processes_to_list(source)} | 0 |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=7)
    rounds = parser.parse_args().rounds
    sys.addaudithook(note_process)
    with tempfile.TemporaryDirectory() as folder:
        os.environ["REGNEXE_HOME"] = f"{folder}/home"
        (source := Path(folder, "adder.py")).write_text(PLUGIN)
        asyncio.run(measure(source, rounds))


if __name__ == "__main__":
    main()
