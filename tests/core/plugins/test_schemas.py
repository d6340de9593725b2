"""From signatures to schemas, and from a model's arguments to values. Annotations are postponed on purpose."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass
from datetime import date
from enum import Enum
from typing import Annotated, Literal

import pytest
from pydantic import BaseModel, Field

from regnexe_core import Tool, ToolContext, ToolError
from tests.support.agents import run, with_tools
from tests.support.model_server import call


class Unit(Enum):
    CELSIUS = "c"
    FAHRENHEIT = "f"


class Address(BaseModel):
    city: str
    floor: int = 0


class Node(BaseModel):
    children: list[Node] = []


@dataclass
class Point:
    x: int


def schema_of(function):
    return with_tools(function).build().marketplace.resolve(function.__name__).parameters


def result_of(function, arguments):
    with with_tools(function).build() as agent:
        return agent.call(function.__name__, arguments)


def taking(annotation):
    def echo(value):
        """Return the value."""
        return value

    echo.__annotations__ = {"value": annotation}
    return echo


def test_descriptions_and_defaults_come_from_the_signature_and_the_docstring():
    def find(query: Annotated[str, "What to find."], page: Annotated[int, Field(description="Which page.")], size=5):
        """Find things.

        Args:
            size: How many.
        """

    schema = schema_of(find)
    assert [each["description"] for each in schema["properties"].values()] == [
        "What to find.",
        "Which page.",
        "How many.",
    ]
    assert schema["required"] == ["query", "page"]
    assert schema["properties"]["size"]["default"] == 5


@pytest.mark.parametrize("annotation", ["ToolContext", ToolContext | None, Annotated[ToolContext, "ours"]])
def test_the_context_is_injected_and_hidden(annotation):
    assert not schema_of(taking(annotation)).get("properties")
    assert result_of(taking(annotation), {}).user_id == "default"


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("name", ["model_config", "model_dump", "json", "schema", "self", "config", "title", "_id"])
def test_a_parameter_can_have_any_name(name):
    namespace = {"__name__": __name__}
    exec(f"def echo({name}: str):\n    'Echo.'\n    return {name}", namespace)
    seen = run(with_tools(namespace["echo"]), [call("echo", **{name: "sent"}), "Done."])
    assert list(seen.requests[0].tools["echo"]["parameters"]["properties"]) == [name]
    assert seen.results == ["sent"]


def test_positional_only_and_keyword_only_parameters_are_filled():
    def subtract(a: int, /, b: int = 1, *, c: int) -> int:
        """Subtract."""
        return a - b - c

    assert result_of(subtract, {"c": 2, "a": 10}) == 7


@pytest.mark.parametrize("annotation", [Literal["c", "f"], Unit])
def test_a_choice_has_both_a_type_and_its_values(annotation):
    value = schema_of(taking(annotation))["properties"]["value"]
    assert (value["type"], value["enum"]) == ("string", ["c", "f"])


def test_an_optional_union_has_a_null_branch():
    branches = schema_of(taking(int | str | None))["properties"]["value"]["anyOf"]
    assert [branch["type"] for branch in branches] == ["integer", "string", "null"]


def test_only_recursive_references_are_kept():
    def plant(tree: Node, where: Annotated[Address, "The garden."]):
        """Plant a tree."""

    schema = schema_of(plant)
    assert list(schema["$defs"]) == ["Node"]
    assert set(re.findall(r'"\$ref": "(.*?)"', json.dumps(schema))) == {"#/$defs/Node"}
    assert schema["properties"]["where"]["description"] == "The garden."
    assert list(schema["properties"]["where"]["properties"]) == ["city", "floor"]


@pytest.mark.parametrize(("model", "arguments"), [(Address, {"city": "Oslo"}), (Node, {"children": [{}]})])
def test_a_lone_model_is_the_parameter_object(model, arguments):
    schema = schema_of(taking(model))
    assert (schema["type"], list(schema["properties"])) == ("object", list(model.model_fields))
    assert result_of(taking(model), arguments) == model(**arguments)


@pytest.mark.parametrize(
    ("annotation", "sent", "received"),
    [
        *[(str, text, text) for text in ['{"a": 1}', "123", "true", "null", "  padded\n", ""]],
        (str | None, "null", "null"),
        (list[str] | str, '["us"]', '["us"]'),
        (list[str] | None, '["us"]', ["us"]),
        (dict[str, int], '{"a": 1}', {"a": 1}),
        (int, "3", 3),
        (Unit, "c", Unit.CELSIUS),
        (date, "2030-01-02", date(2030, 1, 2)),
        (list[Address], [{"city": "Oslo"}], [Address(city="Oslo")]),
        (list[Point], [{"x": 1}], [Point(1)]),
    ],
)
def test_arguments_arrive_as_their_declared_type(annotation, sent, received):
    assert result_of(taking(annotation), {"value": sent}) == received


@pytest.mark.parametrize(
    ("annotation", "arguments", "named"),
    [
        (int, {}, "value"),
        (int, {"value": "many"}, "value"),
        (int, {"value": 1, "colour": "red"}, "colour"),
        (Unit, {"value": "k"}, "'c'"),
        (Annotated[int, Field(gt=0)], {"value": 0}, "greater than 0"),
        (list[Address], {"value": [{"floor": 1}]}, "city"),
    ],
)
def test_bad_arguments_are_named(annotation, arguments, named):
    with pytest.raises(ToolError, match=named):
        result_of(taking(annotation), arguments)


@pytest.mark.parametrize(
    ("value", "as_json"),
    [
        (None, None),
        (True, True),
        ({"day": date(2030, 1, 2)}, {"day": "2030-01-02"}),
        ([Address(city="北京")], [{"city": "北京", "floor": 0}]),
        (Point(1), {"x": 1}),
    ],
)
def test_a_result_that_is_no_string_reaches_the_model_as_json(value, as_json):
    give = Tool(name="give", description="Give.", parameters={"type": "object"}, handler=lambda: value)
    (text,) = run(with_tools(give), [call("give"), "Done."]).requests[1].results
    assert json.loads(text) == as_json


@pytest.mark.parametrize("names", [["x" * 70 + "a", "x" * 70 + "b"], ["21st_build"], ["天气", "时间"]])
def test_awkward_names_are_made_fit_for_the_wire_and_mapped_back(names):
    def script(request):
        offered = list(request.tools)
        return call(offered[len(request.results)]) if len(request.results) < len(offered) else "Done."

    tools = [Tool(name=n, description="Name.", parameters={"type": "object"}, handler=lambda n=n: n) for n in names]
    seen = run(with_tools(*tools), script)
    assert all(re.fullmatch(r"[A-Za-z][A-Za-z0-9_-]{0,63}", name) for name in seen.requests[0].tools)
    assert sorted(seen.results) == sorted(names)


def test_a_schema_whose_root_is_a_reference_shows_its_parameters():
    order = {"type": "object", "properties": {"id": {"type": "integer"}}, "required": ["id"]}
    schema = {"$ref": "#/$defs/Order", "$defs": {"Order": order}}
    with with_tools(Tool(name="find", description="", parameters=schema, handler=lambda id: id)).build() as agent:
        assert agent.marketplace.resolve("find").parameters == order
        assert agent.call("find", {"id": 7}) == 7
