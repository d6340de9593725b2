"""Adapts a tool's schema to what vendors accept, since one schema that they refuse fails the whole request.

The adapted schema may allow more than the original. A call's arguments are always checked against the original.
"""

import re
from collections.abc import Iterator
from typing import Any

from regnexe_core.models.messages import Json

_COMBINATORS = ("allOf", "anyOf", "oneOf")
_REFUSED_AT_THE_ROOT = frozenset({*_COMBINATORS, "$ref", "enum", "const", "not"})
_MAPS_OF_SCHEMAS = ("properties", "$defs", "definitions", "dependentSchemas", "patternProperties")
_DATA = ("const", "default", "enum", "examples")


def with_plain_root(schema: Json) -> Json:
    """Return the schema as one object that has the properties of every branch of a root `oneOf`, `anyOf` or `allOf`."""
    if _REFUSED_AT_THE_ROOT.isdisjoint(schema):
        return schema if "type" in schema else {"type": "object", **schema}
    properties, required = _Merger(schema).merge(schema)
    plain = {key: value for key, value in schema.items() if key not in _REFUSED_AT_THE_ROOT and key != "discriminator"}
    plain |= {"type": "object", "properties": properties, "required": required}
    choices = [", ".join(_Merger(schema).merge(branch)[1]) for branch in _branches(schema, "anyOf", "oneOf")]
    if len(set(choices)) > 1 and all(choices):
        return _with_note(plain, f"Give one of these sets of arguments: {' | '.join(dict.fromkeys(choices))}.")
    return plain


def for_openai(schema: Any) -> Any:
    r"""Return the schema as OpenAI accepts it at any depth.

    Each array gets `items`, and a pattern that OpenAI cannot compile, such as `\p{L}`, moves into the description.
    """
    if isinstance(schema, list):
        return [for_openai(each) for each in schema]
    if not isinstance(schema, dict):
        return schema
    adapted: Json = {}
    for key, value in schema.items():
        if key in _MAPS_OF_SCHEMAS and isinstance(value, dict):
            names = filter(_compiles, value) if key == "patternProperties" else value
            adapted[key] = {name: for_openai(value[name]) for name in names}
        else:
            adapted[key] = value if key in _DATA else for_openai(value)
    if "patternProperties" in schema and len(adapted["patternProperties"]) < len(schema["patternProperties"]):
        adapted.pop("additionalProperties", None)  # It would now forbid the names that the dropped pattern allowed.
    types = adapted.get("type")
    if "array" in (types if isinstance(types, list) else [types]):
        adapted.setdefault("items", {})
    if isinstance(adapted.get("pattern"), str) and not _compiles(adapted["pattern"]):
        return _with_note(adapted, f"Must match the regular expression {adapted.pop('pattern')}")
    return adapted


class _Merger:
    """Gathers the properties of a schema's branches, following references within `root`."""

    def __init__(self, root: Json) -> None:
        self._root = root
        self._merged: dict[str, tuple[Json, list[str]]] = {}

    def merge(self, schema: Json) -> tuple[Json, list[str]]:
        """Return every property that the schema may have, and the names that it always requires."""
        options = [self.merge(branch) for branch in _branches(schema, "anyOf", "oneOf")]
        parts = [self.merge(branch) for branch in _branches(schema, "allOf")]
        if isinstance(schema.get("$ref"), str):
            parts.append(self._follow(schema["$ref"]))

        variants: dict[str, list[Any]] = {}
        for option, _ in options:
            for name, variant in option.items():
                if variant not in variants.setdefault(name, []):
                    variants[name].append(variant)
        properties = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in variants.items()}
        required = [name for name in options[0][1] if all(name in names for _, names in options)] if options else []
        for part, names in [*parts, (schema.get("properties") or {}, schema.get("required") or [])]:
            properties |= part
            required += names
        return properties, list(dict.fromkeys(required))

    def _follow(self, reference: str) -> tuple[Json, list[str]]:
        if reference not in self._merged:
            self._merged[reference] = ({}, [])  # A reference that leads back to itself adds nothing.
            target: Any = self._root
            for step in reference.split("/")[1:]:
                target = target.get(step.replace("~1", "/").replace("~0", "~")) if isinstance(target, dict) else None
            if isinstance(target, dict):
                self._merged[reference] = self.merge(target)
        return self._merged[reference]


def _branches(schema: Json, *keywords: str) -> Iterator[Json]:
    return (branch for keyword in keywords for branch in schema.get(keyword) or () if isinstance(branch, dict))


def _with_note(schema: Json, note: str) -> Json:
    return schema | {"description": f"{schema.get('description') or ''} {note}".strip()}


def _compiles(pattern: str) -> bool:
    """OpenAI refuses exactly the patterns that Python's `re` does."""
    try:
        re.compile(pattern)
    except (re.error, OverflowError, RecursionError):
        return False
    return True
