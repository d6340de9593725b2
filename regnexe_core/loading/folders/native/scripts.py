"""Runs the script behind a script tool."""

import asyncio
import codecs
import json
import os
import shutil
import signal
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from regnexe_core.errors import ToolError
from regnexe_core.models.vendors import environment_without_keys

MAX_OUTPUT_BYTES = 1_000_000
ERROR_BYTES_KEPT = 4_000
SECONDS_TO_DRAIN = 1


def script_handler(script: Path, defaults: dict[str, Any]) -> Callable[..., Awaitable[str]]:
    """The handler sets no timeout of its own: the agent cancels it when the tool's has passed."""

    async def handler(**arguments: Any) -> str:
        return await _run(script, json.dumps(defaults | arguments, ensure_ascii=False) + "\n")

    return handler


class _Output(asyncio.SubprocessProtocol):
    def __init__(self) -> None:
        self.result, self.errors = bytearray(), bytearray()
        self.over, self.closed = asyncio.Event(), asyncio.Event()

    def pipe_data_received(self, fd: int, data: bytes | str) -> None:
        assert isinstance(data, bytes)
        if fd == 2:
            self.errors = (self.errors + data)[-ERROR_BYTES_KEPT:]
        elif not self.overflowed:
            self.result += data
        if self.overflowed:
            self.over.set()

    def process_exited(self) -> None:
        # What the script left running may hold its pipes open for good.
        asyncio.get_running_loop().call_later(SECONDS_TO_DRAIN, self.over.set)

    def connection_lost(self, exc: Exception | None) -> None:
        self.over.set()
        self.closed.set()

    @property
    def overflowed(self) -> bool:
        return len(self.result) > MAX_OUTPUT_BYTES


async def _run(script: Path, arguments: str) -> str:
    try:
        process, output = await asyncio.get_running_loop().subprocess_exec(
            _Output, *_command(script), env=environment_without_keys(), start_new_session=True
        )
    except OSError as error:
        raise ToolError(f"The script {script.name} could not start: {error}") from error
    try:
        stdin = process.get_pipe_transport(0)
        assert isinstance(stdin, asyncio.WriteTransport)
        stdin.write(arguments.encode(errors="backslashreplace"))
        stdin.close()
        await output.over.wait()
    finally:
        await _end(process, output)
    if output.overflowed:
        raise ToolError(f"The script {script.name} printed more than {MAX_OUTPUT_BYTES:,} bytes, and was stopped.")
    if status := process.get_returncode():
        words = _text(output.errors) or _text(output.result[-ERROR_BYTES_KEPT:]) or "it printed nothing."
        raise ToolError(f"The script {script.name} exited with status {status}: {words}")
    return _text(output.result)


async def _end(process: asyncio.SubprocessTransport, output: _Output) -> None:
    try:
        if sys.platform != "win32":
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(process.get_pid(), signal.SIGKILL)
        with suppress(TimeoutError):
            await asyncio.wait_for(output.closed.wait(), SECONDS_TO_DRAIN)
    finally:
        process.close()


def _command(script: Path) -> list[str]:
    if script.suffix.lower() == ".py":
        return [sys.executable, "-X", "utf8", str(script)]
    shell, saved = shutil.which("bash") or "sh", script.read_bytes()
    clean = saved.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    # A shell takes a BOM or a CR for part of a command. After -c, the path is only the script's $0.
    return [shell, str(script)] if clean == saved else [shell, "-c", os.fsdecode(clean), str(script)]


def _text(data: bytearray) -> str:
    return data.decode(errors="replace").rstrip("\r\n")
