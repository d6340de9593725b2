"""Walks a folder as git sees it, and never through a link."""

import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from regnexe_core import ToolError
from regnexe_plugins.filesystem.patterns import Deadline, Glob
from regnexe_plugins.filesystem.text import read_lines

MAX_DEPTH = 200

_Rules = list[tuple[Path, list[Glob]]]
"""Each .gitignore that applies, with its folder, the outermost first."""


@dataclass(frozen=True)
class Entry:
    """A file, a link or a folder that a walk found."""

    path: Path
    depth: int
    is_folder: bool
    is_link: bool

    def seen_from(self, folder: Path) -> str:
        """Return the path relative to `folder`. That of a folder ends in a slash, as globs expect."""
        return "/".join(self.path.parts[len(folder.parts) :]) + "/" * self.is_folder


@dataclass(frozen=True)
class Walk:
    """Iterates over all that is under `start`, depth first. Raises `TimeoutError` at the deadline."""

    root: Path
    start: Path
    deadline: Deadline
    include_ignored: bool
    max_depth: int = MAX_DEPTH

    def __iter__(self) -> Iterator[Entry]:
        above = [folder for folder in reversed(self.start.parents) if folder.is_relative_to(self.root)]
        return self._under(self.start, [rule for folder in above for rule in self._rules_in(folder)], 1)

    def _under(self, folder: Path, rules: _Rules, depth: int) -> Iterator[Entry]:
        rules = rules + self._rules_in(folder)
        for entry in _entries(folder, depth):
            self.deadline.left()
            if self.include_ignored or not self._is_ignored(entry, rules):
                yield entry
                if entry.is_folder and depth < self.max_depth:
                    yield from self._under(entry.path, rules, depth + 1)

    def _rules_in(self, folder: Path) -> _Rules:
        globs = []
        with suppress(OSError, ToolError):
            for line in () if self.include_ignored else read_lines(folder / ".gitignore", "utf-8"):
                with suppress(ValueError):  # Git also passes over a line that it cannot read.
                    globs.append(Glob(line))
                self.deadline.left()
        return [(folder, globs)] if globs else []

    def _is_ignored(self, entry: Entry, rules: _Rules) -> bool:
        if entry.path.name == ".git":
            return True
        for folder, globs in reversed(rules):
            path = entry.seen_from(folder)
            for glob in reversed(globs):
                if glob.matches(path, self.deadline):
                    return not glob.negated
        return False


def _entries(folder: Path, depth: int) -> list[Entry]:
    try:
        with os.scandir(folder) as scan:
            found = sorted(scan, key=lambda item: item.name)
    except OSError:
        if depth == 1:
            raise
        return []
    return [Entry(folder / item.name, depth, item.is_dir(follow_symlinks=False), item.is_symlink()) for item in found]
