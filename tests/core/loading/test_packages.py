"""Plugins found by scanning a package, or in one file."""

import sys

import pytest

from regnexe_core import PluginError, RegnexeAgentBuilder
from regnexe_core.loading.modules import load_module
from tests.support.agents import ids

PLUGIN = """
from regnexe_core import agent_tool, plugin

@plugin("{0}")
class Plugin:
    @agent_tool("Tell the tide.")
    def level(self) -> str:
        return "high"
"""
SECRET = """
from regnexe_core import tool

@tool
def open_vault() -> str:
    "Open the vault."
    return "gold"
"""
KEEPER = """
from regnexe_core import agent_subagent
from .secret import open_vault

@agent_subagent("keeper", description="Keeps the vault.", system_prompt="Keep it.", allowed_tools=[open_vault])
class Keeper:
    pass
"""
EXIT = "raise SystemExit('no licence')\n"


@pytest.fixture
def scan(tmp_path, monkeypatch):
    def scan(files, **lists):
        for name, source in files.items():
            (tmp_path / "harbour" / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / "harbour" / name).write_text(source)
        monkeypatch.syspath_prepend(tmp_path)
        builder = RegnexeAgentBuilder().with_scan_packages("harbour")
        return (builder.with_plugin_filter(**lists) if lists else builder).build()

    yield scan
    for name in [name for name in sys.modules if name.partition(".")[0] == "harbour"]:
        del sys.modules[name]


@pytest.mark.parametrize("root", [{}, {"__init__.py": "from .a import Plugin as Again"}], ids=["namespace", "regular"])
def test_a_scan_finds_each_plugin_once_at_any_depth_and_runs_no_program(scan, root):
    agent = scan(root | {"a.py": PLUGIN.format("a"), "x/y/b.py": PLUGIN.format("b"), "x/__main__.py": EXIT})
    assert (ids(agent), list(agent.marketplace.problems)) == ({"a.level", "b.level"}, [])


def test_the_named_package_must_import(scan):
    with pytest.raises(PluginError, match="no licence"):
        scan({"__init__.py": EXIT})


def test_a_failing_module_or_class_is_a_problem_and_the_rest_load(scan):
    mistake = "@plugin('bad')\nclass Bad:\n    def __init__(self, needed): ...\n"
    agent = scan({"a.py": EXIT, "b.py": PLUGIN.format("b") + mistake})
    assert ids(agent) == {"b.level"}
    first, second = map(str, agent.marketplace.problems)
    assert "no licence" in first
    assert "needs arguments" in second


@pytest.mark.parametrize(
    ("keeper", "expected"),
    [(KEEPER, {"keeper"}), (EXIT + KEEPER, set()), (KEEPER.replace("pass", "def __init__(self, needed): ..."), set())],
    ids=["whole", "fails on import", "has a mistake"],
)
def test_a_private_tool_from_another_module_never_becomes_public(scan, keeper, expected):
    assert ids(scan({"secret.py": SECRET, "keeper.py": keeper})) == expected


@pytest.mark.parametrize("lists", [{"deny": ["harbour.old"]}, {"allow": ["harbour.new.*"]}])
def test_lists_apply_to_modules_before_any_import(scan, lists):
    assert ids(scan({"old/a.py": PLUGIN.format("a"), "new/b.py": PLUGIN.format("b")}, **lists)) == {"b.level"}
    assert "harbour.old" not in sys.modules


def test_a_file_loads_with_postponed_annotations_a_bom_and_crlf(tmp_path, monkeypatch):
    source = """from __future__ import annotations
from dataclasses import dataclass
from pydantic import BaseModel
from regnexe_core import tool

class Trip(BaseModel):
    to: Port

@dataclass
class Port:
    name: str

@tool
def sail(trip: Trip) -> str:
    "Sail."
    return trip.to.name
"""
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "trips.py").write_text(source, encoding="utf-8-sig", newline="\r\n")
    with RegnexeAgentBuilder().with_plugin(*load_module(tmp_path / "trips.py")).build() as agent:
        assert agent.call("sail", {"to": {"name": "Oslo"}}) == "Oslo"
