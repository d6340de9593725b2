"""What runs cost, and the limits on cost, on failed calls and on repeated calls."""

from datetime import timedelta

import pytest

from regnexe_core import ModelSetupError, ToolError
from regnexe_core.extend import Reply, Text, Usage
from regnexe_core.testing import call
from tests.support.agents import playing, with_tools


def fail():
    raise ToolError("No.")


def look(at: int = 0):
    return "seen"


def costing(turn, cost):
    return Reply((turn,), "tool_calls", Usage(10, 1, cost=cost))


def test_max_cost_ends_a_run_as_limit():
    agent, model = playing(
        with_tools(look).with_limits(max_cost=0.5), lambda _: Reply((call("look"),), usage=Usage(100_000))
    )
    model.price = (2, 0)
    result = agent.invoke("Go.")
    assert (result.status, result.usage.cost, "max_cost=0.5" in result.error) == ("limit", pytest.approx(0.6), True)


def test_max_cost_with_a_model_that_has_no_price_raises_before_it_is_asked():
    agent, model = playing(with_tools().with_limits(max_cost=0.5), ["Hello."])
    with pytest.raises(ModelSetupError, match="has no price"):
        agent.invoke("Go.")
    assert model.requests == []


def test_one_request_without_a_price_makes_the_cost_unknown():
    agent, _ = playing(with_tools(look), [costing(call("look"), 0.1), "Done."])
    assert agent.invoke("Go.").usage.cost is None


def test_usage_is_totalled_by_user_and_day():
    agent, _ = playing(with_tools(), lambda _: costing(Text("Hi."), 0.25))
    for user in ("ann", "ann", "bob"):
        agent.invoke("Go.", user_id=user)
    totals = {each.user_id: (each.usage.total_tokens, each.usage.cost) for each in agent.usage()}
    assert totals == {"ann": (22, 0.5), "bob": (11, 0.25)}
    assert [each.user_id for each in agent.usage("bob")] == ["bob"]
    day = agent.usage("bob")[0].day
    assert (len(agent.usage("bob", since=day)), agent.usage("bob", since=day + timedelta(days=1))) == (1, [])


def test_consecutive_failures_are_limited_and_a_success_starts_the_count_again():
    script = [call("fail"), call("look"), call("fail"), call("missing"), "Done."]
    agent, model = playing(with_tools(fail, look).with_limits(max_consecutive_failures=2), script)
    result = agent.invoke("Go.", session_id="s")
    assert (result.status, len(model.requests), "max_consecutive_failures=2" in result.error) == ("limit", 4, True)
    assert agent.resume(session_id="s").final_text == "Done."


def test_the_same_call_is_limited_but_other_arguments_are_not():
    script = [call("look", at=n) for n in (1, 2, 3, 1, 1)]
    agent, _ = playing(with_tools(look).with_limits(max_repeated_calls=2), [*script, "Moving on."])
    session = agent.create_session()
    assert "max_repeated_calls=2" in session.invoke("Go.").error
    assert sum(each.type == "tool_result" for each in session.events()) == 4
    assert session.invoke("Something else.").final_text == "Moving on."
