"""HTTP connections, kept for each event loop and address.

httpx's own pool scans every connection for every waiting request, which collapses under load. Here a request in flight
has a transport with one connection to itself, taken from a stack of idle ones.
"""

import asyncio
import os
import ssl
import sys
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import asynccontextmanager, nullcontext, suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import ip_address, ip_network
from urllib.parse import urlsplit
from urllib.request import getproxies, proxy_bypass

import httpx

from regnexe_core.errors import ModelSetupError
from regnexe_core.models.http.errors import Fault
from regnexe_core.models.http.h11_transport import KEEP_ALIVE_SECONDS, DirectTransport

MAX_CONNECTIONS = 512
"""The most connections to one address from one event loop. It keeps a process under the usual 1,024 open files."""
_CONNECT_TIMEOUT = 15.0
_ONE_CONNECTION = httpx.Limits(max_connections=1, keepalive_expiry=KEEP_ALIVE_SECONDS)

_pools: dict[tuple[asyncio.AbstractEventLoop, str], "_Pool"] = {}


@asynccontextmanager
async def post(
    url: str, headers: Mapping[str, str], body: bytes, timeout: float | None, own: httpx.AsyncBaseTransport | None
) -> AsyncIterator[httpx.Response]:
    """Send a request through the user's `own` transport or else the pool, and yield the response, still unread.

    A failure of the network raises `Fault`, also while the response is read.
    """
    limits = {"connect": min(timeout or _CONNECT_TIMEOUT, _CONNECT_TIMEOUT), "read": timeout, "write": timeout}
    request = httpx.Request("POST", _parsed(url), headers=headers, content=body, extensions={"timeout": limits})
    async with _lend(url) if own is None else nullcontext(own) as transport:
        try:
            response = await transport.handle_async_request(request)
            try:
                yield response
            finally:
                await response.aclose()
        except (httpx.ReadTimeout, httpx.WriteTimeout):
            raise Fault(
                f"it timed out after {timeout} s of silence. Raise `timeout` if it is slow.", retryable=True
            ) from None
        except (httpx.ConnectError, httpx.ConnectTimeout, httpx.ProxyError) as error:
            raise Fault(
                f"could not connect ({_describe(error)}). Check the address and the network.", retryable=True
            ) from None
        except (httpx.RequestError, OSError) as error:
            raise Fault(
                f"the connection broke and the reply was cut off ({_describe(error)}).", retryable=True
            ) from None


@asynccontextmanager
async def _lend(url: str) -> AsyncIterator[httpx.AsyncBaseTransport]:
    pool = _pools.get((asyncio.get_running_loop(), url)) or await _open_pool(url)
    async with pool.room:
        transport = pool.take()
        try:
            yield transport
        finally:
            await pool.give_back(transport)


async def close(url: str) -> None:
    """Close this loop's idle connections to `url`. Those in use close when their requests end."""
    if pool := _pools.get((asyncio.get_running_loop(), url)):
        await pool.lifetime.aclose()


class _Pool:
    def __init__(self, url: str) -> None:
        self.room = asyncio.Semaphore(MAX_CONNECTIONS)
        self.lifetime = self._live((asyncio.get_running_loop(), url))
        self._proxy = _proxy_for(_parsed(url))
        self._tls = _ssl_context_for(url)
        self._idle: list[httpx.AsyncBaseTransport] = []
        self._closed = False

    def take(self) -> httpx.AsyncBaseTransport:
        if self._idle:
            return self._idle.pop()
        if not self._proxy:
            return DirectTransport(self._tls)
        try:
            return httpx.AsyncHTTPTransport(
                verify=self._tls or _trusting_nobody(), limits=_ONE_CONNECTION, proxy=self._proxy
            )
        except (ImportError, ValueError, httpx.InvalidURL) as error:
            hint = str(error) if isinstance(error, ImportError) else "It must be an http, https or socks5 URL."
            raise ModelSetupError(f"The proxy in HTTPS_PROXY, HTTP_PROXY or ALL_PROXY cannot be used. {hint}") from None

    async def give_back(self, transport: httpx.AsyncBaseTransport) -> None:
        if self._closed:
            await transport.aclose()
        else:
            self._idle.append(transport)

    async def _live(self, key: tuple[asyncio.AbstractEventLoop, str]) -> AsyncGenerator[None, None]:
        # `asyncio.run` closes open generators before it closes its loop, and gives no other notice of the loop's end.
        _pools[key] = self
        try:
            yield
        finally:
            self._closed = True
            _pools.pop(key, None)
            while self._idle and not key[0].is_closed():
                await self._idle.pop().aclose()


async def _open_pool(url: str) -> _Pool:
    for key in list(_pools):
        if key[0].is_closed():  # This loop was closed without `shutdown_asyncgens`.
            _pools.pop(key, None)
    pool = _Pool(url)
    await anext(pool.lifetime)
    return pool


@lru_cache(maxsize=256)
def _parsed(url: str) -> httpx.URL:
    try:
        return httpx.URL(url)
    except (httpx.InvalidURL, UnicodeError) as error:
        raise ModelSetupError(f"The model's base URL is not valid: {error}") from None


def _proxy_for(url: httpx.URL) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc.decode()) or proxy_bypass(url.host):
        return None
    if any(_is_exempt(url, entry.strip().lower()) for entry in proxies.get("no", "").split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_exempt(url: httpx.URL, entry: str) -> bool:
    """Match the forms in NO_PROXY that urllib does not know: a network, a wildcard, and an address with a scheme."""
    with suppress(ValueError):
        return ip_address(url.host) in ip_network(entry.strip("[]"), strict=False)
    with suppress(ValueError):
        pattern = urlsplit(entry if "://" in entry else f"all://{entry}")
        port = url.port or (443 if url.scheme == "https" else 80)
        if pattern.scheme in ("all", url.scheme) and pattern.port in (None, port):
            return fnmatchcase(url.host, pattern.hostname or "")
    return False


def _ssl_context_for(url: str) -> ssl.SSLContext | None:
    if url.startswith("http:"):
        return None
    return _shared_ssl_context(os.environ.get("SSL_CERT_FILE"), os.environ.get("SSL_CERT_DIR"))


@lru_cache(maxsize=4)
def _shared_ssl_context(file: str | None, folder: str | None) -> ssl.SSLContext:
    """Trust the authorities in `file` or `folder` if the user names any, and otherwise the system's and certifi's."""
    if sys.platform == "darwin" and not (file or folder):
        import truststore  # OpenSSL cannot read the keychain.

        return truststore.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    try:
        context = httpx.create_ssl_context()
        if not (file or folder):
            context.load_default_certs()
        return context
    except OSError as error:
        raise ModelSetupError(
            f"Cannot load the certificates in {file or folder!r}: {error}. Check SSL_CERT_FILE."
        ) from None


def _trusting_nobody() -> ssl.SSLContext:
    """Return an empty context for plain HTTP, where httpx would load the certificates and never use them."""
    return ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)


def _describe(error: Exception) -> str:
    return str(error) or type(error).__name__
