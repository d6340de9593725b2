import pytest

from regnexe_core import PluginError
from regnexe_core.testing import ScriptedModel, call
from regnexe_plugins.filesystem import FileSystem
from tests.support.agents import ids, run, with_plugins

CHANGES = [
    ("create_file", {"path": "new"}),
    ("edit_file", {"path": "f", "old_text": "a", "new_text": "b"}),
    ("delete_file", {"path": "f"}),
    ("move_file", {"source": "f", "destination": "new"}),
]


@pytest.mark.parametrize(("tool", "arguments"), CHANGES)
@pytest.mark.parametrize(("read_only", "status"), [(False, "interrupted"), (True, "completed")])
def test_a_change_asks_or_in_read_only_mode_is_refused_unasked(root, tool, arguments, read_only, status):
    (root / "f").write_text("a")
    model = ScriptedModel([call(f"filesystem.{tool}", **arguments), "Done."])
    with with_plugins(FileSystem(root=root, read_only=read_only)).with_model(model).build() as agent:
        assert agent.invoke("Go.").status == status
    assert {file.name: file.read_text() for file in root.iterdir()} == {"f": "a"}


@pytest.mark.parametrize("configured", [False, True])
def test_a_read_only_plugin_offers_no_change_and_rules_may_still_name_one(root, configured):
    builder = with_plugins(FileSystem if configured else FileSystem(root, read_only=True))
    if configured:
        builder.with_plugin_config("filesystem", {"root": root, "read_only": True})
    builder.with_interrupt_on({"filesystem.delete_file": True})
    offered = {name.replace("__", ".") for name in run(builder, ["Done."]).requests[0].tools}
    assert "filesystem.view_file" in offered
    assert offered.isdisjoint(f"filesystem.{tool}" for tool, _ in CHANGES)
    with builder.build() as agent:
        assert ids(agent) == offered


def test_a_read_only_filesystem_that_arrives_later_offers_no_changes_either(root):
    with with_plugins(FileSystem(root)).build() as agent:
        agent.marketplace.replace(FileSystem(root, read_only=True))
        replaced = ids(agent)
        agent.marketplace.uninstall("filesystem")
        agent.marketplace.install(FileSystem(root, read_only=True))
        assert ids(agent) == replaced
    assert "filesystem.view_file" in replaced
    assert replaced.isdisjoint(f"filesystem.{tool}" for tool, _ in CHANGES)


def test_edits_in_one_reply_all_land(root):
    (root / "f").write_text("".join(f"<{n}>" for n in range(20)))
    edits = [call("filesystem.edit_file", path="f", old_text=f"<{n}>", new_text="x") for n in range(20)]
    builder = with_plugins(FileSystem(root)).with_interrupt_on({"filesystem.*": False})
    with builder.with_model(ScriptedModel([edits, "Done."])).build() as agent:
        agent.invoke("Go.")
    assert (root / "f").read_text() == "x" * 20


def test_the_root_is_the_working_folder_unless_configured(root, monkeypatch):
    (root / "f").touch()
    monkeypatch.chdir(root.parent)
    with with_plugins(FileSystem).build() as agent:
        assert "root/\n  f" in agent.call("filesystem.list_directory_tree")
    monkeypatch.setenv("REGNEXE_FILESYSTEM_ROOT", "root")
    with with_plugins(FileSystem).build() as agent:
        assert agent.call("filesystem.list_directory_tree") == "f"


def test_a_missing_root_is_a_mistake(root):
    with pytest.raises(PluginError, match="not a folder"):
        FileSystem(root / "missing")
