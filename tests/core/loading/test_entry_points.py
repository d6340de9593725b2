"""Plugins that pip installed."""

import sys

import pytest

from regnexe_core import PluginError, RegnexeAgentBuilder
from tests.support.agents import ids

SOURCE = """
from regnexe_core import PluginDescriptor, agent_tool, plugin

@plugin("tides")
class Tides:
    @agent_tool("Tell the tide.")
    def level(self) -> str:
        return "high"

def level() -> str:
    "Tell the tide."
    return "high"
"""


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay a distribution of one module on `sys.path`, as pip would."""
    monkeypatch.setenv("REGNEXE_HOME", str(tmp_path / "home"))
    modules = []

    def install(name, source, attribute=""):
        module = f"acme_{name}"
        info = tmp_path / name / f"{module}-1.0.dist-info"
        info.mkdir(parents=True)
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {module}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[regnexe.plugins]\n{name} = {module}{attribute}\n")
        (info.parent / f"{module}.py").write_text(source)
        monkeypatch.syspath_prepend(info.parent)
        modules.append(module)

    yield install
    for module in modules:
        sys.modules.pop(module, None)


@pytest.mark.parametrize(
    ("line", "attribute"),
    [
        ("", ":Tides"),
        ("found = Tides()", ":found"),
        ("found = PluginDescriptor.builder().plugin_id('tides').tool(level).build()", ":found"),
        ("", ""),
    ],
    ids=["class", "instance", "descriptor", "module"],
)
def test_an_installed_plugin_is_found_and_runs(install, line, attribute):
    install("tides", SOURCE + line, attribute)
    with RegnexeAgentBuilder().with_entry_points().build() as agent:
        assert agent.call("tides.level", {}) == "high"


def test_nothing_installed_loads_unasked(install):
    install("tides", SOURCE)
    assert ids(RegnexeAgentBuilder().build()) == set()


def test_plugins_that_are_not_named_are_not_imported(install):
    install("tides", SOURCE)
    install("waves", SOURCE.replace("tides", "waves"))
    assert ids(RegnexeAgentBuilder().with_entry_points("tides").build()) == {"tides.level"}
    assert "acme_waves" not in sys.modules


def test_a_broken_package_is_reported_and_the_rest_load(install):
    install("tides", SOURCE)
    install("broken", "raise ImportError('libfoo is missing')")
    agent = RegnexeAgentBuilder().with_entry_points().build()
    assert "tides.level" in ids(agent)
    assert any("broken" in str(each) and "libfoo is missing" in str(each) for each in agent.marketplace.problems)


def test_an_unknown_name_is_refused_with_the_nearest(install):
    install("tides", SOURCE)
    with pytest.raises(PluginError, match=r"'tidse'.*'tides'"):
        RegnexeAgentBuilder().with_entry_points("tidse").build()
