"""Times the lists of sessions, approvals and decisions as a store grows, and prints a Markdown table.

Every second session has a decision, and there are 200 users. The lists return the same number of items at every size.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from collections.abc import Awaitable, Callable, Iterator, Sized
from contextlib import contextmanager
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from regnexe_core import RegnexeAgent, RegnexeAgentBuilder, tool
from regnexe_core.extend import Indexing, ModelRequest, SessionKey, ToolCall
from regnexe_core.journal.index_updates import update_for_journal
from regnexe_core.testing import ScriptedModel, call
from tests.support.crashes import open_store
from tests.support.postgres import Postgres

USERS, WAITING, RARE, AT_ONCE, REPEATS = 200, 20, 5, 200, 31
LISTS: dict[str, Callable[[RegnexeAgent], Awaitable[Sized]]] = {
    "The latest 50 sessions of the app": lambda agent: agent.asessions(user_id=None, limit=50),
    "The latest 5 sessions of a user": lambda agent: agent.asessions(user_id="user-1", limit=5),
    f"An approver's inbox of {WAITING}": lambda agent: agent.aapprovals("lena"),
    "The latest 100 decisions": lambda agent: agent.aaudit(),
    "The latest 100 that an approver may see": lambda agent: agent.aaudit(visible_to="lena"),
    f"The {RARE} old decisions of a rare role": lambda agent: agent.aaudit(visible_to="rita"),
}


def script(request: ModelRequest) -> ToolCall | str:
    last = request.messages[-1]
    return call(last.text) if last.text in ("refund", "close") else "Done."


def agent_on(store: object) -> RegnexeAgent:
    tools = [tool(name=name, requires_approval=True)(lambda: "Fine.") for name in ("refund", "close")]
    builder = RegnexeAgentBuilder().with_tool(*tools).with_model(ScriptedModel(script)).with_store(store)
    builder.with_roles({"lena": ["lead"], "rita": ["risk"]}).with_approvers({"refund": ["lead"], "close": ["risk"]})
    return builder.build()


async def journal_of(goal: str, approver: str | None = None) -> list[str]:
    """Run one real session, whose records all sessions of its kind then get."""
    async with agent_on(store := open_store("memory")) as agent:
        session = agent.create_session(session_id="s")
        result = await session.ainvoke(goal)
        if approver:
            await session.aresume(result.pending[0].approve(by=approver))
        return list(await store.read(SessionKey("default", "default", "s")))


async def fill(store: Indexing, numbers: range) -> None:
    rare, waiting = await journal_of("close", "rita"), await journal_of("refund")
    for start in range(numbers.start, numbers.stop, AT_ONCE):
        common, appends = [await journal_of("Hello"), await journal_of("refund", "lena")], []
        for number in range(start, min(start + AT_ONCE, numbers.stop)):
            key = SessionKey("default", f"user-{number % USERS}", str(number))
            records = rare if number < RARE else waiting if number < RARE + WAITING else common[number % 2]
            appends.append(store.append(key, 0, records, durable=False, index=update_for_journal(key, records)))
        await asyncio.gather(*appends)


async def median_time(agent: RegnexeAgent, listing: Callable[[RegnexeAgent], Awaitable[Sized]]) -> tuple[float, int]:
    times = []
    for _ in range(REPEATS):
        began = time.perf_counter()
        items = await listing(agent)
        times.append(time.perf_counter() - began)
    return statistics.median(times), len(items)


async def measure(url: str, sizes: list[int]) -> dict[str, list[float]]:
    store, filled = open_store(url), 0
    results: dict[str, list[tuple[float, int]]] = {name: [] for name in LISTS}
    for size in sizes:
        await fill(store, range(filled, size))
        filled = size
        async with agent_on(url) as agent:
            for name, listing in LISTS.items():
                results[name].append(await median_time(agent, listing))
    await store.aclose()
    for name, measured in results.items():
        assert len({count for _, count in measured} - {0}) == 1, f"{name}: the lists differ in length: {measured}"
    return {name: [seconds for seconds, _ in measured] for name, measured in results.items()}


@contextmanager
def new_store(kind: str) -> Iterator[str]:
    if kind == "sqlite":
        with tempfile.TemporaryDirectory() as folder:
            yield f"sqlite:///{folder}/sessions.db"
    else:
        with Postgres(fsync=False) as postgres:
            yield postgres.url


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--stores", nargs="+", choices=["sqlite", "postgres"], default=["sqlite", "postgres"])
    parser.add_argument("--sizes", nargs="+", type=int, default=[1000, 100_000], help="numbers of sessions, rising")
    args = parser.parse_args()
    for kind in args.stores:
        with new_store(kind) as url:
            results = asyncio.run(measure(url, args.sizes))
        print(f"| {kind}, ms | {' | '.join(f'{size:,} sessions' for size in args.sizes)} |")
        print("|---" * (len(args.sizes) + 1) + "|")
        for name, times in results.items():
            print(f"| {name} | {' | '.join(f'{seconds * 1000:.2f}' for seconds in times)} |")
        print(flush=True)


if __name__ == "__main__":
    main()
