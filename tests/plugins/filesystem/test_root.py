import os
import sqlite3
from contextlib import closing

import pytest

from regnexe_core import ToolError


@pytest.fixture
def outside(root):
    folder = root.with_name("root-other")
    folder.mkdir()
    (folder / "secret").write_text("hidden")
    for name, target in {"file": folder / "secret", "folder": folder, "dangling": folder / "new"}.items():
        (root / name).symlink_to(target)
    (root / "loop").symlink_to("loop")
    (root / "mine").write_text("mine")
    yield folder
    assert {file.name: file.read_text() for file in folder.iterdir()} == {"secret": "hidden"}


@pytest.mark.parametrize(
    "path",
    ["../root-other/secret", "{}/secret", "file", "folder/secret", "dangling", "loop/../folder/secret", "folder"],
)
def test_nothing_outside_is_read_or_written(use, outside, path):
    for tool, arguments in {
        "view_file": {},
        "list_directory_tree": {},
        "search_in_file": {"pattern": "h"},
        "search_in_directory": {"pattern": "h"},
        "search_files": {"pattern": "*"},
        "create_file": {"overwrite": True},
        "edit_file": {"old_text": "h", "new_text": "x"},
    }.items():
        with pytest.raises(ToolError, match="outside"):
            use(tool, path=path.format(outside), **arguments)


@pytest.mark.parametrize("path", ["../root-other/secret", "folder/secret", "..", ".", "", "../root", "x/..", "a\0"])
def test_neither_the_root_nor_anything_outside_is_moved_or_deleted(use, outside, path):
    for tool, arguments in [
        ("delete_file", {"path": path}),
        ("move_file", {"source": path, "destination": "x"}),
        ("move_file", {"source": "mine", "destination": path, "overwrite": True}),
    ]:
        with pytest.raises(ToolError, match=r"root folder|NUL"):
            use(tool, **arguments)


def test_walks_follow_no_link(use, outside):
    assert use("list_directory_tree") == "dangling (link)\nfile (link)\nfolder (link)\nloop (link)\nmine"
    assert use("search_in_directory", pattern="hidden") == use("search_files", pattern="secret") == "[No matches.]"


def test_a_link_is_moved_and_deleted_in_place_of_its_target(use, root, outside):
    use("move_file", source="file", destination="renamed")
    use("delete_file", path="folder/")
    assert (root / "renamed").is_symlink()
    assert not (root / "folder").is_symlink()


def test_an_edit_through_a_link_inside_keeps_the_link(use, root):
    (root / "f").write_text("a")
    (root / "link").symlink_to("f")
    use("edit_file", path=str(root / "link"), old_text="a", new_text="b")
    assert ((root / "link").is_symlink(), (root / "f").read_text()) == (True, "b")


def test_a_pipe_is_never_opened(use, root):
    os.mkfifo(root / ".gitignore")
    with pytest.raises(ToolError, match="not a regular file"):
        use("view_file", path=".gitignore")
    assert "Skipped 1" in use("search_in_directory", pattern="a")


def test_odd_names_are_escaped(use, root):
    (root / "a\nb").touch()
    (root / os.fsdecode(b"c\xff")).touch()
    assert use("list_directory_tree") == "a\\nb\nc\\udcff"


def test_a_database_in_use_is_left_alone(use, root):
    (root / "data").mkdir()
    with closing(sqlite3.connect(root / "data/db")) as database:
        database.executescript("PRAGMA journal_mode=WAL; CREATE TABLE t (a)")
        for tool, arguments in [
            ("view_file", {"path": "data/db"}),
            ("delete_file", {"path": "data/db-wal"}),
            ("create_file", {"path": "data/db-claims"}),
            ("move_file", {"source": "data", "destination": "other"}),
        ]:
            with pytest.raises(ToolError, match="SQLite"):
                use(tool, **arguments)
        assert "Skipped 3" in use("search_in_directory", pattern="SQLite")


def test_a_file_that_is_only_named_like_part_of_a_database_is_an_ordinary_one(use, root):
    (root / "insurance").write_text("policy")
    use("create_file", path="insurance-claims", content="none")
    assert "policy" in use("view_file", path="insurance")


def test_what_a_shell_would_expand_is_refused_and_not_taken_literally(use, root):
    with pytest.raises(ToolError, match="outside the root"):
        use("create_file", path="~/notes.txt", content="")
    with pytest.raises(ToolError, match="no braces"):
        use("search_files", pattern="*.{txt,py}")
