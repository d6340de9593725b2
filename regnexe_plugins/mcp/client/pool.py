"""The links to one server: one for everybody, or one for each user where users have credentials of their own."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any

from regnexe_core import PluginError, Tool, ToolContext
from regnexe_core.extend import SessionKey
from regnexe_plugins.mcp.client.calls import Call, HeldRequest, session_of
from regnexe_plugins.mcp.client.connection import Server
from regnexe_plugins.mcp.client.link import Link
from regnexe_plugins.mcp.client.listing import Listing
from regnexe_plugins.mcp.client.masking import Mask
from regnexe_plugins.mcp.client.settings import Settings
from regnexe_plugins.mcp.client.tools import Capabilities, Send, merged

MAX_IDLE_LINKS = 100

_Owner = tuple[str, str] | None
"""The ids of the app and the user whose credentials a link has, or None if it is shared."""


class Pool:
    """Its coroutines run on the server's own event loop. `tools` and `is_up_to_date` may be used from any thread."""

    def __init__(self, name: str, settings: Settings, root: Path | None, send: Send) -> None:
        self.tools: list[Tool] = []
        """All that the server has listed, to any user. It stays the same object until that changes."""
        self._server = Server(name, settings, root, Mask())
        self._capabilities = Capabilities(self._server, send)
        self._links: dict[_Owner, Link] = {}
        self._listings: dict[_Owner, Listing] = {}
        self._merged: Listing | None = None
        self._held_requests: dict[str, HeldRequest] = {}
        self._closing: set[asyncio.Task[None]] = set()

    def is_up_to_date(self, session: SessionKey) -> bool:
        """Return whether `tools` can be used for a session without asking the server."""
        owner = self._owner(session)
        if (link := self._links.get(owner)) is None:
            return False
        if link.failure:
            return self._works_for_others(owner)
        return link.is_ready and link.listing is self._listings.get(owner)

    async def update(self, session: SessionKey, headers: Mapping[str, str]) -> None:
        """Connect for a session if need be, and bring `tools` up to date. Raises `PluginError`."""
        owner, link = self._owner(session), self._link(session, headers)
        try:
            await link.connection(session, headers)
        except PluginError:
            # One user's missing sign-in is not the server's problem. That user's own calls will report it.
            if not self._works_for_others(owner):
                raise
        if link.listing and link.listing is not self._listings.get(owner):
            # Another user's listing that is out of date is left out until that user's next step fetches it again.
            current = {key: each for key, each in self._listings.items() if key != owner and self._is_ready(key)}
            self._listings = current | {owner: link.listing}
            if (listing := merged(self._listings.values())) != self._merged:
                self._merged, self.tools = listing, self._capabilities.of(listing)

    async def call(
        self, context: ToolContext, headers: Mapping[str, str], ask: Callable[..., Awaitable[Any]], is_repeatable: bool
    ) -> Any:
        """Make a request as the user of a tool's session. Return its result, or a question for that user."""
        link = self._link(session_of(context), headers)
        return await Call(self._server, link, self._held_requests, context, headers, ask, is_repeatable).result()

    async def close(self) -> None:
        """Close every link."""
        await asyncio.gather(*(link.close() for link in self._links.values()), *self._closing)

    def _owner(self, session: SessionKey) -> _Owner:
        return (session.app_id, session.user_id) if self._server.settings.is_per_user else None

    def _is_ready(self, owner: _Owner) -> bool:
        return owner in self._links and self._links[owner].is_ready

    def _works_for_others(self, owner: _Owner) -> bool:
        return any(each != owner for each in list(self._listings))

    def _link(self, session: SessionKey, headers: Mapping[str, str]) -> Link:
        self._server.mask.add_headers(headers)
        if (owner := self._owner(session)) not in self._links:
            self._close_least_used()
            self._links[owner] = Link(self._server)
        return self._links[owner]

    def _close_least_used(self) -> None:
        idle = sorted((link.last_used, owner) for owner, link in self._links.items() if link.is_idle)
        for _, owner in idle[:-MAX_IDLE_LINKS]:
            self._listings.pop(owner, None)
            self._closing.add(task := asyncio.create_task(self._links.pop(owner).close()))
            task.add_done_callback(self._closing.discard)
