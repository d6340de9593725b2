"""Regular expressions and globs that give up at a deadline, which those of `re` cannot."""

import math
import re
import time

import regex
from pathspec import GitIgnoreSpec

from regnexe_core import ToolError

MAX_PATTERN = 10_000
MAX_REPEATS = 1_000_000


class Deadline:
    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        """Seconds. Raises `TimeoutError` when there are none."""
        if (seconds := self._end - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds


def expression(pattern: str, literal: bool, ignore_case: bool) -> regex.Pattern[str]:
    source = regex.escape(pattern) if literal else pattern
    # Compiling unrolls counted repeats, and has no timeout.
    if len(pattern) > MAX_PATTERN or _repeats(source) > MAX_REPEATS:
        raise ToolError("The pattern is too long, or its counts in {} are too large. Use a simpler one.")
    try:
        return regex.compile(source, regex.IGNORECASE if ignore_case else 0)
    except (regex.error, RecursionError) as error:
        raise ToolError(
            f"The pattern is not a regular expression: {error}. For plain text pass literal=true."
        ) from None


def _repeats(source: str) -> int:
    return math.prod(int(count) or 1 for count in regex.findall(r"(?<=\{\s*0*)\d{1,9}", source))


class Glob:
    """One line in the syntax of .gitignore. Raises `ValueError` if it is faulty, blank or a comment."""

    def __init__(self, line: str, ignore_case: bool = False) -> None:
        # pathspec lets "a/**" match the folder "a" itself, which would hide what a later line brings back.
        line += "/*" if line.endswith("/**") else ""
        try:
            (pattern,) = GitIgnoreSpec.from_lines([line]).patterns
            source = pattern.regex.pattern if pattern.regex else None
        except re.error as error:
            raise ValueError(line) from error
        if not isinstance(source, str):
            raise ValueError(line)
        self.negated = not pattern.include
        self._expression = regex.compile(source, regex.DOTALL | (regex.IGNORECASE if ignore_case else 0))

    def matches(self, path: str, deadline: Deadline) -> bool:
        """Whether it names this very path and not just a folder above it. A folder's path ends with a slash."""
        found = self._expression.finditer(path, timeout=deadline.left())
        return any(match.end() == len(path) or not match.lastgroup for match in found)


def name_glob(pattern: str) -> Glob:
    """A word without wildcards or folders stands for any name that holds it."""
    if regex.search(r"(?<!\\)\{[^}]*,", pattern):
        raise ToolError(f"Globs have no braces, so {pattern!r} would match nothing. Search once for each choice.")
    line = pattern.removeprefix(".") if pattern.startswith("./") else pattern
    if not any(sign in line for sign in "*?[/"):
        line = f"*{line}*"
    try:
        return Glob(f"\\{line}" if line.startswith(("!", "#")) else line, ignore_case=True)
    except ValueError:
        raise ToolError(f"{pattern!r} is not a glob. Write one such as '*.py' or 'src/**/test_*'.") from None
