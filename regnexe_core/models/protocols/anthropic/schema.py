"""Narrows an answer's schema to the subset of JSON Schema that Claude can be held to."""

from dataclasses import dataclass
from typing import Any

from regnexe_core.models.messages import Json

_KEPT = ("type", "title", "description", "enum", "const", "required")
_MAX_OPTIONAL, _MAX_UNIONS, _MAX_NODES = 24, 16, 2_000


def strict_schema(schema: Json) -> Json | None:
    """Return the narrowed schema, or None if it would forbid valid answers. Bounds such as `minimum` are dropped."""
    try:
        return _Narrowing(schema.get("$defs") or {}).narrow(schema, ())
    except _InexpressibleError:
        return None


class _InexpressibleError(Exception):
    pass


@dataclass
class _Narrowing:
    definitions: Json
    optional: int = 0
    unions: int = 0
    nodes: int = 0

    def narrow(self, schema: Any, inside: tuple[str, ...]) -> Json:
        _require(isinstance(schema, dict))
        if "$ref" in schema:
            name = schema["$ref"].removeprefix("#/$defs/")
            _require(name in self.definitions and name not in inside)
            return self.narrow(self.definitions[name], (*inside, name))
        strict = {key: schema[key] for key in _KEPT if key in schema}
        kinds = schema["type"] if isinstance(schema.get("type"), list) else [schema.get("type")]
        if choices := schema.get("anyOf") or schema.get("oneOf"):
            strict["anyOf"] = [self.narrow(choice, inside) for choice in choices]
        if "object" in kinds:
            strict |= {"properties": self._properties(schema, inside), "additionalProperties": False}
        if "array" in kinds:
            _require("prefixItems" not in schema)
            strict["items"] = self.narrow(schema.get("items"), inside)
        self.unions += bool(choices) or len(kinds) > 1
        self.nodes += 1
        _require(self.optional <= _MAX_OPTIONAL and self.unions <= _MAX_UNIONS and self.nodes <= _MAX_NODES)
        _require(bool(strict.keys() & {"type", "anyOf", "enum", "const"}))
        return strict

    def _properties(self, schema: Json, inside: tuple[str, ...]) -> Json:
        properties = schema.get("properties") or {}
        _require(bool(properties) and not schema.get("additionalProperties") and "patternProperties" not in schema)
        self.optional += len(properties.keys() - set(schema.get("required", ())))
        return {name: self.narrow(value, inside) for name, value in properties.items()}


def _require(condition: bool) -> None:
    if not condition:
        raise _InexpressibleError
