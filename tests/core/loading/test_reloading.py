"""The watcher behind `--reload`."""

import os
import queue
import sys

import pytest

from regnexe_core import RegnexeAgentBuilder
from regnexe_core.extend import PluginWatcher
from regnexe_core.loading.modules import load_module
from tests.support.agents import ids
from tests.support.model_server import ModelServer, call
from tests.support.terminal import Terminal

MAIN = """
from regnexe_core import agent_tool, plugin
{imports}

@plugin(id="{id}")
class Main:
    calls = 0

    @agent_tool("Count.", name="{tool}")
    def count(self) -> str:
        self.calls += 1
        return f"{{WORD}} {{self.calls}}"
"""


def main(imports="WORD = 'one'", id="shop", tool="count"):
    return MAIN.format(imports=imports, id=id, tool=tool)


@pytest.fixture
def save(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)

    def save(name, text):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        stamp = path.stat().st_mtime_ns + 1_000 if path.exists() else None
        path.write_text(text)
        if stamp:  # The same second and the same size, which Python's own cache takes for no change.
            os.utime(path, ns=(stamp, stamp))

    yield save
    for name in [name for name in sys.modules if name.startswith("reloaded_")]:
        del sys.modules[name]


@pytest.mark.parametrize("channel", ["file", "folder", "package"])
def test_an_edit_to_a_helper_is_picked_up_and_a_broken_one_is_not(save, tmp_path, channel):
    folder = tmp_path / "reloaded_shop"
    imports = "from reloaded_words import WORD" if channel == "file" else "from .reloaded_words import WORD"
    save("reloaded_shop/main.py", main(imports))
    save("reloaded_shop/reloaded_words.py", "WORD = 'one'")
    make_builder = {
        "file": lambda: RegnexeAgentBuilder().with_plugin(*load_module(folder / "main.py")),
        "folder": lambda: RegnexeAgentBuilder().with_directory(folder),
        "package": lambda: RegnexeAgentBuilder().with_scan_packages("reloaded_shop"),
    }[channel]
    with make_builder().build() as agent:
        watcher = PluginWatcher(agent, make_builder, report=(said := []).append)
        assert (watcher.poll(), agent.call("shop.count")) == (False, "one 1")
        save("reloaded_shop/reloaded_words.py", "WORD = 'two'")
        assert (watcher.poll(), agent.call("shop.count")) == (True, "two 1")
        save("reloaded_shop/reloaded_words.py", "WORD = (")
        assert (watcher.poll(), watcher.poll(), agent.call("shop.count")) == (False, False, "two 2")
        save("reloaded_shop/reloaded_words.py", "WORD = 'six'")
        assert (watcher.poll(), agent.call("shop.count")) == (True, "six 1")
    assert said[0] == said[2] == "Reloaded shop."
    assert "old version stays" in said[1]
    assert "SyntaxError" in said[1]


def test_plugins_come_and_go_and_an_untouched_one_keeps_its_state(save, tmp_path):
    save("shop/plugin.yaml", "")
    save("shop/main.py", main())
    save("old/SKILL.md", "Be old.")
    save("kept/SKILL.md", "Be brief.")

    def make_builder():
        return RegnexeAgentBuilder().with_directory(tmp_path)

    with make_builder().build() as agent:
        watcher = PluginWatcher(agent, make_builder, report=(said := []).append)
        agent.call("shop.count")
        (tmp_path / "old/SKILL.md").unlink()
        save("new/SKILL.md", "Be new.")
        save("kept/SKILL.md", "Be terse.")
        watcher.poll()
        assert said == ["Reloaded kept. Added new. Removed old."]
        save("kept/SKILL.md", "---\nname: kept")
        watcher.poll()
        assert (ids(agent), agent.call("shop.count")) == ({"shop.count", "kept", "new"}, "one 2")
        assert agent.marketplace.resolve("kept").system_prompt == "Be terse."


def test_the_thread_refuses_an_edit_that_would_lose_a_gate(save, tmp_path):
    save("main.py", main())

    def make_builder():
        return RegnexeAgentBuilder().with_directory(tmp_path).with_interrupt_on({"shop.count": True})

    said = queue.Queue()
    with make_builder().build() as agent, PluginWatcher(agent, make_builder, report=said.put):
        (tmp_path / "draft").write_text(main(tool="tally"))
        (tmp_path / "draft").replace(tmp_path / "main.py")
        assert "'shop.count' matches no capability" in said.get(timeout=60)
        assert ids(agent) == {"shop.count"}


def test_chat_picks_up_an_edit_before_the_next_message_and_outlives_a_broken_one(save, tmp_path):
    save("main.py", main())
    script = [turn for answer in ("First.", "Second.") for turn in (call("shop.count"), answer)]
    arguments = "chat", "--reload", "-p", str(tmp_path / "main.py")
    with ModelServer(script) as server, Terminal(*arguments, env=server.env) as terminal:
        terminal.answer(">", "")
        save("main.py", main("WORD = 'two'"))
        terminal.say("Go.", expect="First.")
        save("main.py", main("WORD = ("))
        terminal.say("Again.", expect="Second.")
        terminal.see("old version stays")
    assert server.requests[-1].results == ["two 1", "two 2"]
