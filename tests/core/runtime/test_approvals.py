"""Gates, at any depth, and what a person can say."""

import asyncio
import json

import pytest

from regnexe_core import PluginError, RegnexeAgentBuilder, SessionError, ToolError, agent_subagent, agent_tool, plugin
from regnexe_core.testing import ScriptedModel, call
from tests.support.agents import with_plugins
from tests.support.crashes import open_store


@plugin("bank")
class Bank:
    def __init__(self):
        self.done = []

    @agent_tool("Refund.", requires_approval=True)
    async def refund(self, order: int):
        self.done.append(order)
        return f"refunded {order}"

    @agent_tool("Pay.", requires_approval=lambda arguments: 1000 / arguments["amount"] < 10)
    async def pay(self, amount: int):
        self.done.append(amount)

    @agent_tool("Note.")
    async def note(self):
        self.done.append("note")
        return "noted"

    @agent_subagent(id="clerk", description="Serve.", system_prompt="Serve.", allowed_tools=["refund", "note"])
    class Clerk: ...

    @agent_subagent(id="manager", description="Lead.", system_prompt="Lead.", allowed_tools=["clerk"])
    class Manager: ...


def refund(order):
    return call("bank.refund", order=order)


def edit_note(**arguments):
    return f"\n\n[A person changed the arguments of this call. It ran with {json.dumps(arguments)}.]"


class Desk:
    """Each task makes the calls that are given for it, and answers with their results."""

    def __init__(self, calls, rules=None, **tasks):
        def reply(request):
            last = request.messages[-1]
            return ", ".join(r.text for r in last.parts) if last.role == "tool" else {"Go.": calls, **tasks}[last.text]

        self.bank, self.model, self.store = Bank(), ScriptedModel(reply), open_store("memory")
        self.builder = with_plugins(self.bank).with_model(self.model).with_store(self.store)
        self.session = self.builder.with_interrupt_on(rules or {}).build().create_session(session_id="s")

    async def start(self):
        return (await self.session.ainvoke("Go.")).pending


DEPTHS = {
    (): refund(7),
    ("bank.clerk",): call("bank.clerk", task="serve"),
    ("bank.manager", "bank.clerk"): call("bank.manager", task="lead"),
}


@pytest.mark.parametrize("path", DEPTHS, ids=len)
@pytest.mark.parametrize(
    ("decide", "done", "text"),
    [
        (lambda a: a.approve(), [7], "refunded 7"),
        (lambda a: a.reject("Too late."), [], "The user rejected this call. Too late."),
        (lambda a: a.edit({"order": 8}), [8], "refunded 8" + edit_note(order=8)),
        (lambda a: a.respond("by hand"), [], "by hand"),
    ],
    ids=["approve", "reject", "edit", "respond"],
)
async def test_a_decision_resumes_at_its_call_and_has_one_effect(path, decide, done, text):
    desk = Desk(DEPTHS[path], serve=refund(7), lead=call("bank.clerk", task="serve"))
    [approval] = await desk.start()
    assert (approval.capability_id, approval.arguments, approval.path) == ("bank.refund", {"order": 7}, path)
    assert (approval.reason, desk.bank.done) == ("requires_approval", [])
    assert await desk.session.apending() == [approval]
    for _ in range(2):
        result = await desk.session.aresume([decide(approval)])
        assert (result.status, result.final_text, result.pending, desk.bank.done) == ("completed", text, [], done)
    assert len(desk.model.requests) == 2 * (len(path) + 1)


async def test_a_sub_agent_inherits_the_hosts_gate():
    desk = Desk(call("bank.clerk", task="serve"), {"bank.note": True}, serve=call("bank.note"))
    assert [each.capability_id for each in await desk.start()] == ["bank.note"]
    assert desk.bank.done == []


async def test_a_finished_call_beside_a_paused_sub_agent_does_not_run_again():
    desk = Desk([call("bank.note"), call("bank.clerk", task="serve")], serve=refund(7))
    [approval] = await desk.start()
    assert desk.bank.done == ["note"]
    assert (await desk.session.aresume(approval.approve())).final_text == "noted, refunded 7"
    assert desk.bank.done == ["note", 7]


async def test_three_parallel_sub_agents_each_get_their_own_answer_some_now_and_some_later():
    desk = Desk([call("bank.clerk", task=task) for task in "abc"], a=refund(1), b=refund(2), c=refund(3))
    first, second, third = sorted(await desk.start(), key=lambda each: each.arguments["order"])
    result = await desk.session.aresume(third.approve())
    assert (result.status, {a.id for a in result.pending}) == ("interrupted", {first.id, second.id})
    assert desk.bank.done == [3]
    result = await desk.session.aresume([second.respond("two"), first.edit({"order": 10}), third.approve()])
    assert (result.final_text, desk.bank.done) == (f"refunded 10{edit_note(order=10)}, two, refunded 3", [3, 10])


@pytest.mark.parametrize(("amount", "asks"), [(5, False), (500, True), (0, True)], ids=["low", "high", "raises"])
async def test_a_predicate_sees_the_arguments_and_asks_if_it_fails(amount, asks):
    desk = Desk(call("bank.pay", amount=amount))
    assert bool(await desk.start()) is asks
    assert desk.bank.done == ([] if asks else [amount])


@pytest.mark.parametrize(
    ("rules", "gated"),
    [
        ({"bank.*": True}, {"bank.note", "bank.refund"}),
        ({"bank.refund": False}, set()),
        ({"bank.*": True, "bank.ref*": False}, {"bank.note"}),
        ({"bank.note": True, "*": False}, {"bank.note"}),
    ],
)
async def test_the_most_exact_rule_sets_or_lifts_a_gate(rules, gated):
    assert {each.capability_id for each in await Desk([call("bank.note"), refund(7)], rules).start()} == gated


async def test_a_gated_sub_agent_starts_with_the_edited_task():
    desk = Desk(call("bank.clerk", task="serve"), {"bank.clerk": True}, other=call("bank.note"))
    [approval] = await desk.start()
    assert (await desk.session.aresume(approval.edit({"task": "other"}))).final_text == "noted" + edit_note(
        task="other"
    )


async def test_changing_an_approvals_arguments_does_not_change_what_runs():
    desk = Desk(refund(7))
    [approval] = await desk.start()
    approval.arguments["order"] = 8
    await desk.session.aresume(approval.approve())
    assert desk.bank.done == [7]


async def test_an_invalid_edit_is_refused_with_the_decisions_beside_it_and_all_go_on_waiting():
    desk = Desk([refund(1), refund(2)])
    first, second = await desk.start()
    with pytest.raises(ToolError, match="order"):
        await desk.session.aresume([first.approve(), second.edit({"order": "many"})])
    assert (await desk.session.apending(), desk.bank.done) == ([first, second], [])


async def test_a_conflicting_second_decision_is_refused():
    desk = Desk(refund(7))
    [approval] = await desk.start()
    await desk.session.aresume(approval.reject())
    with pytest.raises(SessionError, match="decided otherwise"):
        await desk.session.aresume(approval.approve())
    assert desk.bank.done == []


async def test_an_agent_that_lacks_the_plugin_cannot_approve():
    desk = Desk(refund(7))
    [approval] = await desk.start()
    bare = RegnexeAgentBuilder().with_model(desk.model).with_store(desk.store).build()
    with pytest.raises(PluginError, match=r"bank\.refund"):
        await bare.aresume(approval.approve(), session_id="s")
    assert await desk.session.apending() == [approval]


async def test_a_new_goal_while_approvals_wait_is_refused_and_drops_nothing():
    desk = Desk(refund(7))
    [approval] = await desk.start()
    with pytest.raises(SessionError, match="waits for approval"):
        await desk.session.ainvoke("Go.")
    assert (await desk.session.aresume(approval.approve())).final_text == "refunded 7"


async def test_the_same_call_in_a_later_goal_needs_its_own_approval():
    desk = Desk(refund(7))
    [first] = await desk.start()
    await desk.session.aresume(first.approve())
    [second] = await desk.start()
    assert (await desk.session.aresume(first.approve())).status == "completed"
    assert (await desk.session.apending(), desk.bank.done) == ([second], [7])


async def test_time_spent_waiting_does_not_count_towards_the_timeout():
    desk = Desk(refund(7))
    desk.session = desk.builder.with_limits(timeout=0.5).build().create_session()
    [approval] = await desk.start()
    await asyncio.sleep(0.6)
    assert (await desk.session.aresume(approval.approve())).status == "completed"
