"""Following a session, and suspending its run."""

import asyncio
from contextlib import aclosing

import pytest

from regnexe_core import SessionError, tool
from regnexe_core.extend import Message
from regnexe_core.testing import ScriptedModel, call
from tests.support.agents import with_tools


@pytest.fixture(params=["memory", "sqlite"])
def store(request, tmp_path):
    return "memory" if request.param == "memory" else f"sqlite:///{tmp_path}/sessions.db"


async def until_the_end(stream):
    events = []
    async with aclosing(stream):
        async for event in stream:
            events.append(event)
            if event.type == "run_finished":
                return events


def outline(events):
    return [(event.type, event.position, event.data.get("text")) for event in events]


async def test_a_follower_gets_what_a_listener_gets_and_a_late_one_all_that_is_recorded(store):
    heard, model = [], ScriptedModel([["Let me see. ", call("missing")], "It is not there."])
    async with with_tools().with_model(model).with_store(store).with_event_listener(heard.append).build() as agent:
        session = agent.create_session()
        following = asyncio.create_task(until_the_end(session.afollow()))
        await asyncio.sleep(0)
        await session.ainvoke("Look.")
        assert outline(await following) == outline(heard)
        recorded = [event for event in heard if event.position]
        for index, event in enumerate(recorded[:-1], 1):
            assert outline(await until_the_end(session.afollow(event.position))) == outline(recorded[index:])
        assert await session.aposition() == recorded[-1].position


async def test_a_suspended_run_is_listed_as_active_and_carries_on(store):
    inside, attempts = asyncio.Event(), []

    @tool(read_only=True)
    async def look() -> str:
        attempts.append(1)
        inside.set()
        await asyncio.sleep(60 if len(attempts) == 1 else 0)
        return "seen"

    async with with_tools(look).with_model(ScriptedModel([call("look"), "Done."])).with_store(store).build() as agent:
        running = asyncio.create_task(agent.ainvoke("Look.", session_id="s"))
        await inside.wait()
        await agent.asuspend()
        with pytest.raises(SessionError, match="suspended"):
            await running
        assert [each.session_id for each in await agent.asessions(active=True)] == ["s"]
        assert (await agent.aresume(session_id="s")).final_text == "Done."
        assert await agent.asessions(active=True) == []


def test_a_new_session_takes_earlier_turns_and_an_old_one_does_not():
    model, history = ScriptedModel(["Ann."]), [Message.of("user", "I am Ann."), Message.of("assistant", "Hello.")]
    with with_tools().with_model(model).build() as agent:
        session = agent.create_session()
        session.invoke("Who am I?", history=history)
        with pytest.raises(SessionError, match="new session"):
            session.invoke("Again?", history=history)
    assert model.requests[0].messages == [*history, Message.of("user", "Who am I?")]
