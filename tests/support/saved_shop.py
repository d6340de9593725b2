"""Writes the sessions that tests/core/journal/saved keeps for each format, and carries them on.

Run it once with each release that has a new format, with that release's code first on the path:

    python -m tests.support.saved_shop tests/core/journal/saved/format-N/shop

It uses only public names, and those of later releases only where they exist.
"""

import json
import multiprocessing
import os
import re
import subprocess
import sys
from pathlib import Path

import regnexe_core
from regnexe_core import RegnexeAgentBuilder, tool
from regnexe_core.extend import Message, Reply, Text, Usage
from regnexe_core.testing import ScriptedModel, call
from tests.support.postgres import Postgres, postgres_programs

APP = "shop"
PICTURE = bytes(range(256))


def shop(store, script, effects, *, session_id="", crash=False):
    """The builder of the agent for one of the sessions."""

    @tool(requires_approval=True)
    def refund(order: int) -> str:
        effects.append(f"refund {order}")
        return f"订单 {order} refunded"

    @tool()
    def charge(order: int) -> str:
        if crash:
            os._exit(0)
        effects.append(f"charge {order}")
        return "Charged."

    builder = RegnexeAgentBuilder().with_tool(charge, refund).with_subagent("clerk", {"allowed_tools": ["refund"]})
    if session_id in ("summary", "window"):
        builder.with_history(session_id, max_messages=6)
    if session_id == "everything":
        ask = tool(name="ask")(lambda: regnexe_core.Question("Which order?", answer_type=int))
        builder.with_tool(ask).with_roles({"lena": ["lead"]}).with_approvers({"refund": ["lead"]})
    return builder.with_store(store).with_model(script if isinstance(script, ScriptedModel) else ScriptedModel(script))


def answer(text):
    return Reply((Text(text),), usage=Usage(10, 5))


def chat(request):
    if request.messages[0].text.startswith("Summarise"):
        return answer(f"A summary of {len(request.messages[-1].text)} characters.")
    return answer(f"Heard: {request.messages[-1].text}")


def write_sessions(store):
    script = [call("clerk", task="Refund 7 and 9."), [call("refund", order=7), call("refund", order=9)]]
    with shop(store, script, []).build() as agent:
        session = agent.create_session(APP, "ann", "waiting")
        session.resume([session.invoke("Refund orders 7 and 9.").pending[0].approve()])
    with shop(store, [call("refund", order=3), answer("Not refunded.")], []).build() as agent:
        session = agent.create_session(APP, "bob", "rejected")
        session.resume([session.invoke("Refund order 3.").pending[0].reject("Too late.")])
    for mode in ("summary", "window"):
        with shop(store, chat, [], session_id=mode).build() as agent:
            session = agent.create_session(APP, "ann", mode)
            session.invoke("Turn 0.", history=[Message.of(role, f"Earlier {role}.") for role in ("user", "assistant")])
            for number in range(1, 8):
                session.invoke(f"Turn {number}.")
    crashing = multiprocessing.get_context("spawn").Process(target=_crash, args=[store])
    crashing.start()
    crashing.join()
    if hasattr(regnexe_core, "File"):
        _write_what_format_2_added(store)


def _crash(store):
    agent = shop(store, [call("charge", order=5)], [], crash=True).build()
    agent.create_session(APP, "bob", "crashed").invoke("Charge order 5.")


def _write_what_format_2_added(store):
    plan, verdict = (
        {"plan": "Refund, then ask.", "capabilities": ["refund", "ask"]},
        {"verdict": "finish", "reason": ""},
    )
    script = [json.dumps(plan), call("refund", order=4), "Refunded.", json.dumps(verdict)]
    with shop(store, script, [], session_id="everything").with_strategy("plan").build() as agent:
        session = agent.create_session(APP, "ann", "everything")
        [approval] = session.invoke("Refund this.", files=[regnexe_core.File(PICTURE, "image/png", "a.png")]).pending
        session.steer("Be polite.")
        session.rename("A refund")
        assert session.resume([approval.edit({"order": 40}, by="lena", note="Receipt seen")]).status == "completed"
    with shop(store, [call("ask")], [], session_id="everything").build() as agent:
        assert agent.create_session(APP, "ann", "everything").invoke("Refund another.").pending[0].question


def carry_on(store, user_id, session_id):
    """Settle what waits, or else give a new goal. Return what then ran, and all that the model was sent."""
    model, effects = ScriptedModel(chat), []
    with shop(store, model, effects, session_id=session_id).build() as agent:
        session = agent.create_session(APP, user_id, session_id)
        pending = session.pending()
        decisions = [each.respond("4") if each.reason == "question" else each.approve() for each in pending]
        result = session.resume(decisions) if pending else session.invoke("And now?")
    return {
        "pending": [[each.capability_id, each.arguments, each.reason] for each in pending],
        "effects": effects,
        "result": [result.status, result.final_text],
        "requests": [
            [[message.role, message.text] for message in request.messages if message.role != "system"]
            for request in model.requests
        ],
    }


def main(folder):
    folder.mkdir(parents=True)
    write_sessions(sqlite := f"sqlite:///{folder}/sessions.db")
    with RegnexeAgentBuilder().with_store(sqlite).build() as agent:
        keys = sorted((each.user_id, each.session_id) for each in agent.sessions(APP, None))
        for user_id, session_id in keys:
            (folder / f"{session_id}.export.json").write_text(
                agent.create_session(APP, user_id, session_id).serialize()
            )
    (folder / "sessions.db-claims").unlink()
    with Postgres(fsync=False) as postgres:
        write_sessions(url := postgres.new_database())
        command = [postgres_programs() / "pg_dump", "--inserts", "--no-owner", url]
        dump = subprocess.run(command, check=True, capture_output=True, text=True).stdout
        # Comments and psql's own commands are left out, so that any client can run the file.
        (folder / "postgres.sql").write_text(re.sub(r"(?m)^(--.*|\\.*)?\n", "", dump))
        carried_on = {f"{user_id} {session_id}": carry_on(url, user_id, session_id) for user_id, session_id in keys}
    lines = [f"{json.dumps(key)}: {json.dumps(value)}" for key, value in carried_on.items()]
    (folder / "carried-on.json").write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
