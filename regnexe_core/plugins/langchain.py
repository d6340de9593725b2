"""Adapts LangChain tools. They are recognised by their attributes, so LangChain is never imported."""

import asyncio
from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel, TypeAdapter, ValidationError

from regnexe_core.errors import PluginError, ToolError
from regnexe_core.plugins.schema.arguments import validation_faults
from regnexe_core.plugins.schema.json_schema import Json, schema_of
from regnexe_core.plugins.tools import Tool


def is_langchain_tool(thing: Any) -> bool:
    """Return whether an object has the attributes of a LangChain tool."""

    def has(*names: str) -> bool:
        return any(name in attributes for name in names)

    attributes = dir(thing)  # `hasattr` would run properties.
    return (
        not isinstance(thing, type)
        and has("name")
        and has("description")
        and has("ainvoke", "invoke")
        and has("tool_call_schema", "args_schema", "args")
    )


def from_langchain(tool: Any) -> Tool:
    """Return a LangChain tool as a `Tool`. Raises `PluginError` if its arguments have no JSON Schema."""
    try:
        parameters = _parameters(tool)
    except Exception as error:
        raise PluginError(
            f"the LangChain tool {tool.name!r} has arguments with no JSON Schema: {error}. Give it an args_schema."
        ) from error
    return Tool(
        name=tool.name,
        description=tool.description,
        parameters=parameters,
        handler=_handler(tool, parameters),
        tags=getattr(tool, "tags", None) or (),
    )


def _parameters(tool: Any) -> Json:
    declared = getattr(tool, "args_schema", None)
    # `tool_call_schema` is preferred because, unlike `args_schema` and `args`, it leaves out injected arguments.
    schema = getattr(tool, "tool_call_schema", None) or declared
    if schema is None or (declared is None and _takes_one_string(tool)):
        arguments = dict(tool.args)
        required = [name for name, each in arguments.items() if "default" not in each]
        return {"type": "object", "properties": arguments, "required": required}
    if isinstance(declared, Mapping):
        schema = declared
    if isinstance(schema, type):
        schema = schema_of(TypeAdapter(schema)) if issubclass(schema, BaseModel) else schema.schema()  # type: ignore[attr-defined]
    return {key: value for key, value in schema.items() if key not in ("title", "description")}


def _takes_one_string(tool: Any) -> bool:
    """Recognise LangChain's single-input `Tool`, whose `tool_call_schema` lists internal parameters."""
    return list(getattr(tool, "args", ())) == ["tool_input"]


def _handler(tool: Any, parameters: Json) -> Callable[..., Any]:
    hidden = _field_names(getattr(tool, "args_schema", None)) - parameters.get("properties", {}).keys()

    async def handler(**arguments: Any) -> Any:
        # LangChain would accept an injected argument even from a model, so those are dropped here.
        arguments = {name: value for name, value in arguments.items() if name not in hidden}
        try:
            if hasattr(tool, "ainvoke"):
                return await tool.ainvoke(arguments)
            return await asyncio.to_thread(tool.invoke, arguments)
        except ValidationError as error:
            raise ToolError(f"Invalid arguments: {'; '.join(validation_faults(error))}.") from error
        except Exception as error:
            if any(cls.__name__ == "ToolException" for cls in type(error).__mro__):
                raise ToolError(str(error)) from error
            raise

    return handler


def _field_names(schema: Any) -> set[str]:
    return set(schema.model_fields if hasattr(schema, "model_fields") else getattr(schema, "__fields__", ()))
