"""What a builder was told."""

from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

from regnexe_core.journal.store import Store
from regnexe_core.marketplace.protocol import Marketplace
from regnexe_core.models.model import Model
from regnexe_core.plugins.descriptors import PluginDescriptor
from regnexe_core.runtime.compaction import History
from regnexe_core.runtime.engine import Engine
from regnexe_core.runtime.events import Listener
from regnexe_core.runtime.middleware import Middleware


class LimitOptions(TypedDict, total=False):
    max_steps: int | None
    max_total_tokens: int | None
    max_depth: int | None
    timeout: float | None


@dataclass
class BuildOptions:
    model: Model | str | None = None
    model_settings: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    description: str = ""
    system_prompt: str = ""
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
    configs: dict[str, dict[str, Any]] = field(default_factory=dict)
    store: Store | str | None = None
    engine: Engine | str | None = None
    rules: dict[str, bool] = field(default_factory=dict)
    limits: LimitOptions = field(default_factory=LimitOptions)
    history: History = field(default_factory=History)
    listeners: list[Listener] = field(default_factory=list)
    middleware: list[Middleware] = field(default_factory=list)
    hooks: list[object] = field(default_factory=list)
