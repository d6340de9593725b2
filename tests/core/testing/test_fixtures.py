import pytest

from regnexe_core import PluginError, RegnexeAgentBuilder
from regnexe_core.testing import ScriptedModel, call

# Imported, so that a checkout need not be installed. tests/test_tutorial.py covers the entry point.
from regnexe_core.testing.fixtures import no_installed_plugins, scripted_model  # noqa: F401


def with_helper(model):
    return RegnexeAgentBuilder().with_subagent(
        "helper", {"description": "Help.", "system_prompt": "Hi", "model": model}
    )


@pytest.mark.parametrize("own", ["deepseek:x", ScriptedModel("The real one")])
def test_every_model_is_replaced(request, own):
    model = request.getfixturevalue("scripted_model")
    model.play([call("helper", task="Help"), "Helped", "Done"])
    with with_helper(own).with_model(ScriptedModel("The real one")).build() as agent:
        assert agent.invoke("Go").final_text == "Done"
    assert model.requests[-1].messages[-1].text == "Helped"


@pytest.mark.usefixtures("scripted_model")
def test_a_misspelt_vendor_is_still_a_mistake():
    with pytest.raises(PluginError, match="openai"):
        with_helper("opnai:x").build()


def test_installed_plugins_are_hidden_only_on_request(request, tmp_path, monkeypatch):
    info = tmp_path / "forecast-1.dist-info"
    info.mkdir()
    (info / "METADATA").write_text("Name: forecast\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[regnexe.plugins]\nweather = tests.support.weather\n")
    monkeypatch.syspath_prepend(tmp_path)

    def installed():
        with RegnexeAgentBuilder().with_entry_points().build() as agent:
            return {each.plugin_id for each in agent.marketplace.capabilities()}

    assert "weather" in installed()
    request.getfixturevalue("no_installed_plugins")
    assert installed() == set()
