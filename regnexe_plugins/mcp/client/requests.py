"""One request to a server, and what is learnt about it while it is open."""

import asyncio
from collections.abc import Mapping
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import NamedTuple

from mcp import types

from regnexe_core.extend import SessionKey


class Elicitation(NamedTuple):
    """A question that a server asks while it keeps the request open, as revisions up to 2025-11-25 do."""

    params: types.ElicitRequestParams
    answer: asyncio.Future[types.ElicitResult]


@dataclass(eq=False)
class Request:
    """The transport fills in what it sees, which decides whether a tool may have run if the request fails."""

    session: SessionKey
    headers: Mapping[str, str]
    """The headers that the user's function gave for this session."""
    status: int = 0
    """The status of the HTTP response, if there was one."""
    has_stray_answer: bool = False
    """Whether the HTTP response was anything but a JSON-RPC answer with this request's id."""
    is_abandoned: bool = False
    """Whether the caller stopped waiting. The server may still be working on it."""
    elicitations: list[Elicitation] = field(default_factory=list)
    """The questions that wait for an answer, oldest first."""
    has_news: asyncio.Event = field(default_factory=asyncio.Event)
    """Set when a question arrives, and when the request ends."""

    async def ask(self, params: types.ElicitRequestParams) -> types.ElicitResult:
        """Pass a server's question to whoever follows this request, and wait for the answer."""
        elicitation = Elicitation(params, asyncio.get_running_loop().create_future())
        self.elicitations.append(elicitation)
        self.has_news.set()
        try:
            return await elicitation.answer
        finally:
            self.elicitations.remove(elicitation)


current_request: ContextVar[Request | None] = ContextVar("current_request", default=None)
"""The SDK sends each message in its sender's context, so this tells the transport whose request it is sending."""
