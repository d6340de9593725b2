"""Converts JSON to and from bytes. Lone surrogates, which Python and JSON allow but UTF-8 does not, are repaired."""

import json
from collections.abc import Sequence
from typing import Any

from pydantic_core import PydanticSerializationError, from_json, to_json


def mend(text: str) -> str:
    """Join the halves of surrogate pairs, and replace lone ones with U+FFFD."""
    return text if text.isascii() else text.encode("utf-16-le", "surrogatepass").decode("utf-16-le", "replace")


def dump(value: Any) -> bytes:
    """Return a value as compact JSON in UTF-8."""
    try:
        return to_json(value, inf_nan_mode="null")
    except (PydanticSerializationError, UnicodeError):
        return mend(json.dumps(value, ensure_ascii=False, separators=(",", ":"), default=str)).encode()


def load(data: bytes) -> Any:
    """Parse JSON, or raise `ValueError`. A lone surrogate is kept, as its other half may be in the next event."""
    try:
        return from_json(data, cache_strings="keys")
    except ValueError:
        try:
            return json.loads(data.decode("utf-8-sig", "replace"))
        except RecursionError:
            raise ValueError("the JSON is nested too deeply") from None


def with_commas(items: Sequence[bytes]) -> list[bytes]:
    """Return encoded items with a comma between each two. They are not joined, because an item may hold a big file."""
    pieces = [b","] * (2 * len(items) - 1)
    pieces[::2] = items
    return pieces


def join_object(fields: dict[str, Any], **arrays: list[bytes]) -> bytes:
    """Return the object `fields`, which is not empty, with further arrays. Empty arrays are left out.

    Each array is given as the encoded pieces between its brackets, as `with_commas` returns them.
    """
    pieces = [dump(fields)[:-1]]
    for name, content in arrays.items():
        if content:
            pieces += (f',"{name}":['.encode(), *content, b"]")
    return b"".join([*pieces, b"}"])
