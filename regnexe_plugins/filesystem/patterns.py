"""Regular expressions and globs that give up at a deadline, which those of `re` cannot."""

import math
import re
import time

import regex
from pathspec import GitIgnoreSpec

from regnexe_core import ToolError

MAX_PATTERN = 10_000
MAX_UNROLLED = 100_000
"""The most characters that a pattern may have once its repeats are written out, which is how it is compiled."""

_TOKEN = regex.compile(r"\\.|\[\^?\]?(?:\[:\^?\w+:\]|\\.|[^\]])*+\]|\{(?P<least>\d*)(?:,\d*)?\}|.", regex.DOTALL)
# Comments, verbose mode and version 1 of the syntax change what a bracket means.
_OTHER_SYNTAX = regex.compile(r"\(\?(?:#|[\w-]*(?:x|f|V1))")
# Under full case folding, one set can stand for about a hundred alternatives.
_FULL_CASE_FOLDING = regex.compile(r"\(\?[\w-]*(?:f|V1)")
_RECURSION = regex.compile(r"(?<!\\)(?:\\\\)*\(\?(?:R|[+-]?\s*\d|&|P\s*[>&])")


class Deadline:
    """The time by which one search must end."""

    def __init__(self, seconds: float) -> None:
        self._end = time.monotonic() + seconds

    def left(self) -> float:
        """Return the seconds that are left. Raises `TimeoutError` when there are none."""
        if (seconds := self._end - time.monotonic()) <= 0:
            raise TimeoutError
        return seconds


def expression(pattern: str, literal: bool, ignore_case: bool) -> regex.Pattern[str]:
    """Compile a model's pattern. Raises `ToolError` if it is faulty, or would take too much time or memory."""
    source = regex.escape(pattern) if literal else pattern
    # Compiling has no timeout and holds up every thread, so its cost is estimated first.
    if len(pattern) > MAX_PATTERN or _unrolled_length(source) > MAX_UNROLLED:
        raise ToolError("The pattern is too long, or its repeats are too large. Use a simpler one.")
    if _RECURSION.search(source):
        raise ToolError("The pattern is recursive, which can fill the memory. Use a simpler one.")
    try:
        return regex.compile(source, regex.IGNORECASE if ignore_case else 0)
    except (regex.error, RecursionError, ValueError, KeyError) as error:
        raise ToolError(
            f"The pattern is not a regular expression: {error}. For plain text pass literal=true."
        ) from None


def _unrolled_length(source: str) -> int:
    """Estimate a pattern's length with each repeat written out: once for each required match, and once for the rest."""
    if _OTHER_SYNTAX.search(source):
        return _worst_length(source)
    groups, last = [0], 0  # The length so far of each open group, and that of the item which a repeat would apply to.
    for token in _TOKEN.finditer(source):
        if token[0] == "(":
            groups.append(0)
        elif token[0] == ")" and len(groups) > 1:
            last = groups.pop() + 2
            groups[-1] += last
        elif token[0] == "+" or token["least"] is not None:
            copies = 1 if token[0] == "+" else _count(token["least"])
            groups[-1] += last * copies
            last += last * copies
        else:
            last = len(token[0])
            groups[-1] += last
    return sum(groups)


def _worst_length(source: str) -> int:
    """Return the length if every repeat applied to the whole pattern. In verbose mode a count may hold spaces."""
    counts = [regex.sub(r"#.*|\s", "", each) for each in regex.findall(r"\{(?=((?:[\d\s]|#.*)*+))", source)]
    copies = math.prod(_count(each) + 1 for each in counts) << source.count("+")
    return len(source) * copies * (100 if _FULL_CASE_FOLDING.search(source) else 1)


def _count(digits: str) -> int:
    return int(digits.lstrip("0")[:9] or 0)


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
        """Return whether the glob matches this path itself, and not only a folder above it. Folders end in "/"."""
        found = self._expression.finditer(path, timeout=deadline.left())
        return any(match.end() == len(path) or not match.lastgroup for match in found)


def name_glob(pattern: str) -> Glob:
    """Compile a model's glob. A word without wildcards or folders matches any name that holds it."""
    if len(pattern) > MAX_PATTERN:
        raise ToolError("The glob is too long. Use a simpler one.")
    if regex.search(r"(?<!\\)\{[^}]*,", pattern):
        raise ToolError(f"Globs have no braces, so {pattern!r} would match nothing. Search once for each choice.")
    line = pattern.removeprefix(".") if pattern.startswith("./") else pattern
    if not any(sign in line for sign in "*?[/"):
        line = f"*{line}*"
    try:
        return Glob(f"\\{line}" if line.startswith(("!", "#")) else line, ignore_case=True)
    except ValueError:
        raise ToolError(f"{pattern!r} is not a glob. Write one such as '*.py' or 'src/**/test_*'.") from None
