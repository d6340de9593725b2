"""The decorators. They only attach a mark: the scanner reads the marks, and reports what is wrong with them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Never, TypeVar, overload

from pydantic import BaseModel

from regnexe_core.errors import PluginError
from regnexe_core.plugins.source_locations import caller_place, enclosing_names
from regnexe_core.plugins.tools import Gate, Tool

Class = TypeVar("Class", bound=type)
Function = TypeVar("Function", bound="Callable[..., Any] | classmethod[Any, ..., Any]")
Kind = Literal["plugin", "tool", "skill", "sub-agent"]
MARK = "__regnexe__"


@dataclass(frozen=True)
class Mark:
    kind: Kind
    options: dict[str, Any]
    place: str
    names: dict[str, Any] = field(default_factory=dict)
    """Local names that a tool's postponed annotations need."""


def mark_of(thing: Any) -> Mark | None:
    mark = getattr(getattr(thing, "__func__", thing), MARK, None)
    return mark if isinstance(mark, Mark) else None


def _marker(kind: Kind, **options: Any) -> Callable[[Any], Any]:
    place = caller_place()
    if isinstance(options.get("id"), type):
        raise PluginError(
            f"the {kind} {options['id'].__qualname__} ({place}) has no id. Give its decorator one: id=..."
        )

    def attach(thing: Any) -> Any:
        target = getattr(thing, "__func__", thing)
        if not callable(target) or isinstance(target, type) == (kind == "tool"):
            shape = "a function or a method" if kind == "tool" else "a class"
            raise PluginError(f"a {kind} is {shape}, but its decorator ({place}) is on {thing!r}.")
        setattr(target, MARK, Mark(kind, options, place, enclosing_names(target) if kind == "tool" else {}))
        return thing

    return attach


def plugin(
    id: str,
    *,
    name: str | None = None,
    description: str | None = None,
    version: str = "",
    tags: Sequence[str] = (),
    instructions: str = "",
    config: type[BaseModel] | None = None,
    requires: Sequence[str] = (),
) -> Callable[[Class], Class]:
    """Make a class a plugin: a bundle of tools, skills and sub-agents whose ids start with `id`.

    `instructions` enters the system prompt while any of its capabilities is offered. `config` is a pydantic model,
    which the constructor receives, validated.
    """
    return _marker("plugin", **locals())


@overload
def agent_tool(description: Function, /) -> Function: ...
@overload
def agent_tool(
    description: str | None = None,
    *,
    name: str | None = None,
    tags: Sequence[str] = (),
    read_only: bool = False,
    idempotent: bool = False,
    requires_approval: Gate = False,
    timeout: float | None = None,
    aliases: Sequence[str] = (),
    examples: Sequence[str] = (),
) -> Callable[[Function], Function]: ...
def agent_tool(description: Any = None, **options: Any) -> Any:
    """Make a method a tool: public in a plugin, private in a sub-agent. The description defaults to the docstring.

    A `read_only` or `idempotent` tool may run again after a crash or a timeout. Any other waits for a person's word.
    """
    if description is None or isinstance(description, str):
        return _marker("tool", description=description, **options)
    return _marker("tool", **options)(description)


tool = agent_tool
"""`agent_tool`, under the name that reads well on a plain function."""


def agent_skill(
    id: str,
    *,
    description: str | None = None,
    system_prompt: str = "",
    allowed_tools: Sequence[str] = (),
    tags: Sequence[str] = (),
    context: Literal["fork", "inline"] = "fork",
    aliases: Sequence[str] = (),
    examples: Sequence[str] = (),
    **mistaken: Never,
) -> Callable[[Class], Class]:
    """Make a class a skill: a prompt that runs on its caller's model, with the public tools that it borrows."""
    options = {"description": description, "system_prompt": system_prompt, "allowed_tools": allowed_tools, "tags": tags}
    return _marker("skill", id=id, context=context, aliases=aliases, examples=examples, **options, **mistaken)


def agent_subagent(
    id: str,
    *,
    description: str | None = None,
    system_prompt: str = "",
    model: Any = None,
    tools: Sequence[Tool | Callable[..., Any]] = (),
    allowed_tools: Sequence[str] = (),
    tags: Sequence[str] = (),
    output_type: Any = None,
    aliases: Sequence[str] = (),
    examples: Sequence[str] = (),
) -> Callable[[Class], Class]:
    """Make a class a sub-agent. Its tool methods and `tools` are private to it; it may also borrow public ones.

    `model` is a model or "vendor:model". `None` and "inherit" mean the caller's.
    """
    return _marker("sub-agent", **locals())
