"""Keeping the streams fit for the protocol."""

import os

import anyio
import anyio.to_thread


class _Requests(anyio.AsyncFile[str]):
    async def readline(self) -> str:
        # Otherwise a signal could not stop the server until the client wrote another line.
        return await anyio.to_thread.run_sync(self.wrapped.readline, abandon_on_cancel=True)


def reserve_stdin() -> anyio.AsyncFile[str]:
    """The client's messages. From now on, a plugin or its subprocess finds standard input empty."""
    requests = os.fdopen(os.dup(0), encoding="utf-8", errors="replace")
    with open(os.devnull, "rb") as nothing:
        os.dup2(nothing.fileno(), 0)
    return _Requests(requests)


def sendable(text: str) -> str:
    """One lone surrogate, as in an undecodable file name, would end the SDK's writer and the server with it."""
    return text.encode(errors="backslashreplace").decode()
