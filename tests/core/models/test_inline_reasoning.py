import pytest

from regnexe_core import RegnexeAgentBuilder
from regnexe_core.models.inline_reasoning import split_reasoning


@pytest.mark.parametrize(
    ("text", "answer"),
    [
        ("<think>Add them.</think>\n\nIt is 3.", "It is 3."),
        ("Add them.\n</think>\n\nIt is 3.", "It is 3."),
        ("Add them. </think> It is 3.", "It is 3."),
        ("</think>It ends with `</think>`.", "It ends with `</think>`."),
        ("<thought>Add them.</thought>It is 3.", "It is 3."),
        ("[THINK]Add\nthem.[/THINK]\nIt is 3.", "It is 3."),
        ("\n<think>Add them, and", ""),
    ],
)
def test_reasoning_is_set_apart_with_or_without_its_opening_tag(text, answer):
    assert split_reasoning(text) == (text.removesuffix(answer), answer)


@pytest.mark.parametrize(
    "text",
    [
        "It is 3.",
        '{"tag": "a</think>b"}',
        "End with `</think>`.",
        "```\n</think>\n```",
        "Use <think> and </think>",
        "The tag </think> ends it.",
        "Write <thinking>this</thinking> first.",
    ],
)
def test_an_answer_that_mentions_the_tag_stays_whole(text):
    assert split_reasoning(text) == ("", text)


@pytest.mark.parametrize("opening", ["<think>", ""])
def test_final_text_is_the_answer_alone_and_the_model_gets_its_reasoning_back(strict, opening):
    strict.script = [f"{opening}Add them.</think>\n\nIt is 3.", "Yes."]
    with RegnexeAgentBuilder().with_model(strict.model("openai")).build() as agent:
        session = agent.create_session()
        assert session.invoke("1 + 2?").final_text == "It is 3."
        session.invoke("Sure?")
    assert "Add them.</think>" in strict.requests[1]["messages"][-2]["content"]
