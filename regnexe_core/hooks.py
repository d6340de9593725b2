"""The pluggy hooks. They only register things, at start-up; whatever is awaited is an object that a hook returns."""

import inspect
import logging
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any

import pluggy

from regnexe_core.errors import PluginError
from regnexe_core.journal.store import Store
from regnexe_core.loading.entry_points import entry_points
from regnexe_core.loading.modules import importing
from regnexe_core.models.model import Model

GROUP = "regnexe.hooks"
logger = logging.getLogger("regnexe")
hookimpl = pluggy.HookimplMarker("regnexe")
_hookspec = pluggy.HookspecMarker("regnexe")


class Specifications:
    @_hookspec
    def regnexe_vendors(self) -> Mapping[str, Callable[..., Model]] | None:
        """By vendor name, a function of a model's name and its settings."""

    @_hookspec
    def regnexe_stores(self) -> Mapping[str, Callable[[str], Store]] | None:
        """By URL scheme, a function of the URL."""


class Hooks:
    """One for each agent. Installed hook modules are imported only when something is asked that we do not have."""

    def __init__(self, own: Sequence[object] = ()) -> None:
        self._own = own

    @cached_property
    def _manager(self) -> pluggy.PluginManager:
        manager = pluggy.PluginManager("regnexe")
        manager.add_hookspecs(Specifications)
        for entry in reversed(entry_points(GROUP)):
            try:
                with importing(f"the hooks {entry.name!r} ({entry.value})"):
                    _register(manager, entry.load())
            except PluginError as error:
                logger.warning("Left out: %s", error)
        for hooks in self._own:
            _register(manager, hooks)
        return manager

    def gather(self, hook: str) -> dict[str, Any]:
        """All that implementations of a hook register. Of two with one name, the first by entry point wins."""
        gathered: dict[str, Any] = {}
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            try:
                gathered.update(implementation.function() or {})
            except (Exception, SystemExit) as error:
                logger.warning("Left out: the hook %s of %s failed: %r", hook, implementation.plugin_name, error)
        return gathered


def _register(manager: pluggy.PluginManager, hooks: object) -> None:
    if manager.is_registered(hooks):
        return
    name = manager.get_canonical_name(hooks)
    for attribute in dir(hooks):
        if manager.parse_hookimpl_opts(hooks, attribute) is not None:
            if not hasattr(Specifications, attribute):
                raise PluginError(f"{name}.{attribute} is no hook of Regnexe's. See docs/extending.md for their names.")
            if inspect.iscoroutinefunction(getattr(hooks, attribute)):
                raise PluginError(
                    f"the hook {name}.{attribute} is async. Make it a plain def that returns async objects."
                )
    try:
        manager.register(hooks)
    except pluggy.PluginValidationError as error:
        manager.unregister(hooks)
        raise PluginError(str(error)) from error
