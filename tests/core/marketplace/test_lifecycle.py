"""Plugins that are context managers."""

import asyncio

import pytest

from regnexe_core import agent_tool, plugin
from tests.support.agents import run, scripted, with_plugins
from tests.support.model_server import call, together


class Resource:
    def __init__(self, log):
        self.log = log

    def note(self, action):
        self.log.append(f"{action} {type(self).__name__}")

    @agent_tool("Use the resource.")
    def use(self) -> str:
        self.note("use")
        return "used"


@plugin("file")
class File(Resource):
    def __enter__(self):
        self.note("enter")
        return self

    def __exit__(self, *error):
        self.note("exit")


@plugin("pool")
class Pool(Resource):
    async def __aenter__(self):
        await asyncio.sleep(0)
        self.loop = asyncio.get_running_loop()
        self.note("enter")
        return self

    async def __aexit__(self, *error):
        self.note("exit")

    @agent_tool("Say whether the pool belongs to this loop.")
    async def is_usable(self) -> bool:
        return self.loop is asyncio.get_running_loop()


def test_an_unused_plugin_is_never_entered():
    log = []
    run(with_plugins(File(log), Pool(log)), ["Done."])
    assert log == []


@pytest.mark.parametrize(("resource", "use"), [(File, "file.use"), (Pool, "pool.use")])
def test_concurrent_first_uses_enter_a_plugin_once(resource, use):
    log = []
    run(with_plugins(resource(log)), [together(call(use), call(use)), call(use), "Done."])
    assert [entry.split()[0] for entry in log] == ["enter", "use", "use", "use", "exit"]


def test_plugins_exit_in_reverse_order_when_the_agent_closes():
    log = []
    with with_plugins(File(log), Pool(log)).build() as agent:
        agent.call("pool.use", {})
        agent.call("file.use", {})
        assert log == ["enter Pool", "use Pool", "enter File", "use File"]
    assert log[4:] == ["exit File", "exit Pool"]


async def test_an_agent_is_an_async_context_manager():
    log = []
    async with with_plugins(Pool(log)).build() as agent:
        await agent.acall("pool.use", {})
    assert log == ["enter Pool", "use Pool", "exit Pool"]


def test_a_plugin_and_a_connection_are_opened_afresh_on_each_event_loop():
    with scripted(with_plugins(Pool([])), [call("pool.is_usable"), "Done."] * 3) as (agent, server):
        results = [asyncio.run(agent.ainvoke("Go.")), asyncio.run(agent.ainvoke("Go.")), agent.invoke("Go.")]
    assert [result.status for result in results] == ["completed"] * 3
    assert [request.results for request in server.requests[1::2]] == [["true"]] * 3
    assert server.connections == 3


def test_a_plugin_that_failed_to_open_is_tried_again():
    @plugin("flaky")
    class Flaky(File):
        def __enter__(self):
            if not self.log:
                self.note("fail")
                raise OSError("The disk is asleep.")
            return super().__enter__()

    log = []
    seen = run(with_plugins(Flaky(log)), [call("flaky.use"), call("flaky.use"), "Done."])
    assert (len(seen.errors), seen.results) == (1, ["used"])
    assert log == ["fail Flaky", "enter Flaky", "use Flaky", "exit Flaky"]
