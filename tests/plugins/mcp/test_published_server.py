"""Our client against the protocol's own `everything` server. Its one tool that fetches an address is never called."""

import json

import pytest

from regnexe_core import DirectCall, File
from regnexe_plugins.mcp import mcp_server
from tests.support.agents import playing, with_plugins
from tests.support.programs import PROGRAMS

BIN = PROGRAMS / "conformance/bin"
pytestmark = pytest.mark.skipif(not (BIN / "mcp-server-everything").exists(), reason=".ci/run installs the server")
events = []


@pytest.fixture(scope="module")
def agent():
    arguments = [BIN / "mcp-server-everything", "stdio"]
    plugin = mcp_server("e", command=BIN / "node", args=arguments, env={"GIVEN": "yes"}, inherit_env=False)
    builder = with_plugins(plugin).with_event_listener(events.append)
    with playing(builder, lambda request: request.messages[-1].text)[0] as agent:
        agent.connect()
        yield agent


def test_all_that_it_lists_loads(agent):
    assert list(agent.marketplace.problems) == []
    assert agent.call("e.get-sum", {"a": 2, "b": 3}) == "The sum of 2 and 3 is 5."


def test_it_gets_only_basic_variables_and_those_given(agent):
    variables = json.loads(agent.call("e.get-env"))
    assert variables["GIVEN"] == "yes"
    assert set(variables) <= {"GIVEN", "HOME", "LOGNAME", "PATH", "SHELL", "TERM", "USER"}


def test_structured_results_and_images_keep_their_kind(agent):
    assert set(agent.call("e.get-structured-content", {"location": "Chicago"})) >= {"temperature", "humidity"}
    [image] = [each for each in agent.call("e.get-tiny-image") if isinstance(each, File)]
    assert image.media_type == "image/png" and image.data.startswith(b"\x89PNG")


def test_progress_is_reported(agent):
    agent.invoke(DirectCall("e.trigger-long-running-operation", {"duration": 0.3, "steps": 3}))
    assert [each.data["text"] for each in events if each.type == "tool_progress"][:2] == ["1/3", "2/3"]


def test_resources_are_listed_and_read(agent):
    listed = agent.call("e.list_resources")
    assert agent.call("e.read_resource", {"uri": listed["resources"][0]["uri"]}).startswith("# Everything")
    [blob] = agent.call("e.read_resource", {"uri": "demo://resource/dynamic/blob/1"})
    assert blob.data.startswith(b"Resource 1")


def test_a_prompt_starts_a_run(agent):
    result = agent.invoke(DirectCall("e.args-prompt", {"task": "Oslo Viken"}))
    assert result.final_text == "What's weather in Oslo, Viken?"


def test_its_form_is_a_question(agent):
    session = agent.create_session()
    [waiting] = session.invoke(DirectCall("e.trigger-elicitation-request")).pending
    assert waiting.answer_schema["required"] == ["name"]
    assert "Name: Ann" in session.resume(waiting.respond({"name": "Ann"})).final_text
