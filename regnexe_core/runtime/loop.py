"""The loop. It moves ids and does no I/O of its own, so that a workflow engine can replay it."""

import asyncio
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any


async def run_loop(
    plan: Callable[[], Awaitable[Sequence[str]]],
    perform: Callable[[str], Coroutine[Any, Any, None]],
    wake: asyncio.Event,
) -> None:
    """Perform ready steps side by side until `plan` names none. Set `wake` when someone else writes to the journal."""
    running: dict[str, asyncio.Task[None]] = {}
    ended: list[str] = []

    async def take(step: str) -> None:
        try:
            await perform(step)
        finally:
            ended.append(step)
            wake.set()

    try:
        while True:
            wake.clear()
            while ended:
                running.pop(ended.pop()).result()
            ready = await plan()
            if not ready and not wake.is_set():  # If `wake` is set, the journal may have changed since the plan.
                return
            for step in ready:
                if step not in running:
                    running[step] = asyncio.create_task(take(step))
            await wake.wait()
    finally:
        # Steps are still running only if the run was cancelled, ran out of time or raised an error.
        for task in running.values():
            task.cancel()
        if running:
            await asyncio.gather(*running.values(), return_exceptions=True)
