"""Goals that name a capability."""

import pytest

from regnexe_core import DirectCall, PluginError, tool
from regnexe_core.testing import ScriptedModel, call
from tests.support.agents import with_plugins, with_tools
from tests.support.weather import WeatherPlugin


@tool(requires_approval=True)
def pay(amount: int) -> dict:
    return {"paid": amount}


def test_a_tool_passes_its_gate_and_needs_no_model():
    with with_tools(pay).build() as agent:
        [approval] = agent.invoke(DirectCall("pay", {"amount": 5}), session_id="s").pending
        assert agent.resume([approval.approve()], session_id="s").final_text == '{"paid":5}'
        failed = agent.invoke(DirectCall("pay", {"amount": "many"}), session_id="s")
        assert (failed.status, "amount" in failed.error) == ("error", True)


def test_a_private_tool_cannot_be_named():
    with with_plugins(WeatherPlugin).build() as agent, pytest.raises(PluginError):
        agent.invoke(DirectCall("weather.expense_estimator.estimate_trip_cost", {"days": 1, "city": "Oslo"}))


def test_the_conversation_shows_a_skill_as_a_question_and_its_answer():
    model = ScriptedModel([call("weather.get_weather", city="Oslo"), "Take a coat.", "You are welcome."])
    with with_plugins(WeatherPlugin).with_model(model).build() as agent:
        session = agent.create_session()
        assert session.invoke(DirectCall("weather.travel_advisor", {"task": "Oslo"})).final_text == "Take a coat."
        session.invoke("Thanks.")
    assert [(each.role, each.text) for each in model.requests[-1].messages if each.role != "system"] == [
        ("user", "/weather.travel_advisor Oslo"),
        ("assistant", "Take a coat."),
        ("user", "Thanks."),
    ]


def test_a_person_starts_an_inline_skill_that_models_cannot(tmp_path):
    (tmp_path / "deploy").mkdir()
    (tmp_path / "deploy/SKILL.md").write_text(
        "---\nname: deploy\ndisable-model-invocation: true\n---\nShip $ARGUMENTS."
    )
    model = ScriptedModel(["Shipped."])
    with with_tools().with_directory(tmp_path).with_model(model).build() as agent:
        assert agent.invoke(DirectCall("deploy", {"task": "v2"})).final_text == "Shipped."
    assert (model.requests[0].messages[-1].role, model.requests[0].messages[-1].text) == ("user", "Ship v2.")
