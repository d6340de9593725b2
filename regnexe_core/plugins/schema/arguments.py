"""From a model's arguments to a Python call."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from pydantic import ValidationError

from regnexe_core.errors import ToolError
from regnexe_core.plugins.context import ToolContext
from regnexe_core.plugins.schema.json_schema import Json, admits_string, fault_at, schema_checker

MAX_FAULTS_SHOWN = 10


@dataclass(frozen=True)
class Parameters:
    """The parameters of one tool."""

    schema: Json
    convert: Callable[[Json], Any]
    """JSON arguments to Python values by name, or to the parameter object."""
    object_name: str | None = None
    """The name of the parameter object, if the tool takes one."""
    injected: tuple[str, ...] = ()
    positional: tuple[str, ...] = ()

    def clean(self, arguments: Json) -> Json:
        """Drop what only the agent may fill, and decode values that the model wrapped in a string."""
        properties = self.schema.get("properties", {})
        return {
            name: _decoded(value)
            if isinstance(value, str) and not admits_string(properties.get(name), self.schema)
            else value
            for name, value in arguments.items()
            if name in properties or name not in self.injected
        }

    def validate(self, arguments: Json) -> Any:
        """Raises `ToolError`, in words that a model can act on."""
        try:
            return self.convert(arguments)
        except ValidationError as error:
            raise self._invalid(validation_faults(error)) from None
        except _SchemaFaults as error:
            raise self._invalid(list(error.args)) from None

    def _invalid(self, faults: list[str]) -> ToolError:
        names = ", ".join(self.schema.get("properties", ())) or "none"
        return ToolError(f"Invalid arguments: {'; '.join(faults[:MAX_FAULTS_SHOWN])}. The parameters are: {names}.")

    def spread(self, values: Any, context: ToolContext) -> tuple[list[Any], Json]:
        """The positional and keyword arguments of the call."""
        keywords = {self.object_name: values} if self.object_name else dict(values)
        keywords.update(dict.fromkeys(self.injected, context))
        return [keywords.pop(name) for name in self.positional], keywords


class _SchemaFaults(Exception):
    pass


def schema_converter(schema: Json) -> Callable[[Json], Json]:
    """Checks arguments against a JSON Schema, and passes them on as they are."""
    check = schema_checker(schema)

    def convert(arguments: Json) -> Json:
        if faults := check(arguments):
            raise _SchemaFaults(*faults)
        # A copy, so that a handler that changes its arguments does not change the history.
        copy: Json = json.loads(json.dumps(arguments))
        return copy

    return convert


def validation_faults(error: ValidationError) -> list[str]:
    """One line for each fault, without the value, which may be a secret."""
    return [fault_at(each["loc"], each["msg"]) for each in error.errors(include_url=False, include_input=False)]


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
