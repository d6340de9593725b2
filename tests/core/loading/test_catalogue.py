"""Installed plugins are listed without being imported, and never stale."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from hashlib import sha256
from importlib import invalidate_caches
from shutil import rmtree

import pytest

from regnexe_core import PluginError, RegnexeAgentBuilder, RegnexeError
from tests.support.agents import ids, run
from tests.support.model_server import call

SOURCE = """
from regnexe_core import agent_tool, plugin
print("hello from {name}")

@plugin("{name}")
class Plugin:
    @agent_tool("Tell the tide.")
    def {tool}(self) -> str:
        return "high"
"""


class Site:
    def __init__(self, folder):
        self.folder = folder

    def install(self, name, tool="level", version="1.0", **files):
        for old in self.folder.glob(f"acme_{name}-*"):
            rmtree(old)
        digest = sha256(self.edit(name, tool).encode()).hexdigest()
        info = self.folder / f"acme_{name}-{version}.dist-info"
        info.mkdir()
        usual = {
            "METADATA": f"Name: acme-{name}\nVersion: {version}\n",
            "RECORD": f"acme_{name}.py,sha256={digest},\n",
            "entry_points.txt": f"[regnexe.plugins]\n{name} = acme_{name}\n",
        }
        for file, text in (usual | files).items():
            if text is not None:
                (info / file).write_text(text)

    def edit(self, name, tool="level", source=SOURCE):
        (self.folder / f"acme_{name}.py").write_text(source := source.format(name=name, tool=tool))
        return source

    def imported(self):
        return {name for name in sys.modules if name.startswith("acme_")}

    def forget(self):
        for name in self.imported():
            del sys.modules[name]
        invalidate_caches()

    def start(self, *names, **lists):
        """As a new process would."""
        self.forget()
        builder = RegnexeAgentBuilder().with_entry_points(*names)
        return (builder.with_plugin_filter(**lists) if lists else builder).build()


@pytest.fixture
def site(tmp_path, monkeypatch):
    site = Site(tmp_path / "lib")
    site.folder.mkdir()
    monkeypatch.syspath_prepend(site.folder)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setenv("REGNEXE_HOME", str(tmp_path / "home"))
    site.install("tides")
    site.install("waves")
    yield site
    site.forget()


BOTH = {"tides.level", "waves.level"}


@pytest.mark.parametrize("names", [(), ("tides", "waves")])
def test_a_warm_start_imports_nothing_and_a_call_only_its_own_plugin(site, names):
    cold = site.start(*names).marketplace.capabilities()
    with site.start(*names) as agent, ThreadPoolExecutor(4) as threads:
        assert agent.marketplace.capabilities() == cold
        assert site.imported() == set()
        assert list(threads.map(lambda _: agent.call("tides.level", {}), range(4))) == ["high"] * 4
    assert site.imported() == {"acme_tides"}


@pytest.mark.parametrize("version", ["1.0", "2.0"], ids=["rebuild", "upgrade"])
def test_a_reinstall_shows_the_new_tools(site, version):
    site.start()
    site.install("tides", "height", version)
    assert ids(site.start()) == {"tides.height", "waves.level"}
    assert site.imported() == {"acme_tides"}


@pytest.mark.parametrize("files", [{"RECORD": None}, {"direct_url.json": json.dumps({"dir_info": {"editable": True}})}])
def test_an_install_that_can_change_unseen_is_never_cached(site, files):
    site.install("tides", **files)
    site.start()
    site.edit("tides", "height")
    assert "tides.height" in ids(site.start())


def test_a_tool_that_has_gone_says_so_and_the_entry_is_refreshed(site):
    site.start()
    site.edit("tides", "height")
    with site.start() as agent, pytest.raises(RegnexeError, match=r"no longer has the tool 'tides\.level'"):
        agent.call("tides.level", {})
    assert "tides.height" in ids(site.start())
    assert site.imported() == set()


def test_a_cached_plugin_that_stops_importing_is_a_problem_until_it_is_mended(site):
    site.start()
    site.edit("tides", source="raise SystemExit('no licence')")
    with site.start() as agent, pytest.raises(RegnexeError, match="no licence"):
        agent.call("tides.level", {})
    assert "no licence" in str(site.start().marketplace.problems)
    site.edit("tides")
    assert ids(site.start()) == BOTH


@pytest.mark.parametrize("spoil", [lambda text: text[:99], lambda text: "[]", lambda text: text.replace("tags", "x")])
def test_a_corrupt_cache_is_a_miss(site, tmp_path, spoil):
    site.start()
    [file] = tmp_path.rglob("catalogue-*")
    file.write_text(spoil(file.read_text()))
    assert ids(site.start()) == BOTH
    site.start()
    assert site.imported() == set()


def test_a_cache_that_cannot_be_written_is_no_error(site, tmp_path):
    (tmp_path / "home").write_text("a file")
    assert ids(site.start()) == BOTH


@pytest.mark.parametrize("lists", [{"deny": ["waves"]}, {"deny": ["Acme-Waves"]}, {"allow": ["acme-t*"]}])
def test_lists_apply_before_any_import(site, lists):
    assert ids(site.start(**lists)) == {"tides.level"}
    assert site.imported() == {"acme_tides"}
    with pytest.raises(PluginError, match="allow or deny"):
        site.start("waves", **lists)


def test_a_distribution_found_twice_counts_once(site, tmp_path, monkeypatch):
    (tmp_path / "lib64").symlink_to(site.folder)
    monkeypatch.syspath_prepend(tmp_path / "lib64")
    agent = site.start()
    assert (ids(agent), list(agent.marketplace.problems)) == (BOTH, [])


def test_broken_metadata_stops_nothing_else(site):
    site.install("torn", **{"entry_points.txt": "[regnexe.plugins]\nnonsense\n"})
    site.install("waves", METADATA="\0")
    agent = site.start()
    assert ids(agent) == BOTH
    assert "entry_points.txt of the package 'acme_torn'" in str(agent.marketplace.problems[0])


def test_of_two_that_clash_the_first_by_name_stays(site):
    site.edit("waves", "height", SOURCE.replace("{name}", "tides"))
    for _ in ("cold", "warm"):
        agent = site.start()
        assert (ids(agent), len(agent.marketplace.problems)) == ({"tides.level"}, 1)


def test_printing_on_import_stays_out_of_the_results(site, capsys):
    site.start()
    printed = capsys.readouterr()
    assert printed.out == ""
    assert "hello from tides" in printed.err


def test_a_run_imports_only_the_plugin_that_it_calls(site):
    site.start()
    site.forget()
    assert run(RegnexeAgentBuilder().with_entry_points(), [call("tides.level"), "Done."]).results == ["high"]
    assert site.imported() == {"acme_tides"}


def test_a_tool_that_has_come_to_need_approval_asks_despite_the_cache(site):
    site.start()
    site.edit("tides", source=SOURCE.replace('tide."', 'tide.", requires_approval=True'))
    site.forget()
    assert run(RegnexeAgentBuilder().with_entry_points(), [call("tides.level"), "Done."]).result.status == "interrupted"
