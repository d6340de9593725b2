"""Checks the builder's options and the settings, and wires them into an agent."""

import logging
import pkgutil
import sys
import weakref
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from regnexe_core.agent.agent import RegnexeAgent
from regnexe_core.agent.build_options import BuildOptions
from regnexe_core.agent.channels import channels, discovery_of
from regnexe_core.agent.model_provider import Models
from regnexe_core.agent.plugin_config import Configs
from regnexe_core.agent.settings import FILE, Settings, cache_folder
from regnexe_core.concurrency.tool_threads import ToolThreads
from regnexe_core.errors import ModelSetupError, PluginError, RegnexeError, did_you_mean
from regnexe_core.hooks import Hooks
from regnexe_core.journal.settings import History, Limits, RunSettings
from regnexe_core.journal.store import Store
from regnexe_core.loading.loaded import Loaded
from regnexe_core.loading.modules import importing
from regnexe_core.marketplace.install_order import admit
from regnexe_core.marketplace.lifecycle import Activation
from regnexe_core.marketplace.protocol import ChecksChanges, Marketplace, Problem, TracksPlugins, installed_plugins
from regnexe_core.marketplace.references import label
from regnexe_core.marketplace.registry import SimpleMarketplace
from regnexe_core.marketplace.tool_sources import ToolSources
from regnexe_core.plugins.descriptors import PluginDescriptor, all_ids, code_of
from regnexe_core.plugins.strategy import PlanAndReflect, read_strategy
from regnexe_core.plugins.tools import ToolContext
from regnexe_core.protocols import implements
from regnexe_core.runtime.capabilities.offer import FIRST_OFFER
from regnexe_core.runtime.context import AgentServices, RoleSource
from regnexe_core.runtime.dependencies import Factories, missing_factories, takes_context
from regnexe_core.runtime.engine import Engine
from regnexe_core.runtime.middleware import Middleware, MiddlewareLayers, checked
from regnexe_core.runtime.rules import Rules
from regnexe_core.runtime.search_learning import SearchLearning
from regnexe_core.search import word_ranker
from regnexe_core.search.index import Ranker
from regnexe_core.search.learning import LearnedExamples
from regnexe_core.search.semantic import semantic_ranker
from regnexe_core.stores.memory import MemoryStore

logger = logging.getLogger("regnexe")


def _sqlite(url: str) -> Store:
    from regnexe_core.stores.sqlite import SQLiteStore

    return SQLiteStore.from_url(url)


STORES: dict[str, Callable[[str], Store]] = {"memory": MemoryStore.from_url, "sqlite": _sqlite}
RANKERS = {"words": word_ranker, "semantic": semantic_ranker}


def assemble(options: BuildOptions, settings: Settings) -> RegnexeAgent:
    """Load the plugins, check everything, and return the agent. Raises `RegnexeError` for a mistake in the set-up."""
    discovery = discovery_of(options, settings)
    hooks = Hooks(options.hooks, discovery.admits)
    models, rules = models_of(options, settings, hooks), rules_of(options, settings)
    learned = learned_examples(options, settings)
    configs, marketplace = Configs(options.configs, settings.plugins), _marketplace(options, settings, hooks, learned)

    loaded = _load(load for _, load in channels(options, settings, discovery, hooks))
    for plugin in loaded.named:
        check_set_up(plugin, configs, models)
    for plugin in loaded.discovered:
        if plugin.plugin_id in options.configs:
            configs.check(plugin)
    dependencies = {} if options.runs_nothing else dependencies_of(options, settings)
    if not options.runs_nothing:
        _check_dependencies(marketplace, loaded, dependencies)
    for problem in [*loaded.problems, *admit(marketplace, loaded.named, loaded.discovered)]:
        logger.warning("Not loaded: %s", problem)
        marketplace.problems.append(problem)
    if loaded.named or loaded.discovered or not options.runs_nothing:
        check_mentions(marketplace, loaded, configs, rules)
    for plugin in installed_plugins(marketplace):
        with suppress(PluginError):  # The wrong config of a plugin that was only discovered is reported on first use.
            for id in configs.disabled_ids(plugin):
                marketplace.disable(id)

    choice = options.store or settings.store or "memory"
    store = choice if not isinstance(choice, str) else choose("store", choice, STORES, hooks)(choice)
    engine = engine_of(options, settings, hooks)
    if engine and isinstance(store, MemoryStore):
        raise RegnexeError(
            "An engine's workers cannot reach the memory store. Name one that they share: postgresql://..."
        )
    threads = ToolThreads()
    activation = Activation(configs.fill, threads, marketplace)
    services = AgentServices(
        marketplace=marketplace,
        activation=activation,
        tool_sources=ToolSources(marketplace, activation, rules.unmatched, _connecting(loaded)),
        store=store,
        engine=engine,
        model=models.get,
        settings=RunSettings(
            system_prompt=_system_prompt(options, settings),
            limits=limits_of(options, settings),
            history=history_of(options, settings),
            pinned=() if options.runs_nothing else pinned_of(options, settings, marketplace, loaded),
        ),
        prompt_function=options.system_prompt if callable(options.system_prompt) else None,
        strategy=strategy_of(options, settings, models),
        rules=rules,
        roles=roles_of(options, settings),
        dependencies=dependencies,
        listeners=tuple(options.listeners),
        middleware=cache(
            partial(_middleware, [checked(each) for each in options.middleware], hooks, options.all_entry_points)
        ),
        threads=threads,
        search_learning=SearchLearning(store, learned) if learned else None,
    )
    closers: list[Callable[[], Awaitable[None]]] = [models.aclose, threads.aclose]
    if engine and engine is not options.engine:
        closers.append(engine.aclose)
    if implements(marketplace, ChecksChanges) and not options.runs_nothing:
        closers.append(_guard_changes(marketplace, services, configs, models))
    return RegnexeAgent(services, closers if store is choice else [*closers, store.aclose])


def _check_dependencies(marketplace: Marketplace, loaded: Loaded, factories: Factories) -> None:
    """A plugin that lacks a factory is a mistake if it was asked for, and is left out if it was only discovered."""
    if mistakes := missing_factories([*installed_plugins(marketplace), *loaded.named], factories):
        raise PluginError("\n".join(mistakes))
    lacking = {plugin: why for plugin in loaded.discovered if (why := missing_factories([plugin], factories))}
    loaded.problems += [Problem(f"plugin {plugin.plugin_id!r}", " ".join(why)) for plugin, why in lacking.items()]
    loaded.discovered[:] = [plugin for plugin in loaded.discovered if plugin not in lacking]


def _guard_changes(
    marketplace: ChecksChanges, services: AgentServices, configs: Configs, models: Models
) -> Callable[[], Awaitable[None]]:
    """Check plugins that are installed later as those of the build were. Return the function that ends this."""
    rules, dependencies, installed = (
        services.rules,
        services.dependencies,
        partial(installed_plugins, services.marketplace),
    )

    def check(arriving: Sequence[PluginDescriptor]) -> list[str]:
        if mistakes := missing_factories(arriving, dependencies):
            raise PluginError("\n".join(mistakes))
        # A version that could not start must not take the place of one that works.
        for plugin in arriving:
            if implements(marketplace, TracksPlugins) and marketplace.find_plugin(plugin.plugin_id):
                check_set_up(plugin, configs, models)
        rules.check_change(arriving, installed)
        disabled = []
        for plugin in arriving:
            with suppress(PluginError):  # A new plugin's wrong config is reported on first use.
                disabled += configs.disabled_ids(plugin)
        return disabled

    async def stop_checking() -> None:
        remove_check()

    rules.note_targets(installed)
    # The marketplace may be shared, so the check also ends when an agent that nobody closed is collected.
    remove_check = weakref.finalize(services, marketplace.add_check(check))
    return stop_checking


def dependencies_of(options: BuildOptions, settings: Settings) -> Factories:
    """Return the factories of `Injected` types. One given in code beats one named in the settings."""
    return {name: _factory(name, place) for name, place in settings.dependencies.items()} | options.dependencies


def _factory(name: str, place: str) -> Callable[[ToolContext], Any]:
    """Import the function that `[dependencies]` names. Its module is installed, or lies beside regnexe.toml."""
    if (folder := str(Path.cwd())) not in sys.path:
        sys.path.append(folder)
    with importing(f"{place!r}, the factory of the dependency {name} in {FILE},"):
        factory: Callable[[ToolContext], Any] = pkgutil.resolve_name(place)
    if not takes_context(factory):
        advice = "Name a function, as in 'wiring:make_crm', that takes the ToolContext."
        raise PluginError(f"The dependency {name} in {FILE} is {place!r}. {advice}")
    return factory


def rules_of(options: BuildOptions, settings: Settings) -> Rules:
    """Return the approval, access and approvers rules. A rule in code beats the settings' rule for that pattern."""
    interrupt_on, access = settings.interrupt_on | options.interrupt_on, settings.access | options.access
    return Rules(interrupt_on, access, settings.approvers | options.approvers)


def roles_of(options: BuildOptions, settings: Settings) -> RoleSource:
    """Return the application's function for roles, or else the roles from code laid over those of the settings."""
    if callable(options.roles):
        return options.roles
    if not isinstance(options.roles, Mapping):
        raise RegnexeError("with_roles() takes a dict of users' roles, or a function of a user's id.")
    for user, roles in options.roles.items():
        if not isinstance(roles, list | tuple | set | frozenset) or not all(isinstance(each, str) for each in roles):
            raise RegnexeError(f"The roles of {user!r} are {roles!r}. Give a list of roles, such as ['lead'].")
    return {**settings.roles, **options.roles}


def strategy_of(options: BuildOptions, settings: Settings, models: Models) -> PlanAndReflect | None:
    """Return the plan strategy with its models checked, or None for the plain loop."""
    strategy = read_strategy(options.strategy or settings.strategy or "loop")
    for choice in (strategy.planner, strategy.judge) if strategy else ():
        if choice:
            models.get(choice)  # A wrong name is raised now, and not at the first plan.
    return strategy


def engine_of(options: BuildOptions, settings: Settings, hooks: Hooks) -> Engine | None:
    """Return the chosen engine, or None if runs are driven in this process."""
    choice = options.engine or settings.engine or "local"
    return choose("engine", choice, {"local": lambda url: None}, hooks)(choice) if isinstance(choice, str) else choice


def models_of(options: BuildOptions, settings: Settings, hooks: Hooks) -> Models:
    """Return the agent's own model and the named ones. Raises `ModelSetupError` for a mistake in any of them."""
    models = Models(hooks, settings.models, options.model or settings.model, options.model_settings)
    if isinstance(options.model, str):
        models.get(None)  # A wrong name in code is raised now. One from the environment matters only to a run.
    return models


def learned_examples(options: BuildOptions, settings: Settings) -> LearnedExamples | None:
    """Return a place for what search learns, or `None` if it is not to learn."""
    learns = settings.search_learns if options.search_learns is None else options.search_learns
    if not isinstance(learns, bool):
        raise RegnexeError(f"with_search takes learn=True or learn=False, not {learns!r}.")
    if not learns or options.marketplace is not None:
        return None
    if (method := options.search or settings.search or "words").partition(":")[0].strip().lower() not in RANKERS:
        raise RegnexeError(f"Only the search methods {' and '.join(RANKERS)} can learn, and this one is {method!r}.")
    return LearnedExamples()


def _marketplace(
    options: BuildOptions, settings: Settings, hooks: Hooks, learned: LearnedExamples | None
) -> Marketplace:
    if options.marketplace is None:
        return SimpleMarketplace(_ranker(options.search or settings.search or "words", hooks), learned)
    if options.search:
        raise RegnexeError("with_search() and with_marketplace() exclude each other: a marketplace has its own search.")
    return options.marketplace


def _ranker(choice: str, hooks: Hooks) -> Callable[[], Ranker]:
    ranker: Callable[..., Any] = choose("ranker", choice, RANKERS, hooks)
    if ranker is semantic_ranker:
        return semantic_ranker(choice.partition(":")[2].strip(), cache_folder() / "vectors")
    return ranker


def choose(kind: str, choice: str, built_in: dict[str, Any], hooks: Hooks) -> Any:
    """Return the factory for a name or a URL. Only the scheme is ever quoted, since the rest may hold a password."""
    name = choice.partition(":")[0].strip().lower()
    known = built_in if name in built_in else built_in | hooks.gather(f"regnexe_{kind}s")
    if name not in known:
        advice = (
            f" For a file write sqlite:///{choice}." if kind == "store" and "." in name else did_you_mean(name, known)
        )
        raise RegnexeError(f"There is no {kind} {name!r}.{advice} There are: {', '.join(known)}.")
    return known[name]


def _load(loads: Iterable[Callable[[], Loaded]]) -> Loaded:
    loaded, mistakes = Loaded(), []
    for load in loads:
        try:
            loaded.add(load())
        except PluginError as error:
            mistakes.append(error)
    if mistakes:
        raise mistakes[0] if len(mistakes) == 1 else PluginError("\n".join(map(str, mistakes)))
    return loaded


def check_set_up(plugin: PluginDescriptor, configs: Configs, models: Models) -> None:
    """Check a plugin's config and the models of its sub-agents. This may import the plugin."""
    configs.check(plugin)
    for agent in plugin.capabilities:
        if agent.model and agent.capability_id not in code_of(plugin).models:
            try:
                models.get(agent.model)
            except ModelSetupError as error:
                raise PluginError(f"{label(agent)} has model={agent.model!r}. {error}") from None
        if agent.strategy == "plan" and (strategy := code_of(plugin).strategies.get(agent.capability_id)):
            try:
                for choice in filter(None, (strategy.planner, strategy.judge)):
                    models.get(choice)
            except ModelSetupError as error:
                raise PluginError(f"{label(agent)} has a strategy whose model cannot be used. {error}") from None


def check_mentions(marketplace: Marketplace, loaded: Loaded, configs: Configs, rules: Rules) -> None:
    """Raise `PluginError` for a config or a rule that names nothing. Such a slip would otherwise go unseen."""
    plugins = dict.fromkeys([*installed_plugins(marketplace), *loaded.named, *loaded.discovered])
    known = [plugin.plugin_id for plugin in plugins]
    mistakes = [
        f"There is config for {id!r}, but no such plugin.{did_you_mean(id, known)}"
        for id in sorted(configs.from_code.keys() - set(known))
    ]
    connecting = [plugin.plugin_id for plugin in _connecting(loaded)]
    if mistakes := mistakes + rules.unmatched((id for plugin in plugins for id in all_ids(plugin)), connecting):
        raise PluginError("\n".join(mistakes))


def _connecting(loaded: Loaded) -> list[PluginDescriptor]:
    return [plugin for plugin in (*loaded.named, *loaded.discovered) if plugin.connects]


def pinned_of(options: BuildOptions, settings: Settings, marketplace: Marketplace, loaded: Loaded) -> tuple[str, ...]:
    """Return the ids that are always offered. Raises `PluginError` if one is unknown, or there are too many."""
    pinned = tuple(dict.fromkeys([*options.pinned, *settings.pinned]))
    if len(pinned) >= FIRST_OFFER:
        raise PluginError(f"{len(pinned)} capabilities are pinned. Pin at most {FIRST_OFFER - 1}.")
    later = tuple(f"{plugin.plugin_id}." for plugin in _connecting(loaded))
    for id in pinned:
        if not id.startswith(later):
            marketplace.resolve(id)
    return pinned


def limits_of(options: BuildOptions, settings: Settings) -> Limits:
    """Return the limits on each goal. A limit in code beats the same one in the settings."""
    return Limits(**_known_fields("limit", Limits, {**settings.limits, **options.limits}))


def history_of(options: BuildOptions, settings: Settings) -> History:
    """Return how much history a model is shown. A value in code beats the same one in the settings."""
    given = {"remembered_runs": max(settings.memory, 0), **settings.history, **options.history}
    return History(**_known_fields("history setting", History, given))


def _known_fields(kind: str, value_type: type, given: dict[str, Any]) -> dict[str, Any]:
    known = value_type.__annotations__
    for name in given.keys() - known.keys():
        raise RegnexeError(f"There is no {kind} {name!r}.{did_you_mean(name, known)}")
    return given


def _middleware(own: Sequence[Middleware], hooks: Hooks, installed: bool) -> MiddlewareLayers:
    """Installed packages bring middleware only to an application that takes all installed plugins."""
    every = [*own, *map(checked, hooks.gather("regnexe_middleware", installed=installed).values())]
    return MiddlewareLayers(sorted(every, key=lambda each: not each.outermost))


def _system_prompt(options: BuildOptions, settings: Settings) -> str:
    name, description = options.name or settings.name, options.description or settings.description
    identity = " ".join(filter(None, [name and f"You are {name}.", description]))
    instructions = "" if callable(options.system_prompt) else options.system_prompt or settings.system_prompt
    return "\n\n".join(filter(None, [identity, instructions]))
