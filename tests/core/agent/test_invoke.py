"""Running a goal, and calling a tool as the host."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import BaseModel

from regnexe_core import ModelError, RegnexeAgentBuilder, RegnexeError, ToolError, Vendor, tool
from tests.support.agents import run, scripted, with_plugins, with_tools
from tests.support.model_server import ModelServer, call, fail
from tests.support.weather import WeatherPlugin


class Forecast(BaseModel):
    city: str
    degrees: int


def test_a_goal_is_answered_with_a_tool():
    seen = run(with_plugins(WeatherPlugin), [call("weather.get_weather", city="Oslo"), "Sunny."], goal="Oslo?")
    assert (seen.requests[1].texts("user"), seen.requests[1].results) == (["Oslo?"], ["Sunny in Oslo"])
    assert (seen.result.status, seen.result.final_text, seen.result.error) == ("completed", "Sunny.", None)
    seen.result.raise_for_status()


def test_name_description_and_prompt_shape_the_system_prompt():
    builder = RegnexeAgentBuilder().with_name("Ada").with_description("A travel desk.").with_system_prompt("Be brief.")
    system = run(builder, ["Done."]).requests[0].system
    assert all(part in system for part in ["Ada", "A travel desk.", "Be brief."])


async def test_the_blocking_call_works_inside_a_running_loop():
    assert run(RegnexeAgentBuilder(), ["Done."]).result.final_text == "Done."


async def test_an_awaited_run_keeps_async_tools_on_the_callers_loop():
    host_loop = asyncio.get_running_loop()

    @tool("Compare loops.")
    async def same_loop() -> bool:
        return asyncio.get_running_loop() is host_loop

    with scripted(with_tools(same_loop), [call("same_loop"), "Done."]) as (agent, server):
        await agent.ainvoke("Go.")
    assert server.requests[1].results == ["true"]


def test_threads_can_share_an_agent():
    goals = [f"Goal {n}" for n in range(16)]
    with scripted(RegnexeAgentBuilder(), lambda r: r.texts("user")[0]) as (agent, _), ThreadPoolExecutor(8) as pool:
        assert [result.final_text for result in pool.map(agent.invoke, goals)] == goals


def test_a_model_failure_is_a_result_that_resumes_without_repeating_a_call():
    weather = WeatherPlugin()
    estimate = [
        call("weather.expense_estimator", task="Go."),
        call("weather.expense_estimator.estimate_trip_cost", days=1, city="Oslo"),
        "100.",
    ]
    with scripted(with_plugins(weather), [*estimate, fail(400, "Out of credit."), "Done."]) as (agent, _):
        result = agent.invoke("Go.")
        assert result.status == "error"
        with pytest.raises(RegnexeError, match="Out of credit"):
            result.raise_for_status()
        assert agent.resume(session_id=result.session_id).final_text == "Done."
    assert weather.estimates == ["Oslo"]


def test_the_model_defaults_to_the_environments(monkeypatch):
    with ModelServer(["Done."]) as server:
        for name, value in server.env.items():
            monkeypatch.setenv(name, value)
        with RegnexeAgentBuilder().build() as agent:
            assert agent.invoke("Go.").final_text == "Done."


def test_a_missing_model_raises_when_it_is_needed(monkeypatch):
    monkeypatch.delenv("REGNEXE_MODEL", raising=False)
    with RegnexeAgentBuilder().build() as agent, pytest.raises(ModelError, match="REGNEXE_MODEL"):
        agent.invoke("Go.")


def test_a_missing_key_raises_when_it_is_needed(monkeypatch):
    for name in [name for name in os.environ if name.startswith("DEEPSEEK")]:
        monkeypatch.delenv(name)
    with ModelServer() as server:
        monkeypatch.setenv("DEEPSEEK_BASE_URL", server.url)
        agent = RegnexeAgentBuilder().with_default_model(Vendor.DEEPSEEK, "deepseek-v4-flash").build()
        with agent, pytest.raises(ModelError, match=r"DEEPSEEK_(API_)?KEY"):
            agent.invoke("Go.")
    assert server.requests == []


@pytest.mark.parametrize("wrapping", ["{}", "```json\n{}\n```"])
def test_the_answer_is_validated_as_the_output_type(wrapping):
    seen = run(RegnexeAgentBuilder(), [wrapping.format('{"city": "Oslo", "degrees": 3}')], output_type=Forecast)
    assert seen.result.output == Forecast(city="Oslo", degrees=3)
    assert "degrees" in str(seen.requests[0])


def test_a_bad_answer_is_sent_back_with_its_fault():
    seen = run(RegnexeAgentBuilder(), ['["one"]', "[1]"], output_type=list[int])
    assert seen.result.output == [1]
    assert "integer" in seen.requests[1]["messages"][-1]["content"]


def test_an_answer_that_never_fits_is_an_error():
    result = run(RegnexeAgentBuilder(), lambda request: "Cold.", output_type=Forecast).result
    assert (result.status, result.output) == ("error", None)


def test_the_output_type_does_not_bind_children():
    script = [call("weather.travel_advisor", task="Count."), "Just one.", "[1]"]
    seen = run(with_plugins(WeatherPlugin), script, output_type=list[int])
    assert (seen.results, seen.result.output) == (["Just one."], [1])


def test_the_host_calls_a_tool_with_no_model_and_no_gate():
    with with_plugins(WeatherPlugin).build() as agent:
        assert agent.call("weather.book", {"city": "Oslo"}, user_id="ann") == {"city": "Oslo", "guest": "ann"}


@pytest.mark.parametrize(
    ("capability_id", "arguments", "words"),
    [
        ("weather.get_wether", {"city": "Oslo"}, "weather.get_weather"),
        ("weather.get_weather", {}, "city"),
        ("weather.expense_estimator.estimate_trip_cost", {"days": 1, "city": "Oslo"}, "estimate_trip_cost"),
        ("weather.travel_advisor", {"task": "Go."}, "travel_advisor"),
        ("crash", {}, "ZeroDivisionError"),
    ],
)
def test_a_failed_host_call_raises_a_tool_error(capability_id, arguments, words):
    @tool("Crash.")
    def crash():
        return 1 / 0

    with with_plugins(WeatherPlugin).with_tool(crash).build() as agent, pytest.raises(ToolError, match=words):
        agent.call(capability_id, arguments)
