"""Carries requests through httpx: those that go by a proxy, and those of a model that has the user's `transport`."""

import ssl
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress

import httpx

from regnexe_core.errors import ModelSetupError
from regnexe_core.models.http.connection import CONNECT_SECONDS, KEEP_ALIVE_SECONDS, Response
from regnexe_core.models.http.errors import BrokenConnection, broken, timed_out, unreachable

_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE_SECONDS)


class HttpxConnection:
    """A `Connection` on an httpx transport."""

    def __init__(self, url: str, transport: httpx.AsyncBaseTransport) -> None:
        try:
            self._url = httpx.URL(url)
        except (httpx.InvalidURL, UnicodeError) as error:
            raise ModelSetupError(f"The model's base URL is not valid: {error}") from None
        self._transport = transport
        self._response: httpx.Response | None = None
        self._has_kept_socket = False

    @classmethod
    def through_proxy(cls, url: str, tls: ssl.SSLContext | None, proxy: str) -> "HttpxConnection":
        """Return a connection that has a transport of its own. `tls` is None for plain HTTP."""
        # For plain HTTP httpx would load the certificates and never use them, so it gets an empty context.
        verify = tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            transport = httpx.AsyncHTTPTransport(verify=verify, limits=_ONE_CONNECTION, proxy=proxy)
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            hint = str(error) if isinstance(error, ImportError) else "It must be an http, https or socks5 URL."
            raise ModelSetupError(f"The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. {hint}") from None
        return cls(url, transport)

    async def post(self, headers: Mapping[str, str], body: bytes, timeout: float | None) -> Response:
        """Send a request, and return when the head of its response has arrived."""
        limits = {"connect": min(timeout or CONNECT_SECONDS, CONNECT_SECONDS), "read": timeout, "write": timeout}
        request = httpx.Request("POST", self._url, headers=headers, content=body, extensions={"timeout": limits})
        if self._has_kept_socket:
            with suppress(BrokenConnection):  # The socket may have been closed while the request was on its way.
                return await self._send(request, timeout)
        return await self._send(request, timeout)

    async def _send(self, request: httpx.Request, timeout: float | None) -> Response:
        self._has_kept_socket = False
        with _errors_as_faults(timeout):
            self._response = await self._transport.handle_async_request(request)
        self._has_kept_socket = True
        return _Response(self._response, timeout)

    async def end_request(self) -> None:
        """Close the last response."""
        response, self._response = self._response, None
        if response:
            with _errors_as_faults(None):
                await response.aclose()

    async def aclose(self) -> None:
        """Close the transport."""
        await self._transport.aclose()


class _Response:
    def __init__(self, response: httpx.Response, timeout: float | None) -> None:
        self.status, self.is_at_end = response.status_code, False
        self.headers: Mapping[str, str] = response.headers
        self._pieces, self._timeout = response.aiter_bytes(), timeout

    async def read(self) -> bytes:
        with _errors_as_faults(self._timeout):
            piece = await anext(self._pieces, b"")
        self.is_at_end = not piece
        return piece


@contextmanager
def _errors_as_faults(timeout: float | None) -> Iterator[None]:
    try:
        yield
    except (httpx.ReadTimeout, httpx.WriteTimeout):
        raise timed_out(timeout) from None
    except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
        raise unreachable(error) from None
    except (httpx.RequestError, OSError) as error:
        raise broken(error) from None
