"""Real `regnexe worker` processes."""

import asyncio
import signal
from pathlib import Path

import pytest

from tests.support.command_line import regnexe
from tests.support.model_server import ModelServer, call, together
from tests.support.postgres import sql
from tests.support.serving import Served, until
from tests.support.temporal import start_worker
from tests.support.temporal_plugin import ERRORS
from tests.support.temporal_site import OFFICE, ledger, noted

pytestmark = [pytest.mark.distributed, pytest.mark.timeout(120)]


async def test_another_worker_finishes_the_run_of_a_killed_one_and_repeats_no_effect(site, postgres, tmp_path):
    site.store = postgres.new_database()
    with (
        ModelServer([call("office.count", number=1), call("office.ship"), "Done."]) as model,
        start_worker(tmp_path, *site.flags, *OFFICE, env=model.env) as first,
    ):
        async with site.client() as agent:
            running = asyncio.create_task(agent.ainvoke("Count and ship", session_id="killed"))
            await noted("ship")
            first.kill()
            with start_worker(tmp_path, *site.flags, *OFFICE, env=model.env, wait=False):
                (approval,) = (await running).pending
                assert (approval.capability_id, approval.reason) == ("office.ship", "outcome_unknown")
                result = await agent.aresume(approval.respond("Shipped"), session_id="killed")
    assert result.final_text == "Done."
    assert ledger() == ["count 1", "ship"]
    assert len(model.requests) == 3


async def test_another_worker_takes_over_from_a_frozen_one_and_says_so(site, postgres, tmp_path, caplog):
    site.store = postgres.new_database()
    with (
        ModelServer([call("office.ship")]) as model,
        start_worker(tmp_path, *site.flags, *OFFICE, env=model.env) as frozen,
    ):
        async with site.client() as agent:
            running = asyncio.create_task(agent.ainvoke("Ship", session_id="frozen"))
            await noted("ship")
            frozen.process.send_signal(signal.SIGSTOP)
            sql(site.store, "UPDATE regnexe.claims SET renewed_at = now() - interval '10 seconds'")  # To wait less.
            async with site.worker(["Done."]):
                (approval,) = (await running).pending
                assert approval.reason == "outcome_unknown"
                assert "'frozen' is taken over from a process that has been frozen" in caplog.text
                assert (await agent.aresume(approval.respond("Shipped"), session_id="frozen")).final_text == "Done."
    assert ledger() == ["ship"]


async def test_a_tool_whose_child_task_raises_anything_fails_alone_and_the_worker_still_stops(site, tmp_path):
    calls = together(*(call("office.fail", error=name) for name in ERRORS), call("office.count", number=1))
    with ModelServer([calls, "Done."]) as model, start_worker(tmp_path, *site.flags, *OFFICE, env=model.env) as worker:
        async with site.client() as agent:
            events = [event async for event in agent.astream("Fail")]
        failed = sorted((each.capability_id, each.data["is_error"]) for each in events if each.type == "tool_result")
        assert failed == [("office.count", False), *[("office.fail", True)] * len(ERRORS)]
        assert events[-1].data["result"].final_text == "Done."
        assert await asyncio.to_thread(worker.stop) == 0


async def test_a_stopping_worker_lets_a_step_finish_that_outlasts_the_heartbeat_timeout(site, tmp_path):
    with (
        ModelServer([call("office.ship")]) as model,
        start_worker(tmp_path, *site.flags, *OFFICE, env=model.env) as worker,
    ):
        async with site.client() as agent:
            running = asyncio.create_task(agent.ainvoke("Ship", session_id="stopping"))
            await noted("ship")
            worker.process.terminate()
            await asyncio.sleep(7)
            (activity,) = (await (await site.workflow("stopping")).describe()).raw_description.pending_activities
            assert activity.attempt == 1
            Path("go").touch()
            assert await asyncio.to_thread(worker.process.wait, 20) == 0
            async with site.worker(["Done."]):
                assert (await running).final_text == "Done."
    assert ledger() == ["ship"]


async def test_a_second_ctrl_c_stops_running_steps(site, tmp_path):
    with (
        ModelServer([call("office.ship")]) as model,
        start_worker(tmp_path, *site.flags, *OFFICE, env=model.env) as worker,
    ):
        async with site.client() as agent:
            running = asyncio.create_task(agent.ainvoke("Ship"))
            await noted("ship")
            worker.process.send_signal(signal.SIGINT)
            until(lambda: "Stopping" in worker.log)
            worker.process.send_signal(signal.SIGINT)
            assert await asyncio.to_thread(worker.process.wait, 20) == 0
            async with site.worker([]):
                assert [each.reason for each in (await running).pending] == ["outcome_unknown"]
    assert ledger() == ["ship", "ship cancelled"]
    assert "Traceback" not in worker.log


def test_the_server_runs_a_goal_with_an_approval_on_a_worker(site, tmp_path):
    with (
        ModelServer([call("office.sign"), "Signed."]) as model,
        start_worker(tmp_path, *site.flags, *OFFICE, env=model.env, wait=False),
        Served(tmp_path, *site.flags, *OFFICE) as served,
    ):
        waiting = served.client.post("/api/sessions/served/runs", json={"goal": "Sign", "wait": True}).json()
        assert ledger() == []
        body = {"decisions": [{"id": waiting["pending"][0]["id"], "verdict": "approve"}], "wait": True}
        result = served.client.post("/api/sessions/served/decisions", json=body).json()
    assert (result["status"], result["final_text"]) == ("completed", "Signed.")
    assert ledger() == ["sign"]


def test_a_worker_without_an_engine_says_how_to_give_one(tmp_path):
    process = regnexe("worker", cwd=tmp_path)
    assert process.returncode != 0
    assert "--engine temporal://" in process.stderr
    assert "Traceback" not in process.stderr
