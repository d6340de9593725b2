"""Lists the folders under one root, once each and within limits. A link may leave the root only for a skill."""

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
    """The entries of one folder, sorted, each under its name in lower case."""

    files: dict[str, Path] = field(default_factory=dict)
    folders: dict[str, Path] = field(default_factory=dict)


class Tree:
    """The folders under `root`. Whatever cannot be listed or followed is reported to `loaded`."""

    def __init__(self, root: Path, loaded: Loaded) -> None:
        self.root, self._real_root, self._loaded = root, real(root), loaded
        self._listings: dict[Path, Listing] = {}
        self._entries_left = MAX_ENTRIES
        self._boundaries = {self._real_root}
        """The root, and the skills outside it that links lead to."""

    def listing(self, folder: Path) -> Listing:
        """Return the files and folders in a folder."""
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
        """Yield `top` and each folder below it that `enter` accepts, once: parents first, and links last."""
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
        """Return a folder's SKILL.md, in whatever letter case, or `None`."""
        return self.listing(folder).files.get("skill.md")

    def claude_file(self, folder: Path, name: str) -> Path | None:
        """Return a file in a folder's `.claude-plugin`, or `None`."""
        hidden = self.listing(folder).folders.get(".claude-plugin")
        return self.listing(hidden).files.get(name) if hidden else None

    def has_our_manifest(self, folder: Path) -> bool:
        """Return whether a folder has a plugin.yaml. One outside the root does not count, since its code would run."""
        has_one = not self.listing(folder).files.keys().isdisjoint({"plugin.yaml", "plugin.yml"})
        return has_one and real(folder).is_relative_to(self._real_root)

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
        target, home = real(link), real(link.parent)
        # A link inside a linked skill must stay within that skill, and any other within the root.
        boundary = next((each for each in (home, *home.parents) if each in self._boundaries), self._real_root)
        if not os.path.exists(link):
            reason = "the link leads nowhere. Mend it or remove it."
        elif target.is_relative_to(boundary):
            return not home.is_relative_to(target)  # A link to a parent holds nothing new.
        elif self._is_installed_skill(link, target):
            self._boundaries.add(target)
            return True
        else:
            reason = f"the link leaves {boundary}, so it is not followed. Name its target as a folder of its own."
        may_hide_a_capability = os.path.isdir(link) or link.suffix.lower() in (".md", ".json", ".yaml", ".yml")
        (self._loaded.problems if may_hide_a_capability else self._loaded.warnings).append(Problem(str(link), reason))
        return False

    def _is_installed_skill(self, link: Path, target: Path) -> bool:
        """Recognise the links that skill installers make: to one skill, or from one `skills` folder to another."""
        is_inside_a_skill = any(_is_skill(each) for each in link.parents if each.is_relative_to(self.root))
        return not is_inside_a_skill and (_is_skill(target) or link.name == target.name == "skills")


def _is_skill(folder: Path) -> bool:
    try:
        return any(name.lower() == "skill.md" for name in os.listdir(folder))
    except OSError:
        return False
