"""Models as an agent meets them: fallbacks, keys, settings and a change of vendor."""

import json
import logging
import ssl

import pytest
import trustme

from regnexe_core import (
    LLMModel,
    ModelError,
    ModelKeyError,
    ModelProvider,
    ModelType,
    RateLimitError,
    RegnexeAgentBuilder,
)
from regnexe_core.stores.memory import MemoryStore
from tests.support.agents import with_tools
from tests.support.canned_vendor import Canned, CannedVendor, chunk, events, piece

KEY = "sk-very-secret-key"
CALL = events(piece(id="call:0", name="get_time", arguments="{}"), chunk("tool_calls"))
BUSY = Canned('{"error": {"message": "Slow down."}}', 429, {"retry-after": "0"})


def get_time() -> str:
    """Tell the time."""
    return "noon"


def chat(vendor, key=KEY, **settings):
    return LLMModel.create(ModelType.OPENAI, vendor.url, "m", key, **settings)


def test_a_fallback_takes_over_when_retries_end_with_its_own_key(vendor):
    vendor.answer(BUSY)
    seen = []
    with CannedVendor() as spare:
        model = chat(vendor, max_retries=1, fallbacks=[chat(spare, "sk-spare-key")])
        with RegnexeAgentBuilder().with_model(model).with_event_listener(seen.append).build() as agent:
            assert agent.invoke("Go.").final_text == "ok"
    assert len(vendor.requests) == 2
    assert [headers["authorization"] for headers in spare.headers] == ["Bearer sk-spare-key"]
    assert [event.type for event in seen].count("model_retried") == 2


async def test_when_every_model_fails_the_error_has_the_words_of_each(vendor, monkeypatch):
    vendor.answer(BUSY, Canned('{"error": {"message": "No such model."}}', 404))
    monkeypatch.setenv("OLLAMA_BASE_URL", vendor.url)
    model = ModelProvider().resolve("ollama:first", max_retries=0, fallbacks=["ollama:second"])
    with pytest.raises(RateLimitError, match=r"(?s)Slow down.*No such model"):
        await model.ask("Go.")


async def test_a_key_that_the_vendor_echoes_is_in_no_result_event_log_or_journal(vendor, caplog):
    caplog.set_level(logging.DEBUG)
    vendor.answer(CALL, Canned(json.dumps({"error": {"message": f"Incorrect API key: {KEY}"}}), 401))
    seen, store, model = [], MemoryStore(), chat(vendor)
    async with (
        with_tools(get_time).with_model(model).with_store(store).with_event_listener(seen.append).build() as agent
    ):
        result = await agent.ainvoke("Go.", session_id="s")
    with pytest.raises(ModelKeyError, match="Incorrect API key"):
        result.raise_for_status()
    assert KEY not in repr([result, seen, model, caplog.text, await store.read(("default", "default", "s"))])


def test_a_sub_agent_has_settings_of_its_own(vendor):
    vendor.answer(events(piece(id="1", name="helper", arguments='{"task": "Go."}')), events(chunk(content="ok")))
    builder = RegnexeAgentBuilder().with_model(chat(vendor, temperature=0))
    with builder.with_subagent("helper", {"model": chat(vendor, temperature=1, max_tokens=9)}).build() as agent:
        agent.invoke("Go.")
    assert [(each["temperature"], each.get("max_tokens")) for each in vendor.requests] == [(0, None), (1, 9), (0, None)]


def test_a_forced_tool_choice_lets_the_run_end(vendor):
    vendor.answer(CALL, events(chunk(content="Noon.")))
    with with_tools(get_time).with_model(chat(vendor, tool_choice="required")).build() as agent:
        assert agent.invoke("Go.").final_text == "Noon."
    assert [each.get("tool_choice") for each in vendor.requests] == ["required", None]


@pytest.mark.parametrize("arguments", ["", '{"text": "line1', '{"text": "whole"}'])
def test_a_call_cut_off_by_the_token_limit_never_runs(vendor, arguments):
    written = []

    def write(text: str = "") -> None:
        written.append(text)

    vendor.answer(
        events(piece(id="1", name="write", arguments=arguments), chunk("length")), events(chunk(content="ok"))
    )
    with with_tools(write).with_model(chat(vendor)).build() as agent:
        agent.invoke("Go.")
    assert written == []
    assert "truncated" in vendor.requests[1]["messages"][-1]["content"]


@pytest.mark.parametrize("model_type", list(ModelType))
def test_a_session_changes_vendor_without_the_first_ones_reasoning(vendor, model_type):
    vendor.answer(
        events(chunk(reasoning_content="Private thought."), done=False) + CALL, events(chunk(content="Noon."))
    )
    store = MemoryStore()
    with with_tools(get_time).with_store(store).with_model(chat(vendor)).build() as agent:
        agent.invoke("Time?", session_id="s")
    with CannedVendor() as other:
        other.answer(Canned("{}", 400))
        model = LLMModel.create(model_type, other.url, "n", "sk-other-key")
        with with_tools(get_time).with_store(store).with_model(model).build() as agent:
            agent.invoke("And now?", session_id="s")
    sent = json.dumps(other.requests[0])
    assert all(text in sent for text in ["Time?", "noon", "Noon.", "And now?"])
    assert "Private thought." not in sent


@pytest.mark.parametrize("setting", [{"temperature": "warm"}, {"max_retries": -1}, {"extra_body": "x"}])
def test_a_wrong_setting_is_named(vendor, setting):
    with pytest.raises(ModelError, match=next(iter(setting))):
        chat(vendor, **setting)


async def test_a_reply_past_the_size_limit_is_refused(vendor):
    vendor.answer(" " * (128 * 2**20 + 1))
    with pytest.raises(ModelError, match="larger than 128 MiB"):
        await chat(vendor).ask("Go.")


@pytest.mark.parametrize("trusted", [True, False])
async def test_a_private_authority_is_trusted_only_through_ssl_cert_file(vendor, trusted, tmp_path, monkeypatch):
    authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    vendor.get_request = lambda: _accept_tls(vendor.socket, context)
    (authority if trusted else trustme.CA()).cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
    model = LLMModel.create(ModelType.OPENAI, vendor.url.replace("http", "https"), "m", KEY, max_retries=0)
    if trusted:
        assert (await model.ask("Go.")).text == "ok"
    else:
        with pytest.raises(ModelError, match="CERTIFICATE_VERIFY_FAILED"):
            await model.ask("Go.")


def _accept_tls(listener, context):
    connection, address = listener.accept()
    return context.wrap_socket(connection, server_side=True), address


def test_the_output_type_may_be_a_json_schema(vendor):
    vendor.answer(events(chunk(content='{"n": "one"}')), events(chunk(content='{"n": 1}')))
    schema = {"type": "object", "properties": {"n": {"type": "integer"}}}
    with RegnexeAgentBuilder().with_model(chat(vendor)).build() as agent:
        assert agent.invoke("Count.", output_type=schema).output == {"n": 1}
