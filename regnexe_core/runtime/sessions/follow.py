"""Reads a session's events as they come, without driving it."""

import asyncio
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress

from regnexe_core.journal.journal import Journal
from regnexe_core.journal.store import SessionKey
from regnexe_core.runtime.active_runs import Follower
from regnexe_core.runtime.context import Host
from regnexe_core.runtime.engine import Broadcasting
from regnexe_core.runtime.events import Event, events_of, position_of
from regnexe_core.runtime.sessions.delta_relay import DeltaReconciler, unpacked


async def follow(host: Host, key: SessionKey, after: int) -> AsyncGenerator[Event, None]:
    """Recorded events from any process, with the deltas that reach this one between them. It never ends."""
    mender = DeltaReconciler() if host.engine else None
    loop, journal, wake = asyncio.get_running_loop(), Journal(host.store, key), asyncio.Event()
    recorded: deque[Event] = deque()
    live: deque[tuple[int, Event]] = deque()
    """Each with the length that the journal had when it happened."""

    def on_live(length: int, event: Event) -> None:
        live.append((length, event))
        if asyncio._get_running_loop() is loop:
            wake.set()
        else:
            with suppress(RuntimeError):  # This loop has closed.
                loop.call_soon_threadsafe(wake.set)

    async def watch() -> None:
        while True:
            await journal.refresh()
            wake.set()
            await host.store.wait(key, journal.length)

    journal.on_read = lambda record: recorded.extend(events_of(record, journal.state, key))
    watcher = asyncio.create_task(watch())
    watcher.add_done_callback(lambda _: wake.set())
    try:
        async with _hearing(host, key, on_live):
            while not watcher.done():
                await wake.wait()
                wake.clear()
                while recorded or live:
                    if live and live[0][0] > journal.length and await journal.refresh():
                        continue
                    if recorded and not (live and position_of(live[0][0]) < (recorded[0].position or 0)):
                        event = recorded.popleft()
                    else:
                        event = live.popleft()[1]
                    for each in mender.mended(event) if mender else (event,):
                        if event.position is None or event.position > after:
                            yield each
            watcher.result()
    finally:
        watcher.cancel()


@asynccontextmanager
async def _hearing(host: Host, key: SessionKey, on_live: Follower) -> AsyncIterator[None]:
    def on_message(message: str) -> None:
        for length, event in unpacked(key, message):
            on_live(length, event)

    if host.engine and isinstance(host.store, Broadcasting):
        async with host.store.subscribe(key, on_message):
            yield
    else:
        with host.followers.listening(key, on_live):
            yield
