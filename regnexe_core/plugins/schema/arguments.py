"""Turns the JSON arguments that a model sent into the arguments of a Python call."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from types import MappingProxyType
from typing import Any

from pydantic import ValidationError

from regnexe_core.errors import ToolError
from regnexe_core.plugins.files import FILE_FORMAT, File, file_named
from regnexe_core.plugins.schema.json_schema import Json, admits, fault_at, map_values, schema_checker
from regnexe_core.plugins.tools import ToolContext

MAX_FAULTS_SHOWN = 10
NOTHING: Mapping[str, Any] = MappingProxyType({})
Converter = Callable[[Json, Mapping[str, File]], Any]
"""Takes JSON arguments and the files they may name. Returns Python values by name, or the parameter object."""


@dataclass(frozen=True)
class Parameters:
    """The parameters of one tool."""

    schema: Json
    convert: Converter
    object_name: str | None = None
    """The name of the parameter object, if the tool takes one."""
    contexts: tuple[str, ...] = ()
    """The parameters that receive the `ToolContext`."""
    positional: tuple[str, ...] = ()
    dependencies: Mapping[str, Any] = field(default_factory=dict)
    """The type of each `Injected` parameter, by the parameter's name."""
    fixed: tuple[str, ...] = ()
    """The keywords that `functools.partial` has bound."""
    written_schema: Json | None = None
    """The schema with its `$defs`, if `schema` has them inlined."""

    def clean(self, arguments: Json) -> Json:
        """Return the arguments without the habits of models that would make a valid call fail.

        A value that was wrapped in a string is decoded, and `null` is dropped where it stands for "use the default".
        Values for parameters that only the agent may fill are dropped too.
        """
        properties = self.schema.get("properties", {})
        hidden = (*self.contexts, *self.dependencies, *self.fixed)
        decoded = {
            name: _decoded(value) if name in self._never_text and isinstance(value, str) else value
            for name, value in arguments.items()
            if name in properties or name not in hidden
        }
        if all(isinstance(value, str | int | float) for value in decoded.values()):
            return decoded
        cleaned: Json = map_values(decoded, self.schema, self._without_needless_nulls)
        return cleaned

    @cached_property
    def _never_text(self) -> set[str]:
        properties = self.schema.get("properties", {})
        return {name for name, schema in properties.items() if not admits("string", schema, self.schema)}

    def _without_needless_nulls(self, value: Any, schemas: list[Json]) -> Any:
        if not isinstance(value, dict) or None not in value.values():
            return value

        def means_default(name: str) -> bool:
            declaring = [each for each in schemas if name in each.get("properties", ())]
            return bool(declaring) and not any(
                name in each.get("required", ()) or admits("null", each["properties"][name], self.schema)
                for each in declaring
            )

        return {name: item for name, item in value.items() if item is not None or not means_default(name)}

    @cached_property
    def _takes_files(self) -> bool:
        return FILE_FORMAT in json.dumps(self.schema)

    def file_names(self, arguments: Json) -> list[str]:
        """Return the names that cleaned arguments give for `File` parameters, so that only those files are loaded."""
        names: list[str] = []
        if self._takes_files:
            _map_file_names(arguments, self.schema, names.append)
        return list(dict.fromkeys(names))

    def validate(self, arguments: Json, files: Mapping[str, File] = NOTHING) -> Any:
        """Return the Python values of cleaned arguments. Raises `ToolError`, in words that a model can act on."""
        try:
            return self.convert(arguments, files)
        except ValidationError as error:
            raise self._invalid(validation_faults(error)) from None
        except _SchemaFaults as error:
            raise self._invalid(list(error.args)) from None

    def _invalid(self, faults: list[str]) -> ToolError:
        names = ", ".join(self.schema.get("properties", ())) or "none"
        return ToolError(f"Invalid arguments: {'; '.join(faults[:MAX_FAULTS_SHOWN])}. The parameters are: {names}.")

    def spread(
        self, values: Any, context: ToolContext, dependencies: Mapping[str, Any] = NOTHING
    ) -> tuple[list[Any], Json]:
        """Return the positional and keyword arguments of the call. `dependencies` holds objects by parameter name."""
        keywords = {self.object_name: values} if self.object_name else dict(values)
        keywords.update(dict.fromkeys(self.contexts, context))
        keywords.update(dependencies)
        return [keywords.pop(name) for name in self.positional], keywords


class _SchemaFaults(Exception):
    """Arguments do not fit a JSON Schema. Each of `args` describes one fault."""


def schema_converter(schema: Json) -> Converter:
    """Return a converter that checks arguments against a JSON Schema, and changes only file names, into files."""
    check = schema_checker(schema)
    takes_files = FILE_FORMAT in json.dumps(schema)

    def convert(arguments: Json, files: Mapping[str, File]) -> Any:
        if faults := check(arguments):
            raise _SchemaFaults(*faults)
        # The handler gets a copy, so that changing its arguments does not change the session's history.
        copy = json.loads(json.dumps(arguments))
        try:
            return _map_file_names(copy, schema, lambda name: file_named(name, files)) if takes_files else copy
        except ValueError as error:
            raise _SchemaFaults(str(error)) from None

    return convert


def validation_faults(error: ValidationError) -> list[str]:
    """Return one line for each fault. The lines leave out the value, which may be a secret."""
    return [fault_at(each["loc"], each["msg"]) for each in error.errors(include_url=False, include_input=False)]


def _map_file_names(arguments: Json, schema: Json, change: Callable[[str], Any]) -> Any:
    def visit(value: Any, schemas: list[Json]) -> Any:
        is_name = isinstance(value, str) and any(each.get("format") == FILE_FORMAT for each in schemas)
        return change(value) if is_name else value

    return map_values(arguments, schema, visit)


def _decoded(text: str) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError):
        return text
