"""Tools whose parameters look alike keep their own schemas."""

from enum import Enum
from typing import Literal

import pytest

from regnexe_core import PluginDescriptor


def schema(hint, default, docstring="Pick."):
    def pick(value: hint = default):
        pass

    pick.__doc__ = docstring
    return (
        PluginDescriptor.builder().plugin_id("p").tool(pick).build().capabilities[0].parameters["properties"]["value"]
    )


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ((Literal[1], None), (Literal[True], None)),
        ((Literal["a", "b"], None), (Literal["b", "a"], None)),
        ((float, 1), (float, 1.0)),
        ((int, 0), (int, False)),
        ((int | str, None), (str | int, None)),
        ((list[int], None), (list[str], None)),
        ((Enum("Size", {"S": "s"}), None), (Enum("Size", {"L": "l"}), None)),
    ],
)
def test_parameters_that_only_look_alike_differ(one, other):
    assert repr(schema(*one)) != repr(schema(*other))


def test_one_tools_schema_does_not_reach_another():
    described = schema(list[int], None, "Pick.\n\nArgs:\n    value: The numbers.")
    assert described["description"] == "The numbers."
    described["items"]["type"] = "changed"
    assert schema(list[int], None) == {"default": None, "items": {"type": "integer"}, "type": "array"}
