"""Measures the CPU time of each of many parallel calls that finish one after another, and prints a Markdown table."""

import argparse
import asyncio
import statistics
import time

from regnexe_core import RegnexeAgentBuilder
from regnexe_core.testing import ScriptedModel, call

SECONDS_BETWEEN_RESULTS = 0.002


async def milliseconds_a_call(count: int, through_sub_agents: bool) -> float:
    """Run one reply with so many calls. None ends before all have started, and then they end one at a time."""
    started: list[asyncio.Event] = []
    all_started = asyncio.Event()

    async def wait(number: int) -> int:
        started.append(turn := asyncio.Event())
        if len(started) == count:
            all_started.set()
        await turn.wait()
        return number

    async def release_in_turn() -> None:
        await all_started.wait()
        for turn in started:
            turn.set()
            await asyncio.sleep(SECONDS_BETWEEN_RESULTS)

    def reply(request):
        last = request.messages[-1]
        if last.role == "tool":
            return str(sum(int(part.text) for part in last.parts))
        if last.text != "Go.":
            return call("wait", number=int(last.text))
        return [call("helper", task=str(n)) if through_sub_agents else call("wait", number=n) for n in range(count)]

    builder = RegnexeAgentBuilder().with_model(ScriptedModel(reply)).with_tool(wait).with_limits(max_steps=None)
    builder.with_subagent("helper", {"description": "Wait.", "system_prompt": "Wait.", "tools": ["wait"]})
    async with builder.build() as agent:
        began = time.process_time()
        result, _ = await asyncio.gather(agent.ainvoke("Go."), release_in_turn())
        spent = time.process_time() - began
    if result.final_text != str(sum(range(count))):
        raise RuntimeError(f"The run went wrong: {result}")
    return 1000 * spent / count


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rounds", type=int, default=3)
    rounds = parser.parse_args().rounds
    print("| CPU for each call, ms | Among 100 | Among 3,000 | Ratio |\n|---|---|---|---|")
    for label, through_sub_agents in (("A tool", False), ("A sub-agent that calls the tool", True)):
        await milliseconds_a_call(10, through_sub_agents)
        few, many = [
            statistics.median([await milliseconds_a_call(count, through_sub_agents) for _ in range(rounds)])
            for count in (100, 3000)
        ]
        print(f"| {label} | {few:.2f} | {many:.2f} | {many / few:.2f} |")


if __name__ == "__main__":
    asyncio.run(main())
