import os
import uuid

import pytest

from tests.support.postgres import Postgres, postgres_missing
from tests.support.temporal import Temporal, temporal_missing
from tests.support.temporal_site import Site


@pytest.fixture(autouse=True)
def _no_temporal_settings_from_outside(monkeypatch, tmp_path):
    for name in [name for name in os.environ if name.startswith("TEMPORAL_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("TEMPORAL_CONFIG_FILE", str(tmp_path / "temporal.toml"))


@pytest.fixture(scope="package")
def server():
    if reason := temporal_missing():
        pytest.skip(reason)
    with Temporal() as server:
        yield server


@pytest.fixture(scope="package")
def postgres():
    if reason := postgres_missing():
        pytest.skip(reason)
    with Postgres() as postgres:
        yield postgres


@pytest.fixture
def site(server, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return Site(server.address, f"{server.url}?task_queue={uuid.uuid4().hex}", f"sqlite:///{tmp_path}/sessions.db")
