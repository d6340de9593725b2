"""The builder. Its methods only take notes, so their order does not matter, and `build` does the work."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, Literal, Self, Unpack

from regnexe_core.agent.agent import RegnexeAgent
from regnexe_core.agent.assemble import assemble
from regnexe_core.agent.build_options import BuildOptions, LimitOptions
from regnexe_core.agent.settings import load_settings
from regnexe_core.errors import PluginError
from regnexe_core.journal.settings import History
from regnexe_core.journal.store import Store
from regnexe_core.marketplace.protocol import Marketplace
from regnexe_core.models.model import Model
from regnexe_core.models.options import ModelOptions
from regnexe_core.plugins.scanner import describe, describe_agent
from regnexe_core.plugins.source_locations import caller_place
from regnexe_core.plugins.strategy import PlanAndReflect
from regnexe_core.plugins.tools import ToolContext, dependency_name
from regnexe_core.runtime.context import PromptFunction, RoleSource
from regnexe_core.runtime.dependencies import takes_context
from regnexe_core.runtime.engine import Engine
from regnexe_core.runtime.events import Listener
from regnexe_core.runtime.middleware import Middleware


class RegnexeAgentBuilder:
    """Collects an agent's model, plugins and rules. Each method returns the builder, and `build` makes the agent.

    What is given here beats the `REGNEXE_*` variables, which beat `regnexe.toml` in the working folder.
    """

    def __init__(self) -> None:
        self._options = BuildOptions()

    def __copy__(self) -> Self:
        """Return a builder that can be changed apart from this one. Models, stores and plugins stay shared."""
        other = object.__new__(type(self))
        vars(other).update(vars(self))
        collections = {name: each.copy() for name, each in vars(self._options).items() if type(each) in (list, dict)}
        other._options = replace(self._options, **collections)
        return other

    # The model and its instructions

    def with_model(self, model: Model | str, **settings: Unpack[ModelOptions]) -> Self:
        """Use this model: an object, "vendor:model" with its settings, or the name of a `[models.NAME]` table."""
        self._options.model, self._options.model_settings = model, dict(settings)
        return self

    def with_default_model(self, vendor: str, name: str, **settings: Unpack[ModelOptions]) -> Self:
        """Do what `with_model` does, with the vendor and the model's name given apart."""
        return self.with_model(f"{vendor}:{name}", **settings)

    def with_name(self, name: str) -> Self:
        """Give the agent a name, with which its system prompt then begins."""
        self._options.name = name
        return self

    def with_description(self, description: str) -> Self:
        """Describe the agent. In the system prompt this follows its name."""
        self._options.description = description
        return self

    def with_system_prompt(self, system_prompt: str | PromptFunction) -> Self:
        """Set the agent's instructions: a text, or a function of the session's ids that may be async.

        The function is called whenever a run starts or resumes. Its text is recorded, so it should hold no secret.
        """
        self._options.system_prompt = system_prompt
        return self

    def with_strategy(self, strategy: Literal["loop", "plan"] | PlanAndReflect) -> Self:
        """Choose how the agent works: in a plain "loop", as by default, or in rounds of "plan" and reflection."""
        self._options.strategy = strategy
        return self

    # Plugins

    def with_plugin(self, *plugins: Any) -> Self:
        """Add plugins, skills or sub-agents, as instances, classes or descriptors."""
        for given in plugins:
            listed = given if isinstance(given, list | tuple) else [given]
            self._options.plugins += [partial(describe, each) for each in listed]
        return self

    def with_tool(self, *tools: Any) -> Self:
        """Add functions or `Tool` objects. Each has its bare name as its id."""
        return self.with_plugin(*tools)

    def with_skill(self, capability_id: str, config: Mapping[str, Any]) -> Self:
        """Add a skill from a dict with `description`, `system_prompt` and the ids of the `tools` that it borrows."""
        self._options.plugins.append(partial(describe_agent, "skill", capability_id, config, caller_place()))
        return self

    def with_subagent(self, capability_id: str, config: Mapping[str, Any]) -> Self:
        """Add a sub-agent from a dict as for `with_skill`, which may also have `model`, `output_type` and `strategy`.

        Functions and `Tool` objects among its `tools` are its own, and private.
        """
        self._options.plugins.append(partial(describe_agent, "sub-agent", capability_id, config, caller_place()))
        return self

    def with_entry_points(self, *names: str) -> Self:
        """Add the installed plugins with these entry point names. With no name, add all but the built-in ones."""
        self._options.entry_points += names
        self._options.all_entry_points |= not names
        return self

    def with_scan_packages(self, *names: str) -> Self:
        """Add every plugin in these packages and in the packages below them."""
        self._options.packages += names
        return self

    def with_directory(self, *paths: str | PathLike[str]) -> Self:
        """Add folders that hold one plugin or many: ours, Agent Skills, or Claude Code plugins and marketplaces."""
        self._options.directories += [Path(path).expanduser().absolute() for path in paths]
        return self

    def with_plugin_filter(self, *, allow: Iterable[str] | None = None, deny: Iterable[str] = ()) -> Self:
        """Give names or globs that discovery checks before it imports anything. `deny` beats `allow`."""
        if allow is not None:
            self._options.allow = [*(self._options.allow or ()), *([allow] if isinstance(allow, str) else allow)]
        self._options.deny += [deny] if isinstance(deny, str) else deny
        return self

    def with_aliases(
        self, *, tools: Mapping[str, str | list[str]] | None = None, models: Mapping[str, str] | None = None
    ) -> Self:
        """Say what the names in other frameworks' files mean, as in {"Read": "docs.view"} or {"sonnet": "fast"}."""
        self._options.tool_aliases |= tools or {}
        self._options.model_aliases |= models or {}
        return self

    def with_plugin_config(self, plugin_id: str, config: Mapping[str, Any]) -> Self:
        """Give values for a plugin's config model."""
        self._options.configs.setdefault(plugin_id, {}).update(config)
        return self

    def with_dependency(self, dependency_type: Any, factory: Callable[[ToolContext], Any]) -> Self:
        """Say how the value of each `Injected[dependency_type]` parameter is made.

        The factory takes the `ToolContext` and is called once for each call of a tool. It is a function, or a generator
        that cleans up after its `yield`, and it may be async. Raises `PluginError` if it cannot be called so.
        """
        if not takes_context(factory):
            name = dependency_name(dependency_type)
            raise PluginError(
                f"The factory of {name} must be a function of the ToolContext, as in `lambda ctx: value`."
            )
        self._options.dependencies[dependency_name(dependency_type)] = factory
        return self

    def with_marketplace(self, marketplace: Marketplace) -> Self:
        """Use this marketplace, which agents may share, in place of a new one."""
        self._options.marketplace = marketplace
        return self

    def with_search(self, ranker: str = "words", *, learn: bool | None = None) -> Self:
        """Choose how the marketplace ranks: by "words", "semantic", or a name that a hook adds.

        With `learn`, the goals of completed runs count as examples of the capabilities that those runs called.
        """
        self._options.search = ranker
        if learn is not None:
            self._options.search_learns = learn
        return self

    def with_pinned(self, *capability_ids: str | Iterable[str]) -> Self:
        """Always offer these capabilities to the model, however large the marketplace is."""
        for given in capability_ids:
            self._options.pinned += [given] if isinstance(given, str) else given
        return self

    # Users and rules

    def with_interrupt_on(self, rules: Mapping[str, bool]) -> Self:
        """Set gates by id or glob. True makes calls wait for approval, and False lifts a tool's own gate."""
        self._options.interrupt_on.update(rules)
        return self

    def with_roles(self, roles: RoleSource) -> Self:
        """Give users their roles: as a dict by user id, or as a function of the user's id that may be async.

        The function is asked whenever roles are needed. If it fails, the user has no role.
        """
        known = self._options.roles
        self._options.roles = {**known, **roles} if isinstance(known, Mapping) and isinstance(roles, Mapping) else roles
        return self

    def with_access(self, rules: Mapping[str, Sequence[str]]) -> Self:
        """Say by id or glob which roles may use capabilities. To a user with none of them, those do not exist."""
        self._options.access.update(rules)
        return self

    def with_approvers(self, rules: Mapping[str, Sequence[str]]) -> Self:
        """Say by id or glob which roles decide approvals. A session's own user then never decides them.

        This adds no gate: a call waits only if its tool or `with_interrupt_on` says so.
        """
        self._options.approvers.update(rules)
        return self

    def with_limits(self, **limits: Unpack[LimitOptions]) -> Self:
        """Limit each goal, with all the runs below it. A run that reaches a limit ends as "limit". None lifts one."""
        self._options.limits.update(limits)
        return self

    # Sessions

    def with_store(self, store: Store | str) -> Self:
        """Keep sessions in a store: an object, "memory", "sqlite:///relative.db" or "postgresql://..."."""
        self._options.store = store
        return self

    def with_engine(self, engine: Engine | str) -> Self:
        """Say where runs are driven: "local" is this process, and "temporal://host:port/namespace" is by workers."""
        self._options.engine = engine
        return self

    def with_history(
        self,
        mode: Literal["summary", "window"] = "summary",
        *,
        max_tokens: int | None = None,
        max_messages: int | None = None,
        max_result_chars: int = History.max_result_chars,
    ) -> Self:
        """Say whether older messages are summarised or dropped when a conversation outgrows the model's window.

        `max_tokens` and `max_messages` set a smaller size. A result is shown `max_result_chars` at a time.
        """
        sizes = {"max_tokens": max_tokens, "max_messages": max_messages, "max_result_chars": max_result_chars}
        History(mode=mode, **sizes)  # type: ignore[arg-type]  # A wrong value is raised here, at its cause.
        self._options.history |= {"mode": mode, **sizes}
        return self

    def with_memory(self, runs: int = 5) -> Self:
        """Give each new session notes on so many of the same user's latest completed runs."""
        self._options.history["remembered_runs"] = max(runs, 0)
        return self

    # Extensions

    def with_event_listener(self, *listeners: Listener) -> Self:
        """Call these functions, which may be async, with every event of every run."""
        self._options.listeners += listeners
        return self

    def with_middleware(self, *middleware: Middleware) -> Self:
        """Run these around goals, model requests and calls. The first is the outermost."""
        self._options.middleware += middleware
        return self

    def with_hooks(self, *hooks: object) -> Self:
        """Add modules or objects with `hookimpl` functions, as an entry point would."""
        self._options.hooks += hooks
        return self

    def build(self) -> RegnexeAgent:
        """Load and check everything, and return the agent. This needs no key, no model and no network.

        Raises `PluginError` for a mistake in a plugin or a rule, and `RegnexeError` for any other wrong setting.
        """
        return assemble(self._options, load_settings())
