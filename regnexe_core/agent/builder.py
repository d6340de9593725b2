"""The builder. Its methods only take notes, so their order does not matter; `build` does the work."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, Unpack

from regnexe_core.agent.agent import RegnexeAgent
from regnexe_core.agent.assemble import assemble
from regnexe_core.agent.build_options import BuildOptions, LimitOptions
from regnexe_core.agent.settings import load_settings
from regnexe_core.journal.store import Store
from regnexe_core.marketplace.protocol import Marketplace
from regnexe_core.models.model import Model
from regnexe_core.plugins.scanner import describe, describe_agent
from regnexe_core.plugins.source_locations import caller_place
from regnexe_core.runtime.compaction import History
from regnexe_core.runtime.engine import Engine
from regnexe_core.runtime.events import Listener
from regnexe_core.runtime.middleware import Middleware


class RegnexeAgentBuilder:
    def __init__(self) -> None:
        self._options = BuildOptions()

    def with_default_model(self, vendor: str, name: str, **settings: Any) -> Self:
        self._options.model, self._options.model_settings = f"{vendor}:{name}", settings
        return self

    def with_model(self, model: Model | str, **settings: Any) -> Self:
        """A model, or "vendor:model" with its settings. The default is `REGNEXE_MODEL`."""
        self._options.model, self._options.model_settings = model, settings
        return self

    def with_name(self, name: str) -> Self:
        self._options.name = name
        return self

    def with_description(self, description: str) -> Self:
        self._options.description = description
        return self

    def with_system_prompt(self, system_prompt: str) -> Self:
        self._options.system_prompt = system_prompt
        return self

    def with_plugin(self, *plugins: Any) -> Self:
        """Plugins, skills or sub-agents, as instances, classes or descriptors."""
        for given in plugins:
            listed = given if isinstance(given, list | tuple) else [given]
            self._options.plugins += [partial(describe, each) for each in listed]
        return self

    def with_tool(self, *tools: Any) -> Self:
        """Functions or `Tool` objects. Each has its bare name as its id."""
        return self.with_plugin(*tools)

    def with_skill(self, capability_id: str, config: Mapping[str, Any]) -> Self:
        """A skill from a dict with `description`, `system_prompt` and the ids of borrowed `tools`."""
        self._options.plugins.append(partial(describe_agent, "skill", capability_id, config, caller_place()))
        return self

    def with_subagent(self, capability_id: str, config: Mapping[str, Any]) -> Self:
        """As `with_skill`, but with a `model`, and with functions or `Tool` objects, its own, among the `tools`."""
        self._options.plugins.append(partial(describe_agent, "sub-agent", capability_id, config, caller_place()))
        return self

    def with_entry_points(self, *names: str) -> Self:
        """The installed plugins with these entry point names or, given none, all but the built-in ones."""
        self._options.entry_points += names
        self._options.all_entry_points |= not names
        return self

    def with_scan_packages(self, *names: str) -> Self:
        """Every plugin in these packages and all below them."""
        self._options.packages += names
        return self

    def with_directory(self, *paths: str | PathLike[str]) -> Self:
        """Folders that hold one plugin or many: ours, Agent Skills, or Claude Code plugins and marketplaces."""
        self._options.directories += [Path(path).expanduser().absolute() for path in paths]
        return self

    def with_plugin_filter(self, *, allow: Iterable[str] | None = None, deny: Iterable[str] = ()) -> Self:
        """Names or globs that discovery checks before it imports anything. `deny` beats `allow`."""
        if allow is not None:
            self._options.allow = [*(self._options.allow or ()), *([allow] if isinstance(allow, str) else allow)]
        self._options.deny += [deny] if isinstance(deny, str) else deny
        return self

    def with_aliases(
        self, *, tools: Mapping[str, str | list[str]] | None = None, models: Mapping[str, str] | None = None
    ) -> Self:
        """What the tool and model names in foreign files mean: {"Read": "docs.view"}, {"sonnet": "vendor:model"}."""
        self._options.tool_aliases |= tools or {}
        self._options.model_aliases |= models or {}
        return self

    def with_search(self, ranker: str) -> Self:
        """How the marketplace ranks: "words", "semantic", or a name that a hook adds."""
        self._options.search = ranker
        return self

    def with_pinned(self, *capability_ids: str | Iterable[str]) -> Self:
        """Capabilities that are always offered, however large the marketplace."""
        for given in capability_ids:
            self._options.pinned += [given] if isinstance(given, str) else given
        return self

    def with_hooks(self, *hooks: object) -> Self:
        """Modules or objects with `hookimpl` functions, as an entry point would bring them."""
        self._options.hooks += hooks
        return self

    def with_marketplace(self, marketplace: Marketplace) -> Self:
        self._options.marketplace = marketplace
        return self

    def with_plugin_config(self, plugin_id: str, config: Mapping[str, Any]) -> Self:
        self._options.configs.setdefault(plugin_id, {}).update(config)
        return self

    def with_store(self, store: Store | str) -> Self:
        """A store, or "memory", "sqlite:///relative.db", "sqlite:////absolute.db" or "postgresql://..."."""
        self._options.store = store
        return self

    def with_engine(self, engine: Engine | str) -> Self:
        """Where runs are driven: "local", in this process, or by workers, as with "temporal://host:port/namespace"."""
        self._options.engine = engine
        return self

    def with_interrupt_on(self, rules: Mapping[str, bool]) -> Self:
        """By id or glob: True makes calls wait for approval, and False lifts a tool's own gate."""
        self._options.rules.update(rules)
        return self

    def with_limits(self, **limits: Unpack[LimitOptions]) -> Self:
        """Limits on each goal, with all the runs below it. None lifts one."""
        self._options.limits.update(limits)
        return self

    def with_history(
        self,
        mode: Literal["summary", "window"] = "summary",
        *,
        max_tokens: int | None = None,
        max_messages: int | None = None,
        max_result_chars: int = History.max_result_chars,
    ) -> Self:
        """What becomes of older turns when a conversation outgrows the model's window, or the sizes given here."""
        self._options.history = replace(
            self._options.history,
            mode=mode,
            max_tokens=max_tokens,
            max_messages=max_messages,
            max_result_chars=max_result_chars,
        )
        return self

    def with_memory(self, runs: int = 5) -> Self:
        """Give each new session notes on so many of the same user's latest completed runs."""
        self._options.history = replace(self._options.history, remembered_runs=max(runs, 0))
        return self

    def with_event_listener(self, *listeners: Listener) -> Self:
        self._options.listeners += listeners
        return self

    def with_middleware(self, *middleware: Middleware) -> Self:
        """The first is the outermost."""
        self._options.middleware += middleware
        return self

    def build(self) -> RegnexeAgent:
        """Load and check everything. This needs no key, no model and no network."""
        return assemble(self._options, load_settings())
