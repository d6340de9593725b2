"""What runs the loop somewhere else, and what lets deltas reach the client from there."""

from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from typing import Protocol, runtime_checkable

from regnexe_core.journal.store import SessionKey


class Engine(Protocol):
    """Has `run_loop` run over a `Worker`'s `plan` and `perform`. It is given ids alone: all else is in the journal."""

    async def run(self, key: SessionKey) -> None:
        """Start the session's loop, or wake it, and return when it has ended. Cancelling only ends the wait."""

    async def aclose(self) -> None:
        """Release connections. The engine can be used again afterwards."""


@runtime_checkable
class Broadcasting(Protocol):
    """A store that can also pass messages between processes, without keeping them."""

    async def publish(self, key: SessionKey, message: str) -> None:
        """Best effort. A message is ASCII, and under 7,000 bytes."""

    def subscribe(self, key: SessionKey, on_message: Callable[[str], None]) -> AbstractAsyncContextManager[None]:
        """`on_message` is called on the subscriber's event loop."""
