"""Skills and sub-agents: what each may use, and on which model."""

import pytest

from regnexe_core import RegnexeAgentBuilder, agent_skill, agent_tool, plugin
from tests.support.agents import run, with_plugins
from tests.support.model_server import INPUT_TOKENS, OUTPUT_TOKENS, ModelServer, call, fail
from tests.support.weather import WeatherPlugin

ADVISE = call("weather.travel_advisor", task="Should I run?")
ESTIMATE = call("weather.expense_estimator", task="Two days in Oslo.")
PRIVATE_TOOL = call("weather.expense_estimator.estimate_trip_cost", days=2, city="Oslo")
PUBLIC_TOOL = call("weather.get_weather", city="Oslo")


def with_expert(**fields):
    expert = {"description": "Knows.", "system_prompt": "You know.", **fields}
    return with_plugins(WeatherPlugin).with_subagent("expert", expert)


def test_the_root_is_offered_public_capabilities_and_nothing_else():
    tools = run(with_plugins(WeatherPlugin), ["Done."]).requests[0].tools
    assert set(tools) == {f"weather__{name}" for name in ["get_weather", "book", "travel_advisor", "expense_estimator"]}
    for child in ["weather__travel_advisor", "weather__expense_estimator"]:
        assert tools[child]["parameters"]["required"] == ["task"]
        assert tools[child]["parameters"]["properties"]["task"]["type"] == "string"


def test_a_skill_sees_only_its_task_and_what_it_borrows():
    seen = run(with_plugins(WeatherPlugin), [ADVISE, PUBLIC_TOOL, "Run.", "Go running."])
    _, skill, skill_again, root_again = seen.requests
    assert "You advise travellers." in skill.system
    assert (skill.texts("user"), list(skill.tools)) == (["Should I run?"], ["weather__get_weather"])
    assert (skill_again.results, root_again.results) == (["Sunny in Oslo"], ["Run."])
    assert seen.result.final_text == "Go running."


def test_a_sub_agent_runs_its_private_tool_with_the_outer_plugin_at_hand():
    weather = WeatherPlugin()
    seen = run(with_plugins(weather), [ESTIMATE, PRIVATE_TOOL, "200.", "Done."])
    assert list(seen.requests[1].tools) == ["weather__expense_estimator__estimate_trip_cost"]
    assert seen.results == ["200 euros in Oslo", "200."]
    assert weather.estimates == ["Oslo"]


@pytest.mark.parametrize(
    "script",
    [
        [PRIVATE_TOOL],
        [call("estimate_trip_cost", days=2, city="Oslo")],
        [ESTIMATE, "200.", PRIVATE_TOOL],
        [ADVISE, PRIVATE_TOOL, "No."],
        [ADVISE, call("weather.book", city="Oslo"), "No."],
        [ESTIMATE, PUBLIC_TOOL, "No."],
    ],
    ids=["root", "bare name", "root after the owner ran", "skill", "skill, not borrowed", "sub-agent, not borrowed"],
)
def test_a_call_outside_the_scope_is_an_error_and_does_not_run(script):
    weather = WeatherPlugin()
    seen = run(with_plugins(weather), [*script, "Done."])
    assert (seen.result.status, len(seen.errors)) == ("completed", 1)
    assert weather.estimates == weather.bookings == []


def test_a_borrowed_id_is_looked_up_in_the_same_plugin_first():
    @plugin("alps")
    class Alps:
        @agent_tool("Mountain weather.")
        def get_weather(self): ...

        @agent_skill(id="guide", description="Guides.", system_prompt="You guide.", allowed_tools=["get_weather"])
        class Guide: ...

    def get_weather():
        """Lowland weather."""

    seen = run(with_plugins(Alps).with_tool(get_weather), [call("alps.guide", task="Go."), "Up.", "Done."])
    assert list(seen.requests[1].tools) == ["alps__get_weather"]


@pytest.mark.parametrize("model", [None, "inherit"])
def test_a_sub_agent_without_a_model_uses_its_callers(model):
    seen = run(with_expert(model=model), [call("expert", task="Why?"), "Because.", "Done."])
    assert [request["model"] for request in seen.requests] == ["scripted"] * 3


def test_a_skill_uses_the_model_of_the_sub_agent_that_calls_it():
    with ModelServer([ADVISE, "Run.", "Because."]) as other:
        builder = with_expert(model=other.model("large"), allowed_tools=["weather.travel_advisor"])
        seen = run(builder, [call("expert", task="Why?"), "Done."])
    assert [request["model"] for request in other.requests] == ["large"] * 3
    assert seen.results == ["Run.", "Because."]
    assert (seen.result.usage.input_tokens, seen.result.usage.output_tokens) == (5 * INPUT_TOKENS, 5 * OUTPUT_TOKENS)


def test_a_sub_agents_model_can_be_named(monkeypatch):
    with ModelServer(["Because."]) as other:
        for name, value in other.env.items():
            monkeypatch.setenv(name, value)
        run(with_expert(model="openai:large"), [call("expert", task="Why?"), "Done."])
    assert [request["model"] for request in other.requests] == ["large"]


def test_a_sub_agents_model_failure_is_an_error_result_for_its_caller():
    seen = run(with_plugins(WeatherPlugin), [ESTIMATE, fail(400, "Out of credit."), "Sorry."])
    assert seen.result.status == "completed"
    assert "Out of credit." in seen.errors[0]


def test_a_child_needs_a_task():
    seen = run(with_plugins(WeatherPlugin), [call("weather.travel_advisor"), "Done."])
    assert "task" in seen.errors[0]


def test_instructions_enter_the_prompt_only_where_the_plugin_is_offered():
    @plugin("maps", instructions="Give distances in leagues.")
    class Maps:
        @agent_tool("Measure.")
        def measure(self): ...

    builder = RegnexeAgentBuilder().with_plugin(Maps, WeatherPlugin)
    root, skill, _ = run(builder, [ADVISE, "Run.", "Done."]).requests
    assert root.system.count("leagues") == 1
    assert "leagues" not in skill.system
