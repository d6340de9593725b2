"""Skills from SKILL.md, as they run."""

import pytest

from regnexe_core import tool
from tests.support.agents import run, with_tools
from tests.support.model_server import call


@pytest.fixture
def builder(tmp_path):
    def builder(body, fields="", files=()):
        folder = tmp_path / "skills/report"
        folder.mkdir(parents=True)
        (folder / "SKILL.md").write_text(f"---\nname: report\ndescription: Writes reports.\n{fields}\n---\n{body}")
        for name in files:
            (folder / name).write_text(f"the text of {name}")
        return with_tools().with_directory(tmp_path / "skills")

    return builder


def read(path):
    return call("regnexe.read_skill_file", skill="report", path=path)


def test_only_the_description_is_offered_and_a_call_brings_the_body(builder):
    first, second = run(builder("On {x} $ARGUMENTS, $1."), [call("report", task="big sales"), "Done."]).requests
    assert "On {x}" not in str(first)
    assert second.results == ["On {x} big sales, $1."]
    assert list(second.tools) == ["report"]


@pytest.mark.parametrize("body", ["$0 $1 $5.00", "$1 $2 $5.00", "$ARGUMENTS[0] $ARGUMENTS[1] $5.00"])
def test_positions_count_from_zero_or_from_one(builder, body):
    transcript = run(builder(body, "argument-hint: [a] [b]"), [call("report", task="a b"), "Done."])
    assert transcript.results == ["a b $5.00"]


def test_bundled_files_are_read_inside_the_folder_only(builder, tmp_path):
    made = builder("See notes.md.", files=["notes.md"])
    secret = tmp_path / "secret.txt"
    secret.write_text("classified")
    (tmp_path / "skills/report/link.txt").symlink_to(secret)
    outside = [read("../../secret.txt"), read(str(secret)), read("link.txt"), read("a\0b")]
    transcript = run(made, [read("notes.md"), call("report", task=""), read("notes.md"), *outside, "Done."])
    assert list(transcript.requests[0].tools) == ["report"]
    assert transcript.results[1:] == ["the text of notes.md"]
    assert len(transcript.errors) == 5
    assert "classified" not in str(transcript.requests)


def test_a_forked_skill_is_a_child_run_that_reads_its_files(builder):
    made = builder("Cover $ARGUMENTS.", "context: fork", ["notes.md"])
    transcript = run(made, [call("report", task="sales"), read("notes.md"), "Up.", "Done."])
    assert transcript.requests[1].system.startswith("Cover sales.")
    assert transcript.results == ["the text of notes.md", "Up."]


def test_allowed_tools_lifts_no_gate(builder):
    made = builder("Pay.", "allowed-tools: pay").with_tool(tool(name="pay", requires_approval=True)(lambda: "paid"))
    assert run(made, [call("report", task=""), call("pay")]).result.status == "interrupted"


def test_a_skill_that_only_people_start_is_out_of_a_models_reach(builder):
    transcript = run(builder("Deploy.", "disable-model-invocation: true"), [call("report", task=""), "Done."])
    assert (transcript.requests[0].tools, transcript.results) == ({}, [])
