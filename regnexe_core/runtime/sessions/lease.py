"""One holder at a time drives a session."""

import asyncio
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress

from regnexe_core.errors import SessionError
from regnexe_core.journal.journal import Journal
from regnexe_core.journal.store import Claim

POLL_SECONDS = 0.05
GLANCE_SECONDS = 0.1
"""How long `pending` may hold the lease of a crashed run."""
HANDOVER_SECONDS = 5
"""How long a holder whose run has ended may take to give up its lease."""


@asynccontextmanager
async def lease(journal: Journal, *, while_waiting: Callable[[], None] | None = None) -> AsyncIterator[Claim]:
    """Raises `SessionError` if another has it. Given `while_waiting`, it waits until that raises."""
    began = time.monotonic()
    while (claim := await journal.store.claim(journal.key)) is None:
        await journal.refresh()
        if while_waiting:
            while_waiting()
        elif time.monotonic() - began >= _patience(journal):
            raise busy(journal)
        await asyncio.sleep(POLL_SECONDS)
    try:
        yield claim
    finally:
        await release(journal, claim)


def busy(journal: Journal) -> SessionError:
    return SessionError(f"Session {journal.key.session_id!r} is running already. Wait for its result, or cancel it.")


def _patience(journal: Journal) -> float:
    root = journal.state.root
    if root and root.status:
        return HANDOVER_SECONDS
    return GLANCE_SECONDS if root and root.effects else 0


async def release(journal: Journal, claim: Claim) -> None:
    root = journal.state.root
    finished = root is not None and root.status not in (None, "interrupted") and not root.goal.waiting
    await journal.store.release(claim, expendable=finished and not journal.state.roots[0].goal.record.named)


async def watch_journal(journal: Journal, until: Callable[[], bool] = lambda: False) -> None:
    """Fold decisions and cancellations from elsewhere as they come."""
    while not until():
        await asyncio.sleep(POLL_SECONDS)
        with suppress(SessionError):  # The holder's next write meets the same fault, and reports it.
            if not until():
                await journal.store.wait(journal.key, journal.length)
                await journal.refresh()
