"""Installing, removing and switching plugins on a built agent."""

import pytest

from regnexe_core import CapabilityType, PluginError, RegnexeAgentBuilder, SimpleMarketplace
from tests.support.agents import ids, scripted, with_plugins
from tests.support.model_server import call
from tests.support.weather import WeatherPlugin

GUIDE = {"name": "guide", "description": "Guides.", "system_prompt": "You guide.", "tools": ["weather.get_weather"]}


@pytest.mark.parametrize("capability_id", ["weather.snow", "weather.expense_estimator.estimate_trip_cost"])
def test_an_unknown_or_private_id_does_not_resolve(capability_id):
    with pytest.raises(PluginError, match=capability_id):
        with_plugins(WeatherPlugin).build().marketplace.resolve(capability_id)


def test_a_plugin_installed_later_is_offered_until_it_is_uninstalled():
    with scripted(RegnexeAgentBuilder(), ["One.", "Two.", "Three."]) as (agent, server):
        agent.invoke("Go.")
        agent.marketplace.install(WeatherPlugin())
        agent.invoke("Go.")
        agent.marketplace.uninstall("weather")
        agent.invoke("Go.")
    assert [len(request.tools) for request in server.requests] == [0, 4, 0]


def test_a_disabled_plugin_cannot_run_until_it_is_enabled():
    script = [call("weather.get_weather", city="Oslo"), "Done."] * 2
    with scripted(with_plugins(WeatherPlugin), script) as (agent, server):
        agent.marketplace.disable("weather")
        agent.invoke("Go.")
        agent.marketplace.enable("weather")
        agent.invoke("Go.")
    assert not server.requests[0].tools
    assert "Sunny" not in server.requests[1].results[0]
    assert server.requests[3].results == ["Sunny in Oslo"]


def test_a_skill_can_be_installed_from_a_dict():
    marketplace = with_plugins(WeatherPlugin).build().marketplace
    marketplace.install_skill_agent("city.guide", GUIDE)
    assert marketplace.resolve("city.guide").type is CapabilityType.SKILL


def test_a_refused_install_changes_nothing():
    agent = with_plugins(WeatherPlugin).build()
    before = ids(agent)
    with pytest.raises(PluginError, match="weather"):
        agent.marketplace.install(WeatherPlugin())
    assert ids(agent) == before


def test_an_agent_uses_the_marketplace_it_is_given():
    marketplace = SimpleMarketplace()
    marketplace.install(WeatherPlugin())
    with RegnexeAgentBuilder().with_marketplace(marketplace).build() as agent:
        assert agent.marketplace is marketplace
        assert agent.call("weather.get_weather", {"city": "Oslo"}) == "Sunny in Oslo"
