"""The pluggy hooks. They only register things, at start-up; whatever is awaited is an object that a hook returns."""

import inspect
import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from threading import RLock
from typing import Any, Protocol, TextIO

import pluggy

from regnexe_core.errors import PluginError, did_you_mean
from regnexe_core.journal.store import Store
from regnexe_core.loading import entry_points
from regnexe_core.loading.modules import importing
from regnexe_core.marketplace.protocol import Problem
from regnexe_core.models.model import Model
from regnexe_core.runtime.engine import Engine
from regnexe_core.runtime.middleware import Middleware
from regnexe_core.search.index import Ranker

GROUP = "regnexe.hooks"
logger = logging.getLogger("regnexe")
hookimpl = pluggy.HookimplMarker("regnexe")
_hookspec = pluggy.HookspecMarker("regnexe")

Loader = Callable[[Path], Iterable[Any] | None]
"""Gives the plugins in a folder, as classes, instances or descriptors, or None if the folder is not of its kind."""


class CommandOptions(Protocol):
    """Annotate a command's first parameter with this, and it takes the options that all our commands share."""

    @property
    def model(self) -> str | None:
        """From -m or the settings."""

    @property
    def engine(self) -> str | None:
        """From --engine or the settings."""

    @property
    def json(self) -> bool: ...

    def builder(self) -> Any:
        """A `RegnexeAgentBuilder` with the plugins, the model and any --store. From here on `print` goes to stderr."""

    def store_url(self) -> str:
        """From --store or the settings, or else SQLite in the data folder."""

    def table(self, name: str) -> dict[str, Any]:
        """The `[server]` or `[mcp]` table of regnexe.toml."""

    def stdout(self) -> TextIO:
        """The real standard output."""


class Specifications:
    @_hookspec
    def regnexe_vendors(self) -> Mapping[str, Callable[..., Model]] | None:
        """By vendor name, a function of a model's name and its settings."""

    @_hookspec
    def regnexe_stores(self) -> Mapping[str, Callable[[str], Store]] | None:
        """By URL scheme, a function of the URL."""

    @_hookspec
    def regnexe_engines(self) -> Mapping[str, Callable[[str], Engine]] | None:
        """By URL scheme, a function of the URL."""

    @_hookspec
    def regnexe_rankers(self) -> Mapping[str, Callable[[], Ranker]] | None:
        """By the name that `with_search` takes."""

    @_hookspec
    def regnexe_loaders(self) -> Mapping[str, Loader] | None:
        """Each is offered every folder of `with_directory`, before we read it ourselves."""

    @_hookspec
    def regnexe_middleware(self) -> Mapping[str, Middleware] | None:
        """It goes inside the host's own."""

    @_hookspec
    def regnexe_commands(self) -> Mapping[str, Callable[..., None]] | None:
        """By name, functions that typer makes commands of."""


class Hooks:
    """One for each agent. Installed hook modules are imported only when something is asked of them."""

    def __init__(self, own: Sequence[object] = (), admits: Callable[[str], bool] = lambda name: True) -> None:
        self._own, self._admits = own, admits
        self._manager = pluggy.PluginManager("regnexe")
        self._manager.add_hookspecs(Specifications)
        self._problems: list[Problem] | None = None
        self._lock = RLock()
        for hooks in own:
            self._register(hooks)

    def problems(self) -> list[Problem]:
        """Register the installed hooks, once, and return those that failed."""
        with self._lock:
            if self._problems is None:
                self._problems = []
                for entry in entry_points.entry_points(GROUP):
                    if entry.value.startswith("regnexe_plugins.") or self._admits(entry.name):
                        self._register_installed(entry)
            return self._problems

    def _register_installed(self, entry: Any) -> None:
        try:
            with importing(entry.value):
                self._register(entry.load())
        except PluginError as error:
            self.problems().append(Problem(f"hooks {entry.name!r}", str(error)))
            logger.warning("Left out %s", self.problems()[-1])

    def gather(self, hook: str, *, installed: bool = True) -> dict[str, Any]:
        """All that a hook's implementations register. Of two with one name the host's wins, then the first by name."""
        if installed:
            self.problems()
        gathered: dict[str, Any] = {}
        for implementation in getattr(self._manager.hook, hook).get_hookimpls():
            is_own = any(implementation.plugin is each for each in self._own)
            try:
                if is_own or installed:
                    found = implementation.function() or {}
                    gathered |= {name: value for name, value in found.items() if name not in gathered}
            except (Exception, SystemExit) as error:
                fault = f"the hook {hook} of {implementation.plugin_name}: {type(error).__name__}: {error}"
                if is_own:
                    raise PluginError(fault) from error
                logger.warning("Left out %s", fault)
        return gathered

    def _register(self, hooks: object) -> None:
        manager = self._manager
        if manager.is_registered(hooks):
            return
        for name in dir(hooks):
            if manager.parse_hookimpl_opts(hooks, name) is None:
                continue
            place = f"{getattr(hooks, '__name__', type(hooks).__name__)}.{name}"
            if not hasattr(Specifications, name):
                raise PluginError(f"{place} is no hook of Regnexe's.{did_you_mean(name, vars(Specifications))}")
            if inspect.iscoroutinefunction(getattr(hooks, name)):
                raise PluginError(f"the hook {place} is async. Make it a plain def, which may return async objects.")
        try:
            manager.register(hooks)
        except pluggy.PluginValidationError as error:
            manager.unregister(hooks)
            raise PluginError(str(error)) from error
