"""A further instruction reaches the next model request of an unfinished run."""

import pytest

from regnexe_core import DirectCall, SessionError, tool
from regnexe_core.testing import call
from tests.support.agents import playing, with_tools
from tests.support.crashes import open_store


@tool(requires_approval=True)
def pay():
    return "paid"


def last_messages(request, count):
    return [(each.role, each.text) for each in request.messages[-count:]]


async def test_an_instruction_given_during_a_call_follows_its_result():
    async def work():
        await elsewhere.asteer("In French.")
        await elsewhere.asteer("And be brief.")
        return "worked"

    builder = with_tools(work).with_store(open_store("memory"))
    agent, model = playing(builder, [call("work"), "Voilà."])
    elsewhere = builder.build().create_session(session_id="s")
    assert (await agent.ainvoke("Go.", session_id="s")).final_text == "Voilà."
    assert last_messages(model.requests[1], 3) == [
        ("tool", "worked"),
        ("user", "In French."),
        ("user", "And be brief."),
    ]
    assert [each.data["text"] for each in await elsewhere.aevents() if each.type == "steered"] == [
        "In French.",
        "And be brief.",
    ]


async def test_an_instruction_given_during_the_answer_is_not_lost():
    async def reply(request):
        if len(request.messages) > 1:
            return "Bonjour."
        await session.asteer("In French.")
        return "Hello."

    agent, model = playing(with_tools(), reply)
    session = agent.create_session()
    assert (await session.ainvoke("Greet me.")).final_text == "Bonjour."
    assert last_messages(model.requests[1], 2) == [("assistant", "Hello."), ("user", "In French.")]


def test_a_waiting_run_keeps_waiting_and_hears_it_once_afterwards():
    agent, model = playing(with_tools(pay), [call("pay"), "Paid.", "Yes."])
    session = agent.create_session()
    [approval] = session.invoke("Pay.").pending
    session.steer("Then thank them.")
    assert session.pending() == [approval]
    session.resume(approval.approve())
    session.invoke("Done?")
    assert [each.text for each in model.requests[2].messages[2:]] == ["paid", "Then thank them.", "Paid.", "Done?"]


def test_only_an_unfinished_run_with_a_model_can_be_steered():
    agent, _ = playing(with_tools(pay), ["Hello."])
    new, finished, direct = (agent.create_session() for _ in range(3))
    finished.invoke("Hi.")
    direct.invoke(DirectCall("pay"))
    for session, words in ((new, "no unfinished run"), (finished, "no unfinished run"), (direct, "direct call")):
        with pytest.raises(SessionError, match=words):
            session.steer("More.")
