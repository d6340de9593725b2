"""One connection to a server, from the handshake until either side ends it."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from pathlib import Path
from typing import Any

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.client.subscriptions import ListenNotSupportedError, SubscriptionLost

from regnexe_core import PluginError
from regnexe_core.extend import environment_without_keys
from regnexe_plugins.mcp.client.masking import Mask, ServerLog, mask_library_logs
from regnexe_plugins.mcp.client.settings import Settings

MAX_EVENT_BYTES = 64 * 2**20
SECONDS_BETWEEN_SUBSCRIPTIONS = 5
# All that the SDK says of an HTTP error whose body is no JSON-RPC.
_BARE_HTTP_ERROR = "Server returned an error response"


class Connection:
    """The SDK's contexts must be left by the task that entered them, so one task holds them for all callers."""

    client: Client

    def __init__(self, name: str, settings: Settings, root: Path | None) -> None:
        self.changes = 0
        """How often the server has said that its tools changed."""
        self.mask = Mask(())
        self._name = name
        self._settings = settings
        self._root = root
        self._log: ServerLog | None = None
        self._status = 0
        self._error: Exception | None = None
        self._ready = asyncio.Event()
        self._scope = anyio.CancelScope()
        self._ended = False

    @property
    def is_open(self) -> bool:
        return self._ready.is_set() and not self._ended

    async def open(self) -> None:
        self._task = asyncio.create_task(self._hold())
        try:
            async with asyncio.timeout(self._settings.connect_timeout):
                await self._ready.wait()
        except BaseException:
            self._scope.cancel()
            self._ended = True
            raise
        if self._ended:
            raise self._error or PluginError("it closed the connection.")

    def drop(self) -> None:
        self._ended = True

    async def close(self) -> None:
        self._ended = True
        self._scope.cancel()
        # Not `await self._task`, which would pass our own cancellation on and leave the process behind.
        await asyncio.wait([self._task])

    def failed_on_the_way(self, error: Exception) -> bool:
        """Whether a gateway or a crash answered in the server's place."""
        return str(error) == _BARE_HTTP_ERROR and self._status >= 500

    def explain(self, error: BaseException) -> str:
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        text = str(error) or type(error).__name__
        if isinstance(error, TimeoutError):
            text = f"no answer within {self._settings.connect_timeout:g} seconds. Raise `connect_timeout` if it is slow"
        elif isinstance(error, OSError):
            text += ". Check `command`, whose arguments belong in `args`, and `cwd`"
        elif self._settings.url and not hasattr(self, "client"):
            text += (f" (HTTP {self._status})" if self._status else "") + ". Check `url` and `headers`"
        last_words = self._log.last_words() if self._log and self._ended else ""
        return self.mask(text.rstrip(".")) + "." + (f" Its standard error ended with:\n{last_words}" * bool(last_words))

    async def _hold(self) -> None:
        try:
            with self._scope:
                identity = types.Implementation(name="regnexe", version="1")
                async with (
                    Client(self._transport(), message_handler=self._notice, client_info=identity, cache=None) as client,
                    anyio.create_task_group() as group,
                ):
                    self.client = client
                    group.start_soon(self._follow_changes)
                    await anyio.sleep_forever()
        except Exception as error:
            self._error = error
        finally:
            self._ended = True
            self._ready.set()

    async def _notice(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self.changes += 1

    async def _follow_changes(self) -> None:
        """Since the protocol of 2026-07-28 a server tells of changes only when asked. Earlier ones call `_notice`."""
        tools = self.client.server_capabilities.tools
        with suppress(ListenNotSupportedError):
            while tools and tools.list_changed and not self._ended:
                with suppress(MCPError, SubscriptionLost):
                    async with self.client.listen(tools_list_changed=True) as subscription:
                        # What changed between two subscriptions is not replayed.
                        self.changes += 1
                        self._ready.set()
                        async for _ in subscription:
                            self.changes += 1
                self._ready.set()
                await anyio.sleep(SECONDS_BETWEEN_SUBSCRIPTIONS)
        self._ready.set()

    @asynccontextmanager
    async def _transport(self) -> AsyncIterator[Any]:
        settings = self._settings.expanded(self._root)
        self.mask = Mask(self._settings.secrets(settings))
        async with AsyncExitStack() as stack:
            transport = self._stdio(settings, stack) if self._settings.command else await self._http(settings, stack)
            mask_library_logs(self.mask)
            incoming, outgoing = await stack.enter_async_context(transport)
            sender, receiver = anyio.create_memory_object_stream[Any]()
            stack.enter_context(receiver)
            group = await stack.enter_async_context(anyio.create_task_group())
            stack.callback(group.cancel_scope.cancel)
            group.start_soon(self._relay, incoming, sender)
            yield receiver, outgoing

    async def _relay(self, incoming: Any, sender: Any) -> None:
        """The SDK does not tell when an idle server dies, and the next call would then seem lost in flight."""
        with sender, suppress(anyio.BrokenResourceError, anyio.ClosedResourceError):
            async for message in incoming:
                await sender.send(message)
            self.drop()

    def _stdio(self, settings: Settings, stack: AsyncExitStack) -> Any:
        self._log = ServerLog(self._name, self.mask)
        environment = {**environment_without_keys(), **settings.env}
        server = StdioServerParameters(
            command=settings.command or "", args=settings.args, env=environment, cwd=settings.cwd
        )
        return stdio_client(server, errlog=stack.enter_context(self._log.pipe()))

    async def _http(self, settings: Settings, stack: AsyncExitStack) -> Any:
        async def note_status(response: httpx2.Response) -> None:
            if response.request.method == "POST" and response.is_error:
                self._status = response.status_code

        if not settings.url or not settings.url.lower().startswith(("http://", "https://")):
            raise PluginError("its address must start with http:// or https://")
        for name, value in settings.headers.items():
            if not (value.isascii() and value.isprintable()):
                raise PluginError(f"the header {name!r} holds a line break or a character outside ASCII")
        http = httpx2.AsyncClient(
            headers=settings.headers,
            # A tool may be silent for long. The call's own timeout ends the wait.
            timeout=httpx2.Timeout(settings.connect_timeout, read=None),
            event_hooks={"response": [note_status]},
        )
        await stack.enter_async_context(http)
        return streamable_http_client(
            settings.url, http_client=http, keep_open_on_network_error=True, max_sse_event_size=MAX_EVENT_BYTES
        )
