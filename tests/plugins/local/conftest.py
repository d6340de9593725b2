import pytest

from regnexe_plugins.local.hooks import regnexe_vendors


@pytest.fixture(scope="session")
def local():
    pytest.importorskip("mistralrs", reason="needs the local extra")
    return regnexe_vendors()["local"]


@pytest.fixture(scope="session")
def repository():
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def small(local, repository):
    return local(repository, max_tokens=12, temperature=0)
