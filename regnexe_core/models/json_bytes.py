"""JSON to and from bytes, with lone surrogates (legal in Python and in JSON, but not in UTF-8) made harmless."""

import json
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json


def mend(text: str) -> str:
    """Join the halves of surrogate pairs, and replace lone ones with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def dump(value: Any) -> bytes:
    try:
        return to_json(value, inf_nan_mode="null")
    except (PydanticSerializationError, UnicodeError):
        return mend(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)).encode()


def load(data: bytes) -> Any:
    """Raises `ValueError`. Lone surrogates stay, as the other half may come with the next piece of a stream."""
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:
        try:
            return json.loads(data.decode("utf-8-sig", "replace"))
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None


def join_object(fields: dict[str, Any], **arrays: list[bytes]) -> bytes:
    """The object `fields`, which is not empty, with arrays of encoded items. Empty arrays are left out."""
    pieces = [dump(fields)[:-1]]
    for name, items in arrays.items():
        if items:
            pieces += (f',"{name}":['.encode(), b",".join(items), b"]")
    return b"".join([*pieces, b"}"])
