"""Finds where in the user's code something was written, for error messages."""

import inspect
from collections.abc import Callable
from typing import Any


def caller_place() -> str:
    """Return `file:line` of the nearest caller outside this package."""
    frame = inspect.currentframe()
    assert frame
    while frame.f_back and frame.f_globals.get("__name__", "").startswith("regnexe_core."):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


def function_place(function: Callable[..., Any]) -> str:
    """Return `file:line` of a function's definition, or the name of a callable that has no source."""
    code = getattr(inspect.unwrap(function), "__code__", None)
    return (
        f"{code.co_filename}:{code.co_firstlineno}"
        if code
        else getattr(function, "__qualname__", type(function).__name__)
    )


def enclosing_names(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the local names that a function's postponed annotations mention.

    A decorator calls this, because by the time the function is scanned the frames that hold those names are gone.
    """
    code = getattr(inspect.unwrap(function), "__code__", None)
    if code is None or "." not in code.co_qualname:
        return {}
    try:
        mentioned = repr(function.__annotations__)
    except (AttributeError, NameError):  # From Python 3.14 annotations are evaluated here, and keep their own scope.
        return {}
    names: dict[str, Any] = {}
    frame = inspect.currentframe()
    while frame and frame.f_code.co_name != "<module>":
        if code.co_qualname.startswith(f"{frame.f_code.co_qualname}."):
            names = {name: value for name, value in frame.f_locals.items() if name in mentioned} | names
        frame = frame.f_back
    return names
