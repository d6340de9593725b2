"""Plugins whose tools are known only once they connect."""

import pytest

from regnexe_core import PluginDescriptor, PluginError, Tool, ToolError
from regnexe_core.extend import OutcomeUnknown
from tests.support.agents import ids, run, with_plugins
from tests.support.model_server import call


class Remote:
    def __init__(self, *names, down=False):
        self.log, self.down = [], down
        self.offer(*names)
        self.plugin = PluginDescriptor.builder().plugin_id("remote").tool_source(self).build()

    def offer(self, *names):
        self.tools = [Tool(name=name, description=name, handler=self.work) for name in names]

    def work(self):
        if self.down:
            raise OutcomeUnknown("The line broke.")
        self.offer("second")
        return "done"

    def __enter__(self):
        self.log.append("enter")

    def __exit__(self, *error):
        self.log.append("exit")

    async def list_tools(self):
        if self.down:
            raise ConnectionError("no route")
        return self.tools


def test_it_connects_at_the_first_run_and_its_list_may_change_between_steps():
    remote = Remote("first")
    builder = with_plugins(remote.plugin).with_skill("helper", {"tools": ["remote.first"]})
    assert (ids(builder.build()), remote.log) == ({"helper"}, [])
    transcript = run(builder, [call("remote.first"), call("remote.second"), "Done."])
    assert [list(each.tools) for each in transcript.requests[:2]] == [
        ["helper", "remote__first"],
        ["helper", "remote__second"],
    ]
    assert (transcript.results, remote.log) == (["done", "done"], ["enter", "exit"])


@pytest.mark.parametrize(
    "mention",
    [
        lambda builder: builder.with_skill("helper", {"tools": ["remote.frist"]}),
        lambda builder: builder.with_interrupt_on({"remote.frist": True}),
    ],
)
def test_ids_are_checked_when_it_connects(mention):
    with mention(with_plugins(Remote("first").plugin)).build() as agent:
        for _ in range(2):
            with pytest.raises(PluginError, match=r"Did you mean 'remote\.first'"):
                agent.invoke("Go.")


def test_one_that_is_down_is_a_problem_until_it_is_back():
    remote = Remote("first", down=True)
    with with_plugins(remote.plugin).with_interrupt_on({"*first": False}).build() as agent:
        with pytest.raises(ToolError, match="no route"):
            agent.call("remote.first")
        assert len(agent.marketplace.problems) == 1
        remote.down = False
        assert (agent.call("remote.first"), agent.marketplace.problems) == ("done", [])


def test_a_disabled_one_does_not_connect():
    remote = Remote("first")
    with with_plugins(remote.plugin).build() as agent:
        agent.marketplace.disable("remote")
        agent.connect()
        assert remote.log == []
        agent.marketplace.enable("remote")
        agent.connect()
        assert ids(agent) == {"remote.first"}


def test_an_unknown_outcome_waits_for_a_person():
    remote = Remote("first")

    def script(request):
        remote.down = True
        return call("remote.first")

    assert [each.reason for each in run(with_plugins(remote.plugin), script).result.pending] == ["outcome_unknown"]


def test_a_bad_tool_is_mended_or_left_out_alone():
    either = {"anyOf": [{"required": ["a"]}, {"required": ["b"]}]}
    schemas = {"empty": {}, "union": either, "nulls": {"type": "object", "properties": None, "required": None}}
    schemas |= {"text": {"type": "string"}, "invalid": {"required": 3}, "missing": None, "": {}}
    remote = Remote()
    remote.tools = [
        Tool(name=name, description="", handler=lambda **_: "ran", parameters=each) for name, each in schemas.items()
    ]
    with with_plugins(remote.plugin).build() as agent:
        assert agent.call("remote.union", {"b": 1}) == "ran"
        with pytest.raises(ToolError, match="Invalid arguments"):
            agent.call("remote.union", {})
        assert ids(agent) == {"remote.empty", "remote.union", "remote.nulls"}
        assert len(agent.marketplace.problems) == 4


def test_a_keyword_that_a_tools_draft_does_not_check_cannot_break_search():
    odd = {"$schema": "http://json-schema.org/draft-07/schema#", "properties": {"a": {"$defs": 3}}}
    remote = Remote()
    remote.tools = [Tool(name="odd", description="Finds parcels.", handler=str, parameters=odd)]
    with with_plugins(remote.plugin).build() as agent:
        agent.connect()
        assert [each.capability_id for each in agent.marketplace.search("parcel")] == ["remote.odd"]


def test_a_new_list_that_leaves_a_rule_without_its_target_is_not_taken():
    remote = Remote("first")
    with with_plugins(remote.plugin).with_interrupt_on({"remote.first": True}).build() as agent:
        agent.connect()
        remote.offer("renamed")
        agent.connect()
        assert "remote.renamed" not in ids(agent)
        assert "matches no capability" in agent.marketplace.problems[0].reason
