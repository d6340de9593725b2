"""Decides whether a command is one that an allow rule names."""

import re
import shlex
from collections.abc import Iterable

# This lists what is harmless, so shell syntax that nobody thought of needs approval.
_ONLY_WORDS = re.compile(
    r"""(?:
        [\w@%+=:,./^ \t-]
      | (?<=\w)~                  # Allowed as in HEAD~1, but not at a word's start, where it means the home folder.
      | '[^'\x00-\x1f]*'
      | "[^"$`\\\x00-\x1f]*"
    )*+""",
    re.VERBOSE,
)


def plain_words(command: str) -> list[str] | None:
    """Return the program and its arguments, or `None` if a shell would do more with the command than split it."""
    command = command.strip(" \t\r\n")
    words = shlex.split(command) if _ONLY_WORDS.fullmatch(command) else []
    return words if words and "=" not in words[0] else None


def allowed_words(command: str, rules: Iterable[str]) -> list[str] | None:
    """Return the command's words if they begin with the words of a rule, and otherwise `None`."""
    words = plain_words(command) or []
    prefixes = filter(None, map(plain_words, rules))
    return words if any(words[: len(prefix)] == prefix for prefix in prefixes) else None
