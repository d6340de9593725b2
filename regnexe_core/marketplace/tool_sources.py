"""Plugins whose tools are known only once they connect, such as MCP servers."""

import asyncio
import logging
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

from regnexe_core.errors import PluginError
from regnexe_core.marketplace.lifecycle import Activation
from regnexe_core.marketplace.protocol import Marketplace, Problem
from regnexe_core.marketplace.references import missing_references
from regnexe_core.marketplace.registry import SimpleMarketplace
from regnexe_core.plugins.descriptors import PluginDescriptor, all_ids, plugin_of
from regnexe_core.plugins.members import found_tool
from regnexe_core.plugins.scanner import Scan
from regnexe_core.plugins.tools import Tool

logger = logging.getLogger("regnexe")
RuleCheck = Callable[[Iterable[str], Sequence[str]], list[str]]
"""Takes the known ids and the plugins that have yet to connect, and returns a message for each rule with no target."""


class ToolSources:
    """Keeps the marketplace's view of each such plugin equal to what the plugin lists."""

    def __init__(
        self,
        marketplace: Marketplace,
        activation: Activation,
        unmatched_rules: RuleCheck,
        built_with: Sequence[PluginDescriptor],
    ) -> None:
        self._marketplace, self._activation, self._built_with = marketplace, activation, built_with
        self._unmatched_rules = unmatched_rules
        self._listed: dict[PluginDescriptor, Sequence[Tool]] = {}
        self._down: dict[PluginDescriptor, Problem] = {}
        self._checked: set[PluginDescriptor] = set()

    def _plugins(self) -> Sequence[PluginDescriptor]:
        marketplace = self._marketplace
        return marketplace._connecting() if isinstance(marketplace, SimpleMarketplace) else self._built_with

    async def connect(self) -> None:
        """Try them all, and raise `PluginError` for a borrowed id or an approval rule that proves to match nothing."""
        if plugins := self._plugins():
            await asyncio.gather(*map(self._list, plugins))
            if not self._checked.issuperset(self._listed):
                self._check_mentions()
                self._checked.update(self._listed)

    async def refresh(self) -> None:
        """Between steps. One that is down is left for the next run, so that its timeout is paid once."""
        for plugin in self._plugins():
            if plugin not in self._down:
                await self._list(plugin)

    def is_gone(self, plugin: PluginDescriptor) -> bool:
        """It was uninstalled or disabled, so its connection can be closed."""
        return plugin not in self._plugins()

    def why_down(self, capability_id: str) -> str | None:
        return next(
            (str(why) for each, why in self._down.items() if capability_id.startswith(f"{each.plugin_id}.")), None
        )

    async def _list(self, plugin: PluginDescriptor) -> None:
        try:
            with self._activation.using(plugin):
                tools = await (await self._activation.instance(plugin)).list_tools()
            if tools is not self._listed.get(plugin):
                self._relist(self._with_tools(plugin, tools))
                self._listed[plugin] = tools
        except (Exception, SystemExit) as error:
            self._down[plugin] = self._report(plugin, f"it could not connect: {str(error) or type(error).__name__}")
        else:
            if (problem := self._down.pop(plugin, None)) in self._marketplace.problems:
                self._marketplace.problems.remove(problem)

    def _with_tools(self, plugin: PluginDescriptor, tools: Sequence[Tool]) -> PluginDescriptor:
        scan = Scan(plugin.plugin_id, plugin.source)
        for tool in filter(None, map(found_tool, tools)):
            scan.add_tool(tool, f"{plugin.plugin_id}.{tool.name}", scan.public)
        while scan.mistakes:  # They are the server's, which the user cannot mend: the other tools still serve.
            self._report(plugin, scan.mistakes.pop(0))
        listed = scan.finish({"tags": plugin.tags})
        return replace(plugin, capabilities=listed.capabilities, _code=listed._code, _origin=plugin)

    def _relist(self, plugin: PluginDescriptor) -> None:
        if isinstance(self._marketplace, SimpleMarketplace):
            self._marketplace._relist(plugin)
        else:
            self._marketplace.uninstall(plugin.plugin_id)
            self._marketplace.install(plugin)

    def _report(self, plugin: PluginDescriptor, reason: str) -> Problem:
        problem = Problem(f"plugin {plugin.plugin_id!r}", reason)
        if problem not in self._marketplace.problems:
            logger.warning("Not loaded: %s", problem)
            self._marketplace.problems.append(problem)
        return problem

    def _check_mentions(self) -> None:
        marketplace = self._marketplace
        shown = marketplace._all() if isinstance(marketplace, SimpleMarketplace) else marketplace.capabilities()
        catalogue = {each.capability_id: each for each in shown}
        plugins = dict.fromkeys(map(plugin_of, shown))
        waiting = [each.plugin_id for each in (*self._built_with, *self._plugins()) if each not in self._listed]
        mistakes = [mistake for plugin in plugins for mistake in missing_references(plugin, catalogue, waiting)]
        if mistakes := mistakes + self._unmatched_rules((id for each in plugins for id in all_ids(each)), waiting):
            raise PluginError("\n".join(mistakes))
