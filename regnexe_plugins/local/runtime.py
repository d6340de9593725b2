"""What `local:` needs from a library that runs a model's weights."""

import os
import re
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from uuid import uuid4

from pydantic import NonNegativeFloat, PositiveInt

from regnexe_core.extend import Model, Usage


@dataclass(frozen=True)
class RuntimeSettings:
    """The settings of a `local:` model that its runtime applies. None leaves the choice to the runtime."""

    max_tokens: PositiveInt | None = 2048
    temperature: NonNegativeFloat | None = None
    threads: PositiveInt | None = None
    context_window: PositiveInt | None = None


class Runtime(Model):
    """A model whose weights are in memory. Making one blocks while they load."""

    supports_tools: bool
    """Whether the model's chat template shows it tools."""
    parameters: int
    """How many weights the model has."""

    @abstractmethod
    def choose(self, prompt: str, options: Sequence[str]) -> tuple[str, Usage]:
        """Return the option with which the model continues an argument of a function call. This blocks."""


def default_threads() -> int:
    """Return half the cores. Threads wait for each other, so one on a busy core slows them all several times over."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min(max(cores // 2, 1), 8)


def shows_tools(chat_template: str) -> bool:
    """Return whether a chat template uses its `tools` variable."""
    return re.search(r"\{[{%][^}]*\btools\b", chat_template) is not None


def call_id() -> str:
    """Return a new id for a tool call."""
    return f"call_{uuid4().hex[:12]}"
