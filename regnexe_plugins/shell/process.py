"""Runs one program in a process group of its own, and leaves nothing of that group behind."""

import asyncio
import os
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from regnexe_core import ToolError
from regnexe_core.extend import environment_without_keys

BYTES_KEPT_AT_EACH_END = 10_000
GRACE_SECONDS = 1
POLL_SECONDS = 0.01


@dataclass(frozen=True)
class Outcome:
    exit_code: int | None
    """`None` after a timeout, and negative for the signal that ended the program."""
    output: str


class _Output(asyncio.Protocol):
    """Keeps the head and the tail of a stream, and counts the rest."""

    def __init__(self) -> None:
        self.head = self.tail = b""
        self.size = 0
        self.closed = False

    def data_received(self, data: bytes) -> None:
        room = BYTES_KEPT_AT_EACH_END - len(self.head)
        self.head += data[:room]
        self.tail = (self.tail + data[room:])[-BYTES_KEPT_AT_EACH_END:]
        self.size += len(data)

    def connection_lost(self, exc: Exception | None) -> None:
        self.closed = True

    def text(self) -> str:
        left_out = self.size - len(self.head) - len(self.tail)
        gap = f"\n[{left_out:,} bytes left out]\n".encode() if left_out else b""
        return (self.head + gap + self.tail).decode(errors="replace")


async def run(words: list[str], folder: Path, timeout: float) -> Outcome:
    process, output = _start(words, folder), _Output()
    pipe = None
    try:
        pipe, _ = await asyncio.get_running_loop().connect_read_pipe(lambda: output, process.stdout)
        in_time = await _until(lambda: process.poll() is not None, timeout)
        if in_time:
            # What the command left in the background may hold the pipe open for good.
            await _until(lambda: output.closed, GRACE_SECONDS)
    finally:
        try:
            await _end_group(process)
            await _until(lambda: output.closed or pipe is None, GRACE_SECONDS)
        finally:
            if pipe:
                pipe.close()
    return Outcome(process.returncode if in_time else None, output.text())


def _start(words: list[str], folder: Path) -> subprocess.Popen[bytes]:
    # Not asyncio's subprocess: cancelled while it starts, that ends the first process and leaves its children.
    try:
        return subprocess.Popen(
            words,
            cwd=folder,
            env=environment_without_keys() | {"PWD": str(folder)},
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            start_new_session=True,
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"The command could not start: {error}") from error


async def _end_group(process: subprocess.Popen[bytes]) -> None:
    """SIGTERM comes first, so that a program such as git can remove its lock files."""

    def ended() -> bool:
        return process.poll() is not None and not _signal_group(process, 0)

    if not _signal_group(process, signal.SIGTERM):
        return
    try:
        await _until(ended, GRACE_SECONDS)
    finally:
        _signal_group(process, signal.SIGKILL)
    await _until(ended, GRACE_SECONDS)


def _signal_group(process: subprocess.Popen[bytes], number: int) -> bool:
    """Whether any process was there to get it."""
    try:
        os.killpg(process.pid, number)
    except (ProcessLookupError, PermissionError):
        return False
    return True


async def _until(condition: Callable[[], bool], seconds: float) -> bool:
    deadline = time.monotonic() + seconds
    while not (met := condition()) and time.monotonic() < deadline:
        await asyncio.sleep(POLL_SECONDS)
    return met
