"""What Temporal gets to see, and what comes of faults."""

import asyncio
import json
from pathlib import Path

import pytest

from regnexe_core import RegnexeError, StoreError
from regnexe_core.extend import SessionKey, Worker
from regnexe_core.stores.sqlite import SQLiteStore
from regnexe_core.testing import call
from regnexe_plugins.temporal import activities, engine, workflow
from regnexe_plugins.temporal.hooks import regnexe_engines
from tests.support.temporal_plugin import SECRET
from tests.support.temporal_site import ledger, noted

pytestmark = [pytest.mark.distributed, pytest.mark.timeout(60)]


def fail_first(monkeypatch, name, times, error):
    real, left = getattr(Worker, name), iter(range(times))

    async def failing(*arguments):
        if next(left, None) is not None:
            raise error
        return await real(*arguments)

    monkeypatch.setattr(Worker, name, failing)


async def test_only_ids_enter_the_history_though_faults_are_retried(site, monkeypatch):
    fail_first(monkeypatch, "plan", 2, StoreError(f"Cannot write {SECRET}"))
    fail_first(monkeypatch, "perform", 1, StoreError(f"Cannot write {SECRET}"))
    async with site.worker([call("office.vault", password=SECRET), f"It is {SECRET}."]), site.client() as agent:
        result = await agent.ainvoke(f"Open with {SECRET}", session_id="vault")
        await (await site.workflow("vault")).result()
        assert result.final_text == f"It is {SECRET}."
        assert len(await agent.create_session(session_id="vault").aserialize()) > 3_000_000
    history = await site.history("vault")
    assert b"could not read or write the journal" in history
    assert SECRET.encode() not in history
    assert len(history) < 20_000


async def test_a_bug_in_the_worker_fails_the_workflow_without_its_text(site, monkeypatch):
    monkeypatch.setattr(activities, "ATTEMPTS_AT_A_BUG", 2)
    fail_first(monkeypatch, "perform", 2, KeyError(SECRET))
    async with site.worker(["Hello."]), site.client() as agent:
        with pytest.raises(RegnexeError, match=r"unexpected KeyError\. See the worker's log"):
            await agent.ainvoke("Hello", session_id="bug")
        assert SECRET.encode() not in await site.history("bug")
        assert (await agent.aresume(session_id="bug")).final_text == "Hello."


@pytest.mark.parametrize("record", [SECRET, json.dumps({"v": 999})], ids=["damaged", "newer"])
async def test_an_unreadable_journal_fails_the_workflow(site, record):
    key = SessionKey("default", "default", "unreadable")
    store = SQLiteStore(Path("sessions.db"))
    await store.append(key, 0, [record])
    await store.aclose()
    async with site.worker([]):
        with pytest.raises(RegnexeError, match="journal is damaged, or newer than the worker's"):
            await regnexe_engines()["temporal"](site.url).run(key)
    assert SECRET.encode() not in await site.history("unreadable")


@pytest.mark.parametrize(("how", "word"), [("cancel", "cancelled"), ("terminate", "terminated")])
async def test_a_workflow_stopped_in_temporal_frees_its_client_and_can_be_resumed(site, how, word):
    async with site.worker([call("office.ship"), "Shipped."]), site.client() as agent:
        running = asyncio.create_task(agent.ainvoke("Ship", session_id=how))
        await noted("ship")
        await getattr(await site.workflow(how), how)()
        with pytest.raises(RegnexeError, match=f"was {word} in Temporal"):
            await running
        Path("go").touch()
        assert (await agent.aresume(session_id=how)).final_text == "Shipped."
    assert ledger() == ["ship"]


async def test_a_run_waits_for_a_worker_and_says_so(site, monkeypatch, caplog):
    monkeypatch.setattr(engine, "PATIENCE_SECONDS", 0)
    async with site.client() as agent:
        running = asyncio.create_task(agent.ainvoke("Hello"))
        while "No worker polls the task queue" not in caplog.text:
            assert not running.done()
            await asyncio.sleep(0.02)
        async with site.worker(["Hello."]):
            assert (await running).final_text == "Hello."


async def test_more_ready_steps_than_may_be_pending_all_run(site, monkeypatch):
    monkeypatch.setattr(activities, "MAX_STEPS_AT_ONCE", 2)
    monkeypatch.setattr(workflow, "MAX_STEPS_AT_ONCE", 2)
    script = [[call("office.auditor", task="Count")] * 5, *["Done."] * 6]
    async with site.worker(script), site.client() as agent:
        assert (await agent.ainvoke("Count", session_id="wide")).status == "completed"
    pending = most = 0
    for event in (await (await site.workflow("wide")).fetch_history()).events:
        pending += event.HasField("activity_task_scheduled_event_attributes")
        pending -= event.HasField("activity_task_completed_event_attributes")
        most = max(most, pending)
    assert most == 2
