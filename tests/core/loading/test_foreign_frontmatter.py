import json
from pathlib import Path

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from regnexe_core import PluginError
from regnexe_core.loading.folders.frontmatter import parse_document

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
PIECES = [*"\n :[]{}\"'#|>*&-!?\t\0é", "name: ", "\ndescription: ", "\ntools:", "&a ", "*a", "\n---\n"]


def parse(head):
    return parse_document(f"---\n{head}\n---\nBody\n---\nMore", Path("SKILL.md"))


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("description", "Use when: asked"),
        ("description", "Use it. Example: this\nContext: a task\nuser: hello"),
        ("argument-hint", "[a] [b]"),
        ("argument-hint", "[a] | --x"),
        ("argument-hint", "[x]"),
    ],
)
def test_what_is_not_yaml_text_is_kept_as_typed(key, value):
    document = parse(f"name: n\n{key}: {value}\ntools:\n  - Read")
    assert document.fields == {"name": "n", key: value, "tools": ["Read"]}
    assert document.body == "Body\n---\nMore"


@seeded
@given(st.text("ab :#'\"[]\n-é", min_size=1), st.sampled_from(["", "argument-hint: [a] [b]"]))
def test_a_valid_value_survives_a_broken_neighbour(description, neighbour):
    assert parse(yaml.safe_dump({"description": description}) + neighbour).fields["description"] == description


@seeded
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_head_gives_json_or_an_error_that_names_the_line(head):
    try:
        fields = parse(head).fields
    except PluginError as error:
        fields = {"error": str(error)}
        assert fields["error"].startswith("SKILL.md:")
    assert json.loads(json.dumps(fields)) == fields
