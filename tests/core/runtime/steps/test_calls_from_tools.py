"""`ctx.call` reaches this plugin's tools and those it requires, and is no way round a rule."""

import pytest

from regnexe_core import ToolContext, ToolError, agent_subagent, agent_tool, plugin
from regnexe_core.extend import Middleware
from regnexe_core.testing import call
from tests.support.agents import by_task, playing, with_plugins


@plugin("crm", version="1.2")
class Crm:
    def __init__(self):
        self.keys = []

    @agent_tool("Get.", read_only=True)
    def get(self, ctx: ToolContext):
        return {"for": ctx.user_id}

    @agent_tool("Write.")
    def write(self, ctx: ToolContext):
        self.keys.append(ctx.idempotency_key)

    @agent_tool("Wipe.", requires_approval=True)
    def wipe(self):
        raise AssertionError("It ran without approval.")

    @agent_tool("Pay.", requires_approval=lambda arguments: arguments["cents"] > 100)
    def pay(self, cents: int):
        return cents

    @agent_subagent(id="clerk", description="Serve.", system_prompt="Serve.")
    class Clerk:
        @agent_tool("Hide.")
        def private(self): ...


@plugin("other")
class Other:
    @agent_tool("Get.", read_only=True)
    def get(self): ...


@plugin("billing", requires=["crm>=1.2"])
class Billing:
    @agent_tool("Relay.")
    def relay(self, id: str, ctx: ToolContext, arguments: dict | None = None):
        return ctx.call(id, arguments)

    @agent_tool("Relay.")
    async def relay_async(self, id: str, ctx: ToolContext):
        return await ctx.acall(id)

    @agent_tool("Relay.")
    async def relay_blocking_the_loop(self, id: str, ctx: ToolContext):
        return ctx.call(id)

    @agent_tool("Relay.", idempotent=True)
    def relay_safely(self, id: str, ctx: ToolContext):
        return ctx.call(id)

    @agent_tool("Write twice.")
    def twice(self, ctx: ToolContext):
        ctx.call("crm.write")
        ctx.call("crm.write")

    @agent_tool("Loop.")
    def loop(self, ctx: ToolContext):
        return ctx.call("billing.loop")


def shop(crm=Crm):
    return with_plugins(crm, Other, Billing)


@pytest.mark.parametrize("relay", ["billing.relay", "billing.relay_async", "billing.relay_safely"])
def test_a_tool_gets_the_value_of_a_required_plugins_tool_as_the_same_user(relay):
    assert shop().build().call(relay, {"id": "crm.get"}, user_id="ann") == {"for": "ann"}


@pytest.mark.parametrize(
    ("id", "arguments", "words"),
    [
        ("other.get", None, "Add 'other' to its plugin's `requires`"),
        ("crm.missing", None, "no public tool"),
        ("crm.payy", None, "Did you mean 'crm.pay'"),
        ("crm.gett", None, r"to call\.$"),
        ("crm.clerk", None, "no public tool"),
        ("crm.clerk.private", None, "no public tool"),
        ("crm.wipe", None, "needs approval"),
        ("crm.pay", {"cents": 500}, "needs approval"),
        ("crm.pay", {"cents": "many"}, "Invalid arguments"),
        ("crm.write", None, "needs approval"),
        ("crm.get", None, "no public tool"),
        ("billing.loop", None, "nested more than"),
    ],
)
def test_any_other_call_raises(id, arguments, words):
    agent = shop().with_interrupt_on({"crm.write": True}).with_access({"crm.get": ["hr"]}).build()
    with pytest.raises(ToolError, match=words):
        agent.call("billing.relay", {"id": id, "arguments": arguments})


def test_a_call_that_its_predicate_lets_through_runs():
    assert shop().build().call("billing.relay", {"id": "crm.pay", "arguments": {"cents": 5}}) == 5


def test_the_approval_of_the_caller_does_not_cover_the_call():
    agent, _ = playing(
        shop().with_interrupt_on({"billing.relay": True}), by_task(Go=call("billing.relay", id="crm.wipe"))
    )
    [approval] = agent.invoke("Go", session_id="s").pending
    assert "needs approval" in agent.resume(approval.approve(), session_id="s").final_text


def test_a_tool_that_is_safe_to_repeat_cannot_make_a_call_that_is_not():
    with pytest.raises(ToolError, match="safe to repeat"):
        shop().build().call("billing.relay_safely", {"id": "crm.write"})


def test_the_blocking_form_in_an_async_tool_says_what_to_write():
    with pytest.raises(ToolError, match=r"await ctx\.acall"):
        shop().build().call("billing.relay_blocking_the_loop", {"id": "crm.get"})


def test_each_call_passes_the_middleware_has_events_and_has_a_key_of_its_own():
    class Log(Middleware):
        async def on_tool(self, step, proceed):
            seen.append(step.capability.capability_id)
            return await proceed(step)

    seen, events, crm = [], [], Crm()
    agent, _ = playing(
        shop(crm).with_middleware(Log()).with_event_listener(events.append), [call("billing.twice"), "Ok."]
    )
    agent.invoke("Go")
    assert seen == ["billing.twice", "crm.write", "crm.write"]
    assert [(each.type, each.capability_id) for each in events if each.type.startswith("tool_")] == [
        ("tool_called", "billing.twice"),
        *[("tool_called", "crm.write"), ("tool_result", "crm.write")] * 2,
        ("tool_result", "billing.twice"),
    ]
    assert len(set(crm.keys)) == 2
