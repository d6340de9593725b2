"""Runs the `regnexe` command in a process of its own."""

import json
import os
import shlex
import subprocess
import sys
from pathlib import Path

CHECKOUT = Path(__file__).parents[2]
COMMAND = [sys.executable, "-m", "regnexe_core"]
WEATHER = ["-p", str(CHECKOUT / "tests/support/weather.py")]


def execute(*command, env=None, timeout=60, **options):
    """Run a command to its end. `env` is added to this process's environment."""
    env = {**os.environ, **(env or {})}
    return subprocess.run(command, env=env, capture_output=True, encoding="utf-8", timeout=timeout, **options)


def regnexe(*arguments, **options):
    return execute(*COMMAND, *arguments, **options)


def succeeded(process):
    """Return the standard output of a process that must not have failed."""
    assert process.returncode == 0, process.stderr
    return process.stdout


def as_json(*arguments, **options):
    """Run a command that must succeed with --json, and return what it printed."""
    return json.loads(succeeded(regnexe(*arguments, "--json", **options)))


def printed(process, start):
    """Return the arguments of the command that a process told its user to type."""
    [line] = [line for line in process.stderr.splitlines() if line.startswith(f"  regnexe {start}")]
    return shlex.split(line)[1:]
