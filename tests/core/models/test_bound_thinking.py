"""Claude binds a thinking block to all that came before it. Each test changes that in a way that agents do."""

from dataclasses import replace

import pytest
from pydantic import BaseModel

from regnexe_core import RegnexeAgentBuilder, Tool
from tests.support.model_server import call, say


def fetch(size: int) -> str:
    """Fetch a text."""
    return "x" * size


def thinking(*replies):
    return [replace(say(each) if isinstance(each, str) else each, reasoning="Think.") for each in replies]


@pytest.fixture(params=["claude-opus-5-5", "my-gateway-alias"])
def builder(request, strict):
    """A model that is known to bind its thinking is never refused. Any other is refused, and then asked again."""
    yield RegnexeAgentBuilder().with_model(strict.model("anthropic", request.param)).with_tool(fetch)
    assert bool(strict.refusals) == (request.param == "my-gateway-alias")


def test_after_a_search(builder, strict):
    tools = [Tool(name=f"report_{n}", description=f"On topic{n}.", handler=lambda: "Fine.") for n in range(100)]
    strict.script = thinking(call("regnexe.search_capabilities", queries=["topic77"]), call("report_77"), "Done.")
    with builder.with_tool(*tools).build() as agent:
        assert agent.invoke("Go.").final_text == "Done."


def test_after_a_skill_with_files(builder, strict, tmp_path):
    (skill := tmp_path / "policy").mkdir()
    (skill / "SKILL.md").write_text("---\nname: policy\ndescription: Knows the policy.\n---\nRead rules.md.")
    (skill / "rules.md").write_text("Be kind.")
    strict.script = thinking(call("policy", task="Look."), "Done.")
    with builder.with_directory(skill).build() as agent:
        assert agent.invoke("Go.").final_text == "Done."


def test_after_a_long_result(builder, strict):
    strict.script = thinking(call("fetch", size=200_000), "Done.")
    with builder.build() as agent:
        assert agent.invoke("Go.").final_text == "Done."


def test_after_a_compaction(builder, strict):
    strict.script = thinking(*[call("fetch", size=1)] * 4, "Done.")
    with builder.with_history("window", max_messages=6).build() as agent:
        assert agent.invoke("Go.").final_text == "Done."


def test_with_a_new_output_type(builder, strict):
    class Count(BaseModel):
        words: int

    strict.script = thinking("Hello.", '{"words": 1}')
    with builder.build() as agent:
        session = agent.create_session()
        session.invoke("Hi.")
        assert session.invoke("Count.", output_type=Count).output == Count(words=1)
