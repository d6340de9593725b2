"""Makes an agent of what the builder was told."""

import logging
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, TypedDict

from regnexe_core.agent.agent import RegnexeAgent
from regnexe_core.agent.config import Configs
from regnexe_core.agent.provider import ModelProvider, Models
from regnexe_core.agent.threads import ToolThreads
from regnexe_core.errors import ModelSetupError, PluginError, RegnexeError, SessionError, did_you_mean
from regnexe_core.hooks import Hooks
from regnexe_core.journal.memory import MemoryStore
from regnexe_core.journal.store import Store
from regnexe_core.loading.entry_points import load_entry_points
from regnexe_core.loading.loaded import Loaded
from regnexe_core.marketplace.activation import Activation
from regnexe_core.marketplace.admission import admit
from regnexe_core.marketplace.protocol import Marketplace
from regnexe_core.marketplace.references import label
from regnexe_core.marketplace.registry import SimpleMarketplace
from regnexe_core.models.model import Model
from regnexe_core.plugins.descriptors import PluginDescriptor, all_ids, code_of, plugin_of
from regnexe_core.runtime.approvals import Rules
from regnexe_core.runtime.events import Listener
from regnexe_core.runtime.host import Host
from regnexe_core.runtime.limits import Limits
from regnexe_core.runtime.middleware import Middleware

logger = logging.getLogger("regnexe")


class LimitOptions(TypedDict, total=False):
    max_steps: int | None
    max_total_tokens: int | None
    max_depth: int | None
    timeout: float | None


@dataclass
class Wishes:
    model: Model | str | None = None
    model_settings: dict[str, Any] = field(default_factory=dict)
    name: str = ""
    description: str = ""
    system_prompt: str = ""
    plugins: list[Callable[[], PluginDescriptor]] = field(default_factory=list)
    entry_points: list[str] = field(default_factory=list)
    all_entry_points: bool = False
    marketplace: Marketplace | None = None
    configs: dict[str, dict[str, Any]] = field(default_factory=dict)
    store: Store | str | None = None
    rules: dict[str, bool] = field(default_factory=dict)
    limits: LimitOptions = field(default_factory=LimitOptions)
    listeners: list[Listener] = field(default_factory=list)
    middleware: list[Middleware] = field(default_factory=list)


def assemble(wishes: Wishes) -> RegnexeAgent:
    hooks = Hooks()
    models = _models(wishes, ModelProvider(_hooks=hooks))
    configs, rules = Configs(wishes.configs), Rules(wishes.rules)
    marketplace = SimpleMarketplace() if wishes.marketplace is None else wishes.marketplace

    loaded = _load(wishes)
    for plugin in loaded.named:
        _check_named(plugin, configs, models)
    loaded.problems += admit(marketplace, loaded.named, loaded.discovered)
    for problem in loaded.problems:
        logger.warning("Left out %s", problem)
        marketplace.problems.append(problem)
    plugins = dict.fromkeys(map(plugin_of, marketplace.capabilities()))
    known = [plugin.plugin_id for plugin in (*plugins, *loaded.named, *loaded.discovered)]
    for id in wishes.configs.keys() - set(known):
        raise PluginError(f"There is config for {id!r}, but no such plugin.{did_you_mean(id, known)}")
    rules.check(id for plugin in plugins for id in all_ids(plugin))

    store = _store(wishes.store or "memory", hooks)
    threads = ToolThreads()
    host = Host(
        marketplace=marketplace,
        activation=Activation(configs.fill, threads),
        store=store,
        model=models.get,
        system_prompt=_system_prompt(wishes),
        limits=_limits(wishes.limits),
        rules=rules,
        listeners=tuple(wishes.listeners),
        middleware=tuple(wishes.middleware),
        threads=threads,
    )
    closers = [models.aclose, threads.aclose]
    return RegnexeAgent(host, closers if store is wishes.store else [*closers, store.aclose])


def _models(wishes: Wishes, provider: ModelProvider) -> Models:
    model = wishes.model
    if isinstance(model, str):
        model = provider.resolve(model, **wishes.model_settings)
    elif model is not None and (wishes.model_settings or not isinstance(model, Model)):
        raise ModelSetupError("with_model() takes a Model, or 'vendor:model' and its settings.")
    return Models(provider, model or os.environ.get("REGNEXE_MODEL"))


def _load(wishes: Wishes) -> Loaded:
    loaded, mistakes = Loaded(), []
    for scan in wishes.plugins:
        try:
            loaded.named.append(scan())
        except PluginError as error:
            mistakes.append(str(error))
    if mistakes:
        raise PluginError("\n".join(mistakes))
    if wishes.entry_points or wishes.all_entry_points:
        loaded.add(load_entry_points(wishes.entry_points, everything=wishes.all_entry_points))
    return loaded


def _check_named(plugin: PluginDescriptor, configs: Configs, models: Models) -> None:
    code = code_of(plugin)
    if code.config and isinstance(code.subject, type):
        configs.fill(plugin, code.config)
    for agent in plugin.capabilities:
        if agent.model and agent.capability_id not in code.models:
            try:
                models.get(agent.model)
            except ModelSetupError as error:
                raise PluginError(f"{label(agent)} has model={agent.model!r}. {error}") from None


def _store(choice: Store | str, hooks: Hooks) -> Store:
    if not isinstance(choice, str):
        return choice
    if choice == "memory":
        return MemoryStore()
    scheme = choice.partition("://")[0]
    if factory := hooks.gather("regnexe_stores").get(scheme):
        store: Store = factory(choice)
        return store
    raise SessionError(f"There is no store of the kind {scheme!r}. Use 'memory'.")


def _limits(options: LimitOptions) -> Limits:
    for name in options.keys() - LimitOptions.__annotations__.keys():
        raise RegnexeError(f"There is no limit {name!r}.{did_you_mean(name, LimitOptions.__annotations__)}")
    return Limits(**options)


def _system_prompt(wishes: Wishes) -> str:
    identity = " ".join(filter(None, [wishes.name and f"You are {wishes.name}.", wishes.description]))
    return "\n\n".join(filter(None, [identity, wishes.system_prompt]))
