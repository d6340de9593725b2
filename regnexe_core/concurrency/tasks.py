"""Small helpers for asyncio tasks."""

import asyncio
from collections.abc import Coroutine
from typing import Any


async def finish_despite_cancel(write: Coroutine[Any, Any, object]) -> None:
    """Put off cancellation until a write has ended."""
    task = asyncio.create_task(write)
    cancelled = None
    while not task.done():
        try:
            await asyncio.wait([task])
        except asyncio.CancelledError as error:
            cancelled = error
    task.result()
    if cancelled:
        raise cancelled
