"""The core's side of engines, with the smallest engine there can be."""

import asyncio
from functools import partial

import pytest

from regnexe_core import RegnexeError, SessionError, tool
from regnexe_core.extend import SessionKey, run_loop
from regnexe_core.testing import ScriptedModel, call
from tests.support.agents import with_tools
from tests.support.crashes import open_store


class Tasks:
    """Runs each session's loop as a task, on a worker that shares only the store with its clients."""

    def __init__(self, agent):
        self.worker, self.loops = agent.worker(), {}

    async def run(self, key):
        if key not in self.loops or self.loops[key][0].done():
            wake = asyncio.Event()
            loop = run_loop(partial(self.worker.plan, key), partial(self.worker.perform, key), wake)
            self.loops[key] = asyncio.create_task(loop), wake
        task, wake = self.loops[key]
        wake.set()
        await asyncio.shield(task)


def pay(amount: int) -> str:
    return f"paid {amount}"


@pytest.fixture
async def pair(tmp_path):
    """Builds a worker and a client of it."""
    agents, store = [], f"sqlite:///{tmp_path}/sessions.db"

    def pair(worker, client, script):
        model = ScriptedModel(script)
        agents.append(worker.with_store(store).with_model(model).build())
        agents.append(client.with_store(store).with_engine(Tasks(agents[-1])).build())
        return agents[-1], model

    yield pair
    for agent in agents:
        await agent.aclose()


async def test_the_clients_prompt_rules_and_limits_hold_on_the_worker(pair):
    client = with_tools(pay).with_system_prompt("Be brief.").with_interrupt_on({"pay": True}).with_limits(max_steps=1)
    agent, model = pair(with_tools(pay), client, [call("pay", amount=5)])
    [approval] = (await agent.ainvoke("Pay.", session_id="s")).pending
    assert (await agent.aresume([approval.approve()], session_id="s")).status == "limit"
    assert model.requests[0].messages[0].text == "Be brief."


async def test_a_stream_has_the_whole_text_although_no_delta_crosses(pair):
    agent, _ = pair(with_tools(pay), with_tools(), [call("pay", amount=5), "It is paid."])
    events = [event async for event in agent.astream("Pay.")]
    assert " ".join(event.type for event in events) == (
        "run_started model_requested model_replied tool_called tool_result "
        "model_requested text_delta model_replied run_finished"
    )
    assert events[-3].data["text"] == events[-1].data["result"].final_text == "It is paid."


async def test_a_worker_that_lacks_a_plugin_says_so(pair):
    agent, _ = pair(with_tools(), with_tools(pay), [])
    assert "lacks the plugins 'pay'" in (await agent.ainvoke("Pay.")).error


async def test_a_running_session_takes_no_second_goal_and_a_cancellation_reaches_its_tool(pair):
    inside, stopped = asyncio.Event(), asyncio.Event()

    @tool
    async def wait() -> None:
        inside.set()
        try:
            await asyncio.sleep(60)
        finally:
            stopped.set()

    agent, _ = pair(with_tools(wait), with_tools(), [call("wait"), "Again."])
    session = agent.create_session()
    running = asyncio.create_task(session.ainvoke("Wait."))
    await inside.wait()
    for refused in (session.ainvoke("More."), session.adelete()):
        with pytest.raises(SessionError, match="running already"):
            await refused
    await session.acancel()
    await stopped.wait()
    assert ((await running).status, (await session.ainvoke("Now?")).final_text) == ("cancelled", "Again.")


async def test_a_worker_forgets_a_session_that_was_deleted(pair):
    agent, model = pair(with_tools(), with_tools(), ["One.", "Two."])
    session = agent.create_session(session_id="s")
    await session.ainvoke("First.")
    await session.adelete()
    assert (await session.ainvoke("Second.")).final_text == "Two."
    assert [message.text for message in model.requests[1].messages] == ["Second."]


def test_an_engine_needs_a_store_that_workers_can_reach():
    with pytest.raises(RegnexeError, match="memory store"):
        with_tools().with_engine(Tasks(with_tools().build())).build()


def test_a_goals_approval_rules_hold_in_an_agent_that_lacks_them():
    model = ScriptedModel([call("pay", amount=1), call("pay", amount=2)])
    with with_tools(pay).with_model(model).with_interrupt_on({"pay": True}).build() as first:
        [approval] = first.invoke("Pay twice.", session_id="s").pending
        exported = first.create_session(session_id="s").serialize()
    with with_tools(pay).with_model(model).build() as second:
        assert second.restore_session(exported).resume([approval.approve()]).pending[0].arguments == {"amount": 2}


async def test_carrying_a_workers_run_on_without_the_engine_is_not_silent(pair, tmp_path, caplog):
    agent, _ = pair(with_tools(pay), with_tools(pay).with_interrupt_on({"pay": True}), [call("pay", amount=5)])
    [approval] = (await agent.ainvoke("Pay.", session_id="s")).pending
    builder = with_tools(pay).with_store(f"sqlite:///{tmp_path}/sessions.db").with_model(ScriptedModel(["Paid."]))
    async with builder.build() as local:
        assert (await local.aresume([approval.approve()], session_id="s")).final_text == "Paid."
    assert "it goes on here" in caplog.text


async def test_the_workers_prompt_function_counts_if_the_client_gives_no_prompt(pair):
    worker = with_tools().with_system_prompt(
        lambda session: f"Help {session.user_id}." if session.user_id == "ann" else 0
    )
    agent, model = pair(worker, with_tools(), ["Hello."])
    await agent.ainvoke("Hello.", user_id="ann")
    assert model.requests[0].messages[0].text == "Help ann."
    assert "must return text" in (await agent.ainvoke("Hello.", user_id="bob")).error


async def test_a_worker_warns_when_another_process_holds_its_step_for_long(monkeypatch, caplog):
    monkeypatch.setattr("regnexe_core.runtime.sessions.engine_worker.WARN_AFTER_SECONDS", 0)
    store, key = open_store("memory"), SessionKey("app", "ann", "s")
    claim = await store.claim(key, "1#1")
    performing = asyncio.create_task(with_tools().with_store(store).build().worker().perform(key, "1#1"))
    await asyncio.sleep(0)
    await store.release(claim)
    await performing
    assert "Session 's' waits for its step 1#1" in caplog.text
