"""Compares the cost of an early and a late turn of one session, and prints a Markdown table.

A turn is a goal, one tool call and an answer, with a window of 20 messages and a model in the same process. The figure
is the client's CPU time for the turn alone. Two sessions take turns, so that noise meets both alike.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from regnexe_core import RegnexeAgent, RegnexeAgentBuilder, tool
from regnexe_core.extend import Model, ModelRequest, Reply, Text, ToolCall
from tests.support.postgres import Postgres

SAMPLES, SAMPLES_IN_NEW_PROCESSES = 20, 6


class Clerk(Model):
    name = "clerk"

    async def complete(self, request: ModelRequest) -> Reply:
        if request.messages[-1].role == "user":
            return Reply((ToolCall("1", "look_up", {"order": 7}),), "tool_calls")
        return Reply((Text("Your order has been shipped. " * 5),))


@tool(read_only=True)
async def look_up(order: int) -> str:
    """Look up an order."""
    return f"Order {order} has been shipped."


def agent_on(url: str) -> RegnexeAgent:
    builder = RegnexeAgentBuilder().with_tool(look_up).with_model(Clerk()).with_history("window", max_messages=20)
    return builder.with_store(url).build()


def take_turn(agent: RegnexeAgent, session_id: str) -> float:
    began = time.process_time()
    assert agent.invoke("Where is order 7?", session_id=session_id).status == "completed"
    return time.process_time() - began


def take_turn_in_new_process(url: str, session_id: str) -> float:
    return float(subprocess.check_output([sys.executable, __file__, "--one-turn", url, session_id]))


def compare(label: str, turn: Callable[[str], float], samples: int) -> None:
    pairs = [(turn("early"), turn("late")) for _ in range(samples)]
    early, late = (statistics.mean(times) for times in zip(*pairs, strict=True))
    print(f"| {label} | {early * 1000:.2f} | {late * 1000:.2f} | {late / early:.2f} |", flush=True)


def measure(name: str, url: str, early: int, late: int) -> None:
    with agent_on(url) as agent:
        for session_id, turns in (("early", early), ("late", late)):
            for _ in range(turns - SAMPLES // 2):
                take_turn(agent, session_id)
        compare(f"{name}, one process", lambda session_id: take_turn(agent, session_id), SAMPLES)
    if name != "memory":
        label = f"{name}, each turn in a new process"
        compare(label, lambda session_id: take_turn_in_new_process(url, session_id), SAMPLES_IN_NEW_PROCESSES)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    kinds = ["memory", "sqlite", "postgres"]
    parser.add_argument("--stores", nargs="+", choices=kinds, default=kinds)
    parser.add_argument("--turns", nargs=2, type=int, default=[50, 1000], metavar=("EARLY", "LATE"))
    parser.add_argument("--one-turn", nargs=2, help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.one_turn:
        with agent_on(args.one_turn[0]) as agent:
            return print(take_turn(agent, args.one_turn[1]))
    print("| CPU time, ms | Turn {:,} | Turn {:,} | Ratio |\n|---|---|---|---|".format(*args.turns))
    for name in args.stores:
        with ExitStack() as stack:
            if name == "postgres":
                url = stack.enter_context(Postgres(fsync=False)).url
            else:
                url = (
                    name if name == "memory" else f"sqlite:///{stack.enter_context(tempfile.TemporaryDirectory())}/s.db"
                )
            measure(name, url, *args.turns)
    return None


if __name__ == "__main__":
    main()
