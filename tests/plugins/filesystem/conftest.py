import pytest

from regnexe_plugins.filesystem import FileSystem
from tests.support.agents import with_plugins


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root"


@pytest.fixture
def use(root):
    """Calls a tool through an agent, so that its arguments are validated as a model's are."""
    with with_plugins(FileSystem(root)).build() as agent:
        yield lambda tool, **arguments: agent.call(f"filesystem.{tool}", arguments)
