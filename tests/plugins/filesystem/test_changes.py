import os

import pytest

from regnexe_core import ToolError


@pytest.mark.parametrize(
    ("before", "old", "new", "after"),
    [
        (b"a\r\nb\r\nc", "a\nb", "a\nx\nb", b"a\r\nx\r\nb\r\nc"),
        (b"a\r\nb\r\n", "\nb", "\nc", b"a\r\nc\r\n"),
        (b"a\rb\r", "b", "b\nc", b"a\rb\rc\r"),
        (b"a\nb\n", "a\r\nb", "c\r\nd", b"c\nd\n"),
        (b"a\r\nb\nc\r\nd\n", "a\nb\nc\n", "A\nb\nc\n", b"A\r\nb\nc\r\nd\n"),
        (b"\xef\xbb\xbfa\n", "a", "b", b"\xef\xbb\xbfb\n"),
        ("\ufeffa\r\n".encode("utf-16-be"), "a", "b\n中", "\ufeffb\r\n中\r\n".encode("utf-16-be")),
    ],
)
def test_an_edit_touches_only_what_is_edited(use, root, before, old, new, after):
    (root / "f").write_bytes(before)
    (root / "f").chmod(0o751)
    use("edit_file", path="f", old_text=old, new_text=new)
    assert (root / "f").read_bytes() == after
    assert (root / "f").stat().st_mode & 0o777 == 0o751
    assert os.listdir(root) == ["f"]


@pytest.mark.parametrize(
    ("before", "arguments", "why"),
    [
        (b"b", {}, "not found"),
        (b"a\tb", {"old_text": "a b"}, "white space"),
        (b"a\r\nb\r\na", {}, "lines 1 and 3"),
        (b"aaa", {"old_text": "aa"}, "more than once"),
        (b"a", {"old_text": ""}, "empty"),
        (b"a\0", {}, "binary"),
        ("a中文".encode("gbk"), {}, "`encoding`"),
        (b"a", {"new_text": "😀", "encoding": "gbk"}, "cannot hold"),
        (b"a", {"encoding": "hex"}, "no text encoding"),
        (b"a", {"encoding": "utf-8-sig"}, "other bytes"),
    ],
)
def test_a_refused_edit_says_why_and_changes_nothing(use, root, before, arguments, why):
    (root / "f").write_bytes(before)
    with pytest.raises(ToolError, match=why):
        use("edit_file", **{"path": "f", "old_text": "a", "new_text": "x", **arguments})
    assert (root / "f").read_bytes() == before


def test_gbk_is_created_edited_and_viewed(use, root):
    use("create_file", path="a/b/f", content="你好", encoding="gbk")
    use("edit_file", path="a/b/f", old_text="你", new_text="您", encoding="gbk")
    assert (root / "a/b/f").read_bytes() == "您好".encode("gbk")
    assert use("view_file", path="a/b/f", encoding="gbk") == "1\t您好"


def test_creating_overwrites_only_when_told_and_never_a_binary_file(use, root):
    (root / "f").write_bytes(b"\xef\xbb\xbfa\r\n")
    (root / "image").write_bytes(b"\x89PNG\0")
    with pytest.raises(ToolError, match="already exists"):
        use("create_file", path="f", content="b\n")
    with pytest.raises(ToolError, match="binary"):
        use("create_file", path="image", content="b\n", overwrite=True)
    use("create_file", path="f", content="c\n", overwrite=True)
    assert (root / "f").read_bytes() == b"\xef\xbb\xbfc\r\n"


def test_moving_overwrites_only_when_told(use, root):
    (root / "a").write_text("a")
    (root / "b").write_text("b")
    with pytest.raises(ToolError, match="already exists"):
        use("move_file", source="a", destination="b")
    use("move_file", source="a", destination="b", overwrite=True)
    use("move_file", source="b", destination="src/")
    assert (os.listdir(root), (root / "src/b").read_text()) == (["src"], "a")


@pytest.mark.parametrize(("source", "destination"), [("d", "d/e"), ("link", "d/f"), ("d/f", "d/f"), ("link", "d")])
def test_a_move_that_would_lose_something_is_refused(use, root, source, destination):
    use("create_file", path="d/f", content="kept")
    (root / "link").symlink_to("d/f")
    with pytest.raises(ToolError):
        use("move_file", source=source, destination=destination, overwrite=True)
    assert (root / "link").read_text() == "kept"


def test_a_folder_is_deleted_only_when_empty(use, root):
    use("create_file", path="d/f")
    with pytest.raises(ToolError, match="not empty"):
        use("delete_file", path="d")
    use("delete_file", path="d/f")
    use("delete_file", path="d")
    assert os.listdir(root) == []
