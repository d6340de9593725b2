"""Reads the entries of a plugin's `requires`, such as "crm>=1.2,<2"."""

import re
from dataclasses import dataclass
from functools import lru_cache

from regnexe_core.errors import PluginError

HOST = "regnexe"
"""In `requires`, this name means Regnexe itself and not a plugin."""
_REQUIREMENT = re.compile(r"([^<>=!~^,;\s]+)\s*(.*)", re.DOTALL)


@dataclass(frozen=True)
class Requirement:
    """The id of a plugin that another plugin needs, and the versions that will do."""

    plugin_id: str
    versions: str

    def accepts(self, version: str) -> bool:
        """Return whether a plugin of this version will do. A version that cannot be compared fits no range."""
        from packaging.specifiers import SpecifierSet
        from packaging.version import InvalidVersion, Version

        try:
            return not self.versions or SpecifierSet(self.versions).contains(Version(version), prereleases=True)
        except InvalidVersion:
            return False


@lru_cache(maxsize=4096)  # Each call of a tool asks which plugins its plugin requires.
def parse_requirement(text: str) -> Requirement:
    """Split an entry into its id and its versions. Raises `PluginError` if either cannot be read."""
    from packaging.specifiers import InvalidSpecifier, SpecifierSet

    if match := _REQUIREMENT.fullmatch(text.strip()):
        try:
            SpecifierSet(match[2])
        except InvalidSpecifier:
            pass
        else:
            return Requirement(match[1], match[2])
    raise PluginError(f"requires {text!r}, which cannot be read. Write an id and its versions: 'crm>=1.2,<2'.")
