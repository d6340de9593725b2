"""One direct HTTP/1.1 connection, on asyncio and httptools.

httpx passes every piece of a stream through a pool, locks, cancel scopes, timers and a parser written in Python. That
costs more than all the rest of a step, so it carries only the requests that need it: see httpx_connection.py.
"""

import asyncio
import select
import ssl
import time
import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol, cast
from urllib.parse import quote, urlsplit

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

from regnexe_core.errors import ModelSetupError
from regnexe_core.models.http.errors import BrokenConnection, broken, timed_out, unreachable

CONNECT_SECONDS = 15.0
KEEP_ALIVE_SECONDS = 30
_MAX_HEAD_BYTES = 100 * 1024
_LARGE_BODY_BYTES = 2**20
_NEXT_ADDRESS_SECONDS = 0.25
_GZIP_OR_ZLIB = 32 + zlib.MAX_WBITS


class Response(Protocol):
    """A response whose head has arrived."""

    status: int
    headers: Mapping[str, str]
    """The names are in lower case."""

    @property
    def is_at_end(self) -> bool:
        """Whether the body is known to have been read to its end."""

    async def read(self) -> bytes:
        """Return the next bytes of the body, or none at its end. Raises `Fault` if the network fails."""


class Connection(Protocol):
    """Carries one request at a time, always to the same URL."""

    async def post(self, headers: Mapping[str, str], body: bytes, timeout: float | None) -> Response:
        """Send a request. `timeout` bounds each silence of the server. Raises `Fault` if the network fails."""

    async def end_request(self) -> None:
        """Get ready for the next request, however far the last one got."""

    async def aclose(self) -> None:
        """Close the socket."""


class DirectConnection:
    """A `Connection` with no proxy in between. `tls` is None for plain HTTP.

    The socket is read into `buffer`, since asyncio would otherwise allocate 256 kB for each read. What is read is
    parsed at once, so the connections of one event loop may share it.
    """

    def __init__(self, url: str, tls: ssl.SSLContext | None, buffer: memoryview) -> None:
        address = urlsplit(url)
        try:
            self._authority = address.netloc.encode("idna").decode()
        except UnicodeError as error:
            raise ModelSetupError(f"The model's base URL is not valid: {error}") from None
        self._host, self._port, self._tls = address.hostname or "", address.port or (443 if tls else 80), tls
        target = f"{address.path}?{address.query}" if address.query else address.path
        self._request_line = f"POST {quote(target, safe='%/?:@!$&()*+,;=[]')} HTTP/1.1\r\n"
        self._new_socket = partial(_Socket, buffer)
        self._socket: _Socket | None = None

    async def post(self, headers: Mapping[str, str], body: bytes, timeout: float | None) -> Response:
        """Send a request on the kept socket, or on a new one if that is closed or has been idle too long."""
        fields = {"host": self._authority, **headers, "content-length": len(body)}
        head = "".join([self._request_line, *[f"{name}: {value}\r\n" for name, value in fields.items()], "\r\n"])
        if self._socket and self._socket.is_reusable():
            try:
                return await self._socket.send(head.encode(), body, timeout)
            except BrokenConnection:  # The server closed the kept socket while the request was on its way.
                self._socket.release()
        await self.aclose()
        self._socket = await self._connect(timeout)
        return await self._socket.send(head.encode(), body, timeout)

    async def _connect(self, timeout: float | None) -> "_Socket":
        loop = asyncio.get_running_loop()
        # Only asyncio's own loops can try a host's addresses side by side. uvloop refuses the argument.
        can_race = isinstance(loop, asyncio.BaseEventLoop) and not _is_ip_address(self._host)
        racing: dict[str, Any] = {"happy_eyeballs_delay": _NEXT_ADDRESS_SECONDS} if can_race else {}
        try:
            async with asyncio.timeout(min(timeout or CONNECT_SECONDS, CONNECT_SECONDS)):
                _, socket = await loop.create_connection(
                    self._new_socket, self._host, self._port, ssl=self._tls, **racing
                )
        except (OSError, ValueError) as error:
            raise unreachable(error) from None
        return socket

    async def end_request(self) -> None:
        """Keep the socket if its exchange ended cleanly."""
        if self._socket:
            self._socket.release()

    async def aclose(self) -> None:
        """Close the socket."""
        if self._socket:
            self._socket.transport.abort()
            self._socket = None
            await asyncio.sleep(0)  # The socket closes on the loop's next turn.


class _Socket(asyncio.BufferedProtocol):
    def __init__(self, buffer: memoryview) -> None:
        self._buffer = buffer
        self._response: _Response | None = None
        self._idle_since = 0.0

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._buffer

    def buffer_updated(self, nbytes: int) -> None:
        if self._response:
            self._response.feed(self._buffer[:nbytes])
        else:  # No request is open, and these bytes must not be taken for the answer to the next one.
            self.transport.abort()

    def connection_lost(self, error: Exception | None) -> None:
        if self._response:
            self._response.feed_end(error)

    def is_reusable(self) -> bool:
        if self.transport.is_closing() or time.monotonic() - self._idle_since > KEEP_ALIVE_SECONDS:
            return False
        # The server may have hung up while the loop was not running to notice.
        return not _is_readable(self.transport.get_extra_info("socket"))

    async def send(self, head: bytes, body: bytes, timeout: float | None) -> "_Response":
        response = self._response = _Response(timeout)
        if self.transport.is_closing():
            response.feed_end(None)
        # A large body is written apart from the headers, because joining them would copy it.
        elif len(body) > _LARGE_BODY_BYTES:
            self.transport.write(head)
            self.transport.write(memoryview(body))
        else:
            self.transport.write(head + body)
        while not response.status:
            await response.wait()
        return response

    def release(self) -> None:
        response, self._response = self._response, None
        if response and response.close() and not self.transport.get_write_buffer_size():
            self._idle_since = time.monotonic()
        else:
            self.transport.abort()


class _Response:
    """A `Response` that the socket feeds. The parser calls the methods whose names start with `on_`."""

    def __init__(self, timeout: float | None) -> None:
        self.status = 0
        self.headers: Mapping[str, str] = {}
        self._timeout = timeout
        self._fields: dict[str, str] = {}
        self._head_bytes = 0
        self._pieces: list[bytes] = []
        self._decompressor: Any = None
        self._is_whole = self._keeps_alive = False
        self._error: object = None
        self._waiter: asyncio.Future[bool] | None = None
        self._parser = HttpResponseParser(self)
        # Small servers break HTTP's rules. Lenient parsing is safe here, since a socket carries one response at a time.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_chunked_length=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )

    @property
    def is_at_end(self) -> bool:
        return self._is_whole and not self._pieces

    async def read(self) -> bytes:
        while True:
            if self._pieces:
                piece = b"".join(self._pieces)
                self._pieces.clear()
                try:
                    if piece := self._decompressor.decompress(piece) if self._decompressor else piece:
                        return piece
                except zlib.error as error:
                    self._error = str(error)  # A socket that carried a broken body is not used again.
                    raise broken(error) from None
            if self._is_whole:
                return b""
            await self.wait()

    async def wait(self) -> None:
        """Return when more has arrived. Raises `Fault` if nothing more will."""
        if self._error:
            raise broken(self._error)
        loop = asyncio.get_running_loop()
        self._waiter = loop.create_future()
        timer = loop.call_later(self._timeout, self._wake, False) if self._timeout else None
        try:
            if not await self._waiter:
                raise timed_out(self._timeout)
        finally:
            if timer:
                timer.cancel()

    def close(self) -> bool:
        """Free the parser, which refers back to this object, and return whether the socket can be used again."""
        del self._parser
        return self._keeps_alive and not self._error

    def feed(self, data: memoryview) -> None:
        try:
            if not self._error:
                self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self._error = str(error)
        if not self.status:
            self._head_bytes += len(data)
            if self._head_bytes > _MAX_HEAD_BYTES:
                self._error = "the response's headers are too long"
        self._wake(True)

    def feed_end(self, error: Exception | None) -> None:
        has_length = "content-length" in self.headers or "transfer-encoding" in self.headers
        self._is_whole |= bool(self.status) and not (has_length or error or self._error)
        self._error = self._error or error or "the server hung up"
        self._wake(True)

    def _wake(self, has_news: bool) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_result(has_news)

    def on_message_begin(self) -> None:
        if self._is_whole:
            raise ValueError("A second response came to one request.")  # Raising from a callback stops httptools.

    def on_header(self, name: bytes, value: bytes) -> None:
        if not self.status:
            self._fields[name.decode("latin-1").lower()] = value.decode("latin-1").strip()

    def on_headers_complete(self) -> None:
        fields, self._fields = self._fields, {}
        if (status := self._parser.get_status_code()) >= 200:
            self.status, self.headers = status, fields
            if fields.get("content-encoding", "").lower() in ("gzip", "deflate"):
                self._decompressor = zlib.decompressobj(_GZIP_OR_ZLIB)

    def on_body(self, piece: bytes) -> None:
        self._pieces.append(piece)

    def on_message_complete(self) -> None:
        if self.status:
            self._is_whole, self._keeps_alive = True, self._parser.should_keep_alive()


def _is_ip_address(host: str) -> bool:
    """An IP address, unlike a name, has no other addresses to try."""
    return ":" in host or host.replace(".", "").isdigit()


def _is_readable(socket: Any) -> bool:
    # Windows has no `poll`. Elsewhere `select` will not do, as it refuses descriptors above 1,023.
    if not hasattr(select, "poll"):
        return bool(select.select([socket], [], [], 0)[0])
    poll = select.poll()
    poll.register(socket, select.POLLIN)
    return bool(poll.poll(0))
