"""Encodes events, results and other dataclasses as strict JSON, which any client can parse."""

import json
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from functools import cache
from typing import Any

from fastapi.responses import JSONResponse
from pydantic_core import to_jsonable_python

from regnexe_core.extend import ToolCall


class Json(JSONResponse):
    """A JSON response whose content may hold dataclasses at any depth."""

    def render(self, content: Any) -> bytes:
        """Return the response's body."""
        return json_text(content).encode()


def json_text(value: Any) -> str:
    """Return `value` as one line of ASCII, so that a line separator or a lone surrogate cannot break a stream."""
    try:
        return _STRICT.encode(value)
    except ValueError:
        # A model's arguments may hold NaN or Infinity, which JSON lacks. They are sent as strings.
        return _STRICT.encode(json.loads(json.dumps(value, default=_as_json), parse_constant=str))


def _as_json(value: Any) -> Any:
    if names := _public_fields(value.__class__):
        return {name: getattr(value, name) for name in names}
    return dict(value) if isinstance(value, Mapping) else to_jsonable_python(value, fallback=str, bytes_mode="base64")


@cache
def _public_fields(kind: type) -> tuple[str, ...]:
    if kind is ToolCall:  # Its other fields are a vendor's own data.
        return "id", "name", "arguments"
    return tuple(each.name for each in fields(kind) if each.name[0] != "_") if is_dataclass(kind) else ()


_STRICT = json.JSONEncoder(separators=(",", ":"), allow_nan=False, default=_as_json)
