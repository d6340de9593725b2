"""Keeps one working connection to a server, and its listing: it reconnects, restarts and backs off."""

import asyncio
import time
from collections.abc import Mapping
from dataclasses import replace

from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from regnexe_core import PluginError
from regnexe_core.extend import SessionKey
from regnexe_plugins.mcp.client.connection import Connection, Server
from regnexe_plugins.mcp.client.listing import Listing, fetch_listing

FIRST_BACK_OFF_SECONDS = 5
MAX_BACK_OFF_SECONDS = 300
RETRY_WAIT_SECONDS = 2
"""How long a caller waits for a server that timed out before. The attempt then goes on without the caller."""


class Link:
    """The way to one server for all who share its credentials. Only its attributes are read from other threads."""

    def __init__(self, server: Server) -> None:
        self.listing: Listing | None = None
        self.failure: str | None = None
        """Why the latest attempt to connect and list failed."""
        self.last_used = time.monotonic()
        self._server = server
        self._connections: list[Connection] = []
        """The latest comes last. Earlier ones stay until their requests have ended."""
        self._listed_at: tuple[Connection, int] | None = None
        self._attempt: asyncio.Task[None] | None = None
        self._back_off = 0.0
        self._retry_at = 0.0

    @property
    def is_ready(self) -> bool:
        """Whether the connection is open and responds, and the listing is up to date."""
        if self._listed_at is None or self._attempt:
            return False
        connection, changes = self._listed_at
        return connection.is_open and not connection.may_hang and connection.changes == changes

    @property
    def is_idle(self) -> bool:
        """Whether closing it would interrupt nothing."""
        return self._attempt is None and all(each.is_idle for each in self._connections)

    async def connection(self, session: SessionKey, headers: Mapping[str, str]) -> Connection:
        """Return a connection that is ready, after connecting and listing if need be. Raises `PluginError`."""
        self.last_used = time.monotonic()
        if self.is_ready:
            return self._connections[-1]
        if self._attempt is None and self.last_used >= self._retry_at:
            self._attempt = asyncio.create_task(self._prepare(session, headers))
        if self._attempt:
            await asyncio.wait([self._attempt], timeout=RETRY_WAIT_SECONDS if self._back_off else None)
        if self.failure:
            raise PluginError(self.failure)
        return self._connections[-1]

    async def close(self) -> None:
        """Close every connection, and wait until the server's process has ended."""
        self.failure, self._retry_at = f"{self._server} is closed.", float("inf")
        if attempt := self._attempt:
            attempt.cancel()
            await asyncio.wait([attempt])
        await asyncio.gather(*(each.close() for each in self._connections))

    async def _prepare(self, session: SessionKey, headers: Mapping[str, str]) -> None:
        try:
            if not await self._reuse(headers):
                await self._list(await self._connect(session, headers), headers)
            self.failure, self._back_off = None, 0
        except PluginError as error:
            self.failure = str(error)
            # A quick failure costs a run nothing, so only a server that timed out is left alone for a while.
            is_slow = isinstance(error.__cause__, TimeoutError)
            self._back_off = min(2 * self._back_off or FIRST_BACK_OFF_SECONDS, MAX_BACK_OFF_SECONDS) if is_slow else 0
            self._retry_at = time.monotonic() + self._back_off
        finally:
            self._attempt = None

    async def _reuse(self, headers: Mapping[str, str]) -> bool:
        """Bring the latest connection up to date, or return False if a new one is needed."""
        if not self._connections or not (connection := self._connections[-1]).is_open:
            return False
        if connection.may_hang:
            await connection.check_responds()
        if connection.is_open and self._listed_at != (connection, connection.changes):
            try:
                await self._list(connection, headers)
            except PluginError as error:
                if not isinstance(error.__cause__, ConnectionClosedError | SessionNotFoundError):
                    raise
        return connection.is_open

    async def _connect(self, session: SessionKey, headers: Mapping[str, str]) -> Connection:
        # A server that has hung is ended before its successor starts, since the two may need the same files.
        await asyncio.gather(*(each.close() for each in self._connections if each.is_idle))
        self._connections = [each for each in self._connections if not each.has_stopped]
        server = self._server
        try:
            return await self._open(server, session, headers)
        except PluginError as error:
            if server.settings.transport or not self._connections[-1].refused_streamable_http():
                raise
            try:
                older = replace(server, settings=server.settings.model_copy(update={"transport": "sse"}))
                return await self._open(older, session, headers)
            except PluginError:
                raise error from None

    async def _open(self, server: Server, session: SessionKey, headers: Mapping[str, str]) -> Connection:
        self._connections.append(connection := Connection(server, session, headers))
        try:
            await connection.open()
        except Exception as error:
            raise PluginError(f"{server} did not connect: {connection.explain(error)}") from error
        return connection

    async def _list(self, connection: Connection, headers: Mapping[str, str]) -> None:
        changes = connection.changes
        connection.use_headers(headers)
        try:
            async with connection.deadline():
                self.listing = await fetch_listing(connection.client.session)
        except Exception as error:
            if isinstance(error, ConnectionClosedError | SessionNotFoundError | TimeoutError):
                connection.retire()
            raise PluginError(f"{self._server} did not list its tools: {connection.explain(error)}") from error
        self._listed_at = (connection, changes)
