"""`Injected` parameters are made for the session's user, cleaned up, and never stored."""

import sqlite3
import sys
from contextlib import asynccontextmanager, contextmanager
from dataclasses import dataclass

import pytest

from regnexe_core import Injected, PluginError, RegnexeError, tool
from regnexe_core.testing import call
from tests.support.agents import by_task, everything_in, playing, with_tools
from tests.support.crashes import open_store

FIND = by_task(Go=call("find", name="Bob"))


@dataclass
class Crm:
    token: str


def factories(log):
    def function(ctx):
        return Crm(f"token-{ctx.user_id}")

    async def coroutine(ctx):
        return function(ctx)

    def generator(ctx):
        try:
            yield function(ctx)
        finally:
            log.append("closed")

    async def async_generator(ctx):
        try:
            yield function(ctx)
        finally:
            log.append("closed")

    return {each.__name__: each for each in (function, coroutine, generator, async_generator)} | {
        "decorated generator": contextmanager(generator),
        "decorated async generator": asynccontextmanager(async_generator),
    }


def finder(log, is_async=False, fails=False, **options):
    def blocking(name: str, crm: Injected[Crm]):
        log.append(crm.token)
        return 1 / (not fails)

    async def awaited(name: str, crm: Injected[Crm]):
        return blocking(name, crm)

    return tool(name="find", **options)(awaited if is_async else blocking)


@pytest.mark.parametrize("fails", [False, True])
@pytest.mark.parametrize("is_async", [False, True])
@pytest.mark.parametrize("kind", factories([]))
def test_a_factory_of_any_kind_serves_a_tool_of_any_kind(kind, is_async, fails):
    log = []
    agent, model = playing(with_tools(finder(log, is_async, fails)).with_dependency(Crm, factories(log)[kind]), FIND)
    with agent:
        session = agent.create_session(user_id="ann")
        assert ("ZeroDivisionError" in session.invoke("Go").final_text) == fails
        assert log == ["token-ann", *(["closed"] if "generator" in kind else [])]
        assert "token-ann" not in session.serialize()
    assert "crm" not in everything_in(model.requests[0]).lower()


def test_it_is_made_for_the_sessions_user_whoever_resumes_and_not_before():
    log, store = [], open_store("memory")
    builder = with_tools(finder(log, requires_approval=True)).with_dependency(Crm, factories(log)["generator"])
    [approval] = playing(builder.with_store(store), FIND)[0].invoke("Go", user_id="ann", session_id="s").pending
    assert log == []
    playing(builder, FIND)[0].resume(approval.approve(by="lena"), user_id="ann", session_id="s")
    assert log == ["token-ann", "closed"]


def test_the_applications_own_call_gets_it_too():
    log = []
    with_tools(finder(log)).with_dependency(Crm, factories(log)["function"]).build().call(
        "find", {"name": "B"}, user_id="bo"
    )
    assert log == ["token-bo"]


def test_a_model_cannot_fill_it():
    log = []
    builder = with_tools(finder(log)).with_dependency(Crm, factories(log)["function"])
    playing(builder, by_task(Go=call("find", name="Bob", crm={"token": "forged"})))[0].invoke("Go")
    assert "forged" not in log


def test_a_blocking_tool_gets_a_connection_made_in_its_own_thread():
    def count(db: Injected[sqlite3.Connection]):
        return db.execute("select 1 + 1").fetchone()[0]

    agent = with_tools(count).with_dependency(sqlite3.Connection, lambda ctx: sqlite3.connect(":memory:")).build()
    assert agent.call("count") == 2


def test_a_factory_that_fails_is_an_error_result_without_its_words():
    def factory(ctx):
        raise KeyError("the secret token")

    log = []
    session = playing(with_tools(finder(log)).with_dependency(Crm, factory), FIND)[0].create_session()
    assert session.invoke("Go").final_text == "The tool did not run: its Crm could not be made (KeyError)."
    assert (log, "secret" in session.serialize()) == ([], False)


def test_a_clean_up_that_fails_is_not_called_success():
    def factory(ctx):
        yield Crm("")
        raise OSError("The commit failed.")

    agent, _ = playing(with_tools(finder([])).with_dependency(Crm, factory), FIND)
    assert "The tool ran, but cleaning up its Crm failed" in agent.invoke("Go").final_text


def test_one_with_no_factory_is_a_mistake_at_load_and_at_a_later_install():
    with pytest.raises(PluginError, match=r"'find' .* takes Injected\[Crm\].*with_dependency"):
        with_tools(finder([])).build()
    agent = with_tools().build()
    with pytest.raises(PluginError, match="Injected"):
        agent.marketplace.install(finder([]))


def test_the_settings_file_can_name_a_factory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.path", [*sys.path])
    (tmp_path / "crm_wiring.py").write_text(
        "import types\ndef make(ctx): return types.SimpleNamespace(token=ctx.user_id)"
    )
    (tmp_path / "regnexe.toml").write_text('[dependencies]\nCrm = "crm_wiring:make"')
    log = []
    with_tools(finder(log)).build().call("find", {"name": "Bob"}, user_id="ann")
    assert log == ["ann"]
    (tmp_path / "regnexe.toml").write_text('[dependencies]\nCrm = "crm_wiring:mak"')
    with pytest.raises(PluginError, match="the factory of the dependency Crm"):
        with_tools(finder(log)).build()


async def async_prompt(session):
    return f"You help {session.user_id}."


@pytest.mark.parametrize("prompt", [lambda session: f"You help {session.user_id}.", async_prompt])
def test_the_system_prompt_can_depend_on_the_session(prompt):
    agent, model = playing(with_tools().with_name("Max").with_system_prompt(prompt), ["Hi.", "Hi."])
    for user in ("ann", "bob"):
        agent.invoke("Go", user_id=user)
        assert model.requests[-1].messages[0].text == f"You are Max.\n\nYou help {user}."


def test_a_system_prompt_that_fails_records_nothing():
    agent, _ = playing(with_tools().with_system_prompt(lambda session: {}[session.user_id]), [])
    with pytest.raises(RegnexeError, match="system prompt's function failed: KeyError"):
        agent.invoke("Go")
    assert agent.sessions() == []


@pytest.mark.parametrize("factory", [lambda: Crm("token"), lambda ctx, more: Crm("token")])
def test_a_factory_that_cannot_take_the_context_is_refused_at_once(factory):
    with pytest.raises(PluginError, match="function of the ToolContext"):
        with_tools(finder([])).with_dependency(Crm, factory)
