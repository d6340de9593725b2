"""Finds the ways in which a new schema of parameters refuses arguments that the old one accepted."""

import json
import math
from collections.abc import Iterator
from itertools import product
from typing import Any

from regnexe_core.plugins.schema.json_schema import Json, pointed_at

_TYPES = ("string", "number", "boolean", "array", "object", "null")
_SIZE_BOUNDS = {
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "object": ("minProperties", "maxProperties"),
}
_OTHER_CONSTRAINTS = ("pattern", "format", "uniqueItems", "contains", "not", "if", "then", "else", "propertyNames")


def narrowings(old: Json, new: Json) -> list[str]:
    """Return a sentence for each parameter, at any depth, that is newly required, removed or narrowed."""
    return list(dict.fromkeys(_Comparison(old, new).compare(old, new, "")))


class _Comparison:
    """Compares schemas case by case: each case that the old one accepts must fit some case of the new one."""

    def __init__(self, old_root: Json, new_root: Json) -> None:
        self._old_root, self._new_root = old_root, new_root
        self._open: set[tuple[int, int]] = set()
        """The pairs that are being compared. A recursive schema leads back to one of them."""

    def compare(self, old: Any, new: Any, path: str) -> list[str]:
        if new is True or new == {} or (pair := (id(old), id(new))) in self._open:
            return []
        self._open.add(pair)
        cases, found = _cases(new, self._new_root), []
        for before in _cases(old, self._old_root):
            kinds = (before["type"], "number") if before["type"] == "integer" else (before["type"],)
            fitting = [each for each in cases if each["type"] in kinds]
            if "enum" in before and fitting and all("enum" in each for each in fitting):
                fitting = [{**fitting[0], "enum": [value for each in fitting for value in each["enum"]]}]
            attempts = [list(self._compare_cases(before, after, path)) for after in fitting]
            fewest = min(attempts, key=len) if attempts else None
            found += [_narrowed(path, f"it no longer accepts the type {before['type']}")] if fewest is None else fewest
        self._open.remove(pair)
        return found

    def _compare_cases(self, old: Json, new: Json, path: str) -> Iterator[str]:
        if "enum" in new:
            values = old.get("enum", {"boolean": [True, False], "null": [None]}.get(old["type"]))
            if values is None:
                yield _narrowed(path, f"it now accepts only {_listed(new['enum'])}")
            elif lost := [value for value in values if value not in new["enum"]]:
                yield _narrowed(path, f"it no longer accepts {_listed(lost)}")
            return
        yield from (_narrowed(path, each) for each in _tightened_constraints(old, new))
        if old["type"] == "array":
            firsts = old.get("prefixItems", []), new.get("prefixItems", [])
            for position in range(max(map(len, firsts))):
                yield from self.compare(_item(old, position), _item(new, position), f"{path}[{position}]")
            yield from self.compare(old.get("items", True), new.get("items", True), f"{path}[]")
        elif old["type"] == "object":
            yield from self._compare_properties(old, new, path)

    def _compare_properties(self, old: Json, new: Json, path: str) -> Iterator[str]:
        prefix, properties = f"{path}." if path else "", new.get("properties", {})
        for name in new.get("required", ()):
            if name not in old.get("required", ()):
                yield f"the parameter {prefix + name!r} is newly required."
        for name, schema in old.get("properties", {}).items():
            # A tool refuses a parameter that it does not declare, unless its schema says that it takes others.
            if (after := properties.get(name, new.get("additionalProperties", False))) is False:
                yield f"the parameter {prefix + name!r} was removed."
            else:
                yield from self.compare(schema, after, prefix + name)
        # An object with no declared properties takes any, but a tool with no declared parameters takes none.
        before, after = (
            each.get("additionalProperties", bool(path) and "properties" not in each) for each in (old, new)
        )
        if before is not False:
            others = [_narrowed(path, "it no longer accepts other keys")]
            yield from others if after is False else self.compare(before, after, f"{prefix}*")


def _cases(schema: Any, root: Json, seen: tuple[str, ...] = ()) -> list[Json]:
    """Return the alternatives of a schema, each with one `type` and without references or unions."""
    if not isinstance(schema, dict):
        return [] if schema is False else [{"type": kind} for kind in _TYPES]
    rest = dict(schema)
    if isinstance(reference := rest.pop("$ref", None), str) and reference not in seen:
        return _cases(_merged(pointed_at(reference, root), rest), root, (*seen, reference))
    if parts := rest.pop("allOf", None):
        cases = _cases(rest, root, seen)
        for part in parts:
            pairs = product(_cases(part, root, seen), cases)
            cases = [_merged(first, second) for first, second in pairs if _may_both_hold(first["type"], second["type"])]
        return cases
    if branches := rest.pop("anyOf", None) or rest.pop("oneOf", None):
        return [
            case for branch in branches if branch is not False for case in _cases(_merged(branch, rest), root, seen)
        ]
    if "const" in rest:
        rest["enum"] = [rest.pop("const")]
    if "enum" in rest:
        by_type: dict[str, list[Any]] = {}
        for value in rest["enum"]:
            by_type.setdefault(_type_of(value), []).append(value)
        return [rest | {"type": kind, "enum": values} for kind, values in by_type.items()]
    kinds = rest.get("type", _TYPES)
    return [rest | {"type": kind} for kind in ([kinds] if isinstance(kinds, str) else kinds)]


def _may_both_hold(first: str, second: str) -> bool:
    return first == second or {first, second} == {"integer", "number"}


def _merged(first: Any, second: Json) -> Json:
    """Return one schema that has the keywords of two, and the properties and requirements of both."""
    first = first if isinstance(first, dict) else {}
    merged: Json = second | first
    if "properties" in merged:
        merged["properties"] = second.get("properties", {}) | first.get("properties", {})
    if "required" in merged:
        merged["required"] = [*first.get("required", ()), *second.get("required", ())]
    return merged


def _type_of(value: Any) -> str:
    names = {str: "string", bool: "boolean", int: "integer", float: "number", list: "array", dict: "object"}
    return names.get(type(value), "null")


def _item(schema: Json, position: int) -> Any:
    first = schema.get("prefixItems", [])
    return first[position] if position < len(first) else schema.get("items", True)


def _tightened_constraints(old: Json, new: Json) -> Iterator[str]:
    changed = [key for key in _OTHER_CONSTRAINTS if old["type"] != "null" and new.get(key) and new[key] != old.get(key)]
    if old["type"] in ("integer", "number"):
        for sign, keys in ((1, ("minimum", "exclusiveMinimum")), (-1, ("maximum", "exclusiveMaximum"))):
            if _bound(new, keys, sign, old["type"]) > _bound(old, keys, sign, old["type"]):
                changed += [key for key in keys if key in new]
        step = old.get("multipleOf", 1 if old["type"] == "integer" else None)
        if new.get("multipleOf") and (step is None or step % new["multipleOf"]):
            changed.append("multipleOf")
    elif old["type"] in _SIZE_BOUNDS:
        least, most = _SIZE_BOUNDS[old["type"]]
        changed += [least] * (new.get(least, 0) > old.get(least, 0))
        changed += [most] * (new.get(most, math.inf) < old.get(most, math.inf))
    return (f"its {key} is now {json.dumps(new[key])}" for key in changed)


def _bound(schema: Json, keys: tuple[str, str], sign: int, kind: str) -> tuple[float, bool]:
    """Return a lower bound, or with a `sign` of -1 an upper bound, in a form where greater means stricter."""
    bounds = [(sign * schema[key], key == keys[1]) for key in keys if type(schema.get(key)) in (int, float)]
    if "enum" in schema:
        bounds.append((min(sign * value for value in schema["enum"]), False))
    if kind == "integer":  # For whole numbers, "more than 0" and "at least 1" are the same.
        bounds = [
            (math.floor(value) + 1 if is_exclusive else math.ceil(value), False) for value, is_exclusive in bounds
        ]
    return max(bounds, default=(-math.inf, False))


def _narrowed(path: str, how: str) -> str:
    return f"the parameter {path!r} was narrowed: {how}." if path else f"its parameters were narrowed: {how}."


def _listed(values: list[Any]) -> str:
    return ", ".join(json.dumps(each, ensure_ascii=False) for each in values)
