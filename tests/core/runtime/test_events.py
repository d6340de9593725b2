"""What listeners and streams are told."""

import asyncio

import pytest

from regnexe_core import ConsoleEventListener, RegnexeAgentBuilder, ToolContext, tool
from tests.support.agents import run, scripted, with_plugins, with_tools
from tests.support.model_server import call, say
from tests.support.weather import WeatherPlugin

CHATTER = {"model_requested", "text_delta"}
SKILL, TOOL = "weather.travel_advisor", "weather.get_weather"
NESTED = [call(SKILL, task="Advise."), call(TOOL, city="Oslo"), "Run.", "Go running."]


def test_nested_runs_report_into_one_stream():
    seen = run(with_plugins(WeatherPlugin), NESTED)
    assert [(event.type, *event.path) for event in seen.events if event.type not in CHATTER] == [
        ("run_started",),
        ("model_replied",),
        ("tool_called",),
        ("run_started", SKILL),
        ("model_replied", SKILL),
        ("tool_called", SKILL),
        ("tool_result", SKILL),
        ("model_replied", SKILL),
        ("run_finished", SKILL),
        ("tool_result",),
        ("model_replied",),
        ("run_finished",),
    ]
    assert [event.data["task"] for event in seen.of("run_started")] == ["Go.", "Advise."]
    assert [(event.capability_id, event.data["arguments"]) for event in seen.of("tool_called")] == [
        (SKILL, {"task": "Advise."}),
        (TOOL, {"city": "Oslo"}),
    ]
    assert seen.events[-1].data["result"] == seen.result


def test_deltas_add_up_to_the_reply():
    seen = run(RegnexeAgentBuilder(), [say("One two three", reasoning="Count.")])
    assert [event.data["text"] for event in seen.of("text_delta")] == ["One ", "two ", "three"]
    assert [event.data["text"] for event in seen.of("reasoning_delta")] == ["Count."]
    reply = seen.of("model_replied")[0].data
    assert (reply["text"], reply["reasoning"], reply["stop"]) == ("One two three", "Count.", "end")


def test_progress_from_a_thread_comes_before_the_result():
    @tool("Work.")
    def work(ctx: ToolContext) -> str:
        ctx.progress("half")
        return "whole"

    events = run(with_tools(work), [call("work"), "Done."]).events
    assert [
        (e.type, e.capability_id, e.data["text"]) for e in events if e.type in {"tool_progress", "tool_result"}
    ] == [
        ("tool_progress", "work", "half"),
        ("tool_result", "work", "whole"),
    ]


def test_a_request_for_approval_is_announced():
    seen = run(with_plugins(WeatherPlugin), [call("weather.book", city="Oslo")])
    assert [event.data["approval"] for event in seen.of("approval_requested")] == list(seen.result.pending)
    assert seen.events[-1].data["result"].status == "interrupted"


def test_an_async_listener_has_heard_everything_when_the_run_returns():
    heard = []

    async def listener(event):
        await asyncio.sleep(0.001)
        heard.append(event)

    assert run(with_plugins(WeatherPlugin).with_event_listener(listener), NESTED).events == heard


def failing(event):
    raise ValueError("The listener broke.")


async def failing_later(event):
    failing(event)


@pytest.mark.parametrize("listener", [failing, failing_later])
def test_a_failing_listener_is_logged_and_harms_nothing(listener, caplog):
    seen = run(RegnexeAgentBuilder().with_event_listener(listener), ["Done."])
    assert seen.events[-1].data["result"].status == "completed"
    assert "The listener broke." in caplog.text


def test_the_console_listener_indents_nested_runs(capsys):
    run(with_plugins(WeatherPlugin).with_event_listener(ConsoleEventListener()), NESTED)
    lines = "".join(capsys.readouterr()).splitlines()
    outer, inner = (next(line.index(name) for line in lines if name in line) for name in [SKILL, TOOL])
    assert inner > outer


async def test_a_stream_yields_events_while_the_run_goes_on():
    noticed = asyncio.Event()

    @tool("Wait to be noticed.", read_only=True, timeout=10)
    async def wait() -> bool:
        return await noticed.wait()

    with scripted(with_tools(wait), [call("wait"), "Done."]) as (agent, server):
        async for event in agent.astream("Go."):
            if event.type == "tool_called":
                noticed.set()
    assert server.requests[1].results == ["true"]
    assert event.data["result"].final_text == "Done."


async def test_concurrent_streams_do_not_mix():
    async def text_of(goal):
        return "".join([event.data["text"] async for event in agent.astream(goal) if event.type == "text_delta"])

    with scripted(RegnexeAgentBuilder(), lambda request: request.texts("user")[0]) as (agent, _):
        assert await asyncio.gather(text_of("a b c"), text_of("x y z")) == ["a b c", "x y z"]


async def test_closing_a_stream_stops_its_run():
    stopped = asyncio.Event()

    @tool("Hang.", read_only=True)
    async def hang(ctx: ToolContext):
        try:
            ctx.progress("started")
            await asyncio.Event().wait()
        finally:
            stopped.set()

    with scripted(with_tools(hang), [call("hang")]) as (agent, server):
        stream = agent.astream("Go.")
        while (await anext(stream)).type != "tool_progress":
            pass
        await stream.aclose()
        assert await asyncio.wait_for(stopped.wait(), 10)
    assert len(server.requests) == 1
