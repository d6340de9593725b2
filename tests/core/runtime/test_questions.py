"""A tool asks the user, and the run waits durably for the answer."""

from dataclasses import dataclass
from datetime import date
from typing import Literal

import pytest

from regnexe_core import File, Question, SessionError, ToolContext, ToolError, tool
from regnexe_core.testing import call
from tests.support.agents import by_task, playing, with_tools
from tests.support.crashes import open_store


@dataclass
class Address:
    city: str


class Desk:
    """Each session comes from a new agent, as it would after a restart."""

    def __init__(self, answer_type=str, **options):
        self.asked, self.store = 0, open_store("memory")

        @tool(**options)
        def choose():
            self.asked += 1
            return Question("Which order?", answer_type=answer_type)

        clerk = {"description": "Serve.", "system_prompt": "Serve.", "tools": ["choose"]}
        self.builder = with_tools(choose).with_subagent("clerk", clerk).with_store(self.store)

    @property
    def session(self):
        script = by_task(Go=call("choose"), Deep=call("clerk", task="Go"), Twice=[call("choose")] * 2)
        agent, self.model = playing(self.builder, script)
        return agent.create_session(session_id="s")


@pytest.mark.parametrize(("goal", "path"), [("Go", ()), ("Deep", ("clerk",))])
def test_the_answer_becomes_the_result_and_the_tool_does_not_run_again(goal, path):
    desk = Desk(int)
    result = desk.session.invoke(goal)
    [question] = result.pending
    assert (result.status, question.reason, question.question, question.path) == (
        "interrupted",
        "question",
        "Which order?",
        path,
    )
    assert desk.session.resume().pending == desk.session.pending() == [question]
    assert (desk.session.resume(question.respond(7)).final_text, desk.asked) == ("7", 1)


@pytest.mark.parametrize(
    ("answer_type", "good", "recorded", "bad"),
    [
        (int, " 7 ", "7", "seven"),
        (int, 7, "7", 7.5),
        (bool, True, "true", "perhaps"),
        (bool, "Yes.", "true", "yes and no"),
        (bool | None, " n ", "false", "1"),
        (int, "7", "7", "yes"),
        (Literal["red", "blue"], "red", "red", "green"),
        (Literal["Red", "blue"], "RED", "Red", "re"),
        (Literal["Yes", "No"], "no", "No", "false"),
        (Literal["Red", "red"], "red", "red", "RED"),
        (date, date(2026, 1, 2), "2026-01-02", "soon"),
        (list[int], "[1, 2]", "[1,2]", ["a"]),
        (Address, Address("Rome"), '{"city":"Rome"}', {"town": "Rome"}),
        (Address, "Rome", '{"city":"Rome"}', '{"city": "Rome"'),
        ({"type": "object", "properties": {"row": {"type": "integer"}}}, "7", '{"row":7}', "seven"),
        ({"type": "object", "properties": {"ok": {"type": "boolean"}}}, "Yes", '{"ok":true}', "perhaps"),
    ],
)
def test_an_answer_must_fit_its_type(answer_type, good, recorded, bad):
    desk = Desk(answer_type)
    desk.session.invoke("Go")
    [question] = desk.session.pending()
    with pytest.raises(ToolError, match="does not fit"):
        question.respond(bad)
    assert desk.session.resume(question.respond(good)).final_text.replace(" ", "") == recorded


@pytest.mark.parametrize(
    ("answer_type", "hint"),
    [(int, "a whole number"), (bool, "yes or no"), (Literal["a", "b"], "one of: a, b")],
)
def test_an_answer_that_is_refused_says_what_would_fit(answer_type, hint):
    [question] = Desk(answer_type).session.invoke("Go").pending
    with pytest.raises(ToolError) as refused:
        question.respond("perhaps")
    assert str(refused.value) == f"That answer does not fit the question. Answer with {hint}."


def test_a_file_in_a_response_is_refused_and_not_reduced_to_its_name():
    [question] = Desk().session.invoke("Go").pending
    with pytest.raises(ToolError, match="cannot hold a file"):
        question.respond(["Here", File(b"7", "text/plain")])


def test_a_goal_is_the_answer_while_only_one_question_waits():
    desk = Desk(int)
    desk.session.invoke("Deep")
    with pytest.raises(ToolError, match="does not fit"):
        desk.session.invoke("What do you mean?")
    assert (desk.session.invoke("7").final_text, desk.asked) == ("7", 1)


def test_files_that_come_with_an_answer_reach_the_model():
    agent, model = playing(Desk().builder, [call("choose"), "Seen."])
    agent.invoke("Go", session_id="s")
    agent.invoke("This one.", session_id="s", files=[shot := File(b"png", "image/png")])
    assert model.requests[1].messages[-1].parts[-1] == shot


def test_a_goal_is_refused_while_two_questions_wait():
    desk = Desk()
    desk.session.invoke("Twice")
    with pytest.raises(SessionError, match="waits for answers"):
        desk.session.invoke("7")


def test_a_question_can_be_declined_but_not_approved():
    desk = Desk()
    [question] = desk.session.invoke("Go").pending
    with pytest.raises(SessionError, match="is a question"):
        desk.session.resume(question.approve())
    assert desk.session.resume(question.reject("No idea.")).final_text == "The user declined to answer. No idea."


def test_a_gated_tools_question_goes_to_the_user_and_not_to_the_approver():
    desk = Desk(requires_approval=True)
    desk.builder.with_roles({"lena": ["lead"]}).with_approvers({"choose": ["lead"]})
    [approval] = desk.session.invoke("Go").pending
    [question] = desk.session.resume(approval.approve(by="lena")).pending
    assert desk.session.resume(question.respond("7")).final_text == "7"


def test_a_tool_that_asks_to_be_resumed_is_called_with_the_answer():
    def book(ctx: ToolContext):
        if ctx.resumed_with is None:
            return Question("How many?", int, resume_with={"table": 4})
        return f"{ctx.answer + 1} at table {ctx.resumed_with['table']}"

    agent, _ = playing(with_tools(book), by_task(Go=call("book")))
    agent.invoke("Go", session_id="s")
    assert agent.invoke("2", session_id="s").final_text == "3 at table 4"
