"""Keeps secrets and terminal escapes out of errors and logs."""

import logging
import os
import re
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TextIO

logger = logging.getLogger("regnexe.mcp")

# Masking values such as "1" or "true" would garble every message.
MIN_SECRET_LENGTH = 6
MAX_LINE_LENGTH = 500
LINES_KEPT = 10

_CONTROLS = re.compile(r"\x1b\[[0-9;]*m|[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")
_LIBRARY_LOGGERS = ("mcp", "client", "httpx2", "httpcore2")
_this_thread = threading.local()


class Mask:
    def __init__(self, secrets: Iterable[str]) -> None:
        # Line by line, as that is how a private key would reach a log.
        lines = {line.strip() for secret in secrets for line in secret.splitlines()}
        self._secrets = sorted((line for line in lines if len(line) >= MIN_SECRET_LENGTH), key=len, reverse=True)

    def __call__(self, text: str) -> str:
        text = _CONTROLS.sub("", text)
        for secret in self._secrets:
            text = text.replace(secret, "***")
        return text


class ServerLog:
    """A server's standard error. It goes to our log, never straight to the terminal."""

    def __init__(self, name: str, mask: Mask) -> None:
        self._name = name
        self._mask = mask
        self._lines: deque[str] = deque(maxlen=LINES_KEPT)

    @contextmanager
    def pipe(self) -> Iterator[TextIO]:
        read, write = os.pipe()
        reader = threading.Thread(target=self._read, args=[read], name=f"mcp-{self._name}-stderr", daemon=True)
        reader.start()
        try:
            with open(write, "w") as writer:
                yield writer
        finally:
            # Bounded, because a child of the server may hold the pipe open.
            reader.join(0.5)

    def last_words(self) -> str:
        return "\n".join(self._lines.copy())

    def _read(self, descriptor: int) -> None:
        with open(descriptor, encoding="utf-8", errors="replace") as stream:
            while line := stream.readline(2**20):
                if text := self._mask(line).rstrip()[:MAX_LINE_LENGTH]:
                    self._lines.append(text)
                    logger.info("%s: %s", self._name, text)


def mask_library_logs(mask: Mask) -> None:
    """The SDK and its HTTP client log whole addresses. Mask what they log on this thread, which is one server's."""
    _this_thread.mask = mask
    for name in list(logging.root.manager.loggerDict):
        if name.partition(".")[0] in _LIBRARY_LOGGERS:
            logging.getLogger(name).addFilter(_mask_record)


def _mask_record(record: logging.LogRecord) -> bool:
    if mask := getattr(_this_thread, "mask", None):
        cause = f" ({record.exc_info[0].__name__})" if record.exc_info and record.exc_info[0] else ""
        record.msg, record.args, record.exc_info = mask(record.getMessage()) + cause, (), None
    return True
