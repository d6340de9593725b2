"""The two HTTP transports: streamable HTTP, and the older one with a stream of server-sent events."""

import json
import re
from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager, suppress
from typing import Any

import httpx2
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from regnexe_core import PluginError
from regnexe_plugins.mcp.client.masking import Mask
from regnexe_plugins.mcp.client.requests import Request, current_request
from regnexe_plugins.mcp.client.settings import MAX_MESSAGE_BYTES, Settings, check_headers

_MAX_ERROR_BYTES = 2**16
_NULL_ID = re.compile(rb'"id" ?: ?null')


class HttpTransport:
    """Opens the streams to a server, adds the caller's headers to each request, and notes each response's status.

    The SDK reports many different HTTP failures as the same error, and whether a tool ran depends on which it was.
    """

    def __init__(self, settings: Settings, auth: httpx2.Auth | None, headers: Mapping[str, str], mask: Mask) -> None:
        self.status = 0
        """The status of the latest response that was an error."""
        self.is_streamable = settings.transport != "sse"
        self._settings, self._auth, self._mask = settings, auth, mask
        self.latest_headers = headers

    @asynccontextmanager
    async def streams(self) -> AsyncIterator[tuple[Any, Any]]:
        """Yield the streams of incoming and outgoing messages."""
        url, limit = self._settings.url or "", MAX_MESSAGE_BYTES
        if not url.lower().startswith(("http://", "https://")):
            raise PluginError("its address must start with http:// or https://")
        check_headers(self._settings.headers)
        if self.is_streamable:
            async with (
                self._client() as http,
                streamable_http_client(
                    url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=limit
                ) as streams,
            ):
                yield streams
        else:
            async with sse_client(url, httpx_client_factory=self._client, max_sse_event_size=limit) as streams:
                yield streams

    def _client(self, *unused: Any, **unused_options: Any) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(
            headers=self._settings.headers,
            auth=self._auth,
            # A tool may be silent for a long time, so only the call's own timeout ends the wait for its answer.
            timeout=httpx2.Timeout(self._settings.connect_timeout, read=None),
            event_hooks={"request": [self._add_headers], "response": [self._inspect]},
        )

    async def _add_headers(self, sent: httpx2.Request) -> None:
        # What the SDK sends by itself, such as the request for notifications, gets the headers of the latest call.
        if request := current_request.get():
            self.latest_headers = request.headers
        sent.headers.update(self.latest_headers)
        self._mask.add_headers({"authorization": sent.headers.get("authorization", "")})

    async def _inspect(self, response: httpx2.Response) -> None:
        if response.is_error and (response.request.method == "POST" or not self.is_streamable):
            self.status = response.status_code
        content_type = response.headers.get("content-type", "").lower()
        is_events = content_type.startswith("text/event-stream")
        if not is_events and isinstance(response.stream, httpx2.AsyncByteStream):
            response.stream = _LimitedBody(response.stream)
        request = current_request.get()
        # The first response is the one to the request itself. A later one may be to a notice of its cancellation.
        if request and response.request.method == "POST" and not 200 <= request.status < 300:
            request.status = response.status_code
            if self.is_streamable and not is_events:
                # After a redirect the request is a copy, whose body has yet to be read.
                request.has_stray_answer = not _answers(await response.aread(), await response.request.aread())
            elif self.is_streamable and isinstance(response.stream, httpx2.AsyncByteStream):
                response.stream = _WatchedEvents(response.stream, request)


def _answers(body: bytes, sent: bytes) -> bool:
    """Return whether a body is the server's own answer to the request that was sent, and not a gateway's."""
    if len(body) > _MAX_ERROR_BYTES:
        return b'"result"' in body  # This spares parsing a large result twice.
    with suppress(ValueError, RecursionError, KeyError, TypeError):
        return bool(json.loads(body)["id"] == json.loads(sent)["id"])
    return False


class _LimitedBody(httpx2.AsyncByteStream):
    def __init__(self, stream: httpx2.AsyncByteStream) -> None:
        self._stream = stream

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._stream:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise httpx2.ReadError(f"its answer has more than {MAX_MESSAGE_BYTES >> 20} MiB")
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()


class _WatchedEvents(httpx2.AsyncByteStream):
    """Notes an error that names no request. The SDK would give it the request's id, as if it settled the call."""

    def __init__(self, stream: httpx2.AsyncByteStream, request: Request) -> None:
        self._stream, self._request = stream, request

    async def __aiter__(self) -> AsyncIterator[bytes]:
        recent = b""
        async for chunk in self._stream:
            recent = recent[-16:] + chunk  # The id may be split between two chunks.
            self._request.has_stray_answer |= bool(_NULL_ID.search(recent))
            yield chunk

    async def aclose(self) -> None:
        await self._stream.aclose()
