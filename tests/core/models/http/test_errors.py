import traceback

import pytest

from regnexe_core import ContextTooLongError, LLMModel, ModelError, ModelKeyError, ModelType, RateLimitError
from regnexe_core.extend import Message, ModelRequest
from tests.support.canned_vendor import Canned, CannedVendor, chunk, events

AT_ONCE = {"retry-after-ms": "1"}


@pytest.mark.parametrize(
    ("answer", "kind", "words"),
    [
        (Canned('{"error":{"message":"Wrong: sk-secret-key"}}', 401), ModelKeyError, "Wrong: [hidden]"),
        (Canned('[{"error":{"message":"Slow down"}}]', 429), RateLimitError, "Slow down"),
        (Canned('{"error":{"message":"Big","code":"context_length_exceeded"}}', 400), ContextTooLongError, "Big"),
        (Canned("<html><style>a{}</style><h1>Bad Gateway</h1></html>", 502), ModelError, "502: Bad Gateway"),
        (Canned('data:{"error":{"message":"Bad","param":"no text"}}', 400), ModelError, "Bad (no text)"),
        (Canned("<html>Sign in</html>"), ModelError, "Sign in"),
        (Canned('{"base_resp":{"status_code":1008,"status_msg":"No balance"}}'), ModelError, "No balance"),
        (Canned(events({"error": {"message": "Busy", "code": 429}})), RateLimitError, "Busy"),
        (Canned(events({"choices": [1]})), ModelError, "does not follow the protocol"),
        (Canned(events(chunk(content="Hi"), done=False), ending="broken"), ModelError, "cut off"),
    ],
)
async def test_error_is_typed_and_has_the_vendors_words_but_not_the_key(vendor, model, answer, kind, words):
    vendor.answer(answer)
    with pytest.raises(ModelError) as caught:
        await model.ask("hi")
    assert type(caught.value) is kind
    assert words in str(caught.value)
    assert "sk-secret" not in "".join(traceback.format_exception(caught.value)) + repr(model)


@pytest.mark.parametrize(
    ("status", "headers", "attempts"),
    [(408, AT_ONCE, 3), (429, AT_ONCE, 3), (529, AT_ONCE, 3), (400, AT_ONCE, 1), (429, {"retry-after": "999"}, 1)],
)
async def test_only_temporary_faults_are_retried(vendor, status, headers, attempts):
    vendor.answer(Canned("no", status, headers))
    with pytest.raises(ModelError):
        await LLMModel.create(ModelType.OPENAI, vendor.url, "m").ask("hi")
    assert len(vendor.requests) == attempts


async def test_retry_after_a_stall_voids_the_text_before_it(vendor):
    vendor.answer(Canned(events(chunk(content="He"), done=False), ending="stalled"), events(chunk(content="Hello")))
    deltas = []
    request = ModelRequest([Message.of("user", "hi")], on_delta=lambda kind, text: deltas.append(kind))
    reply = await LLMModel.create(ModelType.OPENAI, vendor.url, "m", timeout=1).complete(request)
    assert (reply.text, deltas) == ("Hello", ["text_delta", "model_retried", "text_delta"])


@pytest.mark.parametrize("ending", ["stalled", "broken"])
async def test_whole_reply_stands_whatever_follows_it(vendor, model, ending):
    vendor.answer(Canned(events(chunk(content="Hi")), ending=ending))
    assert [(await model.ask("hi")).text for _ in range(2)] == ["Hi", "Hi"]


async def test_redirect_is_not_followed(vendor, model):
    with CannedVendor() as other:
        vendor.answer(Canned("", 307, {"location": other.url}))
        with pytest.raises(ModelError, match="redirects"):
            await model.ask("hi")
        assert other.requests == []
