"""Runs behave on Temporal as they do in one process."""

import asyncio
import json
from dataclasses import replace
from pathlib import Path

import pytest

from regnexe_core.extend import Worker
from regnexe_core.testing import call
from tests.support.temporal_site import ledger, noted

pytestmark = [pytest.mark.distributed, pytest.mark.timeout(60)]


async def office_script(request):
    last = request.messages[-1]
    if last.role == "tool":
        return f"Done: {last.text}"
    # The scripted model would number the calls in the order that parallel branches happen to ask.
    calls = {
        "Close the books": [call("office.manager", task="Get it signed"), call("office.auditor", task="Count")],
        "Get it signed": [call("office.clerk", task="Sign")],
        "Sign": [call("office.sign")],
        "Count": [call("office.count", number=1)],
    }[last.text]
    return [replace(each, id=each.name) for each in calls]


async def close_the_books(agent, session_id):
    session = agent.create_session(session_id=session_id)
    waiting = await session.ainvoke("Close the books")
    assert [each.capability_id for each in waiting.pending] == ["office.sign"]
    assert (await session.aresume(waiting.pending[0].approve())).status == "completed"
    return by_branch(json.loads(await session.aserialize())["records"])


def by_branch(records):
    """Each run's and each call's records in their order, without what must differ between two sessions."""
    branches = {}
    for record in records:
        kept = {name: value for name, value in record.items() if name not in {"at", "nonce", "approval", "settings"}}
        branches.setdefault(record.get("call") or record.get("run"), []).append(kept)
    return branches


async def test_parallel_sub_agents_and_a_nested_approval_give_the_same_journal_as_in_one_process(site):
    async with site.local(office_script) as agent:
        here = await close_the_books(agent, "here")
    async with site.worker(office_script), site.client() as agent:
        there = await close_the_books(agent, "there")
    assert there == here
    assert sum(record["type"] == "ChildStarted" for branch in there.values() for record in branch) == 3
    assert ledger() == ["count 1", "sign"] * 2


async def test_a_stream_has_a_workers_deltas_before_the_reply_ends(site, postgres):
    site.store, heard = postgres.new_database(), asyncio.Event()

    async def script(request):
        if request.messages[-1].role != "tool":
            return call("office.count", number=1)
        request.on_delta("reasoning_delta", "Hm.")
        await heard.wait()
        return "One, and no more."

    events = []
    async with site.worker(script), site.client() as agent:
        async for event in agent.astream("Count"):
            events.append(event)
            if event.type == "reasoning_delta":
                heard.set()
    # The recorded reply lacks the reasoning that was streamed, so the client withdraws the deltas and starts over.
    last_attempt = events[[each.type for each in events].index("model_retried") :]
    assert "".join(each.data["text"] for each in last_attempt if each.type == "text_delta") == "One, and no more."
    steps = [each.type for each in events if each.type.startswith(("run_", "tool_"))]
    assert steps == ["run_started", "tool_called", "tool_result", "run_finished"]
    assert events[-1].data["result"].final_text == "One, and no more."


async def test_cancelling_a_run_reaches_a_running_tool(site):
    async with site.worker([call("office.ship")]), site.client() as agent:
        running = asyncio.create_task(agent.ainvoke("Ship", session_id="cancelled"))
        await noted("ship")
        assert await agent.acancel(session_id="cancelled")
        assert (await running).status == "cancelled"
        await noted("ship cancelled")
        await (await site.workflow("cancelled")).result()


async def test_a_decision_that_arrives_as_the_workflow_ends_still_wakes_it(site, monkeypatch):
    plan, ending, may_end = Worker.plan, asyncio.Event(), asyncio.Event()

    async def plan_and_linger(worker, key):
        if not (steps := await plan(worker, key)):
            ending.set()
            await may_end.wait()
        return steps

    monkeypatch.setattr(Worker, "plan", plan_and_linger)
    async with site.worker([call("office.sign"), "Signed."]), site.client() as agent:
        waiting = await agent.ainvoke("Sign", session_id="race")
        await ending.wait()
        workflow = await site.workflow("race")
        before = (await workflow.describe()).run_id
        resuming = asyncio.create_task(agent.aresume(waiting.pending[0].approve(), session_id="race"))
        await asyncio.sleep(0.5)  # Temporal shows no sign of a signal that it holds back during a workflow's task.
        may_end.set()
        assert (await resuming).final_text == "Signed."
        assert (await workflow.describe()).run_id == before
    assert ledger() == ["sign"]


async def test_a_long_run_continues_as_new_without_disturbing_a_running_step(site):
    site.url += "&max_history=20"
    counts = [call("office.count", number=number) for number in range(3)]
    script = [[call("office.ship"), call("office.auditor", task="Count")], *counts, "Counted.", "Done."]
    async with site.worker(script), site.client() as agent:
        running = asyncio.create_task(agent.ainvoke("Ship and count", session_id="long"))
        await noted("count 2")
        history = await (await site.workflow("long")).fetch_history()
        assert history.events[0].workflow_execution_started_event_attributes.continued_execution_run_id
        await asyncio.sleep(3)  # By now a heartbeat has told the worker that the step's first activity is gone.
        Path("go").touch()
        assert (await running).final_text == "Done."
    assert sorted(ledger()) == [*(f"count {number}" for number in range(3)), "ship"]


async def test_a_worker_that_lacks_a_plugin_says_so(site, caplog):
    async with site.client() as agent:
        async with site.worker(["Never said."], plugins=()):
            result = await agent.ainvoke("Count", session_id="lacking")
        assert (result.status, "lacks the plugins 'office'" in result.error) == ("error", True)
        assert "lacks the plugins 'office'" in caplog.text
        async with site.worker(["Counted."]):
            assert (await agent.aresume(session_id="lacking")).final_text == "Counted."


async def test_blocking_and_awaited_calls_share_one_engine(site):
    async with site.worker(["One.", "Two."]), site.client() as agent:
        assert (await agent.ainvoke("Hello")).final_text == "One."
        assert (await asyncio.to_thread(agent.invoke, "Hello")).final_text == "Two."
