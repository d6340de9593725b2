import re
import shutil
import subprocess

import pytest

from regnexe_core import File, ToolError
from regnexe_plugins.filesystem import FileSystem


@pytest.mark.parametrize(
    "text", ["".join(f"line {n}\n" for n in range(9000)), "a\n" + "0123456" * 15_000 + "\nb"], ids=len
)
def test_following_the_pages_gives_the_whole_file(use, root, text):
    (root / "f").write_text(text)
    lines, onward = {}, {"start_line": 1}
    while onward:
        page = use("view_file", path="f", **onward)
        assert len(page) < 40_000
        for number, part in re.findall(r"^(\d+)\t(.*)", page, re.M):
            lines[number] = lines.get(number, "") + part
        onward = {name: int(value) for name, value in re.findall(r"(start_\w+)=(\d+)", page)}
    assert list(lines.values()) == text.splitlines()


def test_a_search_is_bounded_and_shows_the_match_in_a_huge_line(use, root):
    (root / "f").write_text("x" * 100_000 + "needle(\n" + "Needle(\n" * 20_000)
    found = use("search_in_directory", pattern="needle(", literal=True, ignore_case=True)
    assert "xneedle(" in found and "f:2: Needle(" in found and "Cut short" in found
    assert len(found) < 40_000


def test_a_catastrophic_pattern_is_stopped_and_earlier_matches_are_kept(root):
    (root / "f").write_text("aa\n" + "a" * 80 + "!")
    files = FileSystem(root, search_timeout=0.5)
    assert files.search_in_file("f", "^(a|aa)+$").startswith("1: aa\n[Stopped at the time limit")
    assert files.search_in_directory("^(a|aa)+$").startswith("f:1: aa\n[Stopped at the time limit")


def test_an_image_or_a_pdf_is_viewed_as_a_file(use, root):
    (root / "Shot.PNG").write_bytes(b"\x89PNG\0")
    (root / "a.pdf").write_bytes(b"%PDF-1.4")
    assert use("view_file", path="Shot.PNG") == File(b"\x89PNG\0", "image/png", "Shot.PNG")
    assert use("view_file", path="a.pdf").media_type == "application/pdf"


def test_a_file_past_the_size_limit_is_refused_without_the_roots_path(use, root):
    with (root / "huge.png").open("wb") as file:
        file.truncate(2**30)
    with pytest.raises(ToolError, match=r"'huge\.png'.*50 MiB"):
        use("view_file", path="huge.png")


@pytest.mark.parametrize(
    "pattern",
    [
        r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12} \d{4}-\d{2}-\d{2} \w{64} [({]{100}|x",
        r"(?x) \d{4} - \w+ | x  # a comment",
        r"^.{0,100000}x|\(?1",
    ],
)
def test_patterns_with_many_small_repeats_are_accepted(use, root, pattern):
    (root / "f").write_text("x")
    assert use("search_in_file", path="f", pattern=pattern) == "1: x"


@pytest.mark.parametrize(
    "pattern",
    [
        "(",
        "(a{2000}){2000}",
        r"(?:(?:\w\d\w\d\w\d\w\d\w\d){999}){999}",
        r"(?:(?:\w\d[)]\)){999,}?){999}",
        r"(?:(?:\w\d(?#()){999}){999}",
        "(?x)(?:(?:ab){9 9 9}){9#\n99}",
        r"(?if)[\w-a]{5000}",
        "(?:" * 18 + "a" + ")+" * 18,
        "(?:" * 12 + "a" + "){2}" * 12,
        "(?R)",
    ],
)
def test_a_faulty_pattern_is_explained(use, pattern):
    with pytest.raises(ToolError, match="The pattern is"):
        use("search_in_directory", pattern=pattern)


@pytest.mark.parametrize(
    ("pattern", "found"),
    [("*.py", "a.py src/x/b.py"), ("src/**/*.py", "src/x/b.py"), ("readme", "README.md"), ("sr", "src/")],
)
def test_names_are_found_by_glob_or_by_part(use, pattern, found):
    for path in ["a.py", "README.md", "src/x/b.py"]:
        use("create_file", path=path)
    assert use("search_files", pattern=pattern).split() == found.split()


@pytest.mark.skipif(not shutil.which("git"), reason="git is not installed")
@pytest.mark.parametrize(
    ("outer", "inner"),
    [
        ("*.log", "!keep.log"),
        ("\ufeff*.log\r\n\r\n# note\r\n!keep.log\r\n", "/a.py"),
        ("build/\n!build/a.py", ""),
        ("*.log\n!src/\n!src", ""),
        ("*\n!*/\n!*.py", ""),
        ("src/**\n!src/a.py", ""),
        ("src/*\n!src/build\n*.log", ""),
        ("/build\n[z-a]\n!", "**/keep.*"),
    ],
)
def test_gitignore_is_read_as_git_reads_it(use, root, outer, inner):
    for folder in [".", "build", "src", "src/build"]:
        for name in ["a.py", "a.log", "keep.log"]:
            use("create_file", path=f"{folder}/{name}", content="needle")
    (root / ".gitignore").write_bytes(outer.encode())
    (root / "src/.gitignore").write_bytes(inner.encode())
    subprocess.run(["git", "init", "-q"], cwd=root, check=True)
    listed = subprocess.check_output(["git", "ls-files", "-o", "--exclude-per-directory=.gitignore"], cwd=root)
    expected = {name for name in listed.decode().split() if not name.endswith(".gitignore")}

    def found(**options):
        return set(re.findall(r"(\S+):1: needle", use("search_in_directory", pattern="needle", **options)))

    assert found() == expected
    assert found(path="src") == {name for name in expected if name.startswith("src/")}
    assert len(found(include_ignored=True)) == 12
