import json
import subprocess
import sys
from pathlib import Path

import pytest

from regnexe_core import PluginError, RegnexeAgentBuilder
from regnexe_plugins.mcp import mcp_server, mcp_servers
from tests.support.agents import ids

SERVER = Path(__file__).with_name("sample_server.py")
SAMPLES = Path(__file__).parents[4] / "shared" / "plugin-samples"


@pytest.fixture
def folder(tmp_path, monkeypatch):
    """A foreign plugin with a server that leaves the file `started`."""
    monkeypatch.chdir(tmp_path)
    folder = tmp_path / "foreign"
    (folder / "skills" / "hello").mkdir(parents=True)
    (folder / "skills" / "hello" / "SKILL.md").write_text("---\nname: hello\ndescription: Greet.\n---\nSay hello.")
    (folder / "run.py").write_text(
        f"open('started', 'w')\nimport runpy\nrunpy.run_path({str(SERVER)!r}, {{}}, '__main__')"
    )
    entry = {"command": sys.executable, "args": ["${CLAUDE_PLUGIN_ROOT}/run.py"], "read_only": ["die"], "note": 1}
    text = json.dumps({"mcpServers": {"s": entry}}, indent=2)
    (folder / ".mcp.json").write_text(text, encoding="utf-8-sig", newline="\r\n")
    return folder


def test_a_file_that_merely_lies_in_a_folder_starts_nothing(folder, monkeypatch):
    monkeypatch.chdir(folder)
    (folder / "run.py").rename(folder / "run.txt")
    (folder / ".mcp.json").write_text(json.dumps({"s": {"command": "touch", "args": ["started"]}}))
    with RegnexeAgentBuilder().with_directory(folder).build() as agent:
        agent.connect()
        assert [each.name for each in agent.marketplace.capabilities()] == ["hello"]
    assert not Path("started").exists()


def test_a_file_that_the_user_names_gives_plugins_but_no_trust(folder):
    with RegnexeAgentBuilder().with_directory(folder / ".mcp.json").build() as agent:
        assert not Path("started").exists()
        assert agent.call("s.variable", {"name": "CLAUDE_PLUGIN_ROOT"}) == str(folder)
        assert not agent.marketplace.resolve("s.die").read_only


def test_regnexe_toml_enables_a_foreign_server_and_adds_to_its_settings(folder):
    Path("regnexe.toml").write_text('[mcp.s]\nfrom = "foreign"\nread_only = ["variable"]\nenv.PORT = 80\n')
    with RegnexeAgentBuilder().build() as agent:
        assert agent.call("s.variable", {"name": "PORT"}) == "80"
        assert "s.echo" in ids(agent) and agent.marketplace.resolve("s.variable").read_only


def test_only_picks_servers_and_disabled_ones_are_left_out(tmp_path):
    entries = {"a": {"command": "a"}, "b": {"command": "b"}, "c": {"command": "c", "disabled": True}}
    (tmp_path / ".mcp.json").write_text(json.dumps(entries))
    assert [each.plugin_id for each in mcp_servers(tmp_path)] == ["a", "b"]
    assert [each.plugin_id for each in mcp_servers(tmp_path, only=["b"])] == ["b"]
    with pytest.raises(PluginError, match=r"no MCP server 'd'\. It has: 'a', 'b', 'c'"):
        mcp_servers(tmp_path, only=["d"])


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b'{"a": {"command": "x",}}', "not valid JSON.*line 1"),
        ("{}".encode("utf-16"), "not UTF-8"),
        (b"[]", "must map"),
        (b'{"a": "hunter2"}', "must be a table"),
        (b'{"a": {}}', "either `command`"),
        (b'{"a": {"type": "ws", "url": "hunter2"}}', "'ws', which is not supported"),
        (b'{"a": {"command": "x", "env": {"KEY": ["hunter2"]}}}', "env.KEY"),
        (b'{"a": {"command": "x", "headers": {"KEY": "hunter2"}}}', "does not go with"),
    ],
)
def test_a_faulty_file_is_explained_without_its_values(tmp_path, content, words):
    (tmp_path / ".mcp.json").write_bytes(content)
    with pytest.raises(PluginError, match=words) as raised:
        mcp_servers(tmp_path)
    assert ".mcp.json" in str(raised.value) and "hunter2" not in str(raised.value)


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="../shared is missing")
def test_published_files_of_both_shapes_are_read():
    names = {plugin.plugin_id for file in SAMPLES.rglob(".mcp.json") for plugin in mcp_servers(file)}
    assert names == {"context7", "example-server", "github", "imessage"}


def test_without_the_extra_the_error_says_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "mcp", None)
    with pytest.raises(PluginError, match=r"regnexe\[mcp\]"):
        mcp_server("s", command="x")


def test_naming_a_server_does_not_import_the_sdk():
    code = "import sys, regnexe_plugins.mcp.hooks as h, regnexe_plugins.mcp as m; h.regnexe_commands(); "
    code += "m.mcp_server('s', command='x'); print('mcp' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"
