"""HTTP connections, kept for each event loop and address.

httpx's own pool scans every connection for every waiting request, which collapses under load. Here a request in flight
has one connection to itself, taken from a stack of idle ones.
"""

import asyncio
import os
import ssl
import sys
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager, suppress
from fnmatch import fnmatchcase
from functools import lru_cache
from ipaddress import ip_address, ip_network
from typing import TYPE_CHECKING
from urllib.parse import SplitResult, urlsplit
from urllib.request import getproxies, proxy_bypass

from regnexe_core.errors import ModelSetupError
from regnexe_core.models.http.connection import Connection, DirectConnection

if TYPE_CHECKING:
    import httpx

MAX_CONNECTIONS = 512
"""The most connections to one address from one event loop. It keeps a process under the usual 1,024 open files."""
_READ_BYTES = 128 * 1024

_pools: dict[tuple[asyncio.AbstractEventLoop, str], "_Pool"] = {}


@asynccontextmanager
async def connection_to(url: str, own: "httpx.AsyncBaseTransport | None") -> AsyncIterator[Connection]:
    """Lend a connection for one request: one on the user's `own` transport, or else one from the pool."""
    connection: Connection
    if own is not None:
        from regnexe_core.models.http.httpx_connection import HttpxConnection  # httpx is slow to import.

        connection = HttpxConnection(url, own)
        try:
            yield connection
        finally:
            await connection.end_request()
        return
    pool = _pools.get((asyncio.get_running_loop(), url)) or await _open_pool(url)
    async with pool.room:
        connection = pool.take()
        try:
            yield connection
        finally:
            await pool.give_back(connection)


async def close(url: str) -> None:
    """Close this loop's idle connections to `url`. Those in use close when their requests end."""
    if pool := _pools.get((asyncio.get_running_loop(), url)):
        await pool.lifetime.aclose()


class _Pool:
    def __init__(self, url: str) -> None:
        self.room = asyncio.Semaphore(MAX_CONNECTIONS)
        self.lifetime = self._live((asyncio.get_running_loop(), url))
        self._url, self._proxy, self._tls = url, _proxy_for(urlsplit(url)), _ssl_context_for(url)
        self._idle: list[Connection] = []
        self._buffer = memoryview(bytearray(_READ_BYTES))
        self._closed = False

    def take(self) -> Connection:
        if self._idle:
            return self._idle.pop()
        if not self._proxy:
            return DirectConnection(self._url, self._tls, self._buffer)
        from regnexe_core.models.http.httpx_connection import HttpxConnection

        return HttpxConnection.through_proxy(self._url, self._tls, self._proxy)

    async def give_back(self, connection: Connection) -> None:
        await connection.end_request()
        if self._closed:
            await connection.aclose()
        else:
            self._idle.append(connection)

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


def _proxy_for(url: SplitResult) -> str | None:
    proxies = getproxies()
    proxy = proxies.get(url.scheme) or proxies.get("all")
    if not proxy or proxy_bypass(url.netloc) or proxy_bypass(url.hostname or ""):
        return None
    if any(_is_exempt(url, entry.strip().lower()) for entry in proxies.get("no", "").split(",")):
        return None
    return proxy if "://" in proxy else f"http://{proxy}"


def _is_exempt(url: SplitResult, entry: str) -> bool:
    """Match the forms in NO_PROXY that urllib does not know: a network, a wildcard, and an address with a scheme."""
    with suppress(ValueError):
        return ip_address(url.hostname or "") in ip_network(entry.strip("[]"), strict=False)
    with suppress(ValueError):
        pattern = urlsplit(entry if "://" in entry else f"all://{entry}")
        port = url.port or (443 if url.scheme == "https" else 80)
        if pattern.scheme in ("all", url.scheme) and pattern.port in (None, port):
            return fnmatchcase(url.hostname or "", pattern.hostname or "")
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
        if file or folder:
            return ssl.create_default_context(cafile=file or None, capath=folder or None)
        import certifi

        context = ssl.create_default_context(cafile=certifi.where())
        context.load_default_certs()
        return context
    except OSError as error:
        raise ModelSetupError(
            f"Cannot load the certificates in {file or folder!r}: {error}. Check SSL_CERT_FILE."
        ) from None
