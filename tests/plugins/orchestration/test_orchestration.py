import itertools
from contextlib import suppress

import pytest

from regnexe_core import SessionError, agent_subagent, agent_tool, plugin
from regnexe_plugins.orchestration import Orchestration
from tests.support.agents import run, scripted, with_plugins
from tests.support.crashes import StoppingStore, open_store
from tests.support.model_server import call, fail


@plugin("desk")
class Desk:
    def __init__(self):
        self.done = []

    @agent_tool("Write a note.")
    def note(self, text: str):
        self.done.append(text)
        return "noted"

    @agent_tool("Pay.", requires_approval=True)
    def pay(self):
        self.done.append("paid")
        return "paid"

    @agent_subagent(id="clerk", description="Serve.", allowed_tools=["note", "orchestration.*"])
    class Clerk:
        @agent_tool("Open the safe.")
        def open_safe(self):
            return "gold"


@pytest.fixture
def desk():
    return Desk()


@pytest.fixture
def builder(desk):
    return with_plugins(desk, Orchestration())


def plan(*steps, **options):
    return call("orchestration.create_plan", steps=steps, **options)


def sub_agent(task="Help.", **options):
    return call("orchestration.create_sub_agent", task=task, **options)


def test_steps_run_in_order_and_see_the_context_and_the_earlier_results(builder):
    ran = run(builder, [plan("Count.", "Double.", context="Of apples."), "Three.", "Six.", "Done."])
    _, first, second, last = ran.requests
    assert first.texts("user") == ["Count."]
    assert second.texts("user")[0].startswith("Double.")
    assert "Three." in second.texts("user")[0]
    assert "Of apples." in second.system
    assert last.results == ["## step 1\nThree.\n\n## step 2\nSix."]


def test_progress_comes_as_events(builder):
    ran = run(builder, [plan("Count.", "Double."), "Three.", "Six.", "Done."])
    assert [event.data["text"] for event in ran.of("tool_progress")] == ["Plan:\n1. Count.\n2. Double."]
    assert [(each.type, *each.path) for each in ran.events if each.path and each.type.startswith("run_")] == [
        (kind, step) for step in ("step 1", "step 2") for kind in ("run_started", "run_finished")
    ]


@pytest.mark.parametrize("failure", ["FAILED: No ladder.", fail(400, "No ladder.")])
def test_failed_step_goes_back_for_replanning(builder, failure):
    ran = run(builder, [plan("Count.", "Pick.", "Sell."), "Three.", failure, plan("Shake."), "Shaken.", "Done."])
    (report,) = ran.errors
    assert all(text in report for text in ("Three.", "step 2 failed", "No ladder.", "Not started: step 3"))
    assert "FAILED:" in ran.requests[1].system
    assert ran.requests[-1].results[-1] == "Shaken."
    assert ran.result.final_text == "Done."


def test_sub_agent_has_its_own_name_prompt_tools_and_conversation(builder, desk):
    asked = sub_agent("Note it.", name="scribe", system_prompt="Be brief.", tools=["desk__note"])
    ran = run(builder, [asked, call("desk.note", text="hi"), "Written.", "Done."])
    child = ran.requests[1]
    assert (list(child.tools), child.texts("user")) == (["desk__note"], ["Note it."])
    assert "Be brief." in child.system
    assert ran.of("tool_called")[-1].path == ("scribe",)
    assert (desk.done, ran.requests[-1].results) == (["hi"], ["Written."])


def test_sub_agent_that_says_it_failed_gives_an_error_result(builder):
    assert "No ink." in run(builder, [sub_agent(), "FAILED: No ink.", "Done."]).errors[0]


def test_step_may_start_a_sub_agent_and_there_the_nesting_ends(builder):
    ran = run(builder, [plan("One."), plan("Again."), sub_agent(), sub_agent(), "Helped.", "Stepped.", "Done."])
    offered = [[name for name in request.tools if name.startswith("orchestration")] for request in ran.requests]
    assert (offered[1], offered[3]) == (["orchestration__create_sub_agent", "orchestration__ask_user"], [])
    assert len(ran.errors) == 2
    assert [event.path for event in ran.of("run_started")] == [(), ("step 1",), ("step 1", "sub-agent")]


@pytest.mark.parametrize("start", [plan("Pay."), sub_agent("Pay.")])
@pytest.mark.parametrize("gated", [call("desk.pay"), call("desk.note", text="paid")])
def test_gates_hold_in_a_child(builder, desk, start, gated):
    with scripted(builder.with_interrupt_on({"desk.note": True}), [start, gated, "Paid.", "Done."]) as (agent, _):
        (approval,) = agent.invoke("Go.", session_id="s").pending
        assert desk.done == []
        assert agent.resume([approval.approve()], session_id="s").final_text == "Done."
    assert desk.done == ["paid"]


@pytest.mark.parametrize("start", [plan("Write."), sub_agent("Write.")])
def test_child_spends_its_parents_steps(builder, start):
    ran = run(builder.with_limits(max_steps=3), [start, *(call("desk.note", text=text) for text in "abcde")])
    assert (ran.result.status, len(ran.requests)) == ("limit", 3)


def test_depth_limit_holds_in_a_step(builder):
    ran = run(builder.with_limits(max_depth=1), [plan("One."), sub_agent(), "Alone.", "Done."])
    assert "max_depth=1" in ran.errors[0]


@pytest.mark.parametrize("beyond", ["desk.pay", "desk.clerk.open_safe"])
def test_child_can_neither_be_given_nor_call_more_than_its_parents_public_tools(builder, desk, beyond):
    clerk = [sub_agent(tools=[beyond]), sub_agent(), call(beyond), "Refused.", "Served."]
    ran = run(builder, [call("desk.clerk", task="Serve."), *clerk, "Done."])
    assert list(ran.requests[3].tools) == ["desk__note"]
    assert len(ran.errors) == 2
    assert (ran.results, desk.done) == (["Refused.", "Served."], [])


@pytest.mark.parametrize("bad", [plan(), plan(" "), plan(*["Go."] * 101), sub_agent(""), sub_agent(name="a\nb")])
def test_bad_arguments_start_no_child(builder, bad):
    ran = run(builder, [bad, "Done."])
    assert (len(ran.errors), len(ran.of("run_started"))) == (1, 1)


def plan_with_a_sub_agent(request):
    turns = {
        "Go.": [plan("First.", "Second."), "Done."],
        "First.": [call("desk.note", text="one"), "Did one."],
        "Second.": [sub_agent("Help."), "Did two."],
        "Help.": [call("desk.note", text="two"), "Helped."],
    }
    return turns[request.texts("user")[0].splitlines()[0]][len(request.results)]


@pytest.mark.parametrize("after", [False, True])
def test_plan_and_sub_agent_resume_after_a_crash_at_any_write(tmp_path, after):
    for stop in itertools.count(1):
        desk, url = Desk(), f"sqlite:///{tmp_path}/{stop}.db"
        store = StoppingStore(open_store(url), lambda number, _, stop=stop: number == stop, after=after)
        crashing = scripted(with_plugins(desk, Orchestration()).with_store(store), plan_with_a_sub_agent)
        with crashing as (agent, before), suppress(SessionError):
            agent.invoke("Go.", session_id="s")
        if not store.stopped:
            break
        with scripted(with_plugins(desk, Orchestration()).with_store(url), plan_with_a_sub_agent) as (agent, since):
            result = agent.resume(session_id="s")
            for doubt in result.pending:
                assert doubt.capability_id == "desk.note"
                decision = doubt.respond("noted") if doubt.arguments["text"] in desk.done else doubt.approve()
                result = agent.resume([decision], session_id="s")
        assert (result.final_text, desk.done) == ("Done.", ["one", "two"])
        assert len(before.requests) + len(since.requests) <= 9  # Eight, and the one whose reply was lost.
    assert stop > 10
