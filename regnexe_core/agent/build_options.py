"""The options that a builder has collected."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from regnexe_core.journal.store import Store
from regnexe_core.marketplace.protocol import Marketplace
from regnexe_core.models.model import Model
from regnexe_core.plugins.descriptors import PluginDescriptor
from regnexe_core.plugins.strategy import PlanAndReflect
from regnexe_core.plugins.tools import ToolContext
from regnexe_core.runtime.context import PromptFunction, RoleSource
from regnexe_core.runtime.engine import Engine
from regnexe_core.runtime.events import Listener
from regnexe_core.runtime.middleware import Middleware


class LimitOptions(TypedDict, total=False):
    """The limits that `with_limits` takes."""

    max_steps: int | None
    """The most model requests. The default is 100."""
    max_total_tokens: int | None
    max_cost: float | None
    """In US dollars. Every model of the run must then have a price."""
    max_depth: int | None
    """How deep skills and sub-agents may nest. The default is 5."""
    timeout: float | None
    """In seconds of work, which leave out the time spent waiting for a person. The default is 3600."""
    max_consecutive_failures: int | None
    """The most calls that may fail in a row."""
    max_repeated_calls: int | None
    """How often a run may make the same call with the same arguments."""


@dataclass
class BuildOptions:
    """What the builder's `with_*` methods were given. `assemble` checks it and adds the settings."""

    model: Model | str | None = None
    model_settings: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    description: str = ""
    system_prompt: str | PromptFunction = ""
    strategy: str | PlanAndReflect | None = None
    plugins: list[Callable[[], PluginDescriptor]] = field(default_factory=list)
    entry_points: list[str] = field(default_factory=list)
    all_entry_points: bool = False
    packages: list[str] = field(default_factory=list)
    directories: list[Path] = field(default_factory=list)
    allow: list[str] | None = None
    deny: list[str] = field(default_factory=list)
    tool_aliases: dict[str, Any] = field(default_factory=dict)
    model_aliases: dict[str, str] = field(default_factory=dict)
    marketplace: Marketplace | None = None
    pinned: list[str] = field(default_factory=list)
    search: str | None = None
    search_learns: bool | None = None
    configs: dict[str, dict[str, Any]] = field(default_factory=dict)
    store: Store | str | None = None
    engine: Engine | str | None = None
    dependencies: dict[str, Callable[[ToolContext], Any]] = field(default_factory=dict)
    interrupt_on: dict[str, bool] = field(default_factory=dict)
    roles: RoleSource = field(default_factory=dict)
    access: dict[str, Sequence[str]] = field(default_factory=dict)
    approvers: dict[str, Sequence[str]] = field(default_factory=dict)
    limits: LimitOptions = field(default_factory=LimitOptions)
    history: dict[str, Any] = field(default_factory=dict)
    listeners: list[Listener] = field(default_factory=list)
    middleware: list[Middleware] = field(default_factory=list)
    hooks: list[object] = field(default_factory=list)
    runs_nothing: bool = False
    """Set by commands that only list or decide. Dependencies need no factory, nor rules a plugin if none is loaded."""
