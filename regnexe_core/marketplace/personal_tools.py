"""What a plugin that connects with each user's own credentials has listed to each user.

The marketplace holds all that such a plugin has listed to anybody, for rules and for search. A user is shown only
their own part of that, with the description and the schema that they were sent.
"""

import threading
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from weakref import WeakValueDictionary

from regnexe_core.marketplace.protocol import Problem
from regnexe_core.plugins.descriptors import CapabilityDescriptor, PluginDescriptor, code_of
from regnexe_core.plugins.tools import Tool

MAX_LISTS = 10_000
"""Past this many, the oldest list is forgotten. Its user's next step asks for it again."""

User = tuple[str, str]
"""The ids of an app and of one of its users."""


def is_personal(plugin: PluginDescriptor) -> bool:
    """Return whether a plugin that connects has a list of tools for each user."""
    return hasattr(code_of(plugin).subject, "list_tools_for")


@dataclass(frozen=True, eq=False)
class _Listed:
    tools: Sequence[Tool]
    by_id: dict[str, CapabilityDescriptor]


class PersonalLists:
    """The latest list of each plugin for each user, and why the latest attempt to get it failed."""

    def __init__(self) -> None:
        self._entries: dict[tuple[PluginDescriptor, User], tuple[_Listed, Problem | None]] = {}
        # Users who were given the same list object share its descriptors.
        self._shared: WeakValueDictionary[tuple[PluginDescriptor, int], _Listed] = WeakValueDictionary()
        self._lock = threading.Lock()

    def take(
        self, plugin: PluginDescriptor, user: User, tools: Sequence[Tool], describe: Callable[[], PluginDescriptor]
    ) -> None:
        """Keep a user's list. `describe` returns the plugin with these tools, and is called only for a new list."""
        if (listed := self._shared.get((plugin, id(tools)))) is None:
            listed = _Listed(tools, {each.capability_id: each for each in describe().capabilities})
            self._shared[plugin, id(tools)] = listed
        self._keep(plugin, user, listed, None)

    def fail(self, plugin: PluginDescriptor, user: User, problem: Problem) -> None:
        """Note that a user's list could not be had. They keep the one that they had before."""
        self._keep(plugin, user, self._entry(plugin, user)[0], problem)

    def find(self, plugin: PluginDescriptor, user: User, capability_id: str) -> CapabilityDescriptor | None:
        """Return a capability as it was listed to a user, or None if it was not."""
        return self._entry(plugin, user)[0].by_id.get(capability_id)

    def problem(self, plugin: PluginDescriptor, user: User) -> Problem | None:
        """Return why a plugin could not connect for a user, if that is the case."""
        return self._entry(plugin, user)[1]

    def _entry(self, plugin: PluginDescriptor, user: User) -> tuple[_Listed, Problem | None]:
        return self._entries.get((plugin, user)) or (_Listed((), {}), None)

    def _keep(self, plugin: PluginDescriptor, user: User, listed: _Listed, problem: Problem | None) -> None:
        with self._lock:
            self._entries[plugin, user] = listed, problem
            if len(self._entries) > MAX_LISTS:
                del self._entries[next(iter(self._entries))]


@dataclass(frozen=True)
class PersonalView:
    """One user's part of the plugins that have a list for each user."""

    lists: PersonalLists
    plugins: Mapping[str, PluginDescriptor]
    """By id, as they were installed."""
    user: User

    def own(self, capability: CapabilityDescriptor) -> CapabilityDescriptor | None:
        """Return a capability of the marketplace as this user has it, or None if it was listed only to others."""
        if capability.plugin_id not in self.plugins:
            return capability
        return self.lists.find(self.plugins[capability.plugin_id], self.user, capability.capability_id)

    def problems(self, of_everyone: Sequence[Problem]) -> list[Problem]:
        """Return the marketplace's problems, with this user's own in place of those that may be about other users."""
        sources = {f"plugin {id!r}" for id in self.plugins}
        own = (self.lists.problem(each, self.user) for each in self.plugins.values())
        return [*(each for each in of_everyone if each.source not in sources), *filter(None, own)]
