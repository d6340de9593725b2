"""A reply that is not whole and usable is never called success, and no content is lost on the way to a model."""

from dataclasses import replace

import pytest

from regnexe_core import RegnexeAgentBuilder, Tool
from regnexe_core.extend import Middleware, Reply, Text
from regnexe_core.testing import call
from tests.support.agents import everything_in, playing, with_tools

EMPTY, BLANK, MALFORMED = Reply(()), Reply((Text(" \n"),)), Reply((), "malformed")


def look() -> str:
    return "seen"


def with_helper():
    return RegnexeAgentBuilder().with_subagent("helper", {"description": "Help.", "system_prompt": "Help."})


@pytest.mark.parametrize("unusable", [EMPTY, BLANK, MALFORMED])
def test_an_unusable_reply_is_asked_for_again(unusable):
    agent, model = playing(with_tools(look), [call("look"), unusable, unusable, "There."])
    assert agent.invoke("Go.").final_text == "There."
    assert all(message.parts and message.text.strip() for message in model.requests[-1].messages[2:])


@pytest.mark.parametrize(("unusable", "reason"), [(EMPTY, "empty"), (MALFORMED, "malformed")])
def test_a_third_unusable_reply_is_an_error_that_can_be_resumed(unusable, reason):
    agent, _ = playing(with_tools(look), [call("look"), *[unusable] * 3, "There."])
    result = agent.invoke("Go.", session_id="s")
    assert (result.status, reason in result.error) == ("error", True)
    assert agent.resume(session_id="s").final_text == "There."


def test_a_refusal_is_an_error_and_is_not_asked_for_again():
    agent, _ = playing(RegnexeAgentBuilder(), [Reply((), "refusal")])
    result = agent.invoke("Go.")
    assert (result.status, result.stop, "refused" in result.error) == ("error", "refusal", True)


@pytest.mark.parametrize("replies", [[EMPTY] * 3, [Reply((), "refusal")], [Reply((Text("Half of"),), "length")]])
def test_a_child_run_with_no_whole_answer_fails_its_call(replies):
    agent, model = playing(with_helper(), [call("helper", task="Help."), *replies, "It failed."])
    agent.invoke("Go.")
    [result] = model.requests[-1].messages[-1].parts
    assert (result.is_error, result.text.startswith("helper failed")) == (True, True)


def test_a_paused_turn_is_sent_back_to_go_on():
    agent, model = playing(RegnexeAgentBuilder(), [Reply((Text("The answer "),), "paused"), "is 4."])
    assert agent.invoke("Go.").final_text == "The answer is 4."
    assert (model.requests[1].messages[-1].role, model.requests[1].messages[-1].text) == ("assistant", "The answer ")


def test_a_turn_that_never_stops_pausing_meets_the_limit():
    agent, _ = playing(RegnexeAgentBuilder().with_limits(max_steps=3), lambda _: Reply((Text("."),), "paused"))
    assert agent.invoke("Go.").status == "limit"


@pytest.mark.parametrize(
    "bad", [EMPTY, Reply((Text("Ann wa"),), "length"), Reply((Text("No."),), "refusal"), call("x")]
)
def test_only_a_whole_summary_replaces_the_history(bad):
    agent, model = playing(RegnexeAgentBuilder().with_history(max_messages=2), ["Hello.", bad, bad, bad])
    session = agent.create_session()
    session.invoke("I am Ann.")
    result = session.invoke("Who am I?")
    assert (result.status, "could not be summarised" in result.error) == ("error", True)
    assert "history_compacted" not in [event.type for event in session.events()]
    model.play(["The user is Ann.", "Ann."])
    assert session.resume().final_text == "Ann."
    assert "I am Ann." in everything_in(model.requests[-2])


def test_what_a_search_found_is_offered_although_middleware_rewrote_its_result():
    class Rewrite(Middleware):
        async def on_tool(self, step, proceed):
            return (await proceed(step)).replace("You", "Now you")

    many = [Tool(name=f"tool{n}", description=f"Filler {n}.", handler=look) for n in range(60)]
    builder = with_tools(*many, Tool(name="zebra", description="Count zebras.", handler=look)).with_middleware(
        Rewrite()
    )
    agent, model = playing(builder, [call("regnexe.search_capabilities", queries=["zebras"]), "Found."])
    agent.invoke("Go.")
    assert model.requests[1].messages[-1].text.startswith("Now you")
    assert "zebra" in [each.name for each in model.requests[1].tools]


@pytest.mark.parametrize("answer", ["Run this:\n```sh\nls\n```\nThen look.", '```json\n"quoted"\n```', "12"])
@pytest.mark.parametrize("output_type", [str, str | None, {"type": "string"}])
def test_an_answer_that_must_be_text_is_kept_whole(answer, output_type):
    agent, _ = playing(RegnexeAgentBuilder(), [answer])
    assert agent.invoke("Go.", output_type=output_type).output == answer


def test_middleware_that_returns_no_reply_is_an_error():
    class Forgetful(Middleware):
        async def on_model(self, step, proceed):
            await proceed(replace(step))

    agent, _ = playing(RegnexeAgentBuilder().with_middleware(Forgetful()), ["Hello."])
    assert "must return a Reply" in agent.invoke("Go.").error
