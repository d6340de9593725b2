"""The comparison behind `regnexe check --against`."""

import json
from typing import Annotated, Any, Literal

import jsonschema_rs
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from regnexe_core import PluginError, Tool, tool
from regnexe_core.marketplace.compatibility import breaking_changes, read_listing
from tests.support.agents import with_tools
from tests.support.command_line import regnexe, succeeded


def listing(*tools):
    return [each.to_json() for each in with_tools(*tools).build().marketplace.capabilities()]


def reasons(old, new):
    return [each.reason for each in breaking_changes(listing(old), listing(new))]


def taking(kind):
    def pay(amount, note: str = ""): ...

    pay.__annotations__["amount"] = kind
    return pay


def marked(**options):
    return tool(**options)(taking(int))


class Node(BaseModel):
    value: float
    children: list["Node"] = []


class StricterNode(BaseModel):
    value: int
    children: list["StricterNode"] = []


@pytest.mark.parametrize(
    ("wide", "narrow", "how"),
    [
        (float, int, "'amount' was narrowed: it no longer accepts the type number"),
        (int | None, int, "type null"),
        (int | str, str, "type integer"),
        (Any, str, "type number"),
        (str, Literal["a"], 'only "a"'),
        (Literal["a", "b"], Literal["a"], 'no longer accepts "b"'),
        (int, Annotated[int, Field(le=500)], "maximum is now 500"),
        (Annotated[float, Field(ge=0)], Annotated[float, Field(gt=0)], "exclusiveMinimum is now 0"),
        (Annotated[str, Field(max_length=9)], Annotated[str, Field(max_length=3)], "maxLength is now 3"),
        (str, Annotated[str, Field(pattern="^a")], "pattern"),
        (list[float], list[int], "'amount[]'"),
        (dict[str, Any], dict[str, int], "'amount.*'"),
        (Node, StricterNode, "'amount.value'"),
    ],
)
def test_narrowing_a_parameter_breaks_and_widening_does_not(wide, narrow, how):
    assert how in reasons(taking(wide), taking(narrow))[0]
    assert reasons(taking(narrow), taking(wide)) == reasons(taking(wide), taking(wide)) == []


def test_a_parameter_that_is_newly_required_or_gone_breaks():
    def one(order: int, note: str = ""): ...
    def two(order: int, reason: str, extra: int = 0): ...

    found = reasons(tool(name="pay")(one), tool(name="pay")(two))
    assert found == ["the parameter 'reason' is newly required.", "the parameter 'note' was removed."]


@pytest.mark.parametrize(
    ("safe", "weak", "how"),
    [
        ({"requires_approval": True}, {}, "gate was lost"),
        ({"requires_approval": bool}, {}, "gate was lost"),
        ({"requires_approval": True}, {"requires_approval": bool}, "gate was weakened"),
        ({"idempotent": True}, {}, "no longer safe to repeat"),
        ({"read_only": True}, {}, "no longer safe to repeat"),
        ({"read_only": True}, {"idempotent": True}, "no longer read_only"),
    ],
)
def test_losing_a_safeguard_breaks_and_gaining_one_does_not(safe, weak, how):
    [reason] = reasons(marked(**safe), marked(**weak))
    assert how in reason
    assert reasons(marked(**weak), marked(**safe)) == []


def test_a_rename_breaks_unless_an_alias_keeps_the_old_name():
    aliased = marked(name="charge", aliases=["pay"])
    assert "removed or renamed" in reasons(marked(), marked(name="charge"))[0]
    assert reasons(marked(), aliased) == []
    assert "'pay' was removed from its aliases" in reasons(aliased, marked(name="charge"))[0]
    assert "gate was lost" in reasons(marked(requires_approval=True), aliased)[0]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_listing_is_read_however_a_shell_saved_it(tmp_path, encoding):
    (tmp_path / "old.json").write_text(json.dumps(listing(marked())), encoding)
    assert read_listing(tmp_path / "old.json") == listing(marked())


@pytest.mark.parametrize("text", [None, "", "{}", "[1]", '[{"name": "pay"}]'])
def test_a_file_that_is_no_listing_is_named(tmp_path, text):
    if text is not None:
        (tmp_path / "old.json").write_text(text)
    with pytest.raises(PluginError, match=r"old\.json .*regnexe list --json"):
        read_listing(tmp_path / "old.json")


SCALARS = [None, True, False, 0, 1, 5, 0.5, -2, "", "a", "abc"]
VALUES = [*SCALARS, [], *([each] for each in SCALARS), [1, "a"]]
BOUNDS = dict.fromkeys(["minimum", "exclusiveMaximum", "maxLength", "minItems"], st.integers(0, 2))
SCHEMAS = st.recursive(
    st.fixed_dictionaries({"enum": st.lists(st.sampled_from(SCALARS), min_size=1, max_size=3, unique=True)})
    | st.fixed_dictionaries({"type": st.sampled_from(["string", "integer", "number", "boolean"])}, optional=BOUNDS),
    lambda inner: (
        st.fixed_dictionaries({"anyOf": st.lists(inner, min_size=1, max_size=2)})
        | st.fixed_dictionaries({"type": st.just("array"), "items": inner}, optional=BOUNDS)
    ),
    max_leaves=3,
)


@given(SCHEMAS, SCHEMAS)
@settings(derandomize=True, max_examples=150, deadline=None, database=None)
def test_a_schema_that_refuses_a_value_of_the_old_one_is_always_reported(old, new):
    before, after = (
        Tool(name="t", description="T.", handler=str, parameters={"properties": {"x": each}}) for each in (old, new)
    )
    if any(jsonschema_rs.is_valid(old, value) and not jsonschema_rs.is_valid(new, value) for value in VALUES):
        assert reasons(before, after)
    assert not reasons(before, before)


def test_the_command_compares_with_its_own_listing(tmp_path):
    source = "from regnexe_core import tool\n@tool('Pay.', requires_approval={})\ndef pay(amount: {}): ..."
    (tmp_path / "bank.py").write_text(source.format(True, "float"))
    (tmp_path / "old.json").write_text(succeeded(regnexe("list", "--json", "-p", "bank.py", cwd=tmp_path)))
    check = "check", "-p", "bank.py", "--against", "old.json"
    assert "Problems: 0" in succeeded(regnexe(*check, cwd=tmp_path))
    (tmp_path / "bank.py").write_text(source.format(False, "int"))
    process = regnexe(*check, cwd=tmp_path)
    assert (process.returncode, "'amount' was narrowed" in process.stdout, "gate was lost" in process.stdout) == (
        1,
        True,
        True,
    )


CLERK = """
from regnexe_core import agent_subagent, agent_tool

@agent_subagent(id="clerk", description="Keeps the books.")
class Clerk:
    @agent_tool("Pay.", {})
    def {}(self): ...
"""


def test_a_private_tool_that_loses_its_gate_is_found_though_no_listing_names_it(tmp_path):
    (tmp_path / "bank.py").write_text(CLERK.format("requires_approval=True", "wire"))
    (tmp_path / "old.json").write_text(old := succeeded(regnexe("list", "--json", "-p", "bank.py", cwd=tmp_path)))
    assert "wire" not in old
    (tmp_path / "bank.py").write_text(CLERK.format("aliases=['wire']", "transfer"))
    check = "check", "-p", "bank.py", "--against", "old.json"
    process = regnexe(*check, cwd=tmp_path)
    assert (process.returncode, "clerk.transfer: its gate was lost" in process.stdout) == (1, True)
    (tmp_path / "regnexe.toml").write_text('[interrupt_on]\n"clerk.transfer" = true')
    assert "Problems: 0" in succeeded(regnexe(*check, cwd=tmp_path))
