"""JSON Schemas in the form that every vendor accepts."""

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import TypeAdapter
from pydantic.json_schema import GenerateJsonSchema

Json = dict[str, Any]
_DEFS = "#/$defs/"
_NAMED_SCHEMAS = {"properties", "patternProperties", "dependentSchemas", "$defs"}
_DATA = {"default", "const", "enum", "examples"}


class _Generator(GenerateJsonSchema):
    ignored_warning_kinds = {"skipped-choice", "non-serializable-default"}  # noqa: RUF012

    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        return value

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def schema_of(adapter: TypeAdapter[Any]) -> Json:
    return inline_references(_rewrite(adapter.json_schema(schema_generator=_Generator), _plain))


def _plain(node: Json) -> Json:
    """Titles only cost tokens, a discriminator points into `$defs`, and some vendors know `enum` but not `const`."""
    plain = {key: value for key, value in node.items() if key not in ("title", "discriminator", "const")}
    return plain | {"enum": [node["const"]]} if "const" in node else plain


def inline_references(schema: Json) -> Json:
    """Replace each `$ref` by what it names, and keep `$defs` only for those that name themselves in the end."""
    definitions = schema.get("$defs")
    if not definitions:
        return schema
    recursive = {name for name in definitions if name in _reachable(definitions[name], definitions)}

    def inline(node: Json, keep: set[str] = recursive) -> Json:
        name = _referenced(node)
        if name in keep or not isinstance(definitions.get(name), dict):
            return node
        return {**_rewrite(definitions[name], inline), **{key: node[key] for key in node if key != "$ref"}}

    # The root must be an object in its own right, even if it is recursive.
    root = inline(_rewrite({key: value for key, value in schema.items() if key != "$defs"}, inline), keep=set())
    kept = {name: _rewrite(definitions[name], inline) for name in sorted(_reachable(root, definitions))}
    return root | {"$defs": kept} if kept else root


def _referenced(node: Json) -> str:
    reference = node.get("$ref")
    return reference.removeprefix(_DEFS) if isinstance(reference, str) else ""


def _reachable(schema: Json, definitions: Json) -> set[str]:
    found: set[str] = set()

    def visit(node: Json) -> Json:
        name = _referenced(node).partition("/")[0]
        if name in definitions and name not in found:
            found.add(name)
            _rewrite(definitions[name], visit)
        return node

    _rewrite(schema, visit)
    return found


def _rewrite(schema: Any, change: Callable[[Json], Json]) -> Any:
    """A copy with `change` applied to each schema in it, innermost first. Names and default values are no schemas."""
    if isinstance(schema, list):
        return [_rewrite(item, change) for item in schema]
    if not isinstance(schema, dict):
        return schema
    node = {}
    for key, value in schema.items():
        if key in _NAMED_SCHEMAS and isinstance(value, dict):
            node[key] = {name: _rewrite(item, change) for name, item in value.items()}
        else:
            node[key] = value if key in _DATA else _rewrite(value, change)
    return change(node)


def admits_string(schema: Any, root: Mapping[str, Any]) -> bool:
    """False only where it is certain that no string fits."""
    if not isinstance(schema, dict):
        return True
    schema = root.get("$defs", {}).get(_referenced(schema), schema)
    if "type" in schema:
        return "string" in schema["type"]
    if "enum" in schema:
        return any(isinstance(value, str) for value in schema["enum"])
    branches = schema.get("anyOf") or schema.get("oneOf")
    return any(admits_string(branch, root) for branch in branches) if branches else True


def schema_checker(schema: Json) -> Callable[[Any], list[str]]:
    """A function that lists what is wrong with a value. Raises `ValueError` if the schema itself is wrong."""
    import jsonschema_rs

    def refuse(uri: str) -> Any:
        raise ValueError(f"a schema may not refer to {uri}")

    validator = jsonschema_rs.validator_for(schema, retriever=refuse)

    def faults(value: Any) -> list[str]:
        errors = validator.iter_errors(value)
        return [fault_at(error.instance_path, error.message) for error in errors]

    return faults


def fault_at(path: Any, message: str) -> str:
    return f"{'.'.join(map(str, path))}: {message}" if path else message
