"""Keeps secrets and terminal escapes out of errors and logs."""

import asyncio
import logging
import re
import threading
from collections import deque
from collections.abc import Iterable, Mapping
from contextlib import suppress

logger = logging.getLogger("regnexe.mcp")

# Masking values such as "1" or "true" would garble every message.
MIN_SECRET_LENGTH = 6
MAX_LINE_LENGTH = 500
LINES_KEPT = 10
MAX_TOKENS = 1_000

_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LIBRARY_LOGGERS = ("mcp", "client", "httpx2", "httpcore2")
_this_thread = threading.local()


class Mask:
    """Replaces the secrets that it has been given with "***", and removes control characters."""

    def __init__(self) -> None:
        self._secrets: set[str] = set()
        self._tokens: dict[str, None] = {}

    def add(self, secrets: Iterable[str]) -> None:
        """Mask these from now on."""
        # A secret of several lines, such as a private key, would reach a log one line at a time.
        self._secrets.update(line.strip() for secret in secrets for line in secret.splitlines())

    def add_headers(self, headers: Mapping[str, str]) -> None:
        """Mask the values of headers that change over time. Only those that were used last are remembered."""
        for value in headers.values():
            for token in (value, value.partition(" ")[2]):
                self._tokens[token] = self._tokens.pop(token, None)
        while len(self._tokens) > MAX_TOKENS:
            del self._tokens[next(iter(self._tokens))]

    def __call__(self, text: str) -> str:
        """Return the text without control characters, and with "***" in place of each secret."""
        text = _CONTROLS.sub("", text)
        found = [each for each in (*self._secrets, *self._tokens) if len(each) >= MIN_SECRET_LENGTH and each in text]
        for secret in sorted(found, key=len, reverse=True):
            text = text.replace(secret, "***")
        return text


class ServerLog:
    """A server's standard error. It goes to our log, never straight to the terminal."""

    def __init__(self, name: str, mask: Mask) -> None:
        self._name = name
        self._mask = mask
        self._lines: deque[str] = deque(maxlen=LINES_KEPT)

    async def read(self, stream: asyncio.StreamReader) -> None:
        """Log each line until the stream ends."""
        while not stream.at_eof():
            with suppress(ValueError):  # The line is too long to hold, and is skipped.
                line = await stream.readline()
                if text := self._mask(line.decode(errors="replace")).rstrip()[:MAX_LINE_LENGTH]:
                    self._lines.append(text)
                    logger.info("%s: %s", self._name, text)

    def last_lines(self) -> str:
        """Return the last ten lines, for an error message."""
        return "\n".join(self._lines)


def mask_library_logs(mask: Mask) -> None:
    """Mask what the SDK and its HTTP client log on this thread, which serves one server. They log whole addresses."""
    _this_thread.mask = mask
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in _LIBRARY_LOGGERS:
            logging.getLogger(name).addFilter(_mask_record)


def _mask_record(record: logging.LogRecord) -> bool:
    if mask := getattr(_this_thread, "mask", None):
        cause = f" ({record.exc_info[0].__name__})" if record.exc_info and record.exc_info[0] else ""
        record.msg, record.args, record.exc_info = mask(record.getMessage()) + cause, (), None
    return True
