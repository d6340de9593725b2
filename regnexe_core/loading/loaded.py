"""The result of loading plugins from one place, such as a folder or the entry points."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from regnexe_core.errors import PluginError
from regnexe_core.marketplace.protocol import Problem
from regnexe_core.plugins.descriptors import PluginDescriptor


@dataclass
class Loaded:
    """The plugins that were found, and what was wrong with those that were left out."""

    named: list[PluginDescriptor] = field(default_factory=list)
    """The program asked for these, so a fault in one raises."""
    discovered: list[PluginDescriptor] = field(default_factory=list)
    """These were only found, so one that has a fault is left out and reported."""
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    """Oddities in the plugins that did load. `regnexe check` shows them."""

    def add(self, other: "Loaded") -> None:
        """Append everything that `other` holds."""
        self.named += other.named
        self.discovered += other.discovered
        self.problems += other.problems
        self.warnings += other.warnings

    @contextmanager
    def isolating(self, source: str) -> Iterator[None]:
        """Record a `PluginError` that is raised in the block as a problem of `source`, and carry on."""
        try:
            yield
        except PluginError as error:
            self.problems.append(Problem(source, str(error)))
