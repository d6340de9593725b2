"""Runs the script behind a script tool."""

import codecs
import json
import os
import shutil
import sys
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any

from regnexe_core.concurrency.processes import ERROR_BYTES_KEPT, Process
from regnexe_core.errors import ToolError
from regnexe_core.models.vendors import environment_without_keys

MAX_OUTPUT_BYTES = 1_000_000


def script_handler(script: Path, defaults: dict[str, Any]) -> Callable[..., Awaitable[str]]:
    """Return a handler that runs a script. It has no timeout of its own, since the agent cancels it at the tool's."""

    async def handler(**arguments: Any) -> str:
        return await _run(script, json.dumps(defaults | arguments, ensure_ascii=False) + "\n")

    return handler


async def _run(script: Path, arguments: str) -> str:
    try:
        result = await Process.run(
            _command(script),
            env=environment_without_keys(),
            input=arguments.encode(errors="backslashreplace"),
            max_output=MAX_OUTPUT_BYTES,
            stop_on_overflow=True,
        )
    except (OSError, ValueError) as error:
        raise ToolError(f"The script {script.name} could not start: {error}") from error
    if result.overflowed:
        raise ToolError(f"The script {script.name} printed more than {MAX_OUTPUT_BYTES:,} bytes, and was stopped.")
    output = result.output.rstrip("\r\n")
    if result.exit_code:
        words = result.errors.rstrip("\r\n") or output[-ERROR_BYTES_KEPT:] or "it printed nothing."
        raise ToolError(f"The script {script.name} exited with status {result.exit_code}: {words}")
    return output


def _command(script: Path) -> list[str]:
    if script.suffix.lower() == ".py":
        return [sys.executable, "-X", "utf8", str(script)]
    shell, saved = shutil.which("bash") or "sh", script.read_bytes()
    clean = saved.removeprefix(codecs.BOM_UTF8).replace(b"\r\n", b"\n")
    # A shell takes a byte order mark or a carriage return for part of a command, so it is given the cleaned text.
    # The path that follows that text only sets the script's $0.
    return [shell, str(script)] if clean == saved else [shell, "-c", os.fsdecode(clean), str(script)]
