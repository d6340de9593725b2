"""A plugin for a served process, whose effects are lines of ledger.txt in the working directory."""

import asyncio
from pathlib import Path

from regnexe_core import ToolContext, agent_tool, plugin


@plugin(id="shop", description="Refunds", tags=["money"])
class Shop:
    @agent_tool("Refund an order.", requires_approval=True)
    def refund(self, order: int, ctx: ToolContext) -> str:
        with open("ledger.txt", "a") as ledger:
            print(ctx.user_id, order, file=ledger)
        return f"Refunded {order}"

    @agent_tool("Wait until a file exists.", read_only=True)
    async def wait_for(self, file: str) -> str:
        while not Path(file).exists():
            await asyncio.sleep(0.02)
        return f"Found {file}"
