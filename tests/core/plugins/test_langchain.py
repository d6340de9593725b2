"""Tools from the real langchain-core."""

import subprocess
import sys
from typing import Annotated

import pytest
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, InjectedToolArg, StructuredTool, Tool, ToolException, tool
from pydantic import BaseModel, Field

from regnexe_core import RegnexeAgentBuilder, ToolError, agent_tool
from tests.support.agents import ids, run, with_tools
from tests.support.model_server import call


@pytest.fixture(autouse=True)
def no_tracing(monkeypatch):
    for name in ("LANGSMITH_TRACING", "LANGSMITH_TRACING_V2", "LANGCHAIN_TRACING_V2"):
        monkeypatch.setenv(name, "false")


@tool
def add(a: int, b: int = 2) -> int:
    """Add two numbers."""
    return a + b


@tool
async def shout(text: str, config: RunnableConfig) -> str:
    """Shout."""
    return text.upper()


@tool
def whose(item: str, user: Annotated[str, InjectedToolArg] = "nobody") -> str:
    """Say whose it is."""
    return f"{user}'s {item}"


class Box(BaseModel):
    width: int = Field(description="In centimetres.")


class Square(BaseTool):
    name: str = "square"
    description: str = "Square a number."

    def _run(self, n: int):
        return n * n


class OnlyTheShape:
    name, description = "echo", "Echo."

    def __init__(self):
        self.args = {"text": {"type": "string"}}

    def invoke(self, arguments):
        return arguments["text"]


def area(box: Box):
    return box.width**2


CITY = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}


@pytest.mark.parametrize(
    ("foreign", "shown", "arguments", "result"),
    [
        (add, ["a", "b"], {"a": 1}, 3),
        (shout, ["text"], {"text": "hi"}, "HI"),
        (whose, ["item"], {"item": "hat", "user": "ann"}, "nobody's hat"),
        (StructuredTool.from_function(area, description="Area."), ["box"], {"box": {"width": 3}}, 9),
        (StructuredTool.from_function(lambda: 7, name="seven", description="Seven."), [], {}, 7),
        (Tool("flip", lambda text: text[::-1], "Flip."), ["tool_input"], {"tool_input": "ab"}, "ba"),
        (
            StructuredTool(name="at", description="At.", args_schema=CITY, func=lambda city: city),
            ["city"],
            {"city": "Oslo"},
            "Oslo",
        ),
        (Square(), ["n"], {"n": 4}, 16),
        (OnlyTheShape(), ["text"], {"text": "a"}, "a"),
    ],
    ids=lambda each: getattr(each, "name", ""),
)
def test_a_langchain_tool_is_listed_and_called(foreign, shown, arguments, result):
    with with_tools(foreign).build() as agent:
        [capability] = agent.marketplace.capabilities()
        assert (capability.capability_id, capability.description) == (foreign.name, foreign.description)
        assert list(capability.parameters["properties"]) == shown
        assert agent.call(foreign.name, arguments) == result


def test_wrong_arguments_and_tool_exceptions_are_tool_errors():
    @tool
    def refuse() -> str:
        """Refuse."""
        raise ToolException("Closed today.")

    with with_tools(add, refuse).build() as agent:
        with pytest.raises(ToolError, match=r"Invalid arguments.*a"):
            agent.call("add", {"a": "many"})
        with pytest.raises(ToolError, match=r"^Closed today\.$"):
            agent.call("refuse", {})


def test_a_sub_agent_owns_a_langchain_tool():
    builder = RegnexeAgentBuilder().with_subagent("maths", {"description": "Maths.", "tools": [add]})
    assert ids(builder.build()) == {"maths"}
    transcript = run(builder, [call("maths", task="Add."), call("maths.add", a=4, b=5), "Nine.", "Done."])
    assert transcript.results == ["9", "Nine."]


def test_langchain_is_not_imported():
    program = "import sys, regnexe_core as r; r.RegnexeAgentBuilder().with_tool(r.tool(name='f')(lambda: 1))"
    check = ".build(); print([name for name in sys.modules if name.startswith('langchain')])"
    assert subprocess.check_output([sys.executable, "-c", program + check], text=True) == "[]\n"


def test_a_gate_on_the_function_inside_a_langchain_tool_holds():
    @tool
    @agent_tool(requires_approval=True)
    def wipe(table: str) -> str:
        """Wipe a table."""

    assert run(with_tools(wipe), [call("wipe", table="a")]).result.status == "interrupted"
