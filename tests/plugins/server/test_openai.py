import asyncio
import socket
import threading
from contextlib import contextmanager

import httpx
import openai
import pytest
import uvicorn

from regnexe_core import ModelError, RegnexeAgentBuilder, agent_subagent, agent_tool, plugin
from regnexe_core.extend import Reply, Text, Usage
from regnexe_core.testing import ScriptedModel, call
from regnexe_plugins.server import create_app, streams
from tests.support.serving import until

both_ways = pytest.mark.parametrize("stream", [False, True])
HELLO = [{"role": "user", "content": "Hello"}]


@plugin(id="shop", description="A shop.")
class Shop:
    def __init__(self):
        self.refunds, self.open = [], threading.Event()

    @agent_tool("Refund an order.", requires_approval=True)
    def refund(self, order: int) -> str:
        self.refunds.append(order)
        return "refunded"

    @agent_tool("Wait until the shop opens.", read_only=True)
    def queue(self) -> str:
        return str(self.open.wait(20))

    @agent_subagent(id="clerk", description="Knows the stock.")
    class Clerk: ...


class Chat:
    def __init__(self, url, model, shop):
        self.url, self.model, self.shop = url, model, shop
        self.api = httpx.Client(base_url=url, headers={"Authorization": "Bearer a"}, trust_env=False, verify=False)
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="a", http_client=self.api, timeout=20)

    def create(self, messages=HELLO, **options):
        return self.client.chat.completions.create(model="any/name", messages=messages, **options)

    def ask(self, stream, messages=HELLO, **options):
        """The reply's text, finish reason and session."""
        if not stream:
            reply = self.create(messages, **options)
            return reply.choices[0].message.content, reply.choices[0].finish_reason, reply.id.partition("-")[2]
        chunks = list(self.create(messages, stream=True, **options))
        text = "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
        return text, chunks[-1].choices[0].finish_reason, chunks[0].id.partition("-")[2]


@contextmanager
def serving(**settings):
    model, shop = ScriptedModel(), Shop()
    builder = RegnexeAgentBuilder().with_model(model).with_plugin(shop).with_system_prompt("You sell hats.")
    with builder.build() as agent, socket.create_server(("127.0.0.1", 0)) as listener:
        app = create_app(agent, tokens={"ann": "a", "bob": "b"}, drain_seconds=1, **settings)
        server = uvicorn.Server(uvicorn.Config(app, log_level="warning"))
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            until(lambda: server.started)
            chat = Chat(f"http://127.0.0.1:{listener.getsockname()[1]}", model, shop)
            with chat.client:
                yield chat
        finally:
            shop.open.set()
            server.should_exit = True
            thread.join()


@pytest.fixture
def chat():
    with serving() as chat:
        yield chat


def test_one_model_is_listed_and_any_name_is_found(chat):
    assert [each.id for each in chat.client.models.list()] == ["regnexe"]
    assert chat.client.models.retrieve("any/name").id == "any/name"
    with pytest.raises(openai.AuthenticationError, match="valid token"):
        chat.client.with_options(api_key="wrong").models.list()


@both_ways
def test_reply_has_all_the_root_says_and_nothing_of_nested_runs(chat, stream):
    chat.model.play([["Let me ask.", call("shop.clerk", task="Hats?")], "Backroom talk.", "We have 三 hats."])
    assert chat.ask(stream)[:2] == ("Let me ask.\n\nWe have 三 hats.", "stop")
    assert chat.model.requests[-1].messages[-1].text == "Backroom talk."


def test_usage_is_reported_whole_and_streamed(chat):
    chat.model.play(lambda _: Reply((Text("Hi there."),), "end", usage=Usage(10, 5, 2)))
    *chunks, last = chat.create(stream=True, stream_options={"include_usage": True})
    assert [chunk.choices[0].delta.content for chunk in chunks] == ["", "Hi ", "there.", None]
    assert (last.choices, last.model, last.usage) == ([], "any/name", chat.create().usage)
    assert (last.usage.total_tokens, last.usage.prompt_tokens_details.cached_tokens) == (15, 2)


def test_history_and_instructions_reach_the_agent_below_its_own_prompt(chat):
    chat.model.play(["Ann."])
    parts = [{"type": "text", "text": "My"}, {"type": "text", "text": "name?"}]
    turns = [("system", "Be brief."), ("user", "I am Ann."), ("assistant", "Hello."), ("user", parts)]
    chat.ask(False, [{"role": role, "content": content} for role, content in turns])
    system, instructions, *rest = chat.model.requests[0].messages
    assert "You sell hats." in system.text
    assert "Be brief." not in system.text
    assert instructions.role == "user"
    assert instructions.text.endswith("\n\nBe brief.")
    assert [(each.role, each.text) for each in rest] == [*turns[1:3], ("user", "My\nname?")]


def test_user_and_tools_of_the_request_are_ignored(chat):
    chat.model.play(["Hi."])
    *_, session = chat.ask(False, user="bob", tools=[{"type": "function", "function": {"name": "theirs"}}])
    assert "theirs" not in [tool.name for tool in chat.model.requests[0].tools]
    assert chat.api.get(f"/api/sessions/{session}").json()["status"] == "completed"
    assert chat.api.get("/api/sessions", headers={"Authorization": "Bearer b"}).json() == []


def test_what_an_agent_cannot_do_is_refused_before_any_run(chat):
    image = {"type": "image_url", "image_url": {"url": "data:,"}}
    for options, words in [
        ({"n": 2}, "one answer"),
        ({"tool_choice": "required"}, "own tools"),
        ({"response_format": {"type": "json_object"}}, "free text"),
        ({"messages": [{"role": "user", "content": [image]}]}, "image_url"),
        ({"messages": [{"role": "tool", "content": "1", "tool_call_id": "1"}, *HELLO]}, "tool's result"),
        ({"messages": [*HELLO, {"role": "assistant", "content": "Hi"}]}, "End with a user message"),
        ({"messages": [{"role": "user", "content": " "}]}, "has text"),
    ]:
        with pytest.raises(openai.BadRequestError, match=words):
            chat.create(**options)
    assert chat.model.requests == []


@both_ways
def test_waiting_run_says_what_to_decide_and_where(chat, stream):
    chat.model.play([call("shop.refund", order=7), "Done."])
    text, _, session = chat.ask(stream)
    (approval,) = chat.api.get("/api/approvals").json()
    where = f"{chat.url}/api/sessions/{session}/decisions"
    assert all(each in text for each in ["shop.refund", '{"order": 7}', f"`{approval['id']}`", where])
    assert chat.shop.refunds == []
    decided = chat.api.post(where, json={"decisions": [{"id": approval["id"], "verdict": "approve"}], "wait": True})
    assert (decided.json()["final_text"], chat.shop.refunds) == ("Done.", [7])


def test_text_voided_by_a_retry_is_dropped_or_marked(chat):
    async def stumble(request):
        request.on_delta("text_delta", "We have")
        request.on_delta("model_retried", "The connection broke.")
        await asyncio.sleep(0)
        return "We have hats."

    chat.model.play(stumble)
    assert chat.ask(False)[0] == "We have hats."
    voided, notice, answer = chat.ask(True)[0].split("\n\n")
    assert (voided, "void" in notice, answer) == ("We have", True, "We have hats.")


@both_ways
def test_failed_run_is_an_error_that_the_client_does_not_repeat(chat, stream):
    chat.model.play(lambda _: ModelError("The vendor is down."))
    with pytest.raises(openai.APIError, match="The vendor is down"):
        chat.ask(stream)
    assert len(chat.model.requests) == 1


@both_ways
def test_answer_that_was_cut_off_is_kept_and_ends_with_length(chat, stream):
    chat.model.play([Reply((Text("We have"),), "length")])
    text, finish_reason, _ = chat.ask(stream)
    assert text.startswith("We have\n\n[The run stopped")
    assert finish_reason == "length"


def test_slow_run_is_kept_alive_counts_against_the_limit_and_outlives_its_client(monkeypatch):
    monkeypatch.setattr(streams, "SILENCE_SECONDS", 0.05)
    with serving(max_runs=1) as chat:
        chat.model.play([call("shop.queue"), "Open."])
        with chat.api.stream("POST", "/v1/chat/completions", json={"messages": HELLO, "stream": True}) as response:
            assert ": keep-alive" in response.iter_lines()
        chat.client = chat.client.with_options(max_retries=0)
        for stream in (False, True):
            with pytest.raises(openai.RateLimitError, match="max_runs"):
                chat.ask(stream)
        chat.shop.open.set()
        until(lambda: [each["status"] for each in chat.api.get("/api/sessions").json()] == ["completed"])
