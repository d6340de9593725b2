"""Whatever the model and the person say, the stored journal tells the same story as the live run."""

import asyncio
import itertools

from hypothesis import given, settings
from hypothesis import strategies as st

from regnexe_core import ModelError, ToolError, agent_subagent, agent_tool, plugin
from regnexe_core.extend import Reply, Text, Usage
from regnexe_core.testing import ScriptedModel, call
from tests.support.agents import with_plugins
from tests.support.crashes import open_store

TEXTS = st.text(st.characters(), max_size=6)
CALLS = st.lists(
    st.tuples(st.sampled_from(["plain", "gated", "gated", "broken", "helper", "unknown"]), TEXTS), max_size=3
)
TURNS = st.lists(st.one_of(CALLS, CALLS, CALLS, st.none()), min_size=3, max_size=12)
MOVES = st.lists(
    st.tuples(st.sampled_from(["approve", "reject", "edit", "respond", "cancel"]), st.integers(0, 5), TEXTS),
    min_size=3,
    max_size=10,
)


@plugin("p")
class Tools:
    def __init__(self):
        self.ran = []

    @agent_tool("Plain.")
    async def plain(self, task: str):
        return task

    @agent_tool("Gated.", requires_approval=True)
    async def gated(self, task: str):
        self.ran.append(task)

    @agent_tool("Broken.")
    async def broken(self, task: str):
        raise ToolError(task)

    @agent_subagent(id="helper", description="Help.", system_prompt="Help.", allowed_tools=["plain", "gated"])
    class Helper: ...


def model_of(turns):
    def reply(turn):
        if turn is None:
            return ModelError("Down.")
        return [call(f"p.{name}", task=text) for name, text in turn] or Reply((Text("Done."),), usage=Usage(3, 2))

    return ScriptedModel(map(reply, itertools.chain(turns, [[]] * 200)))


def decision_on(approval, move, text):
    arguments = {"approve": [], "edit": [{"task": text}]}.get(move, [text])
    return getattr(approval, move)(*arguments)


async def play(turns, moves):
    store, tools, model, allowed = open_store("memory"), Tools(), model_of(turns), []

    def fresh():
        return with_plugins(tools).with_model(model).with_store(store).build().create_session(session_id="s")

    live = await fresh().ainvoke("Go.")
    for move, index, text in moves:
        assert await fresh().apending() == live.pending
        if live.status != "error":
            asked = len(model.requests)
            assert await fresh().aresume() == live
            assert len(model.requests) == asked
        if not live.pending:
            live = await (fresh().aresume() if live.status == "error" else fresh().ainvoke("Go on."))
        elif move == "cancel":
            assert await fresh().acancel()
            live = await fresh().aresume()
            assert (live.status, live.pending) == ("cancelled", [])
        else:
            approval = live.pending[index % len(live.pending)]
            allowed += {"approve": [approval.arguments["task"]], "edit": [text]}.get(move, [])
            live = await fresh().aresume(decision_on(approval, move, text))
            assert await fresh().aresume(decision_on(approval, move, text)) == live
        assert tools.ran == allowed
    return model.requests


@settings(derandomize=True, max_examples=100, deadline=None, database=None)
@given(TURNS, MOVES)
def test_the_stored_state_is_the_live_state_and_only_what_was_approved_runs(turns, moves):
    for request in asyncio.run(play(turns, moves)):
        for message, following in itertools.zip_longest(request.messages, request.messages[1:]):
            if calls := [part.id for part in message.parts if getattr(part, "kind", "") == "tool_call"]:
                assert [part.call_id for part in following.parts] == calls
