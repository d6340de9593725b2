"""Every way to write a plugin."""

import functools

import pytest
from pydantic import BaseModel

from regnexe_core import (
    CapabilityType,
    PluginDescriptor,
    RegnexeAgentBuilder,
    Tool,
    agent_skill,
    agent_subagent,
    agent_tool,
    plugin,
    tool,
)
from tests.support.agents import ids, run, with_plugins, with_tools
from tests.support.model_server import call
from tests.support.weather import WeatherPlugin


@tool
def get_time(city: str) -> str:
    """Tell the time in a city."""
    return f"Noon in {city}"


@pytest.mark.parametrize("weather", [WeatherPlugin, WeatherPlugin()], ids=["class", "instance"])
def test_one_class_gives_tools_a_skill_and_a_sub_agent(weather):
    capabilities = with_plugins(weather).build().marketplace.capabilities()
    assert {(each.capability_id, each.plugin_id, each.name, each.type) for each in capabilities} == {
        ("weather.get_weather", "weather", "get_weather", CapabilityType.MCP_TOOL),
        ("weather.book", "weather", "book", CapabilityType.MCP_TOOL),
        ("weather.travel_advisor", "weather", "travel_advisor", CapabilityType.SKILL),
        ("weather.expense_estimator", "weather", "expense_estimator", CapabilityType.SUB_AGENT),
    }


def test_descriptors_carry_what_the_author_wrote():
    resolve = with_plugins(WeatherPlugin).build().marketplace.resolve
    assert resolve("weather.get_weather").description == "Get today's weather for a city."
    assert resolve("weather.book").description == "Book a hotel in a city."
    assert "travel" in resolve("weather.get_weather").tags
    assert resolve("weather.travel_advisor").context == "fork"


def test_decorated_things_stay_ordinary():
    assert type(WeatherPlugin()) is WeatherPlugin
    assert WeatherPlugin().get_weather("Oslo") == "Sunny in Oslo"
    assert (get_time("Oslo"), get_time.__name__) == ("Noon in Oslo", "get_time")


def logged(function):
    @functools.wraps(function)
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


class Base:
    @agent_tool("Inherited.")
    def inherited(self, n: int) -> int:
        return n + 1

    @agent_tool("Replaced.")
    def overridden(self, n: int) -> int:
        return -1


@plugin("add")
class Adder(Base):
    step = 1

    @agent_tool
    def bare(self, n: int) -> int:
        """No parentheses."""
        return n + self.step

    @agent_tool("Overrides.")
    def overridden(self, n: int) -> int:
        return n + 1

    @agent_tool("Another name.", name="renamed")
    def original(self, n: int) -> int:
        return n + 1

    @agent_tool("Awaits.")
    async def awaited(self, n: int) -> int:
        return n + 1

    @agent_tool("Static, marked last.")
    @staticmethod
    def static_inside(n: int) -> int:
        return n + 1

    @staticmethod
    @agent_tool("Static, marked first.")
    def static_outside(n: int) -> int:
        return n + 1

    @agent_tool("On the class, marked last.")
    @classmethod
    def class_inside(cls, n: int) -> int:
        return n + cls.step

    @classmethod
    @agent_tool("On the class, marked first.")
    def class_outside(cls, n: int) -> int:
        return n + cls.step

    @logged
    @agent_tool("Wrapped.")
    def wrapped(self, n: int) -> int:
        return n + 1

    @agent_tool("Awaits under a plain wrapper.")
    @logged
    async def wrapped_async(self, n: int) -> int:
        return n + 1

    def helper(self): ...

    @property
    def costly(self):
        raise AssertionError("The scanner evaluated a property.")


ADDERS = [
    *("inherited", "overridden", "bare", "renamed", "awaited", "wrapped", "wrapped_async"),
    *("static_inside", "static_outside", "class_inside", "class_outside"),
]


@pytest.mark.parametrize("name", ADDERS)
def test_any_kind_of_method_can_be_a_tool(name):
    with with_plugins(Adder()).build() as agent:
        assert list(agent.marketplace.resolve(f"add.{name}").parameters["properties"]) == ["n"]
        assert agent.call(f"add.{name}", {"n": 1}) == 2


def test_only_marked_methods_are_tools():
    assert ids(with_plugins(Adder()).build()) == {f"add.{name}" for name in ADDERS}


def test_a_function_has_its_bare_name_as_its_id():
    def shout(text: str) -> str:
        """Not decorated."""
        return text.upper()

    with with_tools(get_time, shout).build() as agent:
        assert ids(agent) == {"get_time", "shout"}
        assert agent.call("shout", {"text": "hi"}) == "HI"


def test_a_tool_built_from_data_is_validated_by_its_schema():
    schema = {"type": "object", "properties": {"count": {"type": "integer"}}, "required": ["count"]}
    stars = Tool(name="stars", description="Draw stars.", parameters=schema, handler=lambda *, count: "*" * count)
    seen = run(with_tools(stars), [call("stars", count="many"), call("stars", count=3), "Done."])
    assert seen.requests[0].tools["stars"]["parameters"] == schema
    assert "count" in seen.errors[0]
    assert seen.results == ["***"]


def test_a_skill_or_a_sub_agent_alone_is_a_plugin_with_its_own_id():
    @agent_skill(id="planner", description="Plans.", system_prompt="You plan.", allowed_tools=["get_time"])
    class Planner: ...

    @agent_subagent(id="clerk", description="Files.", system_prompt="You file.")
    class Clerk:
        def __init__(self, drawer):
            self.drawer = drawer

        @agent_tool("File a paper.")
        def file(self) -> str:
            return f"Filed in {self.drawer}"

    builder = with_plugins(Planner, Clerk("the top drawer")).with_tool(get_time)
    assert ids(builder.build()) == {"planner", "clerk", "get_time"}
    seen = run(builder, [call("clerk", task="File it."), call("clerk.file"), "Filed.", "Done."])
    assert seen.results == ["Filed in the top drawer", "Filed."]


def test_dicts_describe_a_skill_and_a_sub_agent_in_any_order():
    def estimate(days: int) -> int:
        """Estimate a cost."""
        return days * 100

    advisor = {"name": "advisor", "description": "Advises.", "system_prompt": "You advise.", "tools": ["get_time"]}
    builder = (
        RegnexeAgentBuilder()
        .with_skill("travel.advisor", advisor)
        .with_subagent("travel.estimator", {"name": "estimator", "system_prompt": "You add.", "tools": [estimate]})
        .with_tool(get_time)
    )
    assert ids(builder.build()) == {"travel.advisor", "travel.estimator", "get_time"}
    advice = [call("travel.advisor", task="When?"), call("get_time", city="Oslo"), "Now."]
    cost = [call("travel.estimator", task="How much?"), call("travel.estimator.estimate", days=2), "Little."]
    assert run(builder, [*advice, *cost, "Done."]).results == ["Noon in Oslo", "Now.", "200", "Little."]


def test_the_descriptor_builder_makes_a_whole_plugin():
    descriptor = (
        PluginDescriptor.builder()
        .plugin_id("clock")
        .name("Clock")
        .version("2.0")
        .description("Times.")
        .tags(["time"])
        .instructions("Give times in words.")
        .tool(get_time)
        .skill_config({"name": "planner", "description": "Plans.", "system_prompt": "Plan.", "tools": ["get_time"]})
        .sub_agent_config({"name": "keeper", "description": "Keeps time.", "system_prompt": "Keep time."})
        .build()
    )
    assert ids(with_plugins(descriptor).build()) == {"clock.get_time", "clock.planner", "clock.keeper"}
    seen = run(with_plugins(descriptor), [call("clock.planner", task="Plan."), "Planned.", "Done."])
    assert "Give times in words." in seen.requests[0].system
    assert list(seen.requests[1].tools) == ["clock__get_time"]


def test_the_constructor_receives_validated_config():
    class Settings(BaseModel):
        port: int
        host: str = "db"

    @plugin("database", config=Settings)
    class Database:
        def __init__(self, settings):
            self.settings = settings

        @agent_tool("Show the settings.")
        def show(self) -> Settings:
            return self.settings

    builder = RegnexeAgentBuilder().with_plugin_config("database", {"port": "5432"}).with_plugin(Database)
    with builder.build() as agent:
        assert agent.call("database.show", {}) == Settings(port=5432, host="db")
