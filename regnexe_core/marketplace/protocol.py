"""What an agent needs from a marketplace."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

from regnexe_core.plugins.descriptors import CapabilityDescriptor, PluginDescriptor

ChangeCheck = Callable[[Sequence[PluginDescriptor]], None]
"""Takes the plugins that are about to be installed or to replace others. Raises `PluginError` to refuse them."""


@dataclass(frozen=True)
class Problem:
    """Something that discovery could not load, and why."""

    source: str
    reason: str

    def __str__(self) -> str:
        return self.reason if self.reason.startswith(self.source) else f"{self.source}: {self.reason}"


@runtime_checkable
class Marketplace(Protocol):
    """The public capabilities of an agent. Every change is all or nothing, and may be made while agents run."""

    @property
    def problems(self) -> list[Problem]:
        """What discovery could not load. `build()` adds to this list."""

    def install(self, *plugins: Any) -> None:
        """Add plugins: classes, instances or descriptors. Those that borrow from each other come in one call."""

    def install_skill_agent(self, capability_id: str, config: Mapping[str, Any]) -> None:
        """Add a skill from its dict form."""

    def uninstall(self, plugin_id: str) -> None:
        """Remove a plugin, unless another borrows from it."""

    def enable(self, id: str) -> None:
        """Undo `disable`."""

    def disable(self, id: str) -> None:
        """Hide a plugin or one capability. Skills and sub-agents that borrow it go on without it."""

    def capabilities(self) -> list[CapabilityDescriptor]:
        """Every enabled public capability, in a stable order."""

    def resolve(self, capability_id: str) -> CapabilityDescriptor:
        """An enabled public capability, or `PluginError`."""

    def search(self, query: str, *, limit: int = 10, tags: Iterable[str] | None = None) -> list[CapabilityDescriptor]:
        """The best matches for any text, best first, among those that have all of `tags`."""


@runtime_checkable
class ChecksChanges(Protocol):
    """Optional for a marketplace: it lets an agent refuse a plugin that would break one of the agent's rules."""

    def add_check(self, check: ChangeCheck) -> Callable[[], None]:
        """Call `check` before each install or replacement takes effect. Return a function that removes the check."""
