"""Follows a session's events for a client, up to the point where the session rests."""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from contextlib import aclosing
from typing import cast

from regnexe_core import Event, Session

SILENCE_SECONDS = 15
FLUSH_SECONDS = 0.5
"""How long streams have, at shutdown, to deliver the end of runs that have just finished."""
BUFFERED_EVENTS = 256


class Streams:
    def __init__(self) -> None:
        self._readers: set[asyncio.Task[None]] = set()
        self._closed = False

    async def follow(self, session: Session, after: int) -> AsyncGenerator[Event | None]:
        if self._closed:
            return
        queue = asyncio.Queue[Event | None](BUFFERED_EVENTS)
        reader = asyncio.create_task(_read(session, after, queue))
        self._readers.add(reader)
        reader.add_done_callback(self._readers.discard)
        reader.add_done_callback(lambda _: queue.put_nowait(None) if queue.empty() else None)
        try:
            while not (reader.done() and queue.empty()):
                event = await _next(queue) if queue.empty() else queue.get_nowait()
                if event or not reader.done():
                    yield event
            if not reader.cancelled():
                reader.result()
        finally:
            reader.cancel()

    async def close(self) -> None:
        self._closed = True
        if self._readers:
            await asyncio.wait(self._readers, timeout=FLUSH_SECONDS)
        for reader in self._readers:
            reader.cancel()


async def _next(queue: asyncio.Queue[Event | None]) -> Event | None:
    try:
        async with asyncio.timeout(SILENCE_SECONDS):
            return await queue.get()
    except TimeoutError:
        return None


async def _read(session: Session, after: int, queue: asyncio.Queue[Event | None]) -> None:
    latest = await session.aposition()
    if after >= latest:
        if await _rests_at(session, latest):
            return
        after = latest  # A position from the future would hide the run's end.
    async with _closing(session.afollow(after)) as events:
        async for event in events:
            await queue.put(event)
            if is_end(event) and (event.position or 0) >= await session.aposition():
                return


async def _rests_at(session: Session, position: int) -> bool:
    events = await session.aevents()
    return not events or (is_end(events[-1]) and events[-1].position == position)


def is_end(event: Event) -> bool:
    return event.type == "run_finished" and not event.path


async def first_event(session: Session, after: int, matches: Callable[[Event], bool]) -> None:
    """Return when an event past `after` matches."""
    async with _closing(session.afollow(after)) as events:
        async for event in events:
            if matches(event):
                return


def _closing(events: AsyncIterator[Event]) -> aclosing[AsyncGenerator[Event]]:
    return aclosing(cast(AsyncGenerator[Event], events))
