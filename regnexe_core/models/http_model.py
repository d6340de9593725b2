"""A model behind an HTTP address."""

import asyncio
import os
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from enum import StrEnum
from importlib import import_module
from typing import TYPE_CHECKING, Any
from urllib.parse import SplitResult, urlsplit

from regnexe_core.errors import ModelError, ModelSetupError
from regnexe_core.models.fallback import with_fallbacks
from regnexe_core.models.http.errors import Fault, refused
from regnexe_core.models.messages import Reply
from regnexe_core.models.model import Model, ModelRequest
from regnexe_core.models.protocols.base import Quirks, Settings, Target, WireProtocol
from regnexe_core.models.protocols.body import Body

if TYPE_CHECKING:
    import httpx

_MAX_ERROR_BYTES = 65_536
_DRAIN_SECONDS = 0.25
_HEADERS = {"content-type": "application/json", "accept-encoding": "identity", "user-agent": "regnexe"}


class ModelType(StrEnum):
    """A wire protocol."""

    OPENAI = "openai"
    """Chat Completions."""
    ANTHROPIC = "anthropic"
    RESPONSES = "responses"


_PROTOCOL_MODULES: dict[str, str] = {
    ModelType.OPENAI: "regnexe_core.models.protocols.openai_chat",
    ModelType.ANTHROPIC: "regnexe_core.models.protocols.anthropic",
    ModelType.RESPONSES: "regnexe_core.models.protocols.openai_responses",
}


class LLMModel(Model):
    """A model behind an HTTP address. Make one with `create`."""

    def __init__(
        self,
        model_type: ModelType | str,
        base_url: str,
        name: str,
        api_key: str | None,
        settings: Settings,
        *,
        quirks: Quirks | None = None,
        key_variables: Sequence[str] = (),
        needs_key: bool = False,
    ) -> None:
        if (model_type := str(model_type).lower()) not in _PROTOCOL_MODULES:
            raise ModelSetupError(f"There is no model type {model_type!r}. Use one of: {', '.join(ModelType)}.")
        self._protocol: WireProtocol = import_module(_PROTOCOL_MODULES[model_type]).PROTOCOL
        address = _address(base_url, self._protocol.path)
        self.name = name
        self.context_window = settings.context_window
        self.price, self.reads = settings.price, settings.reads or ()
        self.base_url = address._replace(query="").geturl()
        self.origin = f"{model_type}:{self.base_url}"
        self._url = address._replace(path=address.path + self._protocol.path).geturl()
        self._target = Target(name, self.origin, settings, quirks or Quirks())
        self._given_key = api_key
        self._key_variables = key_variables
        self._needs_key = needs_key
        self._has_connected = False

    @classmethod
    def create(
        cls,
        model_type: ModelType | str,
        base_url: str,
        name: str,
        api_key: str | None = None,
        *,
        fallbacks: Sequence[Model] = (),
        **settings: Any,
    ) -> Model:
        """The model `name` at `base_url`, which gets `/v1` if it has no path. No variable is read for the key.

        The settings are temperature, max_tokens, tool_choice, reasoning_effort, extra_body, extra_headers, timeout,
        max_retries and context_window. `fallbacks` take over, in order, when the retries end.
        """
        model = cls(model_type, base_url, name, api_key, Settings.of(settings))
        return with_fallbacks(model, fallbacks)

    def __repr__(self) -> str:
        return f"LLMModel({self.name!r} at {self.base_url})"

    async def complete(self, request: ModelRequest) -> Reply:
        payload = self._protocol.encode(request, self._target_of(request))
        retries = 0
        while True:
            try:
                return await self._attempt(request, payload)
            except Fault as fault:
                error, delay = self._error(fault), fault.delay(retries)
            # Raised out here so that the fault, whose words may hold the key, is not the error's context.
            if delay is None or retries >= self._target.settings.max_retries:
                raise error
            request.on_delta("model_retried", str(error))
            await asyncio.sleep(delay)
            retries += 1

    def _target_of(self, request: ModelRequest) -> Target:
        """A forced call is made once for each user message. Forced again after its result, no run would ever end."""
        settings = self._target.settings
        if (
            settings.tool_choice in (None, "auto", "none")
            or not request.messages
            or request.messages[-1].role != "tool"
        ):
            return self._target
        return replace(self._target, settings=replace(settings, tool_choice=None))

    async def aclose(self) -> None:
        if self._has_connected:
            from regnexe_core.models.http import pool

            await pool.close(self._url)

    async def _attempt(self, request: ModelRequest, payload: bytes) -> Reply:
        headers = self._headers()
        from regnexe_core.models.http import pool  # httpx is slow to import.

        self._has_connected = True
        reader = self._protocol.reader(request.on_delta)
        body = Body(reader)
        async with pool.post(self._url, headers, payload, self._target.settings.timeout) as response:
            if not response.is_success:
                raise refused(response.status_code, response.headers, await _start_of(response))
            chunks = response.aiter_bytes()
            async for chunk in chunks:
                body.feed(chunk)
                if reader.done:
                    # Only a response read to its end frees its connection for reuse. The reply is whole in any case.
                    with suppress(Exception):
                        async with asyncio.timeout(_DRAIN_SECONDS):
                            async for _ in chunks:
                                pass
                    break
        return Reply(*body.finish(), model=self.name, origin=self.origin)

    def _key(self) -> str | None:
        keys = (self._given_key, *map(os.environ.get, self._key_variables))
        return next((key.strip() for key in keys if key and key.strip()), None)

    def _headers(self) -> dict[str, str]:
        key = self._key()
        if self._needs_key and not key:
            raise ModelSetupError(f"{self._where()} needs a key. Set {' or '.join(self._key_variables)}.")
        headers = _HEADERS | self._protocol.headers(key)
        for name, value in (self._target.settings.extra_headers or {}).items():
            headers[name.lower()] = str(value).strip()
        for name, value in headers.items():
            if not (value.isascii() and value.isprintable() and re.fullmatch(r"[\w-]+", name, re.ASCII)):
                raise ModelSetupError(
                    f"{self._where()} has a character that HTTP forbids in its header {name!r}. "
                    "Check the key and extra_headers for line breaks and letters outside ASCII."
                )
        return headers

    def _error(self, fault: Fault) -> ModelError:
        headers = (self._target.settings.extra_headers or {}).values()
        secrets = [self._key() or "", *(str(value).strip().rpartition(" ")[2] for value in headers)]
        secrets += (pair.partition("=")[2] for pair in urlsplit(self._url).query.split("&"))
        return fault.to_error(self._where(), secrets)

    def _where(self) -> str:
        return f"Model {self.name!r} at {self.base_url}"


def _address(base_url: str, protocol_path: str) -> SplitResult:
    # The URL is not quoted: with the arguments in the wrong order it is a key.
    problem = ModelSetupError("A base URL must look like https://host/v1 or http://localhost:8080. Correct it.")
    try:
        url = urlsplit(base_url.strip())
        if url.scheme not in ("http", "https") or not url.hostname or url.port == 0:
            raise problem
    except ValueError:
        raise problem from None
    if "@" in url.netloc:
        raise ModelSetupError("A base URL cannot hold a user or password. Pass api_key or extra_headers instead.")
    path = url.path.rstrip("/")
    # Vendors publish addresses such as https://host/anthropic for Anthropic's SDK, which adds the /v1 itself.
    if not path or (protocol_path == "/messages" and not re.search(r"/(v\d\w*|messages)$", path)):
        path += "/v1"
    return url._replace(path=path.removesuffix(protocol_path), fragment="")


async def _start_of(response: "httpx.Response") -> bytes:
    start = b""
    with suppress(Exception):  # The status says enough if the body breaks.
        async for chunk in response.aiter_bytes():
            start += chunk
            if len(start) > _MAX_ERROR_BYTES:
                break
    return start[:_MAX_ERROR_BYTES]
