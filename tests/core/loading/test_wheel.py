"""Skills and their files, shipped in a wheel that setuptools builds."""

import subprocess
import sys
import zipfile

import pytest

from regnexe_core import PluginError, RegnexeAgentBuilder
from tests.support.agents import ids, run
from tests.support.model_server import call

FILES = {
    "pyproject.toml": """
[project]
name = "wheel-kit"
version = "1.0"

[project.entry-points."regnexe.plugins"]
shop = "wheel_kit.shop:Shop"
package = "wheel_kit.guides"
path = "wheel_kit:TEAM"
attribute = "wheel_kit:team"
empty = "wheel_kit.empty"
number = "wheel_kit:NUMBER"

[tool.setuptools.package-data]
wheel_kit = ["**/*.md", "**/*.yaml"]
""",
    "wheel_kit/__init__.py": "from pathlib import Path\nTEAM = Path(__file__).parent / 'team'\nNUMBER = 3",
    "wheel_kit/shop.py": """
from regnexe_core import agent_skill, plugin

@plugin(id="shop", requires=["team>=2"])
class Shop:
    @agent_skill(id="policy", description="Knows the policy.", system_prompt="Read it.", folder="references")
    class Policy: ...
""",
    "wheel_kit/references/returns.md": "Thirty days.",
    "wheel_kit/guides/__init__.py": "",
    "wheel_kit/guides/build.py": "raise SystemExit('This is no plugin, and must not run.')",
    "wheel_kit/guides/skills/tidy/SKILL.md": "---\ndescription: Tidies.\n---\nTidy.",
    "wheel_kit/guides/subagents/critic/AGENT.md": "---\ndescription: Criticises.\n---\nCriticise.",
    "wheel_kit/team/plugin.yaml": "version: 2.1",
    "wheel_kit/team/subagents/editor/AGENT.md": "---\ndescription: Edits.\n---\nEdit.",
    "wheel_kit/empty/__init__.py": "",
}


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    source, site = tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    for name, text in FILES.items():
        (source / name).parent.mkdir(parents=True, exist_ok=True)
        (source / name).write_text(text)
    build = "from setuptools.build_meta import build_wheel; build_wheel('dist')"
    subprocess.run([sys.executable, "-c", build], cwd=source, check=True, capture_output=True)
    with zipfile.ZipFile(next(source.glob("dist/*.whl"))) as wheel:
        wheel.extractall(site)
    return site


def forget():
    for name in [name for name in sys.modules if name.startswith("wheel_kit")]:
        del sys.modules[name]


@pytest.fixture
def installed(site, monkeypatch):
    monkeypatch.syspath_prepend(site)
    yield RegnexeAgentBuilder().with_entry_points
    forget()


def test_a_cached_plugins_requirements_and_files_need_no_import(installed):
    builder = installed("shop", "path")
    builder.build()
    forget()
    read = call("regnexe.read_skill_file", skill="shop.policy", path="returns.md")
    transcript = run(builder, [call("shop.policy", task="Go."), read, "Read.", "Done."])
    assert transcript.results == ["Thirty days.", "Read."]
    with pytest.raises(PluginError, match="requires 'team>=2'"):
        RegnexeAgentBuilder().with_entry_points("shop").build()
    assert "wheel_kit.shop" not in sys.modules


@pytest.mark.parametrize(
    ("name", "expected"),
    [("package", {"guides.tidy", "guides.critic"}), ("path", {"team.editor"}), ("attribute", {"team.editor"})],
)
def test_an_entry_point_may_name_a_folder(installed, name, expected):
    builder = installed(name)
    for _ in ("cold", "warm"):
        agent = builder.build()
        assert (ids(agent), agent.marketplace.problems) == (expected, [])


@pytest.mark.parametrize("name", ["empty", "number"])
def test_an_entry_point_that_names_no_plugin_is_named_in_the_error(installed, name):
    with pytest.raises(PluginError, match=rf"entry point '{name}' \(wheel_kit"):
        installed(name).build()
