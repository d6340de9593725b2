"""One run at a time in a session, and no user in another's."""

import asyncio
import subprocess
import sys

import pytest

from regnexe_core import SessionError, ToolContext, tool
from regnexe_core.testing import ScriptedModel, call
from tests.support.agents import with_tools

HOLDER = """
import sys, time
from regnexe_core import RegnexeAgentBuilder
from regnexe_core.testing import ScriptedModel, call

def hold():
    "Hold."
    print("holding", flush=True)
    time.sleep(60)

builder = RegnexeAgentBuilder().with_tool(hold).with_model(ScriptedModel([call("hold")]))
builder.with_store(sys.argv[1]).build().invoke("hold", session_id="s")
"""


class Office:
    """Its model calls the tool that the goal names."""

    def __init__(self, url):
        self.holding, self.go_on, self.signed = asyncio.Event(), asyncio.Event(), []

        @tool("Hold.")
        async def hold():
            self.holding.set()
            await self.go_on.wait()

        @tool("Sign.", requires_approval=True)
        async def sign(ctx: ToolContext):
            self.signed.append((ctx.app_id, ctx.user_id, ctx.session_id))

        self.model = ScriptedModel(
            lambda r: call(text) if (text := r.messages[-1].text) in ("hold", "sign") else "Done."
        )
        self.agent = with_tools(hold, sign).with_model(self.model).with_store(url).build()


@pytest.fixture(params=["memory", "sqlite:///{}/sessions.db"])
async def office(request, tmp_path):
    office = Office(request.param.format(tmp_path))
    async with office.agent:
        yield office


async def test_a_second_run_is_refused_and_disturbs_neither_the_first_nor_other_sessions(office):
    session = office.agent.create_session(session_id="s")
    first = asyncio.create_task(session.ainvoke("hold"))
    await office.holding.wait()
    for second in session.ainvoke("Hello."), session.aresume():
        with pytest.raises(SessionError, match="running already"):
            await second
    assert (await office.agent.ainvoke("Hello.", user_id="bob", session_id="s")).status == "completed"
    office.go_on.set()
    assert (await first).status == "completed"
    assert (await session.ainvoke("Hello.")).status == "completed"


async def test_of_many_goals_at_one_moment_only_one_starts(office):
    goals = [office.agent.ainvoke("sign", session_id="s") for _ in range(8)]
    outcomes = await asyncio.gather(*goals, return_exceptions=True)
    assert sum(isinstance(each, SessionError) for each in outcomes) == 7
    assert len(office.model.requests) == len(await office.agent.apending(session_id="s")) == 1


async def test_a_lease_holds_across_processes_and_ends_with_its_own(tmp_path):
    url = f"sqlite:///{tmp_path}/sessions.db"
    session = Office(url).agent.create_session(session_id="s")
    with subprocess.Popen([sys.executable, "-c", HOLDER, url], stdout=subprocess.PIPE) as holder:
        try:
            assert holder.stdout.readline() == b"holding\n"
            with pytest.raises(SessionError, match="running already"):
                await session.aresume()
        finally:
            holder.kill()
    assert [each.reason for each in (await session.aresume()).pending] == ["outcome_unknown"]


@pytest.mark.parametrize(
    "other", [("app", "bob", "a:s"), ("app2", "ann", "a:s"), ("app", "ann:a", "s"), ("app", "Ann", "a:s")], ids=str
)
async def test_nobody_can_read_resume_cancel_or_approve_anothers_session(office, other):
    own, others = office.agent.create_session("app", "ann", "a:s"), office.agent.create_session(*other)
    await own.ainvoke("A secret.")
    [approval] = (await own.ainvoke("sign")).pending
    assert await others.apending() == []
    assert not await others.acancel()
    with pytest.raises(SessionError, match="no run to resume"):
        await others.aresume(approval.approve())
    await others.ainvoke("sign")
    assert not any("secret" in message.text for message in office.model.requests[-1].messages)
    with pytest.raises(SessionError, match="no approval"):
        await others.aresume(approval.approve())
    assert (await own.apending(), office.signed) == ([approval], [])
    await own.aresume(approval.approve())
    assert office.signed == [("app", "ann", "a:s")]
