"""Tells whether an extension implements one of the optional protocols."""

from collections.abc import Callable
from functools import cache
from typing import TypeGuard, TypeVar

P = TypeVar("P")


def implements(value: object, protocol: Callable[..., P]) -> TypeGuard[P]:
    """Return whether `value` has every member of a protocol.

    From Python 3.12 on, `isinstance` would miss the members that a wrapper forwards with `__getattr__`.
    """
    return all(hasattr(value, name) for name in _members(protocol))


@cache
def _members(protocol: object) -> list[str]:
    return [name for name in dir(protocol) if not name.startswith("_")]
