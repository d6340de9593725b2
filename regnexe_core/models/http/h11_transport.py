"""An httpx transport for one direct HTTP/1.1 connection, on asyncio and h11.

httpx's own transport passes every piece of a stream through a pool, locks, cancel scopes and timers. That cost more
than all the rest of a step.
"""

import asyncio
import select
import ssl
import time
from collections.abc import AsyncIterator
from typing import Any, cast

import h11
import httpx

KEEP_ALIVE_SECONDS = 30
_MAX_HEAD_BYTES = 100 * 1024
_LARGE_BODY_BYTES = 2**20
_NEXT_ADDRESS_SECONDS = 0.25


class DirectTransport(httpx.AsyncBaseTransport):
    """Carries one request at a time, always to the same address. `tls` is None for plain HTTP."""

    def __init__(self, tls: ssl.SSLContext | None) -> None:
        self._tls = tls
        self._connection: _Connection | None = None

    async def handle_async_request(self, request: httpx.Request) -> httpx.Response:
        """Send a request on the kept connection, or on a new one if that is closed or has been idle too long."""
        timeouts = request.extensions["timeout"]
        if self._connection is None or not self._connection.is_reusable():
            await self.aclose()
            self._connection = await self._connect(request.url, timeouts["connect"])
        connection = self._connection
        try:
            connection.send(request)
            head = await connection.head(timeouts["read"])
        except BaseException:
            connection.socket.abort()
            raise
        return httpx.Response(head.status_code, headers=head.headers, stream=_Body(connection, timeouts["read"]))

    async def _connect(self, url: httpx.URL, timeout: float | None) -> "_Connection":
        host, port = url.raw_host.decode(), url.port or (443 if self._tls else 80)
        loop = asyncio.get_running_loop()
        # Only asyncio's own loops can try a host's addresses side by side. uvloop refuses the argument.
        can_race = isinstance(loop, asyncio.BaseEventLoop)
        racing: dict[str, Any] = {"happy_eyeballs_delay": _NEXT_ADDRESS_SECONDS} if can_race else {}
        try:
            async with asyncio.timeout(timeout):
                _, connection = await loop.create_connection(_Connection, host, port, ssl=self._tls, **racing)
        except TimeoutError as error:
            raise httpx.ConnectTimeout(str(error)) from error
        except (OSError, UnicodeError) as error:
            raise httpx.ConnectError(str(error)) from error
        return connection

    async def aclose(self) -> None:
        """Close the connection."""
        if self._connection:
            self._connection.socket.abort()
            self._connection = None
            await asyncio.sleep(0)  # The socket closes on the loop's next turn.


class _Connection(asyncio.Protocol):
    def __init__(self) -> None:
        self._http = h11.Connection(h11.CLIENT, max_incomplete_event_size=_MAX_HEAD_BYTES)
        self._arrived = asyncio.Event()
        self._idle_since: float | None = None
        self._error: Exception | None = None

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.socket = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        if self._idle_since is None:
            self._http.receive_data(data)
            self._arrived.set()
        else:  # No request is open, and these bytes must not be taken for the answer to the next one.
            self.socket.abort()

    def connection_lost(self, error: Exception | None) -> None:
        self._error = error
        if error is None:
            self._http.receive_data(b"")
        self._arrived.set()

    def is_reusable(self) -> bool:
        if self._idle_since is None or time.monotonic() - self._idle_since > KEEP_ALIVE_SECONDS:
            return False
        # The server may have hung up while the loop was not running to notice.
        return not self.socket.is_closing() and not _is_readable(self.socket.get_extra_info("socket"))

    def send(self, request: httpx.Request) -> None:
        self._idle_since = None
        try:
            head = h11.Request(method=request.method, target=request.url.raw_path, headers=request.headers.raw)
            events = (head, h11.Data(request.content), h11.EndOfMessage())
            pieces = [piece for event in events for piece in self._http.send_with_data_passthrough(event) or ()]
            # A small request goes out in one packet. A large one, which holds a file, is not copied to join its head.
            for piece in pieces if len(request.content) > _LARGE_BODY_BYTES else [b"".join(pieces)]:
                self.socket.write(memoryview(piece))
        except h11.LocalProtocolError as error:
            raise httpx.LocalProtocolError(str(error)) from error

    async def head(self, timeout: float | None) -> h11.Response:
        while not isinstance(event := self._next_event(), h11.Response):
            if not isinstance(event, h11.InformationalResponse):
                await self._wait(timeout)
        return event

    async def body(self, timeout: float | None) -> AsyncIterator[bytes]:
        """Yield the body. Each piece holds all that has arrived so far, however many chunks the server sent."""
        while True:
            piece = bytearray()
            try:
                while type(event := self._next_event()) is h11.Data:
                    piece += event.data
            except httpx.RemoteProtocolError:
                yield bytes(piece)  # The reply may be whole although its framing is not.
                raise
            if piece:
                yield bytes(piece)
            if type(event) is h11.EndOfMessage:
                return
            await self._wait(timeout)

    def release(self) -> None:
        """Keep the connection if its exchange ended cleanly."""
        unasked, _ = self._http.trailing_data
        ended = self._http.our_state is self._http.their_state is h11.DONE
        if ended and not (self.socket.is_closing() or self.socket.get_write_buffer_size() or unasked):
            self._http.start_next_cycle()
            self._idle_since = time.monotonic()
        else:
            self.socket.abort()

    def _next_event(self) -> object:
        try:
            return self._http.next_event()
        except h11.RemoteProtocolError as error:
            hung_up = self._http.trailing_data[1]
            raise httpx.RemoteProtocolError("the server hung up" if hung_up else str(error)) from error

    async def _wait(self, timeout: float | None) -> None:
        if not self._arrived.is_set():
            if self._error:
                raise httpx.ReadError(str(self._error)) from self._error
            try:
                async with asyncio.timeout(timeout):
                    await self._arrived.wait()
            except TimeoutError as error:
                raise httpx.ReadTimeout("") from error
        self._arrived.clear()


class _Body(httpx.AsyncByteStream):
    def __init__(self, connection: _Connection, timeout: float | None) -> None:
        self._connection, self._timeout = connection, timeout

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self._connection.body(self._timeout)

    async def aclose(self) -> None:
        self._connection.release()


def _is_readable(socket: Any) -> bool:
    if not hasattr(select, "poll"):  # Windows. Elsewhere `select` refuses descriptors above 1,023.
        return bool(select.select([socket], [], [], 0)[0])
    poll = select.poll()
    poll.register(socket, select.POLLIN)
    return bool(poll.poll(0))
