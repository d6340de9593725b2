"""Finding capabilities by their words."""

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from regnexe_core import PluginDescriptor, SimpleMarketplace, Tool, tool
from tests.support.agents import with_plugins
from tests.support.weather import WeatherPlugin


@tool("Change money between currencies.", name="convertAmount", tags=["finance"])
def convert(amount: float): ...


@tool("Show the price of a share today.", tags=["finance"])
def stock_quote(ticker: str): ...


def new_marketplace():
    return with_plugins(WeatherPlugin).with_tool(convert, stock_quote).build().marketplace


def found(marketplace, query, **options):
    return [each.capability_id for each in marketplace.search(query, **options)]


@pytest.fixture(scope="module")
def marketplace():
    return new_marketplace()


@pytest.mark.parametrize(
    ("query", "best"),
    [
        ("What's the weather in Oslo today?", "weather.get_weather"),
        ("BOOKING HOTELS", "weather.book"),
        ("outdoor activity", "weather.travel_advisor"),
        ("convert", "convertAmount"),
        ("quote", "stock_quote"),
        ("ticker", "stock_quote"),
    ],
)
def test_the_best_match_comes_first(marketplace, query, best):
    assert found(marketplace, query)[0] == best


def test_limit_and_tags_narrow_the_matches(marketplace):
    assert len(found(marketplace, "today")) == 2
    assert len(found(marketplace, "today", limit=1)) == 1
    assert found(marketplace, "weather today", limit=1, tags=["finance"]) == ["stock_quote"]


def test_unrelated_words_match_nothing(marketplace):
    assert found(marketplace, "xylophone") == []


@settings(derandomize=True, deadline=None, max_examples=100, database=None)
@given(st.text())
@example('" AND OR NOT NEAR( * ^ name: -')
@example("\0 \ud800")
@example(" ".join(f"word{n}" for n in range(3000)))
def test_any_text_is_a_valid_query(marketplace, text):
    assert "weather.book" in found(marketplace, f"hotel {text}")
    assert len(found(marketplace, text, limit=2)) <= 2


def test_a_private_tool_is_never_found(marketplace):
    matches = found(marketplace, "estimate_trip_cost")
    assert "weather.expense_estimator" in matches
    assert "weather.expense_estimator.estimate_trip_cost" not in matches


def test_search_follows_changes_to_the_marketplace():
    marketplace = new_marketplace()
    assert found(marketplace, "hotel") == ["weather.book"]
    marketplace.disable("weather")
    assert found(marketplace, "hotel") == []
    marketplace.enable("weather")
    assert found(marketplace, "hotel") == ["weather.book"]


@pytest.mark.parametrize("query", ["github", "GitHub", "oauth2", "ledger"])
def test_a_name_in_any_case_and_the_plugins_description_are_found(query):
    issue = Tool(name="report", description="Open a GitHub issue through OAuth2.", handler=list)
    marketplace = SimpleMarketplace()
    marketplace.install(PluginDescriptor.builder().plugin_id("p").description("Our ledger.").tool(issue).build())
    assert found(marketplace, query) == ["p.report"]
