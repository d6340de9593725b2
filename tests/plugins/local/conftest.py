from pathlib import Path

import pytest

from regnexe_plugins.local.hooks import regnexe_vendors


@pytest.fixture(scope="session")
def local():
    pytest.importorskip("xllamacpp", reason="needs the local extra")
    return regnexe_vendors()["local"]


@pytest.fixture(scope="session")
def repository():
    return "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="session")
def small(local, repository):
    return local(repository, max_tokens=12, temperature=0)


@pytest.fixture(scope="session")
def snapshot(local, repository):
    """The folder of the small model's published files."""
    from huggingface_hub import snapshot_download

    return Path(snapshot_download(repository, allow_patterns=["config.json", "tokenizer*.json", "model.safetensors"]))


@pytest.fixture
def cache(tmp_path, monkeypatch):
    """An empty folder in place of the one where converted models are kept."""
    monkeypatch.setattr("huggingface_hub.utils._cache_assets.HF_ASSETS_CACHE", str(tmp_path / "assets"))
    return tmp_path / "assets"
