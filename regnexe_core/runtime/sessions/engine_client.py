"""The client's side of a run that an engine drives."""

import asyncio
from contextlib import aclosing

from regnexe_core.errors import SessionError
from regnexe_core.journal.journal import Journal
from regnexe_core.journal.state import Run
from regnexe_core.runtime.context import Host
from regnexe_core.runtime.engine import Engine
from regnexe_core.runtime.events import Emitter, position_of
from regnexe_core.runtime.sessions.follow import follow


async def wait_for_engine(
    host: Host, engine: Engine, journal: Journal, root: Run, emitter: Emitter, leave: asyncio.Event
) -> None:
    """Tell listeners what the workers do, until the run has a status or `leave` is set."""
    after = position_of(journal.length)

    async def relay() -> None:
        async with aclosing(follow(host, journal.key, after)) as events:
            async for event in events:
                if event.type != "run_finished" or event.path:
                    emitter.emit(event)
                    continue
                await journal.refresh()
                if root.status:  # Otherwise someone has resumed it already.
                    return

    async def keep_running() -> None:
        while True:
            length = journal.length
            await engine.run(journal.key)
            await journal.refresh()
            if root.status:
                await asyncio.Event().wait()  # The relay ends the wait, once it has told the rest.
            if journal.length == length:
                raise SessionError(
                    f"The engine's workers found nothing to do for session {journal.key.session_id!r}. "
                    "Give them the same store as their clients, then resume."
                )

    tasks = [asyncio.create_task(each) for each in (relay(), keep_running(), leave.wait())]
    try:
        done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
        for each in done:
            each.result()
    finally:
        for each in tasks:
            each.cancel()
