"""Long conversations, long results, and memory across sessions."""

import re

import pytest

from regnexe_core import ContextTooLongError
from regnexe_core.extend import ToolCall
from regnexe_core.testing import ScriptedModel, call
from tests.support.agents import with_tools


def fetch(size: int) -> str:
    return "".join(f"{number:09} " for number in range(size // 10))


def size(request):
    return sum(len(message.text) for message in request.messages)


def is_summary(request):
    return request.messages[0].text.startswith("Summarise")


def assert_whole(request):
    """What every vendor insists on: the user speaks first, and each call is followed by its result."""
    messages = [message for message in request.messages if message.role != "system"]
    assert messages[0].role == "user"
    for message, following in zip(messages, [*messages[1:], None], strict=True):
        calls = [part.id for part in message.parts if isinstance(part, ToolCall)]
        results = [part.call_id for part in following.parts] if following and following.role == "tool" else []
        assert calls == results


def worker(steps, limit=None):
    """Fetches so many times, in a context of `limit` characters."""
    done = []

    def script(request):
        assert_whole(request)
        if limit and size(request) > limit:
            return ContextTooLongError("prompt is too long")
        if is_summary(request):
            return "So far, so good."
        done.append(request)
        return call("fetch", size=1000) if len(done) <= steps else "Done."

    return ScriptedModel(script)


@pytest.mark.parametrize("mode", ["summary", "window"])
@pytest.mark.parametrize("window", [None, 1500])
def test_a_long_run_stays_within_the_context_and_keeps_its_goal(mode, window):
    model = worker(20, limit=5000)
    model.context_window = window
    with with_tools(fetch).with_model(model).with_history(mode).build() as agent:
        result = agent.invoke("Fetch it all.", session_id="s")
        events = agent.create_session(session_id="s").events()
    texts = [message.text for message in model.requests[-1].messages]
    assert result.final_text == "Done."
    assert "Fetch it all." in texts
    assert ("So far, so good." in texts[0]) == (mode == "summary")
    assert any(size(request) > 5000 for request in model.requests) == (window is None)
    assert [event.type for event in events].count("tool_result") == 20


@pytest.mark.parametrize("keep", [1, 2, 3, 4])
def test_a_window_cuts_only_between_whole_groups(keep):
    model = worker(3)
    with with_tools(fetch).with_model(model).with_history("window", max_messages=keep).build() as agent:
        assert [agent.invoke(goal, session_id="s").status for goal in ("One.", "Two.")] == ["completed"] * 2
    assert max(len(request.messages) for request in model.requests) <= max(keep, 2) + 1


def test_one_result_too_large_for_the_context_is_clipped_into_the_summary():
    model = worker(1, limit=900)
    with with_tools(fetch).with_model(model).build() as agent:
        assert agent.invoke("Fetch.").final_text == "Done."


def test_a_goal_that_cannot_fit_is_an_error():
    with with_tools().with_model(worker(0, limit=3)).build() as agent, pytest.raises(ContextTooLongError):
        agent.invoke("Too long.").raise_for_status()


def test_a_summary_survives_export():
    with with_tools(fetch).with_model(worker(8, limit=5000)).build() as agent:
        agent.invoke("Fetch.", session_id="s")
        exported = agent.create_session(session_id="s").serialize()
    model = ScriptedModel(["Yes."])
    with with_tools(fetch).with_model(model).build() as agent:
        agent.restore_session(exported).invoke("Remember?")
    assert "So far, so good." in model.requests[0].messages[0].text


def test_a_model_pages_through_an_oversized_result():
    pages = []

    def script(request):
        if len(request.messages) == 1:
            assert [tool.name for tool in request.tools] == ["fetch"]
            return call("fetch", size=100_000)
        text, _, note = request.messages[-1].text.partition("\n[")
        pages.append(text)
        more = re.search(r'id "(.*)" and offset (\d+)', note)
        return call("regnexe.read_result", id=more[1], offset=int(more[2])) if more else "Done."

    with with_tools(fetch).with_model(ScriptedModel(script)).build() as agent:
        agent.invoke("Fetch.").raise_for_status()
    assert (len(pages), "".join(pages)) == (3, fetch(100_000))


def test_a_run_cannot_page_through_a_sub_agents_private_result():
    private = "1.1.1/1.1.1"
    inside = [call("spy", task="Go."), call("spy.fetch", size=50), "Found."]
    model = ScriptedModel([*inside, call("fetch", size=50), call("regnexe.read_result", id=private, offset=0), "No."])
    builder = with_tools(fetch).with_subagent("spy", {"tools": [fetch]}).with_history(max_result_chars=20)
    with builder.with_model(model).build() as agent:
        agent.invoke("Go.")
    assert "no result" in model.requests[-1].messages[-1].text


@pytest.mark.parametrize(("runs", "remembered"), [(0, []), (1, ["Bergen"]), (5, ["Oslo", "Bergen"])])
def test_memory_is_opt_in_and_of_the_same_user_and_app_alone(runs, remembered):
    model = ScriptedModel(lambda request: "Noted.")
    with with_tools().with_model(model).with_memory(runs).build() as agent:
        agent.invoke("I live in Oslo.", user_id="ann")
        agent.invoke("I work in Bergen.", user_id="ann")
        agent.invoke("I live in Lima.", user_id="bob")
        agent.invoke("I live in Rome.", user_id="ann", app_id="other")
        agent.invoke("Where?", user_id="ann")
    assert re.findall("Oslo|Bergen|Lima|Rome", model.requests[-1].messages[0].text) == remembered
