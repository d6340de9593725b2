"""Decides whether a command is one that an allow rule names."""

import re
import shlex
from collections.abc import Iterable

# What is harmless is listed, so a piece of shell syntax that nobody thought of leads to a question.
_ONLY_WORDS = re.compile(
    r"""(?:
        [\w@%+=:,./^ \t-]
      | (?<=\w)~                  # As in HEAD~1. At the start of a word it is the home folder.
      | '[^'\x00-\x1f]*'
      | "[^"$`\\\x00-\x1f]*"
    )*+""",
    re.VERBOSE,
)


def plain_words(command: str) -> list[str] | None:
    """The program and its arguments, or `None` if a shell would do more with the command than split it."""
    command = command.strip(" \t\r\n")
    words = shlex.split(command) if _ONLY_WORDS.fullmatch(command) else []
    return words if words and "=" not in words[0] else None


def allowed_words(command: str, rules: Iterable[str]) -> list[str] | None:
    """The command's words, if they begin with those of a rule."""
    words = plain_words(command) or []
    prefixes = filter(None, map(plain_words, rules))
    return words if any(words[: len(prefix)] == prefix for prefix in prefixes) else None
