"""The example that uses all three built-in plugins, run as a user would run it."""

import sys

import pytest

from tests.support.command_line import CHECKOUT, execute, succeeded
from tests.support.model_server import ModelServer, call

MOVES = {
    "main.py": "src/main.py",
    "Report Final (2).py": "src/Report Final (2).py",
    "old stuff/helpers.js": "src/helpers.js",
    "old stuff/database.ini": "config/database.ini",
    "settings.YAML": "config/settings.YAML",
}
TURNS = {  # By the first word of a run's task. After these it answers with its last result.
    "Sort": [call("orchestration.create_plan", steps=["Look around.", "Delegate the moves.", "Check it."])],
    "Look": [call("filesystem.list_directory_tree")],
    "Delegate": [call("orchestration.create_sub_agent", task="Move them.", tools=["filesystem__move_file"])],
    "Move": [call("filesystem.move_file", source=old, destination=new) for old, new in MOVES.items()],
    "Check": [call("shell.execute_command", command="find . -type f")],
}


def model(request):
    return [*TURNS[request.texts("user")[0].split()[0]], *request.results[-1:]][len(request.results)]


def tidy(scratch, answers, *arguments):
    with ModelServer(model) as server:
        env = server.env | {"TMPDIR": str(scratch)}
        command = [sys.executable, CHECKOUT / "examples/tidy_folder.py", *arguments]
        return execute(*command, env=env, cwd=scratch, input=answers), server.requests


def contents(folder):
    return {file.relative_to(folder).as_posix(): file.read_bytes() for file in folder.rglob("*") if file.is_file()}


def test_sample_folder_is_sorted_through_a_plan_and_a_sub_agent(tmp_path):
    process, requests = tidy(tmp_path, "y\n" * 6)
    assert all(f"./{new}\n" in succeeded(process) for new in MOVES.values())
    (folder,) = tmp_path.glob("messy-*")
    assert set(contents(folder)) == {*MOVES.values(), "notes.txt"}
    assert process.stderr.count("[y/N]") == 6
    assert "[sub-agent] -> filesystem.move_file" in process.stderr
    assert all(words in requests[0].system for words in ("Tidy", "Sorts a project's files"))


@pytest.mark.parametrize(("answers", "moved"), [("Yes\r\nn\n\ny\nno\ny\n", [0, 3]), ("", [])])
def test_only_the_changes_that_the_user_allows_are_made(tmp_path, answers, moved):
    folder = tmp_path / "my project"
    (folder / "old stuff").mkdir(parents=True)
    for name in MOVES:
        (folder / name).write_text(name)
    succeeded(tidy(tmp_path, answers, folder)[0])
    expected = {new if index in moved else old: old.encode() for index, (old, new) in enumerate(MOVES.items())}
    assert contents(folder) == expected


def test_missing_folder_gets_a_message(tmp_path):
    process, requests = tidy(tmp_path, "", "nowhere")
    assert (process.returncode, requests) == (1, [])
    assert "Traceback" not in process.stderr
    assert "nowhere" in process.stderr.splitlines()[-1]
