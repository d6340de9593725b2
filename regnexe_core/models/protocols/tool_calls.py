"""Reads the tool calls that models write, and marks those whose arguments are malformed."""

import json
import os
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

from pydantic_core import from_json

from regnexe_core.models.json_bytes import dump, mend
from regnexe_core.models.messages import Json, ToolCall


def read_call(call_id: str, name: str, arguments: Any, *, opaque: Json | None = None, cut: bool = False) -> ToolCall:
    """Return a call whose `arguments` are JSON text or a value.

    `cut` says that a token limit ended the reply here. Missing arguments then make the call malformed.
    """
    text = mend(arguments) if isinstance(arguments, str) else dump(arguments).decode()
    parsed = {} if text.strip() in ("", "null") and not cut else _parse(text)
    if isinstance(parsed, dict):
        return ToolCall(mend(call_id), mend(name), parsed, opaque=opaque)
    return ToolCall(mend(call_id), mend(name), malformed=text, opaque=opaque)


def with_distinct_ids(calls: Iterable[ToolCall]) -> list[ToolCall]:
    """Return the calls, with a new id for each whose id is empty or repeats an earlier one."""
    by_id: dict[str, ToolCall] = {}
    for call in calls:
        if not call.id or call.id in by_id:
            call = replace(call, id=f"call_{os.urandom(12).hex()}")
        by_id[call.id] = call
    return list(by_id.values())


def _parse(text: str) -> Any:
    try:
        return from_json(text, allow_inf_nan=False)
    except ValueError:
        pass
    try:  # Only the standard library reads the escape of a lone surrogate.
        return from_json(mend(json.dumps(json.loads(text), ensure_ascii=False)), allow_inf_nan=False)
    except (ValueError, RecursionError):
        return None
