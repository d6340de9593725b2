"""The plan strategy: search, plan, execute and reflect, in rounds."""

import json

import pytest

from regnexe_core import File, ModelError, PlanAndReflect, PluginDescriptor, RegnexeError, Tool, tool
from regnexe_core.extend import Reply, Text, Usage
from regnexe_core.testing import ScriptedModel, call
from tests.support.agents import everything_in, playing, with_tools
from tests.support.weather import WeatherPlugin


def weather(city: str) -> str:
    """Give the weather in a city."""
    return f"Rain in {city}"


@tool(requires_approval=True)
def book() -> str:
    """Book a hotel."""
    return "Booked"


def plan(*capabilities, text="Look it up."):
    return json.dumps({"plan": text, "capabilities": capabilities, "confidence": 1})


def verdict(verdict, reason="Because."):
    return json.dumps({"verdict": verdict, "reason": reason})


LOOK = [call("weather", city="Rome"), "It rains."]


class Rounds:
    """An agent whose planner, worker and judge each follow a script of their own."""

    def __init__(self, plans, work, verdicts, builder=None, **options):
        self.planner, self.judge = ScriptedModel(plans), ScriptedModel(verdicts)
        strategy = PlanAndReflect(planner=self.planner, judge=self.judge, **options)
        self.builder = (builder or with_tools(weather, book)).with_strategy(strategy)
        agent, self.worker = playing(self.builder, work)
        self.session = agent.create_session()

    def offered(self, request):
        return [each.name for each in self.worker.requests[request].tools]

    def events(self, *types):
        return [each.data for each in self.session.events() if each.type in types]


def test_a_round_plans_runs_what_was_picked_and_is_judged_on_the_real_calls():
    rounds = Rounds([plan("weather")], [[LOOK[0], call("book")], "It rains, and I booked."], [verdict("finish")])
    result = rounds.session.invoke("Weather in Rome?")
    assert (result.status, result.final_text, rounds.offered(0)) == (
        "completed",
        "It rains, and I booked.",
        ["weather"],
    )
    assert all(word in everything_in(rounds.planner.requests[0]) for word in ("Weather in Rome?", "Book a hotel."))
    assert "Look it up." in everything_in(rounds.worker.requests[0])
    judged = everything_in(rounds.judge.requests[0])
    assert "returned: Rain in Rome" in judged
    assert "book {} failed: Unknown tool" in judged
    made, reflected = rounds.events("plan_made", "reflected")
    assert (made["capabilities"], made["round"], reflected["verdict"]) == (["weather"], 1, "finish")


def test_planner_and_judge_default_to_the_agents_model():
    agent, _ = playing(with_tools(weather).with_strategy("plan"), [plan("weather"), *LOOK, verdict("finish")])
    assert agent.invoke("Weather?").final_text == "It rains."


def test_a_goal_that_needs_no_capability_is_simply_answered():
    rounds = Rounds([plan()], ["Hello."], [])
    assert (rounds.session.invoke("Hi.").final_text, rounds.offered(0)) == ("Hello.", [])


def test_the_judges_reason_reaches_the_next_plan_which_sees_the_earlier_round():
    work = [*LOOK, call("weather", city="Oslo"), "It rains in both."]
    rounds = Rounds([plan("weather")] * 2, work, [verdict("continue", "Oslo is missing."), verdict("finish")])
    assert rounds.session.invoke("Rome and Oslo?").final_text == "It rains in both."
    for request in (rounds.planner.requests[1], rounds.worker.requests[2]):
        assert all(words in everything_in(request) for words in ("Oslo is missing.", "Rain in Rome"))


def test_if_tools_were_picked_and_none_ran_it_continues_without_asking_the_judge():
    rounds = Rounds([plan("weather")] * 2, ["I looked: sun.", *LOOK], [verdict("finish")])
    assert rounds.session.invoke("Weather?").final_text == "It rains."
    assert [each["verdict"] for each in rounds.events("reflected")] == ["continue", "finish"]


@pytest.mark.parametrize("bad", ["Let me think.", plan("wether"), '{"plan": "x"}', "[]", Reply(()), call("weather")])
def test_an_unusable_plan_is_asked_for_twice_more_and_then_all_candidates_are_offered(bad):
    rounds = Rounds([bad] * 3, LOOK, [verdict("finish")])
    assert rounds.session.invoke("Weather?").final_text == "It rains."
    assert (len(rounds.planner.requests), rounds.offered(0)) == (3, ["weather", "book"])
    assert "could not be used" in everything_in(rounds.planner.requests[1])


@pytest.mark.parametrize("said", [verdict("escalate", "Which Rome?"), "Looks fine.", verdict("done"), Reply(())])
def test_an_escalation_or_an_unusable_verdict_becomes_a_question(said):
    rounds = Rounds([plan("weather"), plan()], [*LOOK, "In Italy it rains."], [said])
    [question] = rounds.session.invoke("Weather?").pending
    assert question.reason == "question"
    assert question.question == "Which Rome?" or "It rains." in question.question
    assert rounds.session.invoke("The one in Italy.").final_text == "In Italy it rains."
    assert "The one in Italy." in everything_in(rounds.planner.requests[1])


def test_the_model_that_works_is_told_which_question_the_user_answered():
    rounds = Rounds([plan("weather"), plan()], [*LOOK, "It rains there."], [verdict("escalate", "Rome in Italy?")])
    rounds.session.invoke("Weather?")
    rounds.session.invoke("Yes.")
    assert rounds.worker.requests[-1].messages[-1].text == "I was asked: Rome in Italy?\nMy answer: Yes."


@pytest.mark.parametrize(
    ("answers", "last", "status"), [(1, "finish", "completed"), (1, "continue", "limit"), (0, "finish", "limit")]
)
def test_an_answer_to_a_question_in_the_last_round_earns_one_more(answers, last, status):
    rounds = Rounds([plan("weather")] * 2, LOOK * 2, [verdict("escalate"), verdict(last)], max_rounds=1)
    [question] = rounds.session.invoke("Weather?").pending
    result = rounds.session.resume(question.respond("In Italy.") if answers else question.reject())
    assert (result.status, len(rounds.planner.requests)) == (status, 1 + answers)


@pytest.mark.parametrize(
    ("steps", "text"), [(["Look.", "Tell."], "Look.\nTell."), ([{"step": "Look."}], '{"step": "Look."}'), (None, "")]
)
def test_a_plan_may_be_a_list_of_steps(steps, text):
    rounds = Rounds([plan("weather", text=steps)], LOOK, [verdict("finish")])
    assert rounds.session.invoke("Weather?").status == "completed"
    assert rounds.events("plan_made")[0]["plan"] == text


def test_a_plan_may_leave_out_a_prefix_where_only_one_capability_can_be_meant():
    builder = with_tools().with_plugin(WeatherPlugin())
    builder.with_plugin(PluginDescriptor.builder().plugin_id("hotels").tool(book).build())
    work = [call("weather.get_weather", city="Rome"), "Sunny."]
    rounds = Rounds([plan("book"), plan("get_weather")], work, [verdict("finish")], builder)
    assert rounds.session.invoke("Weather?").status == "completed"
    assert [each["capabilities"] for each in rounds.events("plan_made")] == [["weather.get_weather"]]


def test_running_out_of_rounds_is_a_limit_and_can_be_raised():
    rounds = Rounds([plan("weather")] * 3, LOOK * 3, [*[verdict("continue")] * 2, verdict("finish")], max_rounds=2)
    result = rounds.session.invoke("Weather?")
    assert (result.status, "max_rounds=2" in result.error, result.final_text) == ("limit", True, "It rains.")
    raised = rounds.builder.with_strategy(PlanAndReflect(rounds.planner, rounds.judge, 3)).build()
    assert raised.restore_session(rounds.session.serialize()).resume().status == "completed"


def test_search_finds_a_few_candidates_among_many_and_none_that_is_hidden():
    many = [Tool(name=f"tool{n}", description="Filler.", handler=print) for n in range(200)]
    builder = with_tools(*many, weather, book).with_access({"book": ["travel"]})
    rounds = Rounds([plan("book"), plan("weather")], LOOK, [verdict("finish")], builder)
    assert rounds.session.invoke("The weather, and a hotel?").status == "completed"
    listed = rounds.planner.requests[0].messages[0].text
    assert ("weather" in listed, "book" in listed, listed.count("Filler") < 30) == (True, False, True)


def test_an_approval_waits_inside_a_round_and_steering_reaches_it():
    rounds = Rounds([plan("book")], [call("book"), "Booked."], [verdict("finish")])
    [approval] = rounds.session.invoke("Book.").pending
    rounds.session.steer("Say it briefly.")
    assert rounds.session.resume(approval.approve()).final_text == "Booked."
    assert all("Say it briefly." in everything_in(each.requests[-1]) for each in (rounds.worker, rounds.judge))


@pytest.mark.parametrize("phase", ["planner", "judge"])
async def test_steering_and_cancelling_work_while_it_plans_or_reflects(phase):
    def once(action, reply):
        async def script(request):
            if len(getattr(rounds, phase).requests) == 1:
                await action()
            return reply

        return script

    def new_rounds(action):
        rounds = Rounds(lambda _: plan("weather"), LOOK * 2, lambda _: verdict("finish"))
        getattr(rounds, phase).play(once(action, plan("weather") if phase == "planner" else verdict("finish")))
        return rounds

    rounds = new_rounds(lambda: rounds.session.asteer("In French."))
    assert (await rounds.session.ainvoke("Weather?")).status == "completed"
    assert "In French." in everything_in(rounds.worker.requests[-1])
    rounds = new_rounds(lambda: rounds.session.acancel())
    assert (await rounds.session.ainvoke("Weather?")).status == "cancelled"


def test_plans_and_verdicts_count_toward_usage_and_cost():
    def costing(text):
        return Reply((Text(text),), usage=Usage(10, 1, cost=0.25))

    work = [Reply((LOOK[0],), "tool_calls", Usage(cost=0)), costing("Rain.")]
    rounds = Rounds([costing("No plan."), costing(plan("weather"))], work, [costing(verdict("finish"))])
    usage = rounds.session.invoke("Weather?").usage
    assert (usage.total_tokens, usage.cost) == (44, 1)


def test_an_answer_that_a_limit_kept_from_the_judge_is_judged_when_the_run_resumes():
    rounds = Rounds([plan("weather")], LOOK, [verdict("finish")], with_tools(weather).with_limits(max_steps=3))
    assert rounds.session.invoke("Weather?").status == "limit"
    raised = rounds.builder.with_limits(max_steps=4).build()
    assert raised.restore_session(rounds.session.serialize()).resume().final_text == "It rains."


def test_files_and_an_output_type_work_in_a_round():
    rounds = Rounds([plan("weather")], [LOOK[0], "Twelve.", "12"], [verdict("finish")])
    shot = File(b"png", "image/png", "sky.png")
    assert rounds.session.invoke("Degrees?", files=[shot], output_type=int).output == 12
    assert "sky.png" in everything_in(rounds.planner.requests[0])
    assert shot in rounds.worker.requests[0].messages[1].parts


def test_a_planner_or_a_judge_that_fails_is_an_error_that_can_be_resumed():
    rounds = Rounds([ModelError("Down."), plan("weather")], LOOK, [ModelError("Down."), verdict("finish")])
    assert [rounds.session.invoke("Weather?").status, rounds.session.resume().status] == ["error"] * 2
    assert rounds.session.resume().final_text == "It rains."


def test_a_sub_agent_may_plan_over_its_private_tools_while_its_caller_loops():
    config = {"description": "Advise.", "system_prompt": "Advise.", "tools": [weather], "strategy": "plan"}
    script = [call("guide", task="Weather?"), plan("guide.weather"), call("guide.weather", city="Rome"), "Rain."]
    agent, _ = playing(with_tools().with_subagent("guide", config), [*script, verdict("finish"), "Take a coat."])
    session = agent.create_session()
    assert session.invoke("Pack.").final_text == "Take a coat."
    assert [each.path for each in session.events() if each.type in ("plan_made", "reflected")] == [("guide",)] * 2


@pytest.mark.parametrize("strategy", ["plans", PlanAndReflect(judge="nobody:x")])
def test_a_wrong_strategy_is_a_mistake_at_load(strategy):
    with pytest.raises(RegnexeError, match=r"plans|nobody"):
        with_tools().with_strategy(strategy).build()
