import subprocess
import sys

import genai_prices
import pytest

from regnexe_core import LLMModel, ModelProvider, ModelSetupError
from tests.support.canned_vendor import Canned, CannedVendor, chunk, events

USAGE = {"prompt_tokens": 1_000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
ANSWER = events(chunk(content="ok"), {"usage": USAGE})


async def cost(vendor, name, answer=ANSWER, **settings):
    vendor.answer(answer)
    model = ModelProvider().resolve(name, base_url=vendor.url, api_key="key", max_retries=0, **settings)
    return (await model.ask("hi")).usage.cost


def listed(model, provider, **tokens):
    return float(genai_prices.calc_price(genai_prices.Usage(**tokens), model, provider_id=provider).total_price)


@pytest.mark.parametrize(("price", "dollars"), [([2, 10], 0.003), ([2, 10, 0.5], 0.0024), ([0, 0], 0)])
async def test_the_users_price_wins(vendor, price, dollars):
    assert await cost(vendor, "openai:gpt-5", price=price) == pytest.approx(dollars)


async def test_otherwise_the_price_comes_from_the_package(vendor):
    expected = listed("gpt-5", "openai", input_tokens=1_000, output_tokens=100, cache_read_tokens=400)
    assert await cost(vendor, "openai:gpt-5") == pytest.approx(expected)


async def test_writing_to_claudes_cache_costs_its_surcharge(vendor):
    answer = '{"content": "ok", "usage": {"input_tokens": 1, "cache_creation_input_tokens": 999, "output_tokens": 9}}'
    expected = listed("claude-opus-4-6", "anthropic", input_tokens=1_000, output_tokens=9, cache_write_tokens=999)
    assert await cost(vendor, "anthropic:claude-opus-4-6", answer) == pytest.approx(expected)


@pytest.mark.parametrize("name", ["aliyun:qwen-plus", "groq:no-such-model", "openai:mine", "gemini:gemma-3"])
async def test_an_unknown_price_is_not_zero(vendor, name):
    assert await cost(vendor, name) is None


async def test_a_reply_without_usage_has_no_known_cost(vendor):
    assert await cost(vendor, "openai:mine", events(chunk(content="ok")), price=[2, 10]) is None


@pytest.mark.parametrize(("price", "dollars"), [([1, 0], 0.001), (None, None)])
async def test_a_fallbacks_reply_has_the_fallbacks_price(vendor, price, dollars):
    with CannedVendor() as spare:
        spare.answer(ANSWER)
        fallbacks = [LLMModel.create("openai", spare.url, "spare", price=price)]
        assert await cost(vendor, "openai:gpt-5", Canned("Down", 500), fallbacks=fallbacks) == dollars


@pytest.mark.parametrize("price", [2, [2], [1, 2, 3, 4], [-1, 2], [1, float("nan")], "1,2", [True, 1]])
def test_a_wrong_price_says_how_to_write_one(price):
    with pytest.raises(ModelSetupError, match=r"price=\[input, output\]"):
        ModelProvider().resolve("openai:gpt-5", price=price)


def test_making_a_model_does_not_import_the_prices():
    code = (
        "import sys, regnexe_core as r; r.ModelProvider().resolve('openai:gpt-5'); print('genai_prices' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
