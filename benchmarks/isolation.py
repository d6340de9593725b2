"""Measures what isolating a plugin costs: a call, a warm start and a listing. Prints a Markdown table."""

import argparse
import asyncio
import os
import runpy
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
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


def cpu_seconds() -> float:
    """Return the CPU time of this process and of all living processes below it."""
    children = defaultdict(list)
    for file in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            fields = file.read_text().rpartition(")")[2].split()
            children[int(fields[1])].append((int(file.parent.name), int(fields[11]) + int(fields[12])))

    def ticks_below(parent: int) -> int:
        return sum(ticks + ticks_below(child) for child, ticks in children[parent])

    return time.process_time() + ticks_below(os.getpid()) / os.sysconf("SC_CLK_TCK")


async def time_a_call(agent) -> tuple[float, float]:
    """Return the median wall time and the mean CPU time of calls made one after another, in milliseconds."""
    times, cpu = [], cpu_seconds()
    for number in range(CALLS):
        began = time.perf_counter()
        value = await agent.acall("add", {"a": number, "b": 1})
        times.append(time.perf_counter() - began)
        if value != number + 1:
            raise RuntimeError(f"The call returned {value!r}.")
    return 1000 * statistics.median(times), 1000 * (cpu_seconds() - cpu) / CALLS


async def time_a_start(source: Path) -> tuple[float, float]:
    """Return the wall and CPU seconds from `isolated` to the first result, for a source that is installed."""
    cpu, began = cpu_seconds(), time.perf_counter()
    async with RegnexeAgentBuilder().with_plugin(*isolated(source)).build() as agent:
        await agent.acall("add", {"a": 1, "b": 1})
        return time.perf_counter() - began, cpu_seconds() - cpu


def medians(samples: list[tuple[float, ...]]) -> list[float]:
    return [statistics.median(column) for column in zip(*samples, strict=True)]


async def processes_to_list(source: Path) -> int:
    started_processes.clear()
    async with RegnexeAgentBuilder().with_plugin(*isolated(source)).build() as agent:
        if [each.capability_id for each in agent.marketplace.capabilities()] != ["add"]:
            raise RuntimeError("The tool is not listed.")
    return len(started_processes)


async def measure(source: Path, rounds: int) -> None:
    inside = RegnexeAgentBuilder().with_tool(runpy.run_path(str(source))["add"])
    async with inside.build() as near, RegnexeAgentBuilder().with_plugin(*isolated(source)).build() as far:
        calls = [(*await time_a_call(near), *await time_a_call(far)) for _ in range(rounds)]
    if not started_processes:
        raise RuntimeError("The start of the plugin's process went unnoticed.")
    near_wall, near_cpu, far_wall, far_cpu = medians(calls)
    start_wall, start_cpu = medians([await time_a_start(source) for _ in range(rounds)])
    print("| | Wall time | CPU time | Target |\n|---|---|---|---|")
    print(f"| A call in process, ms | {near_wall:.2f} | {near_cpu:.2f} | |")
    print(f"| What isolation adds to it, ms | {far_wall - near_wall:.2f} | {far_cpu - near_cpu:.2f} | Under 1 |")
    print(f"| A warm start, up to the first result, s | {start_wall:.2f} | {start_cpu:.2f} | Under 1 |")
    print(f"\nProcesses started to build an agent and list its tools: {await processes_to_list(source)}")
    print(f"Load average: {os.getloadavg()[0]:.1f}")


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
