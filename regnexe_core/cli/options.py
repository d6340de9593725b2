"""The options that every command takes, and the agent that they describe."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from regnexe_core import RegnexeAgentBuilder
from regnexe_core.agent.settings import load_settings
from regnexe_core.cli import output
from regnexe_core.cli.sources import add_sources
from regnexe_core.marketplace.protocol import Problem

Command = Callable[..., None]
"""Typer reads its parameters and its docstring."""


@dataclass(frozen=True, kw_only=True)
class Options:
    plugins: Annotated[
        list[str] | None,
        typer.Option("--plugin", "-p", metavar="SOURCE", help="A .py file, folder, module or entry point. Repeatable."),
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

    def builder(self, problems: list[Problem] | None = None) -> RegnexeAgentBuilder:
        """A builder with the installed plugins and all that these options and the settings name.

        A source that cannot be imported raises, or joins `problems` if that is given.
        """
        output.reserve_stdout()
        builder = RegnexeAgentBuilder().with_entry_points()
        settings = load_settings()
        if sources := [*settings.load, *(self.plugins or ())]:
            add_sources(builder, sources, problems)
        if self.model is not None:
            builder.with_model(self.model)
        if store := self.store or settings.store:
            builder.with_store(store)
        return builder


def with_shared_options(command: Command) -> Command:
    """A command whose first parameter takes the `Options`, as typer should see it: with a parameter for each field."""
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
