"""Finds everything that is wrong with an agent's plugins and settings. `build()` stops at the first fault."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass

from regnexe_core.agent.assemble import (
    RANKERS,
    STORES,
    check_mentions,
    check_set_up,
    choose,
    dependencies_of,
    engine_of,
    history_of,
    learned_examples,
    limits_of,
    models_of,
    pinned_of,
    roles_of,
    rules_of,
    strategy_of,
)
from regnexe_core.agent.builder import RegnexeAgentBuilder
from regnexe_core.agent.channels import channels, discovery_of
from regnexe_core.agent.plugin_config import Configs
from regnexe_core.agent.settings import FILE, load_settings
from regnexe_core.errors import RegnexeError, did_you_mean
from regnexe_core.hooks import Hooks
from regnexe_core.loading.loaded import Loaded
from regnexe_core.marketplace.install_order import admit
from regnexe_core.marketplace.protocol import Marketplace, Problem
from regnexe_core.marketplace.registry import SimpleMarketplace
from regnexe_core.models.clouds import MissingAddress
from regnexe_core.runtime.context import RoleSource
from regnexe_core.runtime.dependencies import missing_factories
from regnexe_core.runtime.rules import Rules


@dataclass(frozen=True)
class Diagnosis:
    """What `diagnose` found, and a marketplace of the plugins that did load."""

    problems: list[Problem]
    warnings: list[Problem]
    marketplace: Marketplace


def diagnose(builder: RegnexeAgentBuilder) -> Diagnosis:
    """Check all that a builder names, without building. This imports every plugin, and constructs none."""
    options, settings, loaded, marketplace = builder._options, load_settings(), Loaded(), SimpleMarketplace()
    discovery = discovery_of(options, settings, cached=False)
    hooks = Hooks(options.hooks, discovery.admits)
    configs, models = Configs(options.configs, settings.plugins), models_of(options, settings, hooks)

    @contextmanager
    def noting(source: str) -> Iterator[None]:
        try:
            yield
        except RegnexeError as error:
            loaded.problems.append(Problem(source, str(error)))

    for source, load in channels(options, settings, discovery, hooks):
        with noting(source):
            loaded.add(load())
    plugins = [*loaded.named, *loaded.discovered]
    loaded.problems += admit(marketplace, [], plugins)
    for plugin in plugins:
        with noting(f"plugin {plugin.plugin_id!r}"):
            check_set_up(plugin, configs, models)
    with noting("settings"):
        check_mentions(marketplace, loaded, configs, rules_of(options, settings))
    for name in settings.models:
        with noting("settings"), suppress(MissingAddress):  # Only those who use a model need its cloud's variables.
            models.get(name)
    with noting("settings"):
        limits_of(options, settings)
    with noting("settings"):
        history_of(options, settings)
    with noting("settings"):
        strategy_of(options, settings, models)
    with noting("settings"):
        engine_of(options, settings, hooks)
    with noting("pinned"):
        pinned_of(options, settings, marketplace, loaded)
    with noting("settings"):
        choose("ranker", options.search or settings.search or "words", RANKERS, hooks)
        learned_examples(options, settings)
    with noting("settings"):
        if isinstance(store := options.store or settings.store, str):
            choose("store", store, STORES, hooks)
    with noting("settings"):
        if settings.model:
            models.get(None)

    for plugin in plugins:
        if plugin.connects:
            message = "its tools are not checked, since that would start it. `regnexe list` connects to it."
            loaded.warnings.append(Problem(f"plugin {plugin.plugin_id!r}", message))
    # Factories are the application's code, which a plugin's author does not have.
    with noting("dependencies"):
        missing = missing_factories(plugins, dependencies_of(options, settings))
        loaded.warnings += [Problem("dependencies", each) for each in missing]
    with noting("roles"):
        unheld = _roles_that_nobody_has(rules_of(options, settings), roles_of(options, settings))
        loaded.warnings += [Problem("roles", each) for each in unheld]
    takers = [plugin.plugin_id for plugin in plugins if plugin.configurable]
    for id in sorted(settings.plugins.keys() - set(takers)):
        loaded.warnings.append(
            Problem(FILE, f"no loaded plugin takes the config [plugins.{id}].{did_you_mean(id, takers)}")
        )
    return Diagnosis([*loaded.problems, *hooks.problems()], loaded.warnings, marketplace)


def _roles_that_nobody_has(rules: Rules, roles: RoleSource) -> list[str]:
    """Return a message for each role in a rule that is probably misspelt. Only a table of roles can be checked."""
    if not isinstance(roles, Mapping) or not roles:
        return []
    held = sorted({role for own in roles.values() for role in own})
    return [
        f"nobody has the role {role!r}, which the {kind} rule {pattern!r} names.{did_you_mean(role, held)}"
        for kind, table in (("access", rules.access), ("approvers", rules.approvers))
        for pattern, named in table.given.items()
        for role in named
        if role not in held
    ]
