"""Print an answer while the model writes it."""

import asyncio

from regnexe_core import RegnexeAgentBuilder


async def main() -> None:
    async with RegnexeAgentBuilder().build() as agent:
        async for event in agent.astream("Explain tides in three sentences."):
            if event.type == "text_delta":
                print(event.data["text"], end="", flush=True)
            elif event.type == "run_finished":
                event.data["result"].raise_for_status()
                print(f"\n({event.data['result'].usage.output_tokens} tokens)")


if __name__ == "__main__":
    asyncio.run(main())
