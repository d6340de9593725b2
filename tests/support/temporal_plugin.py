"""A plugin for workers, whose effects are lines of ledger.txt in the working directory."""

import asyncio
from contextlib import suppress
from pathlib import Path

from regnexe_core import agent_subagent, agent_tool, plugin

SECRET = "sesame-4711"
ERRORS = {each.__name__: each for each in (ValueError, SystemExit, KeyboardInterrupt, BaseException)}


def note(line):
    with open("ledger.txt", "a") as ledger:
        print(line, file=ledger)


@plugin(id="office", description="An office")
class Office:
    @agent_tool("Count.")
    async def count(self, number: int) -> int:
        note(f"count {number}")
        return number

    @agent_tool("Ship, which lasts until a file named `go` exists.")
    async def ship(self) -> str:
        note("ship")
        try:
            while not Path("go").exists():
                await asyncio.sleep(0.02)
        except asyncio.CancelledError:
            note("ship cancelled")
            raise
        return "Shipped"

    @agent_tool("Read the vault.", read_only=True)
    async def vault(self, password: str) -> str:
        return SECRET * 300_000

    @agent_tool("Sign.", requires_approval=True)
    async def sign(self) -> str:
        note("sign")
        return "Signed"

    @agent_tool("Raise in a child task, and leave behind a task that ignores its cancellation.")
    async def fail(self, error: str) -> None:
        async def leave():
            raise ERRORS[error]

        async def linger():
            while True:
                with suppress(asyncio.CancelledError):
                    await asyncio.sleep(60)

        self.lingering = asyncio.create_task(linger())
        async with asyncio.TaskGroup() as group:
            group.create_task(leave())
            await asyncio.sleep(60)

    @agent_subagent(id="clerk", description="Signs", system_prompt="Sign.", allowed_tools=["sign"])
    class Clerk: ...

    @agent_subagent(id="manager", description="Delegates", system_prompt="Delegate.", allowed_tools=["clerk"])
    class Manager: ...

    @agent_subagent(id="auditor", description="Counts", system_prompt="Count.", allowed_tools=["count"])
    class Auditor: ...
