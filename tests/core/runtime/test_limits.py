"""Limits hold for the whole tree of runs."""

import asyncio

import pytest

from regnexe_core import RegnexeAgentBuilder, tool
from tests.support.agents import run, scripted, with_plugins, with_tools
from tests.support.model_server import INPUT_TOKENS, OUTPUT_TOKENS, call, together
from tests.support.weather import WeatherPlugin

ADVISE = call("weather.travel_advisor", task="Advise.")
LOOK = call("weather.get_weather", city="Oslo")


def endless_skill(request):
    return LOOK if "You advise travellers." in request.system else ADVISE


@pytest.mark.parametrize("limit", [{"max_steps": 3}, {"max_total_tokens": 3 * (INPUT_TOKENS + OUTPUT_TOKENS) - 1}])
def test_a_child_spends_the_same_budget_as_its_caller(limit):
    seen = run(with_plugins(WeatherPlugin).with_limits(**limit), endless_skill)
    assert (seen.result.status, len(seen.requests)) == ("limit", 3)
    assert next(iter(limit)) in str(seen.result.error)


def test_parallel_children_cannot_overspend_steps():
    seen = run(with_plugins(WeatherPlugin).with_limits(max_steps=3), [together(*[ADVISE] * 5), *["Run."] * 6])
    assert seen.result.status == "limit"
    assert len(seen.requests) <= 3


def test_an_answer_on_the_last_step_completes():
    assert run(with_plugins(WeatherPlugin).with_limits(max_steps=2), [LOOK, "Done."]).result.status == "completed"


def test_an_endless_model_is_stopped_by_default():
    assert run(with_plugins(WeatherPlugin), [LOOK] * 500).result.status == "limit"


def test_the_next_turn_has_a_new_budget_and_no_unanswered_call():
    with scripted(with_plugins(WeatherPlugin).with_limits(max_steps=1), [ADVISE, "Hello."]) as (agent, server):
        statuses = [agent.invoke(goal, session_id="s1").status for goal in ["Advise.", "Just say hello."]]
    assert statuses == ["limit", "completed"]
    last = server.requests[-1]
    assert len(last.results) == sum(len(message.get("tool_calls") or ()) for message in last["messages"])


def test_too_deep_a_child_is_an_error_result():
    builder = (
        RegnexeAgentBuilder()
        .with_skill("outer", {"description": "Outer.", "system_prompt": "Delegate.", "tools": ["inner"]})
        .with_skill("inner", {"description": "Inner.", "system_prompt": "Work."})
        .with_limits(max_depth=1)
    )
    seen = run(builder, [call("outer", task="Go."), call("inner", task="Go."), "Alone.", "Done."])
    assert (seen.result.final_text, len(seen.errors), seen.results) == ("Done.", 1, ["Alone."])


def test_the_timeout_ends_a_run_in_the_middle_of_a_call():
    @tool("Hang.", read_only=True)
    async def hang():
        await asyncio.sleep(10)

    seen = run(with_tools(hang).with_limits(timeout=0.3), [call("hang"), "Done."])
    assert (seen.result.status, seen.results) == ("limit", [])
    assert "timeout" in str(seen.result.error)
