"""`.ci/run` runs the conformance suite itself, since that takes minutes."""

from pathlib import Path

import yaml

from tests.support.command_line import CHECKOUT


def test_the_manual_gives_a_reason_for_each_expected_failure_and_none_is_the_clients():
    page = (CHECKOUT / "docs/reference/mcp-conformance.md").read_text(encoding="utf-8")
    lists = [yaml.safe_load(each.read_text()) for each in Path(__file__).parent.glob("conformance/*.yaml")]
    assert [list(each) for each in lists] == [["server"], ["server"]]
    names = [name for each in lists for failure in each["server"] for name in failure.split(":")]
    assert [name for name in names if f"`{name}`" not in page] == []
