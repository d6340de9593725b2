"""The settings file holds every user's token and the approval rules, so no file tool reaches it."""

import os

import pytest

from regnexe_core import ToolError
from regnexe_plugins.filesystem import FileSystem

SETTINGS = '[server.tokens]\nann = "her-token"\n'


@pytest.fixture
def files(root, monkeypatch):
    """The plugin on a working folder whose settings file is a link, and has other names too."""
    (root / "config").mkdir()
    (root / "config/prod.toml").write_text(SETTINGS)
    (root / "regnexe.toml").symlink_to("config/prod.toml")
    (root / "soft.png").symlink_to("regnexe.toml")
    os.link(root / "config/prod.toml", root / "hard.txt")
    (root / "other").mkdir()
    (root / "other/Regnexe.TOML").write_text(SETTINGS)
    (root / "other/oauth.sqlite3").write_text("her-token")
    (root / "notes.txt").write_text("a token")
    monkeypatch.chdir(root)
    return FileSystem(root)


@pytest.mark.parametrize(
    "path", ["regnexe.toml", "other/../regnexe.toml/", "config/prod.toml", "hard.txt", "other/Regnexe.TOML"]
)
def test_no_tool_reads_or_changes_it_under_any_name(files, root, path):
    for attempt in [
        lambda: files.view_file(path),
        lambda: files.search_in_file(path, "token"),
        lambda: files.edit_file(path, "ann", "eve"),
        lambda: files.create_file(path.rstrip("/"), "", overwrite=True),
        lambda: files.delete_file(path),
        lambda: files.move_file(path, "copy.txt"),
        lambda: files.move_file("notes.txt", path.rstrip("/"), overwrite=True),
    ]:
        with pytest.raises(ToolError, match="own settings"):
            attempt()
    assert (root / "regnexe.toml").read_text() == SETTINGS


def test_it_is_not_viewed_as_an_image_searched_or_moved_with_its_folder(files):
    assert "her-token" not in (found := files.search_in_directory("token", include_ignored=True))
    assert "notes.txt:1: a token" in found
    with pytest.raises(ToolError, match="own settings"):
        files.view_file("soft.png")
    with pytest.raises(ToolError, match="own settings"):
        files.move_file("config", "elsewhere")


def test_none_can_be_created_for_the_next_start_to_load(use, root):
    with pytest.raises(ToolError, match="own settings"):
        use("create_file", path="regnexe.toml", content="[interrupt_on]")
    assert not list(root.iterdir())
