"""Reads a function's signature and docstring into a schema and a validator."""

import inspect
import json
from collections.abc import Callable, Mapping, Sequence
from copy import deepcopy
from functools import lru_cache
from inspect import Parameter
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PydanticUndefinedAnnotation,
    PydanticUserError,
    TypeAdapter,
    create_model,
)

from regnexe_core.errors import PluginError
from regnexe_core.plugins.context import ToolContext
from regnexe_core.plugins.schema.arguments import Parameters, schema_converter
from regnexe_core.plugins.schema.json_schema import Json, inline_references, schema_of
from regnexe_core.plugins.schema.shapes import Shape, shape_of


def read_docstring(function: Any) -> tuple[str, dict[str, str]]:
    """The description of a function, and of each parameter. Google, NumPy and Sphinx styles are read."""
    text = inspect.getdoc(function) or ""
    if "\n" not in text:
        return text, {}
    from docstring_parser import parse

    parsed = parse(text)
    described = {each.arg_name: each.description for each in parsed.params if each.description}
    return (parsed.description or "").strip(), described


def signature_parameters(
    function: Callable[..., Any], *, is_method: bool, described: Mapping[str, str], names: Mapping[str, Any]
) -> Parameters:
    """Raises `PluginError` with the rest of a sentence that starts with the tool's name."""
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise PluginError("is a generator. Return one value, and report on the way with ToolContext.progress.")
    parameters = list(inspect.signature(function).parameters.values())
    if is_method and not (parameters and parameters[0].name.strip("_") in ("self", "cls", "this", "")):
        raise PluginError("is a method without `self`. Add it, or make this a @staticmethod.")
    parameters = [each.replace(annotation=_resolve(each, function, names)) for each in parameters[is_method:]]
    if starred := [each.name for each in parameters if each.kind is Parameter.VAR_POSITIONAL]:
        raise PluginError(f"takes *{starred[0]}, but a model passes arguments by name. Take a list.")

    injected = tuple(each.name for each in parameters if _is_context(each.annotation))
    positional = tuple(each.name for each in parameters if each.kind is Parameter.POSITIONAL_ONLY)
    visible = [each for each in parameters if each.name not in injected]
    try:
        if len(visible) == 1 and _is_parameter_object(visible[0].annotation):
            schema, convert = _from_model(visible[0].annotation)
            return Parameters(schema, convert, visible[0].name, injected, positional)
        schema, convert = _from_shape(shape) if (shape := shape_of(visible)) else _from_fields(visible)
    except (PydanticUserError, PydanticUndefinedAnnotation) as error:
        raise PluginError(_why_no_schema(visible, error)) from error
    return Parameters(_with_descriptions(schema, visible, described), convert, None, injected, positional)


def schema_parameters(schema: Any, handler: Callable[..., Any]) -> Parameters:
    """The parameters of a `Tool`."""
    if not isinstance(schema, Mapping) or schema.get("type", "object") != "object":
        raise PluginError('has parameters that are no object. Write {"type": "object", "properties": {...}}.')
    try:
        schema = {"type": "object", "properties": {}} | json.loads(json.dumps(dict(schema)))
        convert = schema_converter(schema)
    except (TypeError, ValueError) as error:
        raise PluginError(f"has parameters that are no valid JSON Schema: {str(error).splitlines()[0]}") from error
    hints = getattr(handler, "__annotations__", {})
    injected = tuple(name for name, hint in hints.items() if _is_context(hint) or hint == "ToolContext")
    return Parameters(inline_references(schema), convert, injected=injected)


def _resolve(parameter: Parameter, function: Any, names: Mapping[str, Any]) -> Any:
    # One at a time, so that a return type imported only for type checkers does no harm.
    if parameter.annotation is Parameter.empty:
        return Any
    if type(parameter.annotation) is type:
        return parameter.annotation
    module = getattr(inspect.unwrap(getattr(function, "func", function)), "__globals__", {})
    holder: Any = SimpleNamespace(__annotations__={"hint": parameter.annotation})
    try:
        return get_type_hints(holder, module, {"ToolContext": ToolContext, **names}, include_extras=True)["hint"]
    except (NameError, AttributeError, SyntaxError, TypeError) as error:
        raise PluginError(
            f"has a parameter {parameter.name!r} whose type cannot be resolved ({error}). "
            "Import the type at the top of the module, outside `if TYPE_CHECKING`."
        ) from error


def _is_context(hint: Any) -> bool:
    if get_origin(hint) in (Union, UnionType, Annotated):
        return any(map(_is_context, get_args(hint)))
    return hint is ToolContext


def _is_parameter_object(hint: Any) -> bool:
    hint = get_args(hint)[0] if get_origin(hint) is Annotated else hint
    return isinstance(hint, type) and issubclass(hint, BaseModel) and not hint.__pydantic_root_model__


def _from_model(model: Any) -> tuple[Json, Callable[[Json], Any]]:
    adapter = TypeAdapter(model)
    # As JSON, so that strict models take what JSON can say: a date as text, a tuple as a list.
    return schema_of(adapter), lambda arguments: adapter.validate_json(json.dumps(arguments))


@lru_cache(maxsize=1024)
def _from_shape(shape: Shape) -> tuple[Json, Callable[[Json], Any]]:
    """A validator costs several times the rest of a scan, and many tools take the same arguments."""
    return _from_fields(shape.parameters)


def _from_fields(parameters: Sequence[Parameter]) -> tuple[Json, Callable[[Json], Any]]:
    named = [each for each in parameters if each.kind is not Parameter.VAR_KEYWORD]
    # Fields get neutral names, since a parameter may be called `json`, `model_config` or `_id`.
    fields: dict[str, Any] = {
        f"field_{index}": (
            Annotated[each.annotation, Field(alias=each.name)],
            ... if each.default is Parameter.empty else each.default,
        )
        for index, each in enumerate(named)
    }
    config = ConfigDict(extra="forbid" if len(named) == len(parameters) else "allow")
    schema, validate = _from_model(create_model("Arguments", __config__=config, **fields))
    schema.pop("additionalProperties", None)
    names = [each.name for each in named]

    def convert(arguments: Json) -> Json:
        valid = validate(arguments)
        return (valid.model_extra or {}) | dict(zip(names, vars(valid).values(), strict=True))

    return schema, convert


def _with_descriptions(schema: Json, parameters: list[Parameter], described: Mapping[str, str]) -> Json:
    """A `Field` describes a parameter best, then a string in `Annotated`, then the docstring."""
    schema = deepcopy(schema)  # Other tools may share it.
    properties = schema["properties"]
    for each in parameters:
        notes = getattr(each.annotation, "__metadata__", ())
        texts = [getattr(note, "description", None) for note in (each.default, *notes) if hasattr(note, "is_required")]
        texts += [note for note in notes if isinstance(note, str)] + [described.get(each.name)]
        if each.name in properties and (text := next(filter(None, texts), None)):
            properties[each.name] = properties[each.name] | {"description": text}
    return schema


def _why_no_schema(parameters: list[Parameter], error: Exception) -> str:
    for each in parameters:
        try:
            TypeAdapter(each.annotation).json_schema()
        except (PydanticUserError, PydanticUndefinedAnnotation) as fault:
            if fault.code == "typed-dict-version":
                return (
                    f"has a parameter {each.name!r} with a typing.TypedDict. Import TypedDict from typing_extensions."
                )
            return (
                f"has a parameter {each.name!r} of a type that JSON cannot carry, {each.annotation!r}. "
                "Use plain types or a pydantic model; reach other objects through `self` or ToolContext.plugin."
            )
    return f"has parameters that give no schema: {str(error).splitlines()[0]}"
