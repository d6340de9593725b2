"""Tells clients when the lists of their user change."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass, field
from typing import Any

from mcp.server.subscriptions import (
    InMemorySubscriptionBus,
    PromptsListChanged,
    ResourcesListChanged,
    ToolsListChanged,
)

from regnexe_core import RegnexeAgent
from regnexe_plugins.mcp.server.catalogue import Catalogue

logger = logging.getLogger("regnexe.mcp")

POLL_SECONDS = 0.25
ROLES_SECONDS = 30
"""How often each listening user's roles are looked up while the marketplace stays the same."""


@dataclass
class _Listeners:
    catalogue: Catalogue
    """What the user was last known to be offered."""
    bus: InMemorySubscriptionBus = field(default_factory=InMemorySubscriptionBus)
    count: int = 0


class Changes:
    """Watches the marketplace while any client listens. A user never hears of a change to what is hidden from them."""

    def __init__(self, agent: RegnexeAgent, catalogue_for: Callable[[str], Awaitable[Catalogue]]) -> None:
        self._agent, self._catalogue_for = agent, catalogue_for
        self._users: dict[str, _Listeners] = {}
        self._watcher: asyncio.Task[None] | None = None

    @asynccontextmanager
    async def bus_for(self, user_id: str) -> AsyncIterator[InMemorySubscriptionBus]:
        """Yield the bus on which a user's changes are published for as long as the block lasts."""
        listeners = self._users.setdefault(user_id, _Listeners(await self._catalogue_for(user_id)))
        listeners.count += 1
        self._watcher = self._watcher or asyncio.create_task(self._watch())
        try:
            yield listeners.bus
        finally:
            listeners.count -= 1
            if not listeners.count:
                del self._users[user_id]
            if self._watcher and not self._users:
                self._watcher.cancel()
                self._watcher = None

    async def _watch(self) -> None:
        # A marketplace may be the application's own class, and has no way to announce a change.
        seen: list[Any] | None = None
        compared_at = 0.0
        while True:
            await asyncio.sleep(POLL_SECONDS)
            try:
                current = list(self._agent.marketplace.capabilities())
                if current != seen or time.monotonic() - compared_at > ROLES_SECONDS:
                    seen, compared_at = current, time.monotonic()
                    for user_id, listeners in list(self._users.items()):
                        await _publish(listeners, await self._catalogue_for(user_id))
            except Exception:
                logger.exception("MCP clients could not be told of changes. Trying again later.")
                await asyncio.sleep(ROLES_SECONDS)


async def _publish(listeners: _Listeners, new: Catalogue) -> None:
    old, listeners.catalogue = listeners.catalogue, new
    if new.tools != old.tools:
        await listeners.bus.publish(ToolsListChanged())
    if new.skills != old.skills:
        await listeners.bus.publish(PromptsListChanged())
        await listeners.bus.publish(ResourcesListChanged())
