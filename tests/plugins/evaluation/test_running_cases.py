import re

import pytest

from regnexe_core import Question, RegnexeAgentBuilder, RegnexeError, Tool
from regnexe_core.testing import ScriptedModel, call
from regnexe_plugins.evaluation import aassert_case, assert_case, load_cases
from tests.support.weather import WeatherPlugin

OSLO, ROME = (call("weather.get_weather", city=city) for city in ("Oslo", "Rome"))
BOOK = call("weather.book", city="Oslo")
ESTIMATE = [
    call("weather.expense_estimator", task="Lima"),
    call("weather.expense_estimator.estimate_trip_cost", days=2, city="Lima"),
    "200",
]
ROME_THEN_OSLO = "calls: [{id: '*', arguments: {city: Rome}}, {id: '*', arguments: {city: Oslo}}]"


@pytest.fixture
def plugin():
    return WeatherPlugin()


@pytest.fixture
def check(written, plugin):
    """Return a function that runs one case, given its keys but the goal, on a model that follows a script."""

    def run(keys, *script, tools=()):
        [case] = load_cases(written(f"- {{goal: Help me, {keys}}}"))
        model = ScriptedModel(script[0] if callable(script[0]) else [*script])
        return assert_case(case, RegnexeAgentBuilder().with_model(model).with_plugin(plugin).with_tool(*tools))

    return run


def fails(message):
    return pytest.raises(AssertionError, match=re.escape(message))


def test_calls_must_come_in_order_with_others_between(check):
    assert check(ROME_THEN_OSLO, ROME, call("weather.get_weather", city="Lima"), OSLO, "Done").final_text == "Done"
    with fails("it was called only before that"):
        check(ROME_THEN_OSLO, OSLO, ROME, "Done")


def test_parallel_calls_count_in_the_order_that_the_model_wrote_them(check):
    check(ROME_THEN_OSLO, [ROME, OSLO], "Done")
    with fails("it was called only before that"):
        check(ROME_THEN_OSLO, [OSLO, ROME], "Done")


def test_in_any_order_each_expectation_needs_a_call_of_its_own(check):
    keys = "any_order: true, calls: [weather.get_weather, {id: weather.get_weather, arguments: {city: Oslo}}]"
    check(keys, OSLO, ROME, "Done")
    with fails("called less often than it is listed"):
        check(keys, OSLO, "Done")


def test_a_failure_shows_what_was_expected_and_what_happened(check):
    with pytest.raises(AssertionError) as failure:
        check("calls: [{id: weather.get_weather, arguments: {city: Rome}}], answer_contains: [Rome]", OSLO, "Oslo")
    assert str(failure.value).splitlines()[1:-1] == [
        '  expected: a call of weather.get_weather(city="Rome")',
        '  happened: weather.get_weather(city="Oslo") -> Sunny in Oslo',
        "  expected: an answer that contains 'Rome'",
        "  happened: the answer was 'Oslo'",
        "  calls:",
        '    weather.get_weather(city="Oslo") -> Sunny in Oslo',
    ]


def test_a_call_with_arguments_that_do_not_fit_is_not_a_call_made(check):
    with fails("expected: a call of weather.get_weather"):
        check("calls: [weather.get_weather]", call("weather.get_weather", town="Oslo"), "Done")


def test_calls_inside_a_sub_agent_are_seen(check):
    check("calls: [weather.expense_estimator, {id: '*.estimate_trip_cost', arguments: {days: 2}}]", *ESTIMATE, "Done")
    with fails("expected: no call of *.estimate_trip_cost"):
        check("never: ['*.estimate_trip_cost']", *ESTIMATE, "Done")


def test_the_answer_is_compared_without_case_and_spacing(check):
    check(r"answer_contains: [it is SUNNY], answer_matches: ['\d+ C']", "It is\n sunny, 20 C")
    with fails("an answer that matches"):
        check(r"answer_matches: ['\d+ C']", "Sunny")


def test_nothing_is_approved_unless_the_case_says_so(check, plugin):
    with fails("waits for approval, and the case does not list it"):
        check("calls: [weather.book]", BOOK)
    with fails("waits for approval"):
        check("approve: [{id: weather.book, arguments: {city: Rome}}]", BOOK)
    with fails("expected: no call of weather.book"):
        check("status: interrupted, never: [weather.book]", BOOK)
    check("status: interrupted, calls: [weather.book]", BOOK)
    assert plugin.bookings == []
    check("approve: [weather.book]", BOOK, "Booked")
    assert plugin.bookings == ["Oslo"]


def test_a_stub_replaces_a_tool_at_any_depth(check, plugin):
    def script(request):
        last = request.messages[-1]
        return last.text if last.role == "tool" else ESTIMATE[last.text == "Lima"]

    assert check("stubs: {'*.estimate_trip_cost': 5 euros}", script).final_text == "5 euros"
    assert plugin.estimates == []


def test_a_stub_can_depend_on_the_arguments_and_can_fail(check):
    with fails('(city="Oslo") failed: No data\n    weather.get_weather(city="Rome") -> Sunny in Rome'):
        keys = "stubs: [{id: weather.get_weather, arguments: {city: Oslo}, error: No data}], answer_contains: [x]"
        check(keys, OSLO, ROME, "Done")


@pytest.mark.parametrize("keys", ["stubs: {weather.bok: Booked}, approve: true", "never: [weather.bok]"])
def test_a_misspelt_stub_or_prohibition_is_refused_before_anything_runs(check, plugin, keys):
    with pytest.raises(RegnexeError, match=r"cases.yaml:1: 'weather.bok' matches no capability.*'weather.book'"):
        check(keys, BOOK, "Booked")
    assert plugin.bookings == []


@pytest.mark.parametrize(
    "keys",
    ["stubs: [{id: weather.book, arguments: {cty: Oslo}, result: x}]", "never: [{id: '*', arguments: {cty: Oslo}}]"],
)
def test_a_misspelt_argument_of_a_stub_or_prohibition_is_refused_too(check, plugin, keys):
    with pytest.raises(RegnexeError, match=r"cases.yaml:1: .* has no parameter 'cty'. Did you mean 'city'"):
        check(f"{keys}, approve: true", BOOK, "Booked")
    assert plugin.bookings == []


def test_a_tool_that_takes_any_name_can_be_stubbed_by_any(check):
    schema = {"type": "object", "properties": {}, "additionalProperties": True}
    anything = Tool(name="tag", description="Tag.", parameters=schema, handler=lambda **tags: "real")
    keys = "stubs: [{id: tag, arguments: {colour: red}, result: stubbed}]"
    assert check(keys, call("tag", colour="red"), "Done", tools=[anything]).final_text == "Done"


def test_a_stubbed_call_needs_no_approval_because_nothing_runs(check, plugin):
    assert check("stubs: {weather.book: Booked}", BOOK, "Done").status == "completed"
    assert plugin.bookings == []


def test_an_agent_in_place_of_its_builder_is_explained(written):
    [case] = load_cases(written("- goal: Hi"))
    with RegnexeAgentBuilder().build() as agent, pytest.raises(RegnexeError, match="Pass the builder"):
        assert_case(case, agent)


def test_questions_get_the_answers_of_the_case(check):
    def ask() -> Question:
        """Ask for the order."""
        return Question("Which order?", answer_type=int)

    def script(request):
        return request.messages[-1].text if request.messages[-1].role == "tool" else call("ask")

    assert check("answers: [7]", script, tools=[ask]).final_text == "7"
    with fails("it asks 'Which order?'"):
        check("answers: []", script, tools=[ask])


async def test_history_reaches_the_model(written):
    [case] = load_cases(written("- {goal: And Rome, history: [{goal: Oslo, answer: Sunny}]}"))
    model = ScriptedModel(["Rainy"])
    await aassert_case(case, RegnexeAgentBuilder().with_model(model))
    said = [message.text for message in model.requests[0].messages if message.role != "system"]
    assert said == ["Oslo", "Sunny", "And Rome"]


def test_one_builder_serves_many_cases_and_keeps_its_store(written, tmp_path):
    model = ScriptedModel(lambda request: "Hello")
    builder = RegnexeAgentBuilder().with_model(model).with_store(f"sqlite:///{tmp_path}/real.db")
    for case in load_cases(written("- goal: One\n- goal: Two")):
        assert_case(case, builder)
    with builder.build() as agent:
        assert agent.sessions() == []
        agent.invoke("Three")
    with RegnexeAgentBuilder().with_store(f"sqlite:///{tmp_path}/real.db").build() as agent:
        assert len(agent.sessions()) == 1
