"""Tells when two functions take the same arguments, so that one validator can serve both."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from inspect import Parameter
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

_SCALARS = (str, int, float, bool, NoneType)
_GENERICS = (list, dict, tuple, set, Union, UnionType)


@dataclass(frozen=True)
class Shape:
    """Parameters compared as they are written, because `1 == True` and `int | str == str | int`."""

    text: tuple[str, ...]
    parameters: Sequence[Parameter] = field(compare=False)


def shape_of(parameters: Sequence[Parameter]) -> Shape | None:
    """None unless the text says everything: two classes, say, can have one name."""
    for each in parameters:
        if not _is_built_in(each.annotation) or not (each.default is each.empty or type(each.default) in _SCALARS):
            return None
    return Shape(tuple(map(str, parameters)), parameters)


def _is_built_in(hint: Any) -> bool:
    origin = get_origin(hint)
    if origin is Literal:
        return all(type(value) in _SCALARS for value in get_args(hint))
    if origin in _GENERICS:
        return all(map(_is_built_in, get_args(hint)))
    return hint in (*_SCALARS, list, dict, Any)
