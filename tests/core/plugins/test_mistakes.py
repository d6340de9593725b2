"""An author's mistake fails by `build()`, and the message says what, where and what to do."""

import re
import socket

import pytest
from pydantic import BaseModel

from regnexe_core import PluginError, RegnexeAgentBuilder, agent_skill, agent_subagent, agent_tool, plugin, tool
from tests.support.agents import with_plugins, with_tools
from tests.support.weather import WeatherPlugin

TEXTS = {"description": "Helps.", "system_prompt": "You help."}


@tool
def get_time() -> str:
    """Tell the time."""
    return "Noon"


def tool_method_in_a_skill():
    @plugin("trips")
    class Trips:
        @agent_skill(id="advisor", **TEXTS)
        class Advisor:
            @agent_tool("Pack a bag.")
            def pack(self): ...

    return with_plugins(Trips)


def tool_object_on_a_skill():
    @agent_skill(id="advisor", allowed_tools=[get_time], **TEXTS)
    class Advisor: ...

    return with_plugins(Advisor)


def model_on_a_skill():
    @agent_skill(id="advisor", model="openai:small", **TEXTS)
    class Advisor: ...

    return with_plugins(Advisor)


def misspelt_borrowed_id():
    @agent_skill(id="advisor", allowed_tools=["get_wether"], **TEXTS)
    class Advisor: ...

    return with_plugins(Advisor, WeatherPlugin)


def borrowed_private_tool():
    @agent_subagent(id="auditor", allowed_tools=["weather.expense_estimator.estimate_trip_cost"], **TEXTS)
    class Auditor: ...

    return with_plugins(Auditor, WeatherPlugin)


def duplicate_tool_name():
    @plugin("trips")
    class Trips:
        @agent_tool("Pack a bag.")
        def pack(self): ...

        @agent_tool("Pack a box.", name="pack")
        def pack_box(self): ...

    return with_plugins(Trips)


def duplicate_plugin_id():
    @plugin("weather")
    class Forecast:
        @agent_tool("Forecast.")
        def get_weather(self): ...

    return with_plugins(WeatherPlugin, Forecast)


def cycle():
    @plugin("pair")
    class Pair:
        @agent_skill(id="ping", allowed_tools=["pong"], **TEXTS)
        class Ping: ...

        @agent_subagent(id="pong", allowed_tools=["ping"], **TEXTS)
        class Pong: ...

    return with_plugins(Pair)


def type_without_a_schema():
    @plugin("net")
    class Net:
        @agent_tool("Send.")
        def send(self, channel: socket.socket): ...

    return with_plugins(Net)


def unknown_annotation():
    def send(parcel: "Parcel"):  # noqa: F821
        """Send."""

    return with_tools(send)


def message_of(mistake):
    with pytest.raises(PluginError) as caught:
        mistake().build()
    return str(caught.value)


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (tool_method_in_a_skill, ["Advisor", "pack", r"sub-?agent", "instructions"]),
        (tool_object_on_a_skill, ["(?i)advisor", "get_time", r"sub-?agent"]),
        (model_on_a_skill, ["(?i)advisor", "model", r"sub-?agent"]),
        (misspelt_borrowed_id, ["(?i)advisor", "'get_wether'", "Did you mean 'weather.get_weather'"]),
        (borrowed_private_tool, ["(?i)auditor", "estimate_trip_cost"]),
        (duplicate_tool_name, ["pack"]),
        (duplicate_plugin_id, ["'weather"]),
        (cycle, ["pair.ping", "pair.pong"]),
        (type_without_a_schema, ["send", "socket"]),
        (unknown_annotation, ["send", "Parcel"]),
    ],
)
def test_a_mistake_in_code_names_its_place_and_its_fix(mistake, words):
    message = message_of(mistake)
    assert [word for word in [*words, r"test_mistakes\.py:\d+"] if not re.search(word, message)] == [], message


@pytest.mark.parametrize(
    ("fields", "words"),
    [
        ({"tools": [get_time]}, r"sub-?agent"),
        ({"model": "openai:small"}, r"sub-?agent"),
        ({"tools": ["get_tme"]}, "Did you mean 'get_time'"),
        ({"sytem_prompt": "You help."}, "sytem_prompt"),
    ],
)
def test_a_mistake_in_a_skill_dict_names_the_skill(fields, words):
    message = message_of(lambda: with_tools(get_time).with_skill("trips.advisor", {**TEXTS, **fields}))
    assert "advisor" in message
    assert re.search(words, message)


def test_an_approval_rule_must_match_something():
    message = message_of(lambda: with_plugins(WeatherPlugin).with_interrupt_on({"weather.boook": True}))
    assert "'weather.boook'" in message
    assert "'weather.book'" in message


def test_a_class_without_the_decorator_is_refused():
    class Plain: ...

    message = message_of(lambda: with_plugins(Plain()))
    assert "Plain" in message
    assert "@plugin" in message


def test_bad_config_names_the_plugin_and_the_field():
    class Settings(BaseModel):
        port: int

    @plugin("database", config=Settings)
    class Database:
        def __init__(self, settings): ...

        @agent_tool("Ping.")
        def ping(self): ...

    message = message_of(lambda: with_plugins(Database).with_plugin_config("database", {"port": "high"}))
    assert "database" in message
    assert "port" in message


def test_config_for_an_unknown_plugin_is_refused():
    assert "wether" in message_of(lambda: RegnexeAgentBuilder().with_plugin_config("wether", {"units": "c"}))


def test_a_method_without_self_is_refused():
    @plugin(id="forgetful")
    class Forgetful:
        @agent_tool
        def double(number: int): ...

    assert "without `self`" in message_of(lambda: RegnexeAgentBuilder().with_plugin(Forgetful))


def test_tools_in_a_nested_class_without_a_decorator_are_not_lost_silently():
    @plugin(id="forgetful")
    class Forgetful:
        class Helper:
            @agent_tool
            def work(self): ...

    assert "Forgetful.Helper" in message_of(lambda: RegnexeAgentBuilder().with_plugin(Forgetful))
