"""What earlier releases stored must open whole. Never change a file in saved/: add a folder for a new format."""

import shutil
from collections import Counter
from pathlib import Path

import pytest

from regnexe_core import tool
from regnexe_core.testing import ScriptedModel
from tests.support.agents import with_tools

SAVED = Path(__file__).parent / "saved"
KEY = {"app_id": "shop", "user_id": "ann", "session_id": "s1"}


def shop(refunds):
    @tool(requires_approval=True)
    def refund(order: int) -> str:
        refunds.append(order)
        return f"订单 {order} refunded"

    @tool(read_only=True)
    def orders() -> list[int]:
        return list(range(100))

    return with_tools(orders).with_subagent("clerk", {"tools": [refund]})


@pytest.mark.parametrize("folder", sorted(SAVED.iterdir()), ids=lambda folder: folder.name)
@pytest.mark.parametrize("file", ["sessions.db", "session.json"])
def test_a_saved_session_opens_whole_and_carries_on(folder, file, tmp_path):
    refunds, model = [], ScriptedModel(["Both are refunded.", "All done."])
    builder = shop(refunds).with_model(model)
    if file == "sessions.db":
        builder.with_store(f"sqlite:///{shutil.copy(folder / file, tmp_path)}")
    with builder.build() as agent:
        if file == "session.json":
            agent.restore_session((folder / file).read_text())
        session = agent.create_session(**KEY)
        events = Counter(event.type for event in session.events())
        [approval] = session.pending()
        assert (approval.capability_id, approval.arguments, approval.path) == ("clerk.refund", {"order": 9}, ("clerk",))
        result = session.resume([approval.approve()])

    kinds = ["run_started", "model_replied", "tool_result", "approval_decided", "history_compacted", "answer_refused"]
    assert [events[kind] for kind in kinds] == [3, 5, 2, 1, 1, 1]
    assert (result.final_text, result.usage.total_tokens, refunds) == ("All done.", 30, [9])
    assert [part.text for part in model.requests[0].messages[-1].parts] == ["订单 8 refunded", "订单 9 refunded"]
    assert "Ann has 100 orders." in model.requests[1].messages[0].text
    assert model.requests[1].messages[-2].parts[0].opaque == {"signature": "abc"}
