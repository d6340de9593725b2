"""What a model is offered from a large marketplace."""

import pytest

from regnexe_core import PluginDescriptor, PluginError, Tool, tool
from regnexe_core.testing import ScriptedModel, call
from tests.support.agents import with_plugins
from tests.support.weather import WeatherPlugin

SEARCH = "regnexe__search_capabilities"


def fillers(count):
    return [Tool(name=f"list_{n}", description=f"List the records of table{n}.", handler=list) for n in range(count)]


@tool(requires_approval=True)
def refund(order: int) -> str:
    """Give a customer's money back."""
    return "refunded"


BILLING = PluginDescriptor.builder().plugin_id("billing").instructions("Refund once.").tool(refund).build()


def names(request):
    return [each.name for each in request.tools]


def search(*queries):
    return call("regnexe.search_capabilities", queries=list(queries))


def requests_of(builder, script, goal="List records."):
    model = ScriptedModel(script)
    with builder.with_model(model).build() as agent:
        agent.invoke(goal)
    return model.requests


@pytest.mark.parametrize(("count", "offered"), [(40, 40), (41, 16), (2000, 16)])
def test_few_are_all_offered_and_many_never_more_than_sixteen(count, offered):
    [request] = requests_of(with_plugins(*fillers(count)), ["Done."])
    assert (len(request.tools), SEARCH in names(request)) == (offered, count > 40)


def test_the_first_offer_has_the_pinned_ones_and_the_best_matches():
    builder = with_plugins(*fillers(100), BILLING).with_pinned("billing.refund")
    [request] = requests_of(builder, ["Done."], "List the records of table77.")
    assert (names(request)[:3], len(request.tools)) == ([SEARCH, "billing__refund", "list_77"], 16)


def test_a_pin_must_exist():
    with pytest.raises(PluginError, match=r"Did you mean 'billing\.refund'"):
        with_plugins(BILLING).with_pinned("refnud").build()


def test_finds_and_their_guides_go_at_the_end_and_survive_resumption_elsewhere():
    builder = with_plugins(*fillers(100), BILLING).with_system_prompt("Be brief.")
    model = ScriptedModel([search("money back", "table77"), call("billing.refund", order=7), "Done."])
    with builder.with_model(model).build() as first, builder.build() as second:
        [approval] = first.invoke("List records.", session_id="s").pending
        restored = second.restore_session(first.create_session(session_id="s").serialize())
        assert restored.resume([approval.approve()]).status == "completed"
    before, after, resumed = model.requests
    assert names(after) == names(resumed) == [*names(before), "billing__refund", "list_77"]
    assert (before.messages[0].text, after.messages[0].text) == ("Be brief.", "Be brief.\n\n## billing\nRefund once.")


def test_search_reveals_nothing_private_or_disabled():
    model = ScriptedModel([search("estimate trip cost", "money back", "table5"), "Done."])
    with with_plugins(*fillers(100), BILLING, WeatherPlugin).with_model(model).build() as agent:
        agent.marketplace.disable("billing")
        agent.invoke("Refund my money and estimate the trip cost.")
    seen = str([(request.tools, request.messages[-1].text) for request in model.requests])
    assert "list_5" in seen
    assert "estimate_trip_cost" not in seen
    assert "billing" not in seen


def test_a_child_searches_only_what_it_may_call():
    builder = with_plugins(*fillers(100), BILLING).with_skill("lister", {"tools": ["list_*"]})
    script = [call("lister", task="Go."), search("money back", "table77"), "Found.", "Done."]
    assert names(requests_of(builder, script)[2]) == [SEARCH, "list_77"]


def test_the_offer_stays_bounded_however_much_is_searched():
    script = [search(*(f"table{n + start}" for n in range(10))) for start in range(0, 200, 10)]
    last = requests_of(with_plugins(*fillers(200)).with_pinned("list_0"), [*script, "Done."])[-1]
    assert (len(last.tools), names(last)[:2], names(last)[-1]) == (49, [SEARCH, "list_0"], "list_199")
