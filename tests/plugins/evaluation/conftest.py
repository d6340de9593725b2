from textwrap import dedent

import pytest


@pytest.fixture
def written(tmp_path):
    """Return a function that saves a file of cases."""

    def write(text):
        (file := tmp_path / "cases.yaml").write_bytes(dedent(text).encode() if isinstance(text, str) else text)
        return file

    return write
