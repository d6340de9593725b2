"""The folders under one root, listed once each, within limits, and never through a link that leaves the root."""

import os
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path

from regnexe_core.loading.folders.files import real
from regnexe_core.loading.loaded import Loaded
from regnexe_core.marketplace.protocol import Problem

MAX_DEPTH = 24
MAX_ENTRIES = 200_000
SKIPPED = frozenset({".git", ".hg", ".svn", ".venv", ".tox", "node_modules", "site-packages", "__pycache__"})


@dataclass
class Listing:
    """By name in lower case, sorted."""

    files: dict[str, Path] = field(default_factory=dict)
    folders: dict[str, Path] = field(default_factory=dict)


class Tree:
    def __init__(self, root: Path, loaded: Loaded) -> None:
        self.root, self._real_root, self._loaded = root, real(root), loaded
        self._listings: dict[Path, Listing] = {}
        self._entries_left = MAX_ENTRIES

    def listing(self, folder: Path) -> Listing:
        if folder not in self._listings:
            listing = self._listings[folder] = Listing()
            for entry in self._entries(folder):
                path = folder / entry.name
                if entry.name in SKIPPED or (entry.is_symlink() and not self._may_follow(path)):
                    continue
                names = listing.folders if entry.is_dir() else listing.files
                key = entry.name.lower()
                names[f"{key}/{entry.name}" if key in names else key] = path
        return self._listings[folder]

    def walk(self, top: Path, enter: Callable[[Path], bool] = lambda folder: True) -> Iterator[Path]:
        """`top` and the folders below it that `enter` accepts, parents first. Links come last, and add no copy."""
        seen: set[Path] = set()
        pending, links = [(top, real(top))], list[Path]()
        while pending or links:
            folder, target = pending.pop() if pending else (links[0], real(links.pop(0)))
            if target in seen or (folder != top and not enter(folder)):
                continue
            seen.add(target)
            yield folder
            children = self.listing(folder).folders.values()
            links += [child for child in children if child.is_symlink()]
            pending += [(child, target / child.name) for child in reversed(children) if not child.is_symlink()]

    def skill_file(self, folder: Path) -> Path | None:
        return self.listing(folder).files.get("skill.md")

    def claude_file(self, folder: Path, name: str) -> Path | None:
        hidden = self.listing(folder).folders.get(".claude-plugin")
        return self.listing(hidden).files.get(name) if hidden else None

    def has_our_manifest(self, folder: Path) -> bool:
        return not self.listing(folder).files.keys().isdisjoint({"plugin.yaml", "plugin.yml"})

    def _entries(self, folder: Path) -> list[os.DirEntry[str]]:
        if self._entries_left < 0:
            return []
        if len(folder.parts) - len(self.root.parts) > MAX_DEPTH:
            return self._refuse(folder, f"it is more than {MAX_DEPTH} folders deep. Name a folder nearer to it.")
        entries = []
        try:
            with os.scandir(folder) as found:
                for entry in found:
                    self._entries_left -= 1
                    if self._entries_left < 0:
                        reason = f"the search stopped here, after {MAX_ENTRIES:,} files. Name a smaller folder."
                        return self._refuse(folder, reason)
                    entries.append(entry)
        except OSError as error:
            return self._refuse(folder, f"it cannot be listed: {error.strerror}.")
        return sorted(entries, key=lambda entry: entry.name)

    def _refuse(self, folder: Path, reason: str) -> list[os.DirEntry[str]]:
        self._loaded.problems.append(Problem(str(folder), reason))
        return []

    def _may_follow(self, link: Path) -> bool:
        if not os.path.exists(link):
            reason = "the link leads nowhere. Mend it or remove it."
        elif not real(link).is_relative_to(self._real_root):
            reason = f"the link leaves {self.root}, so it is not followed. Name its target as a folder of its own."
        else:
            return not real(link.parent).is_relative_to(real(link))  # A link to a parent holds nothing new.
        may_hide_a_capability = os.path.isdir(link) or link.suffix.lower() in (".md", ".json", ".yaml", ".yml")
        (self._loaded.problems if may_hide_a_capability else self._loaded.warnings).append(Problem(str(link), reason))
        return False
