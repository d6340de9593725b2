"""Carries deltas from a worker to a client. Any may be lost, so the client completes them from the journal."""

import asyncio
import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from typing import cast

from regnexe_core.errors import SessionError
from regnexe_core.journal.journal import Journal
from regnexe_core.journal.store import SessionKey
from regnexe_core.runtime.engine import Broadcasting
from regnexe_core.runtime.events import Event, EventData, EventType

MAX_MESSAGE_BYTES = 6900
BATCH_SECONDS = 0.05
_DELTAS: tuple[EventType, ...] = ("reasoning_delta", "text_delta")


class Publisher:
    """A worker's listener, which publishes in batches the events that are not recorded."""

    def __init__(self, store: Broadcasting, journal: Journal) -> None:
        self._store, self._journal = store, journal
        self._unsent: list[str] = []
        self._sending: asyncio.Task[None] | None = None

    def __call__(self, event: Event) -> None:
        """Pass an event on, unless it is in the journal, where the client finds it anyway."""
        if event.position is None:
            place = event.path, event.capability_id, event.run_id, event.step_id
            self._unsent.append(json.dumps([self._journal.length, event.type, *place, event.time, event.data]))
            if self._sending is None or self._sending.done():
                self._sending = asyncio.create_task(self._send())

    async def _send(self) -> None:
        while self._unsent:
            lines, self._unsent = self._unsent, []
            with suppress(SessionError):
                for message in _packed(lines):
                    await self._store.publish(self._journal.key, message)
            await asyncio.sleep(BATCH_SECONDS)


def _packed(lines: list[str]) -> Iterator[str]:
    """Join lines into as few messages as their size allows. A line that fits no message is dropped."""
    message = ""
    for line in lines:
        if message and len(message) + len(line) >= MAX_MESSAGE_BYTES:
            yield message
            message = ""
        message += f"{line}\n" if len(line) < MAX_MESSAGE_BYTES else ""
    if message:
        yield message


def unpacked(key: SessionKey, message: str) -> Iterator[tuple[int, Event]]:
    """Yield each event in a message, with the length that the journal had when it happened."""
    for length, type, path, capability, run, step, time, data in map(json.loads, message.splitlines()):
        yield (
            length,
            Event(type, tuple(path), capability, data, key.session_id, run, step, time, key.app_id, key.user_id),
        )


class DeltaReconciler:
    """Makes a reply's deltas add up to its recorded text, whichever of them arrived."""

    def __init__(self) -> None:
        self._said: dict[str | None, dict[EventType, str]] = {}
        """The text that has been passed on so far, for each model request that is under way."""

    def reconcile(self, event: Event) -> Iterator[Event]:
        """Yield what to pass on for an event: nothing, the event, or the missing deltas and then the event."""
        said = self._said.get(event.step_id)
        if event.type in ("model_requested", "model_retried"):
            self._said[event.step_id] = dict.fromkeys(_DELTAS, "")
        elif event.type in _DELTAS:
            if said is None:  # Its reply has been passed on already, or its request was missed.
                return
            said[event.type] += event.data["text"]
        elif event.type == "model_replied":
            yield from _missing(event, self._said.pop(event.step_id, dict.fromkeys(_DELTAS, "")))
        yield event


def _missing(replied: Event, said: dict[EventType, str]) -> Iterator[Event]:
    """Yield the deltas that did not arrive. If there is a gap among those that did, start the reply over."""

    def delta(type: EventType, **data: str) -> Event:
        return replace(replied, type=type, data=cast(EventData, data), position=None)

    whole = dict(zip(_DELTAS, (replied.data["reasoning"], replied.data["text"]), strict=True))
    if not all(text.startswith(said[type]) for type, text in whole.items()):
        said = dict.fromkeys(_DELTAS, "")
        yield delta("model_retried", reason="Some of the reply was lost.")
    for type, text in whole.items():
        if rest := text[len(said[type]) :]:
            yield delta(type, text=rest)
