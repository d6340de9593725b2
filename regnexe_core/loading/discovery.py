"""What the host tells every channel."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatchcase
from pathlib import Path


@dataclass(frozen=True, kw_only=True)
class Discovery:
    allow: Sequence[str] | None = None
    deny: Sequence[str] = ()
    tool_aliases: Mapping[str, Sequence[str]] = field(default_factory=dict)
    """From a foreign host's name for a tool to our ids."""
    model_aliases: Mapping[str, str] = field(default_factory=dict)
    """From a foreign name for a model to "vendor:model"."""
    cache: Path | None = None
    """The folder of the catalogue cache, or None to import everything."""

    def admits(self, *names: str) -> bool:
        """Whether something known by any of these names may be loaded. Ask before importing it."""

        def listed(globs: Sequence[str]) -> bool:
            return any(fnmatchcase(name, glob) for name in names for glob in globs)

        return not listed(self.deny) and (self.allow is None or listed(self.allow))
