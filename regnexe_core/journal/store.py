"""The protocol of the stores that keep journals. A store sees records only as text.

Two optional protocols add to it: `Indexing` in index.py, and `StoresFiles` in files.py.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Protocol

from regnexe_core.models.messages import Usage

SessionStatus = Literal["running", "completed", "interrupted", "cancelled", "limit", "error", "unreadable"]


class SessionKey(NamedTuple):
    """Identifies a session. Each part may be any text, so a store must not join the three with a separator."""

    app_id: str
    user_id: str
    session_id: str


@dataclass(frozen=True)
class Claim:
    """The right to work on one step of a session or, if `step` is empty, on the whole session."""

    key: SessionKey
    step: str
    token: str
    """A value unique to this claim, by which the store refuses the writes of a holder that has lost it."""


@dataclass(frozen=True)
class SessionInfo:
    """What a list of sessions says about one of them.

    A store without an index leaves `title`, `status`, `waiting` and `usage` alone: they are then read from the journal.
    """

    app_id: str
    user_id: str
    session_id: str
    updated_at: float
    """When it was last written, in seconds since the epoch."""
    active: bool = False
    """Its run is under way or has crashed, or has decisions that nobody has acted on."""
    title: str = field(default="", compare=False)
    """The title that the user gave, or else the start of the first goal."""
    status: SessionStatus | None = field(default=None, compare=False)
    """The status of the latest run, "running" while it has none, or "unreadable" if the journal is damaged."""
    waiting: int = field(default=0, compare=False)
    """How many approvals and questions wait."""
    usage: Usage = field(default=Usage(), compare=False)
    """What all its runs have used."""

    @property
    def key(self) -> SessionKey:
        """The three ids of the session."""
        return SessionKey(self.app_id, self.user_id, self.session_id)


class Store(Protocol):
    """Keeps journals. Any method may be called from any event loop, and raises `StoreError` when the store fails."""

    async def read(self, key: SessionKey, start: int = 0) -> list[str]:
        """Return the records from position `start` on. An unknown session has none."""

    async def append(
        self,
        key: SessionKey,
        position: int,
        records: Sequence[str],
        *,
        claim: Claim | None = None,
        durable: bool = True,
        active: bool = False,
    ) -> bool:
        """Add all of `records` if the journal has exactly `position` records; otherwise add none and return False.

        Raises `SessionError` if `claim` is no longer held. Every write must outlive the process. A `durable` write,
        and all writes before it, must also outlive a loss of power. `sessions` reports `active` until the next append.
        """

    async def wait(self, key: SessionKey, length: int) -> None:
        """Return when the journal may have more than `length` records. A short sleep is a valid way to do so."""

    async def claim(self, key: SessionKey, step: str = "") -> Claim | None:
        """Claim one step of a session, or the whole session. Return None if a living process holds a rival claim.

        A claim on the whole session is a rival of every other claim on it. A claim ends with its holder's process.
        A claim on a step may also end when that process has been frozen for some time.
        """

    async def release(self, claim: Claim, *, expendable: bool = False) -> None:
        """End a claim. `expendable` says that the session is finished and unnamed, so a bounded store may drop it."""

    async def sessions(
        self, app_id: str | None = None, user_id: str | None = None, *, limit: int | None = None, active: bool = False
    ) -> list[SessionInfo]:
        """Return at most `limit` sessions, the most recently written first. With `active`, only the active ones."""

    async def delete(self, key: SessionKey) -> bool:
        """Remove a journal, and return whether there was one."""

    async def aclose(self) -> None:
        """Release connections. The store can be used again afterwards."""
