"""Every way to cancel reaches nested runs, frees the session, and leaves a history that vendors accept."""

import asyncio
import json
import signal
import subprocess
import sys
from contextlib import aclosing

import anyio
import pytest

from regnexe_core import LLMModel, ModelType, agent_subagent, agent_tool, plugin
from regnexe_core.testing import ScriptedModel, call
from tests.support.agents import with_plugins
from tests.support.canned_vendor import Canned, CannedVendor
from tests.support.crashes import open_store


@plugin("works")
class Works:
    def __init__(self):
        self.began, self.stopped, self.poured = asyncio.Event(), False, False

    @agent_tool("Dig.")
    async def dig(self):
        self.began.set()
        try:
            await asyncio.sleep(30)
        except asyncio.CancelledError:
            self.stopped = True
            raise

    @agent_tool("Pour.", requires_approval=True)
    async def pour(self):
        self.poured = True

    @agent_subagent(id="crew", description="Work.", system_prompt="Work.", allowed_tools=["dig"])
    class Crew: ...


def reply(request):
    calls = {"Build.": [call("works.crew", task="Dig."), call("works.pour")], "Dig.": call("works.dig")}
    return {**calls, "Pour.": call("works.pour")}.get(request.messages[-1].text, "Done.")


class Site:
    def __init__(self, store):
        self.works, self.model = Works(), ScriptedModel(reply)
        self.agent = with_plugins(self.works).with_model(self.model).with_store(store).build()
        self.session = self.agent.create_session(session_id="s")

    async def begin(self):
        task = asyncio.create_task(self.session.ainvoke("Build."))
        await asyncio.wait_for(self.works.began.wait(), 10)
        return task

    async def check_cancelled(self):
        assert await self.session.apending() == []
        assert (await self.session.aresume()).status == "cancelled"
        assert (await self.session.ainvoke("Next.")).final_text == "Done."
        crew, pour = self.model.requests[-1].messages[-2].parts
        assert "may have taken effect" in crew.text
        assert "interrupted, and has no result" in pour.text


@pytest.fixture
def url(tmp_path):
    return f"sqlite:///{tmp_path}/sessions.db"


@pytest.fixture(params=["memory", "sqlite"])
async def site(request, url):
    site = Site("memory" if request.param == "memory" else url)
    async with site.agent:
        yield site


@pytest.mark.parametrize("canceller", ["task", "thread"])
async def test_cancel_from_elsewhere_reaches_a_nested_run(site, canceller):
    running = await site.begin()
    assert await (site.session.acancel() if canceller == "task" else asyncio.to_thread(site.session.cancel))
    assert (await asyncio.wait_for(running, 10)).status == "cancelled"
    assert site.works.stopped
    assert not await site.session.acancel()
    await site.check_cancelled()


async def test_cancel_from_another_process_reaches_a_nested_run(url):
    site = Site(url)
    running = await site.begin()
    code = (
        f"import regnexe_core as r; assert r.RegnexeAgentBuilder().with_store({url!r}).build().cancel(session_id='s')"
    )
    await asyncio.to_thread(subprocess.run, [sys.executable, "-c", code], check=True, timeout=60)
    assert (await asyncio.wait_for(running, 10)).status == "cancelled"
    assert site.works.stopped
    await site.check_cancelled()


async def test_cancelling_the_task_cancels_the_run(site):
    running = await site.begin()
    running.cancel()
    with pytest.raises(asyncio.CancelledError):
        await running
    assert site.works.stopped
    await site.check_cancelled()


async def test_a_cancel_scope_cancels_the_run(site):
    """Starlette ends a request so, and anyio then cancels every await, those that tidy up included."""
    async with anyio.create_task_group() as group:
        group.start_soon(site.session.ainvoke, "Build.")
        await site.works.began.wait()
        group.cancel_scope.cancel()
    await asyncio.sleep(0.2)
    await site.check_cancelled()


async def test_closing_the_stream_cancels_the_run(site):
    async with aclosing(site.session.astream("Build.")) as events:
        await anext(events)
        await site.works.began.wait()
    assert site.works.stopped
    await site.check_cancelled()


async def test_a_new_goal_may_follow_cancel_at_once(site):
    running = await site.begin()
    await site.session.acancel()
    assert (await site.session.ainvoke("Next.")).status == "completed"
    assert (await running).status == "cancelled"


async def test_an_approval_given_after_cancel_runs_nothing(site):
    [approval] = (await site.session.ainvoke("Pour.")).pending
    assert await site.session.acancel()
    assert (await site.session.aresume(approval.approve())).status == "cancelled"
    assert not site.works.poured


@pytest.mark.parametrize("again", [False, True], ids=["once", "over and over"])
async def test_a_task_cancelled_at_any_moment_frees_its_session(site, again):
    for ticks in range(40):
        session = site.agent.create_session()
        running = asyncio.create_task(session.ainvoke("Next."))
        for _ in range(ticks):
            await asyncio.sleep(0)
        while running.cancel() and again:
            await asyncio.sleep(0)
        await asyncio.wait([running])
        await asyncio.sleep(0.01)
        assert (await session.ainvoke("Next.")).status == "completed"


async def test_a_result_that_waits_its_turn_to_be_written_survives_cancellation():
    class Slow:
        inner, writing = open_store("memory"), asyncio.Event()

        def __getattr__(self, name):
            return getattr(self.inner, name)

        async def append(self, key, position, records, **options):
            if '"CallFinished"' in records[0]:
                self.writing.set()
                await asyncio.sleep(0.1)
            return await self.inner.append(key, position, records, **options)

    site = Site(Slow())
    [approval] = (await site.session.ainvoke("Pour.")).pending
    running = asyncio.create_task(site.session.aresume(approval.approve()))
    await Slow.writing.wait()
    running.cancel()
    await asyncio.wait([running])
    await site.session.ainvoke("Next.")
    assert site.works.poured
    assert "interrupted" not in site.model.requests[-1].messages[-2].text


SLEEPER = """
import asyncio, signal, sys, time
from regnexe_core import RegnexeAgentBuilder
from regnexe_core.testing import ScriptedModel, call

def dig():
    "Dig."
    print("digging", flush=True)
    time.sleep(60)

signal.signal(signal.SIGINT, signal.default_int_handler)
with RegnexeAgentBuilder().with_tool(dig).with_model(ScriptedModel([call("dig")])).with_store(sys.argv[1]).build() as a:
    try:
        {}
    except KeyboardInterrupt:
        print("interrupted", flush=True)
"""


@pytest.mark.parametrize("line", ["a.invoke('Go.', session_id='s')", "asyncio.run(a.ainvoke('Go.', session_id='s'))"])
async def test_ctrl_c_cancels_the_run_even_inside_a_blocking_tool(url, line):
    with subprocess.Popen([sys.executable, "-c", SLEEPER.format(line), url], stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout.readline() == b"digging\n"
            process.send_signal(signal.SIGINT)
            assert process.stdout.readline() == b"interrupted\n"
            assert (await Site(url).session.aresume()).status == "cancelled"
        finally:
            process.kill()


def chat_ids(body):
    calls, *results, goal = body["messages"][-4:]
    assert goal["role"] == "user"
    return [each["id"] for each in calls["tool_calls"]], [each["tool_call_id"] for each in results]


def anthropic_ids(body):
    calls, answer = body["messages"][-2:]
    assert [block["type"] for block in answer["content"]] == ["tool_result", "tool_result", "text"]
    return [each["id"] for each in calls["content"]], [each["tool_use_id"] for each in answer["content"][:2]]


def responses_ids(body):
    items = body["input"][-5:-1]
    assert [item["type"] for item in items] == ["function_call"] * 2 + ["function_call_output"] * 2
    return [each["call_id"] for each in items[:2]], [each["call_id"] for each in items[2:]]


@pytest.mark.parametrize(
    ("protocol", "ids"),
    [(ModelType.OPENAI, chat_ids), (ModelType.ANTHROPIC, anthropic_ids), (ModelType.RESPONSES, responses_ids)],
)
async def test_after_cancel_each_open_call_has_a_result_on_the_wire(url, protocol, ids):
    site = Site(url)
    running = await site.begin()
    await site.session.acancel()
    await running
    with CannedVendor() as vendor:
        vendor.answer(Canned('{"error": {"message": "Only the request matters."}}', 400))
        model = LLMModel.create(protocol, vendor.url, "m", "key", max_retries=0)
        async with with_plugins(Works()).with_model(model).with_store(url).build() as agent:
            await agent.ainvoke("Next.", session_id="s")
    calls, results = ids(vendor.requests[0])
    assert calls == results
    assert len(set(calls)) == json.dumps(vendor.requests[0]).count("This call was interrupted") == 2
