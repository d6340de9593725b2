"""The options that every command takes, and the agent that they describe."""

import inspect
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from regnexe_core import RegnexeAgentBuilder
from regnexe_core.cli import output
from regnexe_core.errors import PluginError, did_you_mean
from regnexe_core.loading.entry_points import installed_names
from regnexe_core.loading.modules import load_module

Command = Callable[..., None]
"""A function whose first parameter receives the `Options`. Typer reads its other parameters and its docstring."""


@dataclass(frozen=True, kw_only=True)
class Options:
    plugins: Annotated[
        list[str] | None,
        typer.Option("--plugin", "-p", metavar="SOURCE", help="A .py file, a module or an entry point. Repeatable."),
    ] = None
    model: Annotated[
        str | None,
        typer.Option("--model", "-m", metavar="VENDOR:NAME", help="The model. Default: REGNEXE_MODEL."),
    ] = None
    store: Annotated[
        str | None,
        typer.Option("--store", metavar="URL", envvar="REGNEXE_STORE", help="Where sessions are kept."),
    ] = None
    session: Annotated[
        str | None,
        typer.Option("--session", metavar="ID", envvar="REGNEXE_SESSION", help="The session. Default: a new one."),
    ] = None
    json: Annotated[bool, typer.Option("--json", help="Print the result as JSON.")] = False

    def builder(self) -> RegnexeAgentBuilder:
        """A builder with the installed plugins and all that these options name."""
        output.reserve_stdout()
        builder = RegnexeAgentBuilder().with_entry_points()
        if self.plugins:
            _add_plugins(builder, self.plugins)
        if self.model is not None:
            builder.with_model(self.model)
        if self.store is not None:
            builder.with_store(self.store)
        return builder


def with_shared_options(command: Command) -> Command:
    """`command` as typer should see it: its own parameters, then one for each field of `Options`."""
    shared = inspect.signature(Options).parameters
    _, *own = inspect.signature(command).parameters.values()
    parameters = [*own, *shared.values()]

    def invoke(**values: Any) -> None:
        options = Options(**{name: values.pop(name) for name in shared})
        command(options, **values)

    invoke.__doc__ = command.__doc__
    invoke.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return invoke


def _add_plugins(builder: RegnexeAgentBuilder, sources: Sequence[str]) -> None:
    # Last on the path: a module in the working folder is found, and hides none that is installed.
    sys.path.append(os.getcwd())
    installed = installed_names()
    # A file that is named twice, however its path is spelled, loads once.
    for source in {os.path.realpath(source): source for source in sources}.values():
        if source in installed:
            builder.with_entry_points(source)
            continue
        try:
            builder.with_plugin(*load_module(source))
        except PluginError as error:
            if not source.lower().endswith(".py") and (suggestion := did_you_mean(source, installed)):
                raise PluginError(f"{error}{suggestion}") from error
            raise
