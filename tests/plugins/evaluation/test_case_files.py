import json
import re

import pytest

from regnexe_core import RegnexeError
from regnexe_plugins.evaluation import load_cases

CLEAN = "- goal: Grüße\n  calls: [a.b]\n  answer_contains: [ok]\n"


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        "\n\n# A title\n---\n" + CLEAN.replace("\n", "  \n\n"),
        CLEAN.replace("goal", "Goal").replace("calls", "CALLS"),
        CLEAN.replace("[", "").replace("]", ""),
        json.dumps([{"goal": "Grüße", "calls": ["a.b"], "answer_contains": ["ok"]}], indent=2),
    ],
)
def test_a_file_means_the_same_however_it_was_saved(written, saved):
    [case] = load_cases(written(saved))
    assert (str(case), [call.id for call in case.calls], case.answer_contains) == ("Grüße", ["a.b"], ["ok"])


def test_only_what_json_has_is_read_as_a_number_or_a_truth_value(written):
    arguments = "{zip: 007, country: NO, day: 2026-01-31, at: 12:30, count: 7, text: '7', paid: true, note: null}"
    [case] = load_cases(
        written(f"- goal: 1.10\n  calls: [{{id: a.b, arguments: {arguments}}}]\n  answer_contains: 1.50")
    )
    assert (case.goal, case.answer_contains) == ("1.10", ["1.50"])
    assert list(case.calls[0].arguments.values()) == ["007", "NO", "2026-01-31", "12:30", 7, "7", True, None]


def test_cases_can_share_keys_through_an_anchor(written):
    _, second = load_cases(written("- &first {goal: One, user: ann}\n- {<<: *first, goal: Two}"))
    assert (second.goal, second.user) == ("Two", "ann")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("- goal: A\n  answer_contain: [x]", ":2: a case has no key 'answer_contain'. Did you mean 'answer_contains'?"),
        ("- goal: A\n- calls: [a.b]", ":2: a case needs the key 'goal'."),
        ("- goal: A\n  goal: B", ":2: a case has 'goal' twice."),
        ("- goal: A\n  never: [a.b]\n  Never: [a.c]", ":3: a case has 'never' twice."),
        ("- goal: A\n\tname: B", "Indent with spaces, not tabs."),
        ("goal: A", ":1: this file must be a list of cases."),
        ("- goal: A\n  never: [*]", "Put a text in quotes"),
        ("- goal: Note: this", "Put a text in quotes"),
        ("- goal: A # Fine.\n- goal: Grüße for order #71 now", ":2: YAML reads '#71' as a comment."),
        ("- goal: A\n\n  status: done", ":3: 'done' is no status."),
        ("- goal: A\n  answer_matches: ['(']", ":2: this is no regular expression"),
        ("- goal: A\n  answer_contains:", ":2: this value is empty."),
        ("- goal: A\n  any_order: maybe", ":2: write true or false here."),
        ("- goal: A\n  files: [absent.png]", ":2: there is no file"),
        ("- goal: A\n  stubs: [{id: a.b}]", ":2: a stub needs either 'result' or 'error'."),
        ("- goal: A\n  answers: &loop [*loop]", "has an alias that contains itself"),
        ("# Nothing yet\n", "has no cases."),
        ("- goal: Grüße".encode("cp1252"), "Save it as UTF-8."),
    ],
)
def test_a_mistake_is_named_with_its_line(written, text, message):
    with pytest.raises(RegnexeError, match=f"cases.yaml.*{re.escape(message)}"):
        load_cases(written(text))
