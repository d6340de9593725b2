"""The `[models.*]` tables of regnexe.toml, and the settings that every model has."""

import pytest

from regnexe_core import ModelSetupError, RegnexeAgentBuilder
from regnexe_core.agent.diagnosis import diagnose
from regnexe_core.extend import Model, Reply, Text, Usage, hookimpl
from tests.support.model_server import call


@pytest.fixture
def write_settings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return (tmp_path / "regnexe.toml").write_text


def test_a_name_stands_for_a_model_with_its_settings_and_fallbacks(strict, write_settings, monkeypatch):
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT", raising=False)
    server = f'base_url = "{strict.url}"\napi_key = "key"'
    write_settings(
        f'[models.fast]\nmodel = "openai:small"\ntemperature = 0\nprice = [1, 2]\n{server}\n'
        f'[models.careful]\nmodel = "openai:gpt-6-sol"\nmodel_type = "openai"\nfallbacks = ["fast"]\n{server}\n'
        '[models.unused]\nmodel = "azure:mine"\n'
    )
    strict.script = [call("helper", task="Help."), "Helped.", "Done."]
    builder = RegnexeAgentBuilder().with_subagent(
        "helper", {"description": "Helps.", "system_prompt": "Help.", "model": "fast"}
    )
    with builder.with_model("careful").build() as agent:
        result = agent.invoke("Go.")
    assert len(strict.refusals) == 2  # That model takes no tools on Chat Completions, so its fallback answers.
    assert [(each["model"], each["temperature"]) for each in strict.requests] == [("small", 0)] * 3
    assert (result.final_text, result.usage.cost) == ("Done.", pytest.approx(3 * 20e-6))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('[models.fast]\nmodel = "openai:m"\ntemprature = 0', r"\[models.fast\].*Did you mean 'temperature'"),
        ('[models.fast]\nmodel = "openai:m"\nfallbacks = ["fast"]', "in a circle"),
        ("[models.fast]\ntemperature = 0", "names no model"),
        ('[models.fats]\nmodel = "openai:m"', "Did you mean 'fats'"),
    ],
)
def test_a_mistake_in_a_named_model_is_raised_at_build(write_settings, text, words):
    write_settings(text)
    with pytest.raises(ModelSetupError, match=words):
        RegnexeAgentBuilder().with_model("fast").build()


def test_check_finds_an_unknown_vendor_in_a_table_that_nothing_uses_yet(write_settings, monkeypatch):
    monkeypatch.delenv("AZURE_OPENAI_ENDPOINT", raising=False)
    write_settings('[models.spare]\nmodel = "opneai:small"\n[models.cloud]\nmodel = "azure:mine"')
    [problem] = diagnose(RegnexeAgentBuilder()).problems
    assert "[models.spare]: There is no vendor 'opneai'" in problem.reason


class TextOnly(Model):
    async def complete(self, request):
        return Reply((Text(f"{len(request.tools)} tools"),), usage=Usage(1_000_000, 0))


class Vendors:
    @hookimpl
    def regnexe_vendors(self):
        return {"acme": lambda name: TextOnly()}


def get_time() -> str:
    """Tell the time."""
    return "noon"


def test_a_model_of_any_vendor_takes_a_price_and_prompted_tool_calls(strict):
    builder = RegnexeAgentBuilder().with_hooks(Vendors()).with_tool(get_time)
    with builder.with_model("acme:m", tool_calling="prompted", price=[3, 0]).build() as agent:
        result = agent.invoke("Time?")
    assert (result.final_text, result.usage.cost) == ("0 tools", 3)
    with builder.with_model(strict.model("openai", tool_calling="prompted")).build() as agent:
        agent.invoke("Time?")
    assert "tools" not in strict.requests[0]
    assert "get_time" in strict.requests[0]["messages"][0]["content"]
