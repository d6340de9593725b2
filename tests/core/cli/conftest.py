from textwrap import dedent

import pytest


@pytest.fixture(autouse=True)
def _outside_the_checkout(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def tools(tmp_path):
    """Writes `tools.py` in the working folder and returns the options that load it."""

    def write(source):
        imports = "import os, time\nfrom regnexe_core import File, Question, ToolContext, ToolError, tool\n"
        (tmp_path / "tools.py").write_text(imports + dedent(source), encoding="utf-8")
        return ["-p", "tools.py"]

    return write
