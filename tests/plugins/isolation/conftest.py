import shutil

import pytest


@pytest.fixture(scope="session")
def shared_home(tmp_path_factory):
    return tmp_path_factory.mktemp("isolation-home")


@pytest.fixture(autouse=True)
def _scratch_home(shared_home, tmp_path, monkeypatch):
    """These tests share one home, so that each source is installed only once. None of them needs a package index."""
    if not shutil.which("bwrap"):
        pytest.skip("bubblewrap is not installed")
    monkeypatch.setenv("REGNEXE_HOME", str(shared_home))
    monkeypatch.setenv("UV_OFFLINE", "1")
    monkeypatch.chdir(tmp_path)
