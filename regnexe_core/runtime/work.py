"""What one step has at hand."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from regnexe_core.journal.journal import Journal
from regnexe_core.journal.records import Record
from regnexe_core.journal.state import Call, Run
from regnexe_core.journal.store import Claim
from regnexe_core.runtime.context import Host
from regnexe_core.runtime.events import Emitter, Event, call_event


@dataclass(frozen=True)
class Work:
    host: Host
    journal: Journal
    emitter: Emitter
    root: Run
    claim: Claim | None

    async def write(self, record: Record, *more: Record, when: Callable[[], Any] | None = None) -> bool:
        """Append records, unless the run has ended meanwhile or `when` no longer holds."""

        def decide() -> tuple[Record, ...]:
            return (record, *more) if self.root.status is None and (when is None or when()) else ()

        return await self.journal.write(decide, self.claim)

    @property
    def is_heard(self) -> bool:
        return bool(self.emitter.listeners or self.host.followers.of(self.journal.key))

    def tell(self, event: Event) -> None:
        """For events that travel beside the journal."""
        self.emitter.emit(event)
        for follower in self.host.followers.of(self.journal.key):
            follower(self.journal.length, event)

    def report_progress(self, call: Call, text: str) -> None:
        if call.result is None and self.root.status is None:
            self.tell(call_event("tool_progress", call, self.journal.key, time.time(), {"text": text}))
