"""The application's settings for finding plugins, which every way of loading them obeys."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Discovery:
    """Says which plugins may load, what the names in foreign files mean, and where files are kept."""

    allow: Sequence[str] | None = None
    deny: Sequence[str] = ()
    tool_aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """Maps another host's name for a tool to capability ids."""
    model_aliases: Mapping[str, str] = field(default_factory=dict)
    """Maps another host's name for a model to "vendor:model"."""
    model_names: Collection[str] = ()
    """The names of the application's `[models]` tables."""
    cache: Path | None = None
    """The folder of the catalogue cache. With `None`, every plugin is imported."""
    data_folder_of: Callable[[Path], Path] | None = None
    """Takes a plugin's folder, and returns the folder that `${CLAUDE_PLUGIN_DATA}` stands for."""

    def admits(self, *names: str) -> bool:
        """Return whether something that is known by any of these names may be loaded. Ask before importing it."""

        def listed(globs: Sequence[str]) -> bool:
            return any(fnmatchcase(name, glob) for name in names for glob in globs)

        return not listed(self.deny) and (self.allow is None or listed(self.allow))
