"""The links to one server: one for everybody, or one for each user where users have credentials of their own."""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

from regnexe_core import Tool, ToolContext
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


class _Listed(NamedTuple):
    listing: Listing
    tools: list[Tool]


class Pool:
    """Its coroutines run on the server's own event loop. `tools` and `current_tools` may be used from any thread."""

    def __init__(self, name: str, settings: Settings, root: Path | None, send: Send) -> None:
        self._server = Server(name, settings, root, Mask())
        self._capabilities = Capabilities(self._server, send)
        self._links: dict[_Owner, Link] = {}
        self._listed: dict[_Owner, _Listed] = {}
        self._merged = _Listed(Listing([], [], False), [])
        self._held_requests: dict[str, HeldRequest] = {}
        self._closing: set[asyncio.Task[None]] = set()

    @property
    def tools(self) -> list[Tool]:
        """All that the server has listed, to any user. It stays the same object until that changes."""
        return self._merged.tools

    def current_tools(self, session: SessionKey) -> list[Tool] | None:
        """Return the tools of a session's user, or None if the server has to be asked first."""
        owner = self._owner(session)
        link, listed = self._links.get(owner), self._listed.get(owner)
        if link and listed and not link.failure and link.is_ready and link.listing is listed.listing:
            return listed.tools
        return None

    async def update(self, session: SessionKey, headers: Mapping[str, str]) -> list[Tool]:
        """Connect for a session if need be, and return the tools of its user. Raises `PluginError`."""
        owner, link = self._owner(session), self._link(session, headers)
        await link.connection(session, headers)
        assert link.listing is not None
        if (listed := self._listed.get(owner)) is None or listed.listing is not link.listing:
            listed = _Listed(link.listing, self._tools_for(link.listing))
            # Another user's listing that is out of date is left out until that user's next step fetches it again.
            current = {key: each for key, each in self._listed.items() if key != owner and self._is_ready(key)}
            self._listed = current | {owner: listed}
            everything = merged(each.listing for each in self._listed.values())
            self._merged = _Listed(everything, self._tools_for(everything))
        return listed.tools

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

    def _tools_for(self, listing: Listing) -> list[Tool]:
        """Equal listings get the same list object, which tells the marketplace that it has nothing to read again."""
        known = next((each for each in (self._merged, *self._listed.values()) if each.listing == listing), None)
        return known.tools if known else self._capabilities.of(listing)

    def _link(self, session: SessionKey, headers: Mapping[str, str]) -> Link:
        self._server.mask.add_headers(headers)
        if (owner := self._owner(session)) not in self._links:
            self._close_least_used()
            self._links[owner] = Link(self._server)
        return self._links[owner]

    def _close_least_used(self) -> None:
        idle = sorted((link.last_used, owner) for owner, link in self._links.items() if link.is_idle)
        for _, owner in idle[:-MAX_IDLE_LINKS]:
            self._listed.pop(owner, None)
            self._closing.add(task := asyncio.create_task(self._links.pop(owner).close()))
            task.add_done_callback(self._closing.discard)
