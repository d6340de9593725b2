"""Where journals are kept. A store sees records only as text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol


class SessionKey(NamedTuple):
    """Each part may be any text, so a store must keep the three apart."""

    app_id: str
    user_id: str
    session_id: str


@dataclass(frozen=True)
class Claim:
    """The right to work on one step of a session or, if `step` is empty, on all of it."""

    key: SessionKey
    step: str
    token: str
    """Unlike that of any other claim, so that the store can fence off a holder that has lost this one."""


@dataclass(frozen=True)
class SessionInfo:
    app_id: str
    user_id: str
    session_id: str
    updated_at: float
    """In seconds since the epoch."""
    active: bool = False
    """Its run is under way or has crashed, or has decisions that nobody has acted on."""


class Store(Protocol):
    """Any method may be called from any event loop, and raises `StoreError` when the store fails."""

    async def read(self, key: SessionKey, start: int = 0) -> list[str]:
        """The records from position `start` on. An unknown session has none."""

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

        Raises `SessionError` if `claim` is no longer held. Every write must outlive the process, and a `durable` one,
        with all before it, also a loss of power. `active` is kept for `sessions`, until the next append.
        """

    async def wait(self, key: SessionKey, length: int) -> None:
        """Return when the journal may have more than `length` records. A short sleep is a valid way to do so."""

    async def claim(self, key: SessionKey, step: str = "") -> Claim | None:
        """None while a living holder has this step or the whole session, or any step if the whole is asked for.

        A claim ends with its holder's process.
        """

    async def release(self, claim: Claim, *, expendable: bool = False) -> None:
        """`expendable` says that the session is finished and that we made up its id: a bounded store may drop it."""

    async def sessions(
        self, app_id: str | None = None, user_id: str | None = None, *, limit: int | None = None, active: bool = False
    ) -> list[SessionInfo]:
        """The most recently written first, and at most `limit` of them. With `active`, only the active ones."""

    async def delete(self, key: SessionKey) -> bool:
        """Remove a journal, and return whether there was one."""

    async def aclose(self) -> None:
        """Release connections. The store can be used again afterwards."""
