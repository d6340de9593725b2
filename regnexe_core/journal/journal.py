"""One session's journal, open for reading and writing."""

import asyncio
from collections.abc import Callable, Sequence

from regnexe_core.errors import SessionError, UnreadableJournal
from regnexe_core.journal.fold import active_after, fold
from regnexe_core.journal.records import CallStarted, Decided, Record, decode, encode
from regnexe_core.journal.state import SessionState
from regnexe_core.journal.store import Claim, SessionKey, Store


class Journal:
    """Keeps `state` equal to the fold of the records that it has read or written."""

    def __init__(self, store: Store, key: SessionKey) -> None:
        self.store, self.key = store, key
        self.state = SessionState()
        self.on_written: Callable[[Record], None] | None = None
        self.on_read: Callable[[Record], None] | None = None
        self._last = ""
        self._lock = asyncio.Lock()

    @property
    def length(self) -> int:
        return self.state.length

    async def refresh(self) -> bool:
        """Fold what others have written, and return whether there was any."""
        async with self._lock:
            return await self._catch_up()

    async def refresh_if_same(self) -> bool:
        """As `refresh`, for a journal that was kept a long time. False if its session was deleted meanwhile."""
        async with self._lock:
            if not self.length:
                await self._catch_up()
                return True
            texts = await self.store.read(self.key, self.length - 1)
            if texts[:1] != [self._last]:
                return False
            self._fold_read(texts[1:])
            return True

    async def write(self, decide: Callable[[], Sequence[Record]], claim: Claim | None = None) -> bool:
        """Append the records that `decide` returns, and return whether there were any.

        If another writer came first, `decide` is asked again with the newer state. So a record is only ever appended
        to the very state that it was decided on: this is what settles every race between processes.
        """
        async with self._lock:
            while records := decide():
                texts = [encode(record) for record in records]
                durable, active = any(map(_guards_an_effect, records)), active_after(self.state, records)
                if await self.store.append(self.key, self.length, texts, claim=claim, durable=durable, active=active):
                    for record in records:
                        self._fold(record, self.on_written)
                    self._last = texts[-1]
                    return True
                if not await self._catch_up():
                    raise SessionError(f"Session {self.key.session_id!r} was deleted while it was in use.")
            return False

    async def _catch_up(self) -> bool:
        texts = await self.store.read(self.key, self.length)
        self._fold_read(texts)
        return bool(texts)

    def _fold_read(self, texts: Sequence[str]) -> None:
        for text in texts:
            self._fold(decode(text), self.on_read)
            self._last = text

    def _fold(self, record: Record, then: Callable[[Record], None] | None) -> None:
        try:
            fold(self.state, record)
        except (LookupError, ValueError, AssertionError) as error:
            where = f"Record {self.length} of session {self.key.session_id!r}"
            raise UnreadableJournal(f"{where} does not follow from those before it: the journal is damaged.") from error
        if then:
            then(record)


def _guards_an_effect(record: Record) -> bool:
    return isinstance(record, Decided) or (isinstance(record, CallStarted) and not record.repeatable)
