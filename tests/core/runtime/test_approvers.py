"""A second person decides, the audit says who decided what, and old sessions can be pruned."""

import asyncio
import time
from datetime import UTC, datetime, timedelta

import pytest

from regnexe_core import AccessError, Question, SessionError, agent_subagent, agent_tool, plugin
from regnexe_core.testing import call
from tests.support.agents import by_task, playing, with_plugins
from tests.support.crashes import open_store, stopping_at

ROLES = {"ann": ["support"], "lena": ["support", "lead"], "max": ["lead"]}
SCRIPT = by_task(
    Refund=call("billing.refund", order=7),
    Deep=call("billing.clerk", task="Void"),
    Void=call("billing.clerk.void"),
    Post=call("mail.post"),
    Ask=call("billing.ask"),
    Hello="Hello.",
)


@plugin("billing")
class Billing:
    def __init__(self):
        self.paid = []

    @agent_tool("Pay an order back.", requires_approval=True)
    def refund(self, order: int):
        self.paid.append(order)
        return "refunded"

    @agent_tool("Ask.")
    def ask(self):
        return Question("Which order?")

    @agent_subagent(id="clerk", description="Serve.", system_prompt="Serve.")
    class Clerk:
        @agent_tool("Void.", requires_approval=True)
        def void(self):
            return "voided"


@plugin("mail")
class Mail:
    @agent_tool("Post.", requires_approval=True)
    def post(self):
        return "posted"


class Office:
    def __init__(self, store):
        self.billing, self.store, self.roles = Billing(), store, dict(ROLES)
        self.agent = self.build(store)

    def build(self, store, rules=None):
        builder = with_plugins(self.billing, Mail).with_store(store).with_roles(self.roles.get)
        return playing(builder.with_approvers({"billing.*": ["lead"]} if rules is None else rules), SCRIPT)[0]

    def ask(self, goal="Refund order 7", user="ann"):
        session = self.agent.create_session(user_id=user, session_id=goal.split()[0])
        return session, session.invoke(goal).pending[0]


@pytest.fixture(params=["memory", "sqlite"])
def office(request, tmp_path):
    store = open_store("memory" if request.param == "memory" else f"sqlite:///{tmp_path}/sessions.db")
    office = Office(store)
    with office.agent:
        yield office
    asyncio.run(store.aclose())


@pytest.mark.parametrize("goal", ["Refund", "Deep"])
def test_only_a_second_person_with_the_role_decides(office, goal):
    session, approval = office.ask(goal, user="lena")
    before = session.serialize()
    for by in (None, "", "lena", "ann", "stranger"):
        for decision in (approval.approve(by=by), approval.reject(by=by), approval.respond("Done.", by=by)):
            with pytest.raises(AccessError, match="with the role 'lead'"):
                session.resume(decision)
    assert session.serialize() == before
    assert session.resume(approval.approve(by="max")).status == "completed"


def test_an_approver_sees_the_call_its_goal_and_who_asked(office):
    began = time.time()
    _, approval = office.ask()
    office.ask("Post")
    office.ask("Ask")
    assert office.agent.approvals("lena") == [approval]
    assert (approval.app_id, approval.user_id, approval.session_id) == ("default", "ann", "Refund")
    assert (approval.goal, approval.description) == ("Refund order 7", "Pay an order back.")
    assert began <= approval.requested_at <= time.time()
    assert [each.capability_id for each in office.agent.approvals("ann")] == ["mail.post", "billing.ask"]
    assert len(office.agent.approvals("ann", include_own=True)) == len(office.agent.approvals(None)) == 3
    assert office.agent.approvals("lena", app_id="another") == office.agent.approvals("bob") == []
    assert [office.agent.can_decide(approval, user) for user in ("ann", "lena", "bob")] == [False, True, False]


def test_an_approver_who_has_lost_the_role_cannot_decide(office):
    session, approval = office.ask()
    del office.roles["lena"]
    assert office.agent.approvals("lena") == []
    with pytest.raises(AccessError):
        session.resume(approval.approve(by="lena"))


def test_the_rule_holds_in_a_process_that_does_not_have_it(office):
    _, approval = office.ask()
    with office.build(office.store, {}) as other, pytest.raises(AccessError):
        other.resume(approval.approve(by="ann"), user_id="ann", session_id="Refund")


def test_the_requester_can_cancel(office):
    session, _ = office.ask()
    assert session.cancel()
    assert (office.agent.approvals("lena"), office.billing.paid) == ([], [])


def test_an_unknown_outcome_reaches_the_approver_without_anyone_resuming(office):
    session, approval = office.ask()
    with office.build(stopping_at(office.store, "CallFinished")) as crashing, pytest.raises(SessionError):
        crashing.resume(approval.approve(by="lena"), user_id="ann", session_id="Refund")
    [doubt] = office.agent.approvals("max")
    assert doubt.reason == "outcome_unknown"
    with pytest.raises(AccessError):
        session.resume(doubt.approve(by="ann"))
    assert session.resume(doubt.respond("It was paid.", by="max")).status == "completed"
    assert office.billing.paid == [7]


def test_a_second_decision_is_told_who_made_the_first(office):
    session, approval = office.ask()
    assert session.decide(approval.approve(by="lena"))
    assert (session.decide(approval.approve(by="max")), office.billing.paid) == (False, [])
    with pytest.raises(SessionError, match="already approved by lena"):
        session.decide(approval.reject(by="max"))
    assert (session.resume().status, office.billing.paid) == ("completed", [7])


def decide_two(office):
    refund, approval = office.ask()
    refund.resume(approval.edit({"order": 8}, by="lena", note="Receipt seen"))
    post, approval = office.ask("Post", user="bob")
    post.resume(approval.reject("No."))
    return refund, post


def test_the_audit_says_who_decided_what_when_and_why(office):
    began = datetime.now(UTC)
    decide_two(office)
    post, refund = office.agent.audit()
    assert (refund.capability_id, refund.user_id, refund.session_id) == ("billing.refund", "ann", "Refund")
    assert (refund.verdict, refund.by, refund.note) == ("edit", "lena", "Receipt seen")
    assert (refund.arguments, refund.edited_arguments) == ({"order": 7}, {"order": 8})
    assert (post.verdict, post.by, post.message) == ("reject", None, "No.")
    assert office.agent.audit(since=began) == [post, refund]
    assert office.agent.audit(since=post.at) == office.agent.audit(limit=1) == office.agent.audit("bob") == [post]
    assert office.agent.audit(visible_to="max") == office.agent.audit(visible_to="ann") == [refund]
    assert office.agent.audit("bob", visible_to="max") == []


def test_an_answer_to_a_question_is_not_shown_to_approvers(office):
    session, question = office.ask("Ask")
    session.resume(question.respond("7"))
    assert office.agent.audit(visible_to="lena") == []


def test_only_decisions_under_a_rule_outlive_their_session_until_they_are_pruned(office):
    for session in decide_two(office):
        session.delete()
    assert [each.capability_id for each in office.agent.audit()] == ["billing.refund"]
    assert (office.agent.prune(timedelta(0)), office.agent.prune_audit(timedelta(days=1))) == (0, 0)
    assert (office.agent.prune_audit(timedelta(0)), office.agent.audit()) == (1, [])


def test_prune_spares_sessions_that_are_new_waiting_or_unfinished(office):
    office.ask()
    office.ask("Ask")
    office.agent.invoke("Hello", user_id="ann", session_id="finished")
    with office.build(stopping_at(office.store, "ModelReplied")) as crashing, pytest.raises(SessionError):
        crashing.invoke("Hello", user_id="ann", session_id="crashed")
    assert office.agent.prune(older_than=timedelta(days=30)) == 0
    assert office.agent.prune(older_than=timedelta(0)) == 1
    assert {each.session_id for each in office.agent.sessions(user_id="ann")} == {"Refund", "Ask", "crashed"}
