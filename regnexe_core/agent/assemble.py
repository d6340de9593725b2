"""Makes an agent of what the builder was told."""

import logging
from collections.abc import Callable, Iterable, Sequence
from functools import cache, partial
from typing import Any

from regnexe_core.agent.agent import RegnexeAgent
from regnexe_core.agent.build_options import BuildOptions, LimitOptions
from regnexe_core.agent.channels import channels, discovery_of
from regnexe_core.agent.model_provider import ModelProvider, Models
from regnexe_core.agent.plugin_config import Configs
from regnexe_core.agent.settings import Settings, cache_folder
from regnexe_core.concurrency.tool_threads import ToolThreads
from regnexe_core.errors import ModelSetupError, PluginError, RegnexeError, did_you_mean
from regnexe_core.hooks import Hooks
from regnexe_core.journal.store import Store
from regnexe_core.loading.loaded import Loaded
from regnexe_core.marketplace.install_order import admit
from regnexe_core.marketplace.lifecycle import Activation
from regnexe_core.marketplace.protocol import Marketplace
from regnexe_core.marketplace.references import label
from regnexe_core.marketplace.registry import SimpleMarketplace
from regnexe_core.marketplace.tool_sources import ToolSources
from regnexe_core.models.model import Model
from regnexe_core.plugins.descriptors import PluginDescriptor, all_ids, code_of, plugin_of
from regnexe_core.runtime.approvals import Rules
from regnexe_core.runtime.capabilities.offer import FIRST_OFFER
from regnexe_core.runtime.context import Host
from regnexe_core.runtime.engine import Engine
from regnexe_core.runtime.limits import Limits
from regnexe_core.runtime.middleware import Middleware, checked
from regnexe_core.search.bm25 import WordRanker
from regnexe_core.search.index import Ranker, semantic_ranker
from regnexe_core.stores.memory import MemoryStore

logger = logging.getLogger("regnexe")


def _sqlite(url: str) -> Store:
    from regnexe_core.stores.sqlite import SQLiteStore

    return SQLiteStore.from_url(url)


STORES: dict[str, Callable[[str], Store]] = {"memory": MemoryStore.from_url, "sqlite": _sqlite}
RANKERS = {"words": WordRanker, "semantic": semantic_ranker}


def assemble(options: BuildOptions, settings: Settings) -> RegnexeAgent:
    discovery = discovery_of(options, settings)
    hooks = Hooks(options.hooks, discovery.admits)
    models = models_of(options, settings, hooks)
    configs, rules = Configs(options.configs, settings.plugins), Rules(settings.interrupt_on | options.rules)
    marketplace = _marketplace(options, settings, hooks)

    loaded = _load(load for _, load in channels(options, settings, discovery, hooks))
    for plugin in loaded.named:
        check_set_up(plugin, configs, models)
    for plugin in loaded.discovered:
        if plugin.plugin_id in options.configs:
            configs.check(plugin)
    for problem in [*loaded.problems, *admit(marketplace, loaded.named, loaded.discovered)]:
        logger.warning("Not loaded: %s", problem)
        marketplace.problems.append(problem)
    check_mentions(marketplace, loaded, configs, rules)

    choice = options.store or settings.store or "memory"
    store = choice if not isinstance(choice, str) else choose("store", choice, STORES, hooks)(choice)
    engine = engine_of(options, settings, hooks)
    if engine and isinstance(store, MemoryStore):
        raise RegnexeError(
            "An engine's workers cannot reach the memory store. Name one that they share: postgresql://..."
        )
    threads = ToolThreads()
    activation = Activation(configs.fill, threads)
    host = Host(
        marketplace=marketplace,
        activation=activation,
        connections=ToolSources(marketplace, activation, rules.unmatched, _connecting(loaded)),
        store=store,
        engine=engine,
        model=models.get,
        system_prompt=_system_prompt(options),
        limits=limits_of(options, settings),
        history=options.history,
        pinned=pinned_of(options, settings, marketplace, loaded),
        rules=rules,
        listeners=tuple(options.listeners),
        middleware=cache(
            partial(_middleware, [checked(each) for each in options.middleware], hooks, options.all_entry_points)
        ),
        threads=threads,
    )
    closers = [models.aclose, threads.aclose, *([engine.aclose] if engine and engine is not options.engine else [])]
    return RegnexeAgent(host, closers if store is choice else [*closers, store.aclose])


def engine_of(options: BuildOptions, settings: Settings, hooks: Hooks) -> Engine | None:
    choice = options.engine or settings.engine or "local"
    return choose("engine", choice, {"local": lambda url: None}, hooks)(choice) if isinstance(choice, str) else choice


def models_of(options: BuildOptions, settings: Settings, hooks: Hooks) -> Models:
    provider, model = ModelProvider(_hooks=hooks), options.model
    if isinstance(model, str):
        model = provider.resolve(model, **options.model_settings)
    elif model is not None and (options.model_settings or not isinstance(model, Model)):
        raise ModelSetupError("with_model() takes a Model, or 'vendor:model' and its settings.")
    return Models(provider, model or settings.model)


def _marketplace(options: BuildOptions, settings: Settings, hooks: Hooks) -> Marketplace:
    if options.marketplace is None:
        return SimpleMarketplace(_ranker(options.search or settings.search or "words", hooks))
    if options.search:
        raise RegnexeError("with_search() and with_marketplace() exclude each other: a marketplace has its own search.")
    return options.marketplace


def _ranker(choice: str, hooks: Hooks) -> Callable[[], Ranker]:
    ranker: Callable[..., Any] = choose("ranker", choice, RANKERS, hooks)
    if ranker is semantic_ranker:
        return semantic_ranker(choice.partition(":")[2].strip(), cache_folder() / "vectors")
    return ranker


def choose(kind: str, choice: str, built_in: dict[str, Any], hooks: Hooks) -> Any:
    """The factory for a name or a URL. Only the scheme is ever quoted, since the rest may hold a password."""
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
    """Its config and the models of its sub-agents. This may import it."""
    configs.check(plugin)
    for agent in plugin.capabilities:
        if agent.model and agent.capability_id not in code_of(plugin).models:
            try:
                models.get(agent.model)
            except ModelSetupError as error:
                raise PluginError(f"{label(agent)} has model={agent.model!r}. {error}") from None


def check_mentions(marketplace: Marketplace, loaded: Loaded, configs: Configs, rules: Rules) -> None:
    """A config or an approval rule for something that does not exist is a slip that would otherwise go unseen."""
    plugins = dict.fromkeys([*map(plugin_of, marketplace.capabilities()), *loaded.named, *loaded.discovered])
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


def pinned_of(options: BuildOptions, settings: Settings, marketplace: Marketplace, loaded: Loaded) -> list[str]:
    pinned = list(dict.fromkeys([*options.pinned, *settings.pinned]))
    if len(pinned) >= FIRST_OFFER:
        raise PluginError(f"{len(pinned)} capabilities are pinned. Pin at most {FIRST_OFFER - 1}.")
    later = tuple(f"{plugin.plugin_id}." for plugin in _connecting(loaded))
    for id in pinned:
        if not id.startswith(later):
            marketplace.resolve(id)
    return pinned


def limits_of(options: BuildOptions, settings: Settings) -> Limits:
    limits: dict[str, Any] = {**settings.limits, **options.limits}
    for name in limits.keys() - LimitOptions.__annotations__.keys():
        raise RegnexeError(f"There is no limit {name!r}.{did_you_mean(name, LimitOptions.__annotations__)}")
    return Limits(**limits)


def _middleware(own: Sequence[Middleware], hooks: Hooks, installed: bool) -> Sequence[Middleware]:
    """Installed packages bring middleware only to a host that takes all installed plugins."""
    return [*own, *map(checked, hooks.gather("regnexe_middleware", installed=installed).values())]


def _system_prompt(options: BuildOptions) -> str:
    identity = " ".join(filter(None, [options.name and f"You are {options.name}.", options.description]))
    return "\n\n".join(filter(None, [identity, options.system_prompt]))
