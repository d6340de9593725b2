"""Sessions of several turns."""

import pytest

from regnexe_core import RegnexeAgentBuilder, SessionError
from tests.support.agents import scripted, with_plugins
from tests.support.model_server import INPUT_TOKENS, call
from tests.support.weather import WeatherPlugin


def recite(request):
    return " ".join(request.texts("user"))


@pytest.fixture
def agent():
    with scripted(RegnexeAgentBuilder(), recite) as (agent, _):
        yield agent


def test_a_later_turn_extends_the_earlier_request_unchanged():
    script = [call("weather.get_weather", city="Oslo"), "Sunny.", "Yes."]
    with scripted(with_plugins(WeatherPlugin), script) as (agent, server):
        agent.invoke("Oslo?", session_id="s1")
        second = agent.invoke("Sure?", session_id="s1")
    _, earlier, later = server.requests
    assert (later["messages"][:-2], later["tools"]) == (earlier["messages"], earlier["tools"])
    assert [message["content"] for message in later["messages"][-2:]] == ["Sunny.", "Sure?"]
    assert second.usage.input_tokens == INPUT_TOKENS


def test_a_run_without_a_session_id_starts_a_session_that_can_go_on(agent):
    first, second = agent.invoke("a"), agent.invoke("b")
    assert second.final_text == "b"
    assert agent.invoke("c", session_id=first.session_id).final_text == "a c"


@pytest.mark.parametrize("separator", ["", ":", "/", "\0"])
def test_app_user_and_session_ids_never_run_together(agent, separator):
    keys = [(f"a{separator}b", "c", "d"), ("a", f"b{separator}c", "d"), ("a", "b", f"c{separator}d")]
    answers = [agent.invoke("hi", app_id=app, user_id=user, session_id=name).final_text for app, user, name in keys]
    assert answers == ["hi"] * 3


async def test_a_session_object_remembers_however_it_is_run(agent):
    session = agent.create_session(user_id="ann")
    session.invoke("a")
    await session.ainvoke("b")
    events = [event async for event in session.astream("c")]
    assert events[-1].data["result"].final_text == "a b c"


def test_a_session_that_waits_for_approval_takes_no_new_goal():
    with scripted(with_plugins(WeatherPlugin), [call("weather.book", city="Oslo")]) as (agent, _):
        agent.invoke("Book.", session_id="s1")
        with pytest.raises(SessionError, match="approval"):
            agent.invoke("Something else.", session_id="s1")
