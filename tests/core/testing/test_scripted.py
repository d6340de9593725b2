import asyncio
import sys

import pytest

from regnexe_core import ModelError, RateLimitError, RegnexeAgentBuilder
from regnexe_core.testing import ScriptedModel, call
from tests.support.command_line import execute, succeeded


def double(number: int) -> int:
    """Double a number."""
    return 2 * number


def agent_on(model, *listeners):
    builder = RegnexeAgentBuilder().with_model(model).with_tool(double).with_event_listener(*listeners)
    return builder.with_subagent("echo", {"description": "Echo.", "system_prompt": "Echo."}).build()


def test_a_list_is_one_reply_with_several_calls_and_answers_are_streamed():
    model, events = ScriptedModel([[call("double", number=1), call("double", number=2)], "Two and  four."]), []
    with agent_on(model, events.append) as agent:
        assert agent.invoke("Go").final_text == "Two and  four."
    assert [part.text for part in model.requests[1].messages[-1].parts] == ["2", "4"]
    assert [each.data["text"] for each in events if each.type == "text_delta"] == ["Two ", "and  ", "four."]


async def test_a_function_answers_parallel_sub_agents():
    both = asyncio.Barrier(2)

    async def script(request):
        last = request.messages[-1]
        if last.role == "tool":
            return last.text
        if last.text == "Go":
            return [call("echo", task="a"), call("echo", task="b")]
        await asyncio.wait_for(both.wait(), 10)
        return last.text.upper()

    async with agent_on(ScriptedModel(script)) as agent:
        assert (await agent.ainvoke("Go")).final_text == "AB"


def test_a_script_that_runs_out_in_a_sub_agent_raises():
    with agent_on(ScriptedModel([call("echo", task="Hello")])) as agent, pytest.raises(ModelError, match=r"2.*Hello"):
        agent.invoke("Go")


def test_an_exception_in_the_script_is_the_models_failure():
    with agent_on(ScriptedModel([RateLimitError("Slow down")])) as agent:
        result = agent.invoke("Go")
    assert (result.status, str(result.error)) == ("error", "Slow down")


def test_the_scripted_model_needs_no_pytest():
    succeeded(execute(sys.executable, "-c", "import sys; sys.modules['pytest'] = None; import regnexe_core.testing"))
