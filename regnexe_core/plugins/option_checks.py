"""Checks what a decorator or a dict says about one capability.

Each function raises `PluginError` with the rest of a sentence whose subject, the capability, the scanner supplies.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from regnexe_core.errors import PluginError, did_you_mean

TOOL_OPTIONS = ("description", "name", "tags", "read_only", "idempotent", "requires_approval", "timeout")
SKILL_OPTIONS = ("id", "name", "description", "system_prompt", "tools", "allowed_tools", "tags", "context", "model")
SUB_AGENT_OPTIONS = tuple(name for name in SKILL_OPTIONS if name != "context")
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


def timeout(options: Mapping[str, Any]) -> float | None:
    value = options.get("timeout")
    if value is not None and not (isinstance(value, int | float) and value > 0):
        raise PluginError(f"has timeout={value!r}. Give a positive number of seconds.")
    return value


def gate(options: Mapping[str, Any]) -> Callable[[dict[str, Any], Any], bool] | None:
    """The predicate behind `requires_approval`, as a function of the arguments and the context."""
    rule = options.get("requires_approval") or False
    if isinstance(rule, bool):
        return None
    if callable(rule) and not inspect.iscoroutinefunction(rule):
        if accepts(rule, 1):
            return lambda arguments, context: rule(arguments)
        if accepts(rule, 2):
            return lambda arguments, context: rule(arguments, context)
    raise PluginError(
        f"has requires_approval={rule!r}. Give a bool, or a plain function of the dict of arguments, "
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
