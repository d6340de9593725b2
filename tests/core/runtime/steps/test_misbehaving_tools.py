"""A tool that misbehaves harms only its own call."""

import asyncio
import gc
import itertools
import logging
import sys
import time
import weakref

import pytest

from regnexe_core import SessionError, agent_tool, plugin, tool
from regnexe_core.testing import call
from tests.support.agents import by_task, playing, with_plugins, with_tools
from tests.support.crashes import open_store, stopping_at


class Odd(BaseException): ...


async def fail_in_a_task_group():
    async def child():
        raise ValueError("no")

    async with asyncio.TaskGroup() as group:
        group.create_task(child())
        await asyncio.sleep(60)


async def cancel_its_own_task():
    asyncio.current_task().cancel()
    await asyncio.sleep(60)


async def exit_in_a_child_task():
    async def child():
        sys.exit(3)

    await asyncio.create_task(child())


def raising(error, is_async):
    def blocking():
        raise error

    async def awaited():
        raise error

    return awaited if is_async else blocking


ERRORS = (KeyboardInterrupt, SystemExit, Odd, asyncio.CancelledError, StopIteration, GeneratorExit)
MISBEHAVIOURS = {each.__name__: each for each in (fail_in_a_task_group, cancel_its_own_task, exit_in_a_child_task)}
MISBEHAVIOURS |= {f"{each.__name__}-{flag}": raising(each, flag) for each in ERRORS for flag in (False, True)}


@pytest.mark.parametrize("name", MISBEHAVIOURS)
def test_a_failure_of_any_kind_is_an_error_result_and_its_sibling_finishes(name):
    async def pay():
        await asyncio.sleep(0.02)
        return "paid"

    builder = with_tools(tool(name="bad")(MISBEHAVIOURS[name]), pay)
    agent, model = playing(builder, [[call("bad"), call("pay")], "Done."])
    with agent:
        assert agent.invoke("Go.").status == "completed"
    assert [(each.is_error, each.text == "paid") for each in model.requests[1].messages[-1].parts] == [
        (True, False),
        (False, True),
    ]


def slow_generator():
    while True:
        time.sleep(0.01)
        yield 1


async def returns_a_slow_generator():
    return {"rows": slow_generator()}


async def slow_async_generator():
    while True:
        await asyncio.sleep(0.01)
        yield 1


@pytest.mark.parametrize(
    "function", [lambda: slow_generator(), returns_a_slow_generator, lambda: slow_async_generator()]
)
def test_the_timeout_covers_reading_a_generator(function):
    agent, _ = playing(with_tools(tool(name="rows", read_only=True, timeout=0.1)(function)), by_task(Go=call("rows")))
    with agent:
        assert "timed out" in agent.invoke("Go").final_text


async def test_a_tool_that_swallows_its_cancellation_still_times_out():
    is_released = False

    @tool(timeout=0.05)
    async def stubborn():
        while not is_released:
            try:
                await asyncio.sleep(0.01)
            except asyncio.CancelledError:
                continue

    agent, _ = playing(with_tools(stubborn), [call("stubborn")])
    [approval] = (await agent.ainvoke("Go.")).pending
    is_released = True
    assert (approval.reason, "still running" in approval.detail) == ("outcome_unknown", True)


async def endless_async():
    while True:
        yield "x" * 100_000


@pytest.mark.parametrize("function", [lambda: itertools.repeat("x" * 100_000), lambda: endless_async()])
def test_an_endless_generator_meets_the_limit_on_size(function):
    agent, _ = playing(with_tools(tool(name="rows", read_only=True)(function)), by_task(Go=call("rows")))
    with agent:
        assert "its result cannot be used" in agent.invoke("Go").final_text


async def test_a_session_that_is_left_unfinished_is_logged(caplog):
    agent, _ = playing(with_tools().with_store(stopping_at(open_store("memory"), "ModelReplied")), ["Hello."])
    with pytest.raises(SessionError):
        await agent.ainvoke("Go.", session_id="s")
    [record] = [each for each in caplog.records if each.levelno == logging.WARNING]
    assert "'s' of user 'default' is left unfinished" in record.getMessage()


def test_a_closed_agent_keeps_no_plugin_alive():
    @plugin("notes", instructions="Take notes.")
    class Notes:
        @agent_tool("Note.")
        def note(self):
            return "noted"

    instance = Notes()
    with playing(with_plugins(instance), [call("notes.note"), "Done."])[0] as agent:
        agent.invoke("Go.")
    alive = weakref.ref(instance)
    del instance, agent
    gc.collect()
    assert alive() is None
