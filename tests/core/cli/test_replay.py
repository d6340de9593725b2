"""`regnexe sessions replay` and `regnexe sessions show --requests`, on a session that the test records."""

import json
import runpy
from pathlib import Path

import pytest

from regnexe_core import RegnexeAgentBuilder
from regnexe_core.testing import ScriptedModel, call
from tests.support.command_line import as_json, regnexe, succeeded

SHOP = """
from regnexe_core import agent_skill, agent_tool, plugin

@plugin(id="shop")
class Shop:
    def __init__(self):
        open("started", "w").close()

    @agent_tool("Find an order.")
    def find(self, order: int) -> str:
        return "Found."

    @agent_tool("Refund an order.", requires_approval=True)
    def refund(self, order: int) -> str:
        return "Refunded."

    @agent_skill(id="clerk", description="Look up.", system_prompt="Be\\x1b[2J exact.", allowed_tools=["find"])
    class Clerk: ...
"""


@pytest.fixture(autouse=True)
def _recorded(_outside_the_checkout, monkeypatch):
    monkeypatch.setenv("REGNEXE_STORE", "sqlite:///sessions.db")
    Path("shop.py").write_text(SHOP)
    script = [call("made_up"), call("shop.clerk", task="7"), call("shop.find", order="7"), "Found."]
    model = ScriptedModel([*script, call("shop.refund", order=7)])
    with RegnexeAgentBuilder().with_model(model).with_plugin(runpy.run_path("shop.py")["Shop"]).build() as agent:
        session = agent.create_session(session_id="s")
        session.invoke("Refund order 7.")
        Path("s.json").write_text(session.serialize(), encoding="utf-8-sig", newline="\r\n")
    Path("started").unlink()


def test_a_renamed_tool_with_an_alias_takes_its_calls_and_nothing_starts():
    renamed = SHOP.replace("def refund", "def pay_back").replace("approval=True", "approval=True, aliases=['refund']")
    Path("shop.py").write_text(renamed)
    assert succeeded(regnexe("sessions", "replay", "s", "-p", "shop.py")).endswith("Calls: 3. Problems: 0.\n")
    assert not Path("started").exists()


def test_each_call_that_no_longer_fits_is_named_and_an_export_is_not_imported(monkeypatch):
    changed = SHOP.replace('["find"]', '["refund"]').replace(
        "refund(self, order: int", "refund(self, order: int, why: str"
    )
    Path("shop.py").write_text(changed)
    monkeypatch.setenv("REGNEXE_STORE", "sqlite:///other.db")
    process = regnexe("sessions", "replay", "s.json", "-p", "shop.py", "--json")
    clerk, find, refund = (each["problem"] for each in json.loads(process.stdout)["calls"])
    assert (process.returncode, clerk) == (1, None)
    assert "neither owns nor borrows" in find
    assert "why" in refund
    assert not Path("other.db").exists()


def test_show_gives_the_prompt_and_the_tools_of_each_request():
    text = succeeded(regnexe("sessions", "show", "s", "--requests"))
    assert "request 3: answer from scripted in shop.clerk\n  system prompt:\n    | Be\\u001b[2J exact." in text
    assert text.count("| Refund an order.") == 1
    requests = as_json("sessions", "show", "s", "--requests")["requests"]
    assert [len(each["tools"]) for each in requests] == [3, 3, 1, 1, 3]
