"""Checks what a decorator or a dict says about one capability.

Each function raises `PluginError` with the rest of a sentence whose subject, the capability, the scanner supplies.
"""

import inspect
import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from pydantic import PydanticUndefinedAnnotation, PydanticUserError, TypeAdapter

from regnexe_core.errors import PluginError, did_you_mean
from regnexe_core.plugins.requirements import Requirement
from regnexe_core.plugins.schema.json_schema import Json, schema_checker, schema_of

_COMMON_OPTIONS = ("description", "name", "tags", "aliases", "examples")
_AGENT_OPTIONS = ("id", *_COMMON_OPTIONS, "system_prompt", "tools", "allowed_tools", "model")
TOOL_OPTIONS = (*_COMMON_OPTIONS, "read_only", "idempotent", "requires_approval", "timeout")
SKILL_OPTIONS = (*_AGENT_OPTIONS, "context", "folder")
SUB_AGENT_OPTIONS = (*_AGENT_OPTIONS, "output_type")
OWN_TOOLS_ELSEWHERE = (
    "A skill only borrows public tools by id. To own tools, make it a sub-agent (@agent_subagent); "
    "to group tools with a guide, make it a plugin with `instructions`."
)


def check_names(options: Mapping[str, Any], known: tuple[str, ...]) -> None:
    for name in options.keys() - set(known):
        hint = did_you_mean(str(name), known) or f" The options are: {', '.join(known)}."
        raise PluginError(f"has an unknown option {name!r}.{hint}")


def checked_id(value: Any) -> str:
    if not isinstance(value, str) or not value.isprintable() or not value.strip(" .") or value != value.strip():
        raise PluginError(f"has {value!r} as its id. Give it a name such as 'get_weather'.")
    return value


def text(options: Mapping[str, Any], name: str) -> str:
    value = options.get(name) or ""
    if not isinstance(value, str):
        raise PluginError(f"has {name}={value!r}. Give a string.")
    return value


def items(options: Mapping[str, Any], name: str) -> list[Any]:
    value = options.get(name) or ()
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise PluginError(f"has {name}={value!r}. Give a list: {name}=[{value!r}].")
    return list(value)


def tags(options: Mapping[str, Any]) -> tuple[str, ...]:
    return tuple(map(str, items(options, "tags")))


def strings(options: Mapping[str, Any], name: str) -> tuple[str, ...]:
    """Return an option that is a list of strings, without its repeats."""
    values = items(options, name)
    for value in values:
        if not isinstance(value, str) or not value.strip():
            raise PluginError(f"has {value!r} among its {name}. Give strings that are not empty.")
    return tuple(dict.fromkeys(value.strip() for value in values))


def aliases(options: Mapping[str, Any], prefix: str) -> tuple[str, ...]:
    """Return the former ids of a capability in full. `prefix` is what its id has before its name."""
    return tuple(dict.fromkeys(prefix + name.removeprefix(prefix) for name in strings(options, "aliases")))


def requires(options: Mapping[str, Any]) -> tuple[str, ...]:
    """Return the requirements of a plugin as they were written."""
    entries = strings(options, "requires")
    for entry in entries:
        Requirement.parse(entry)
    return entries


def output_schema(options: Mapping[str, Any]) -> Json | None:
    """Return the JSON Schema of a sub-agent's `output_type`, which is a type or already a schema."""
    output_type = options.get("output_type")
    if output_type is None or output_type is str:
        return None
    if isinstance(output_type, str):
        raise PluginError(f"has output_type={output_type!r}. Give a type or a JSON Schema, not its name.")
    try:
        if not isinstance(output_type, Mapping):
            return schema_of(TypeAdapter(output_type))
        schema: Json = json.loads(json.dumps(dict(output_type)))
        schema_checker(schema)
    except (PydanticUserError, PydanticUndefinedAnnotation, TypeError, ValueError) as error:
        raise PluginError(
            f"has an output_type that gives no JSON Schema: {str(error).splitlines()[0]} "
            "Give a pydantic model, a dataclass, a plain type or a valid schema."
        ) from error
    return schema


def timeout(options: Mapping[str, Any]) -> float | None:
    value = options.get("timeout")
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise PluginError(f"has timeout={value!r}. Give a positive number of seconds.")
    return value


def gate(options: Mapping[str, Any]) -> Callable[[dict[str, Any], Any], Any] | None:
    """The predicate behind `requires_approval`, as a function of the arguments and the context."""
    rule = options.get("requires_approval") or False
    if isinstance(rule, bool):
        return None
    if callable(rule):
        if accepts(rule, 1):
            return lambda arguments, context: rule(arguments)
        if accepts(rule, 2):
            return lambda arguments, context: rule(arguments, context)
    raise PluginError(
        f"has requires_approval={rule!r}. Give a bool, or a function of the dict of arguments, "
        'such as lambda arguments: arguments["amount"] > 100.'
    )


def accepts(function: Callable[..., Any], count: int) -> bool:
    """Whether it can be called with so many positional arguments."""
    try:
        inspect.signature(function).bind(*[None] * count)
    except TypeError:
        return False
    except ValueError:  # Built-in, with no signature to read.
        pass
    return True


def skill_context(options: Mapping[str, Any]) -> Any:
    if options.get("model") not in (None, "inherit"):
        raise PluginError(
            "has a model, but a skill always runs on its caller's. "
            "Remove it, or make this a sub-agent (@agent_subagent)."
        )
    context = options.get("context", "fork")
    if context not in ("fork", "inline"):
        raise PluginError(f"has context={context!r}. Give 'fork' (a child run) or 'inline'.")
    return context


def model_name(options: Mapping[str, Any]) -> str | None:
    model = options.get("model")
    if model in (None, "inherit"):
        return None
    if isinstance(model, str) and all(model.partition(":")):
        return model
    if hasattr(model, "complete"):
        return str(model.name)
    raise PluginError(f"has model={model!r}. Give 'vendor:model', a model from ModelProvider, or 'inherit'.")
