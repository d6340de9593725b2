"""Our objects as JSON that any client can read."""

import json
import math
from collections.abc import Mapping
from dataclasses import fields, is_dataclass
from typing import Any

from fastapi.responses import JSONResponse
from pydantic_core import to_jsonable_python

from regnexe_core.extend import ToolCall


class Json(JSONResponse):
    """A response from events, results, approvals and other dataclasses, at any depth."""

    def render(self, content: Any) -> bytes:
        return json_text(content).encode()


def json_text(value: Any) -> str:
    """One line of ASCII, so that neither a line separator nor a lone surrogate in a model's text can do harm."""
    return json.dumps(_plain(value), separators=(",", ":"))


def _plain(value: Any) -> Any:
    match value:
        case None | str() | int():
            return value
        case float():
            return value if math.isfinite(value) else json.dumps(value)
        case Mapping():
            return {str(key): _plain(each) for key, each in value.items()}
        case list() | tuple():
            return [_plain(each) for each in value]
        case ToolCall():
            return {"id": value.id, "name": value.name, "arguments": _plain(value.arguments)}
    if is_dataclass(value):
        return {each.name: _plain(getattr(value, each.name)) for each in fields(value) if each.name[0] != "_"}
    return _plain(to_jsonable_python(value, fallback=str, bytes_mode="base64"))
