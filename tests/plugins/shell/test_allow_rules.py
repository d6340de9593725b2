import shutil
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from regnexe_core import PluginError
from regnexe_core.testing import ScriptedModel, call
from regnexe_plugins.shell import Shell
from tests.support.agents import with_plugins

SYNTAX = [
    *";&|<>(){}[]$`'\"\\#*?~=!\n\r\t\v\u00a0\u2028",
    *("&&", "||", ">>", "\\\n", "$(", "<(", "$'", "${HOME}", "$HOME", "{a,b}", "touch made", "$(touch made)"),
]
ANYTHING = st.lists(st.sampled_from([*SYNTAX, " ", "a"]), max_size=4).map("".join)
WORDS = st.sampled_from([" ", " ", "a", "-x", "é", "k=v", "HEAD~1"])
PIECES = st.one_of(WORDS, ANYTHING, ANYTHING.map("'{}'".format), ANYTHING.map('"{}"'.format))


def attempt(builder, command):
    """The result of the command, or `None` if the run stopped to ask."""
    model = ScriptedModel([call("shell.execute_command", command=command), "Done."])
    events = []
    with builder.with_model(model).with_event_listener(events.append).build() as agent:
        if agent.invoke("Go.").status == "interrupted":
            return None
    return next(event.data["text"] for event in events if event.type == "tool_result")


def allowing(folder, *rules):
    return with_plugins(Shell(root=folder, allow=rules))


def test_command_runs_only_once_it_is_approved(tmp_path):
    model = ScriptedModel([call("shell.execute_command", command="touch made"), "Done."])
    with allowing(tmp_path).with_model(model).build() as agent:
        (approval,) = agent.invoke("Go.", session_id="s").pending
        assert approval.arguments["command"] == "touch made"
        assert not (tmp_path / "made").exists()
        assert agent.resume([approval.approve()], session_id="s").status == "completed"
    assert (tmp_path / "made").exists()


@pytest.mark.parametrize(
    ("command", "output"),
    [
        ("echo hi", "hi"),
        ("  echo \t hi there\r\n", "hi there"),
        ("echo 'hi' \"a; b\" '$(touch made)'", "hi a; b $(touch made)"),
        ("echo hi HEAD~1 --format=%h 你好", "hi HEAD~1 --format=%h 你好"),
    ],
)
def test_command_that_begins_with_a_rule_runs_without_asking(tmp_path, command, output):
    assert attempt(allowing(tmp_path, "ls", "echo hi"), command) == f"Exit code: 0\n{output}\n"


@pytest.mark.parametrize(
    "command",
    [
        *(f"ls {sign} touch made" for sign in (";", "&", "&&", "||", "|", "\n", "\r", "#\n", "\\\n")),
        *("ls > made", "ls $(touch made)", "ls `touch made`", 'ls "$(touch made)"', "ls <(touch made)"),
        *("ls $HOME", "ls ~", "ls *", "ls {a,b}", "ls '", r"ls \'; touch made #'", r"ls $'\''; touch made #'"),
        *("A=b ls", "lsx", "ls/../x", "./ls", "LS", "ls''x", "echo", "echo high", "echo 'hi there'", " "),
    ],
)
def test_anything_more_than_the_rules_words_asks(tmp_path, command):
    assert attempt(allowing(tmp_path, "ls", "echo hi"), command) is None
    assert list(tmp_path.iterdir()) == []


def test_quoted_argument_of_a_shell_builtin_runs_no_code(tmp_path):
    assert attempt(allowing(tmp_path, "test"), "test -v 'a[$(touch made)]'").startswith("Exit code")
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize("allow", ["ls", [""], ["git *"], ["ls; pwd"], ["CI=1 pytest"]])
def test_rule_that_is_not_plain_words_is_refused(allow):
    with pytest.raises(PluginError, match=r"plain words|valid tuple"):
        Shell(allow=allow)


def test_rules_come_from_the_config_too(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "regnexe.toml").write_text('[plugins.shell]\nallow = ["ls"]\n')
    assert attempt(with_plugins(Shell), "ls") == "Exit code: 0\nregnexe.toml\n"
    assert attempt(with_plugins(Shell), "pwd") is None


def test_real_shells_read_an_allowed_command_as_the_same_words_and_no_more(tmp_path):
    (tmp_path / "a").touch()
    shells, allowed = set(filter(None, map(shutil.which, ["bash", "sh"]))), []

    @settings(derandomize=True, database=None, deadline=None, max_examples=300)
    @given(st.lists(PIECES, max_size=4).map("".join))
    def check(rest):
        command = f"printf '<%s>' {rest} end"
        if result := attempt(allowing(tmp_path, "printf '<%s>'"), command):
            allowed.append(command)
            for shell in shells:
                read = subprocess.run([shell, "-c", command], cwd=tmp_path, capture_output=True, timeout=30)
                assert f"Exit code: {read.returncode}\n{(read.stdout + read.stderr).decode()}" == result
        assert [file.name for file in tmp_path.iterdir()] == ["a"]

    check()
    assert 30 < len(allowed) < 270
