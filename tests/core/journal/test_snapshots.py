"""A long session starts from a snapshot, and nobody can tell except by its speed."""

import asyncio
import sqlite3
from contextlib import aclosing, closing

import pytest

from regnexe_core import SessionError, tool
from regnexe_core.testing import ScriptedModel, call
from tests.support.agents import with_tools
from tests.support.stores import PICTURE


@pytest.fixture
def path(tmp_path):
    return tmp_path / "sessions.db"


@pytest.fixture
def model():
    return ScriptedModel(lambda request: "Fine.")


@pytest.fixture
def session(path, model):
    prompts = (f"Prompt {number % 12}" for number in range(1000))
    tools = tool(name="sign", requires_approval=True)(lambda: "Signed."), tool(name="count")(lambda: "0123456789" * 9)
    builder = with_tools(*tools).with_history("window", max_messages=6, max_result_chars=50).with_model(model)
    with builder.with_system_prompt(lambda _: next(prompts)).with_store(f"sqlite:///{path}").build() as agent:
        yield agent.create_session(session_id="s")


def chat(session, model, turns):
    model.play(lambda request: "Fine.")
    for number in range(turns):
        session.invoke(f"Turn {number}")


def sql(path, statement):
    with closing(sqlite3.connect(path)) as db, db:
        return db.execute(statement).fetchall()


def test_a_turn_reads_only_the_latest_records(session, model, path):
    chat(session, model, 20)
    sql(path, "DROP TRIGGER record_delete")
    position = session.position()
    assert position == session.events()[-1].position
    sql(path, "DELETE FROM records WHERE position < 70")
    assert (session.position(), session.title(), session.pending()) == (position, "Turn 0", [])
    assert session.invoke("Last").status == "completed"
    assert [each.text for each in model.requests[-1].messages[-3:]] == ["Turn 19", "Fine.", "Last"]


@pytest.mark.parametrize(
    "spoilt",
    [
        "snapshot = replace(snapshot, 'Fine', 'Vile')",
        "snapshot = '9' || snapshot",
        "snapshot = ''",
        "snapshot = snapshot || CAST(x'ff' AS TEXT)",
        "snapshot = x'ff'",
        "position = position - 4",
        "position = position + 1",
        "position = position + 100",
        "position = 'late'",
    ],
)
def test_a_snapshot_that_is_damaged_or_of_another_version_is_ignored(session, model, path, spoilt):
    chat(session, model, 5)
    assert sql(path, f"UPDATE snapshots SET {spoilt} RETURNING 1")
    assert session.result().final_text == "Fine."
    session.invoke("Last")
    assert [each.text for each in model.requests[-1].messages[-4:]] == ["Fine.", "Turn 4", "Fine.", "Last"]


def test_approvals_results_and_files_of_earlier_goals_are_still_found(session, model):
    model.play([[call("sign"), call("count")], "Done."])
    [approval] = session.invoke("Sign and count.", files=[PICTURE]).pending
    first = session.resume(approval.approve())
    chat(session, model, 5)
    assert session.resume(approval.approve()) == first
    with pytest.raises(SessionError, match="already"):
        session.resume(approval.reject())
    assert session.file(PICTURE.digest) == PICTURE
    model.play([call("regnexe.read_result", id="1.1.2", offset=85), "Read."])
    assert session.invoke("Read on.").final_text == "Read."
    assert model.requests[-1].messages[-1].text == "56789"


def test_a_follower_gets_the_same_events_from_any_position(session, model):
    chat(session, model, 16)
    events = session.events()
    prompts = [each.data["system_prompt"] for each in events if each.type == "model_requested"]
    assert prompts == [f"Prompt {number % 12}" for number in range(16)]

    async def followed(after):
        seen = []
        async with aclosing(session.afollow(after)) as following:
            async for event in following:
                seen.append(event)
                if event.position == events[-1].position:
                    return seen

    for index in range(len(events) - 20, len(events) - 1):
        assert asyncio.run(followed(events[index].position)) == events[index + 1 :]
