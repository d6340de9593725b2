"""What a user says passes `on_goal` before it is recorded, and earlier messages keep their roles."""

import re
from dataclasses import replace

import pytest

from regnexe_core import DirectCall, File, Question, RegnexeError
from regnexe_core.extend import Message, Middleware, Text, ToolCall, ToolResult
from regnexe_core.testing import call
from tests.support.agents import everything_in, playing, with_tools

CARD = "4111 1111 1111 1111"
LOOKED = [
    Message("assistant", (Text("Looking."), ToolCall("a", "look"), ToolCall("b", "look"))),
    Message("tool", (ToolResult("a", "one"),)),
    Message("tool", (ToolResult("b", "two", is_error=True),)),
]


def ask():
    return Question("Which card?")


def note(text: str):
    return text


class Redact(Middleware):
    async def on_goal(self, step, proceed):
        history = [Message.of(each.role, hide(each.text)) for each in step.history]
        return await proceed(replace(step, text=hide(step.text), history=history))


def hide(text):
    return re.sub(r"(\d{4} ?){4}", "[card]", text)


def test_on_goal_sees_everything_that_a_user_says_before_it_is_recorded():
    events = []
    builder = with_tools(ask, note).with_middleware(Redact()).with_event_listener(events.append)
    agent, model = playing(builder, [call("ask"), call("ask"), "Done."])
    session = agent.create_session()
    [question] = session.invoke(f"Pay with {CARD}", history=[Message.of("user", CARD)]).pending
    session.steer(f"Or with {CARD}")
    session.resume(question.respond(CARD))
    assert session.invoke(f"It is {CARD}").status == "completed"
    assert session.invoke(DirectCall("note", {"text": CARD})).final_text == "[card]"
    assert everything_in(model.requests[-1]).count("[card]") == 5
    assert CARD not in session.serialize() + repr(events)


def test_on_goal_is_told_the_session_and_can_refuse():
    class Closed(Middleware):
        async def on_goal(self, step, proceed):
            if step.session.user_id == "bob":
                raise PermissionError("Bob is over his budget.")
            await proceed(step)

    agent, _ = playing(with_tools().with_middleware(Closed()), ["Hello."])
    assert agent.invoke("Hi.", user_id="ann").final_text == "Hello."
    with pytest.raises(PermissionError):
        agent.invoke("Hi.", user_id="bob")
    assert agent.sessions(user_id="bob") == []


def test_a_goal_that_on_goal_does_not_pass_on_is_not_recorded():
    class Silent(Middleware):
        async def on_goal(self, step, proceed): ...

    agent, _ = playing(with_tools().with_middleware(Silent()), [])
    with pytest.raises(RegnexeError, match="must call proceed"):
        agent.invoke("Hi.")


def test_history_keeps_its_roles_its_calls_and_its_files():
    shot = File(b"png", "image/png", "shot.png")
    history = [Message.of("system", "Be brief."), Message("user", (Text("Look."), shot)), *LOOKED]
    agent, model = playing(with_tools().with_system_prompt("You help."), ["Seen."])
    agent.create_session().invoke("And?", history=history)
    system, user, assistant, results, goal = model.requests[0].messages
    assert (system.role, system.text, goal.text) == ("system", "You help.\n\nBe brief.", "And?")
    assert (user.role, user.parts[-1], assistant) == ("user", shot, LOOKED[0])
    assert results == Message("tool", LOOKED[1].parts + LOOKED[2].parts)


@pytest.mark.parametrize(
    ("history", "words"),
    [
        (LOOKED[1:], "answers no call"),
        ([Message.of("tool", "A result.")], "answers no call"),
        (LOOKED[:2], "'b' in `history` has no result"),
        ([LOOKED[0], Message.of("user", "Stop."), *LOOKED[1:]], "has no result"),
        (["Hello."], "not a Message"),
    ],
)
def test_history_that_no_vendor_would_take_is_refused(history, words):
    with pytest.raises(RegnexeError, match=words):
        playing(with_tools(), [])[0].create_session().invoke("And?", history=history)


def test_a_goal_without_tools_is_offered_none_and_can_call_none():
    agent, model = playing(with_tools(note).with_strategy("plan"), [call("note", text="x"), "A title"])
    assert agent.create_session().invoke("Give a title.", tools=False).final_text == "A title"
    assert (list(model.requests[0].tools), model.requests[1].messages[-1].parts[0].is_error) == ([], True)


def test_a_session_has_its_first_goal_as_its_title_until_it_is_renamed():
    agent, _ = playing(with_tools(), ["Hello."])
    session = agent.create_session()
    session.invoke("Plan my trip.")
    assert session.title() == "Plan my trip."
    session.rename(" Rome,\n in May ")
    assert [session.title(), agent.sessions()[0].title] == ["Rome, in May"] * 2
    assert (agent.sessions()[0].active, session.result().status) == (False, "completed")
