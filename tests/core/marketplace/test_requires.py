"""Plugins that require other plugins, and a version of Regnexe."""

import pytest

from regnexe_core import PluginError, RegnexeAgentBuilder, agent_tool, plugin
from tests.support.agents import ids, with_plugins


def made(id, version="1.0", requires=(), log=None):
    @plugin(id=id, version=version, requires=requires)
    class Made:
        def __enter__(self):
            log.append(f"start {id} {version}")

        def __exit__(self, *error):
            log.append(f"stop {id} {version}")

        @agent_tool("Use it.")
        def use(self) -> str:
            return version

    return Made


@pytest.mark.parametrize(
    ("requirement", "version"),
    [("crm", ""), ("crm>=1.2,<2", "1.10"), ("crm >= 1.2, < 2", "1.2"), ("crm~=1.2", "1.9rc1"), ("regnexe>=0.2", "")],
)
def test_a_requirement_that_is_met_loads_in_any_order(requirement, version):
    agent = with_plugins(made("billing", requires=[requirement]), made("crm", version)).build()
    assert ids(agent) == {"billing.use", "crm.use"}


@pytest.mark.parametrize(
    ("requires", "version", "message"),
    [
        (["crm>=1.2,<2"], "2.0", "requires 'crm>=1.2,<2', but 'crm' .* has the version '2.0'"),
        (["crm>=1"], "", "states no version"),
        (["crm>=1"], "latest", "has the version 'latest'"),
        (["crn"], "1.0", "no plugin 'crn' is installed. Did you mean 'crm'"),
        (["regnexe>=99"], "1.0", "but this is Regnexe"),
        (["crm=1"], "1.0", "cannot be read"),
        ("crm", "1.0", "Give a list"),
        (["billing"], "1.0", "cycle: billing -> billing"),
    ],
)
def test_a_requirement_that_is_not_met_is_a_mistake_at_load(requires, version, message):
    with pytest.raises(PluginError, match=message):
        with_plugins(made("billing", requires=requires), made("crm", version)).build()


@pytest.mark.parametrize("written", ["[crm>=1.2,<2, regnexe]", "crm>=1.2, <2", "\n  - 'crm>=1.2,<2'"])
def test_a_discovered_plugin_is_left_out_with_those_that_require_it(tmp_path, written):
    for name, requires in {"billing": written, "reports": "billing"}.items():
        (tmp_path / name / "skills/s").mkdir(parents=True)
        (tmp_path / name / "skills/s/SKILL.md").write_text("Do it.")
        (tmp_path / name / "plugin.yaml").write_text(f"requires: {requires}")
    agents = [with_plugins(made("crm", version)).with_directory(tmp_path).build() for version in ("1.5", "2.0")]
    assert [ids(each) for each in agents] == [{"crm.use", "billing.s", "reports.s"}, {"crm.use"}]
    assert len(agents[1].marketplace.problems) == 2


def test_a_plugin_starts_after_those_that_it_requires_and_stops_before_them():
    log = []
    plugins = made("app", requires=["crm"], log=log), made("crm", requires=["db"], log=log), made("db", log=log)
    with with_plugins(*plugins).build() as agent:
        agent.call("app.use")
        agent.marketplace.replace(made("db", "2.0", log=log))
        agent.call("app.use")
    assert log[:3] == ["start db 1.0", "start crm 1.0", "start app 1.0"]
    assert log[-3:] == ["stop app 1.0", "stop crm 1.0", "stop db 2.0"]


def test_no_change_may_break_a_requirement():
    marketplace = RegnexeAgentBuilder().build().marketplace
    with pytest.raises(PluginError, match="no plugin 'crm'"):
        marketplace.install(made("billing", requires=["crm<2"]))
    marketplace.install(made("billing", requires=["crm<2"]), made("crm"))
    with pytest.raises(PluginError, match="'billing' requires 'crm'"):
        marketplace.uninstall("crm")
    with pytest.raises(PluginError, match="requires 'crm<2'"):
        marketplace.replace(made("crm", "2.0"))
    marketplace.replace(made("crm", "2.0"), made("billing", "2.0", ["crm>=2"]))
    assert [each.version for each in marketplace.plugins()] == ["2.0", "2.0"]
