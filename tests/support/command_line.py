"""Run the `regnexe` command in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "regnexe_core"]
WEATHER = ["-p", str(CHECKOUT / "tests/support/weather.py")]


def execute(*command, env=None, timeout=60, **options):
    """`env` is added to this process's environment."""
    env = {**os.environ, **(env or {})}
    return subprocess.run(command, env=env, capture_output=True, encoding="utf-8", timeout=timeout, **options)


def regnexe(*arguments, **options):
    return execute(*COMMAND, *arguments, **options)


def succeeded(process):
    """The standard output of a process that must not have failed."""
    assert process.returncode == 0, process.stderr
    return process.stdout
