"""What a channel brings."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from regnexe_core.errors import PluginError
from regnexe_core.marketplace.protocol import Problem
from regnexe_core.plugins.descriptors import PluginDescriptor


@dataclass
class Loaded:
    named: list[PluginDescriptor] = field(default_factory=list)
    """The program asked for these, so a fault in one raises."""
    discovered: list[PluginDescriptor] = field(default_factory=list)
    """A fault in one of these leaves it out."""
    problems: list[Problem] = field(default_factory=list)
    warnings: list[Problem] = field(default_factory=list)
    """Oddities in what did load, for `regnexe check`."""

    def add(self, other: "Loaded") -> None:
        self.named += other.named
        self.discovered += other.discovered
        self.problems += other.problems
        self.warnings += other.warnings

    @contextmanager
    def isolating(self, source: str) -> Iterator[None]:
        """A `PluginError` inside becomes a problem of `source`."""
        try:
            yield
        except PluginError as error:
            self.problems.append(Problem(source, str(error)))
