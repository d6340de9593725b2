import pytest

from tests.support.postgres import Postgres, postgres_missing


@pytest.fixture(scope="session")
def cluster():
    if reason := postgres_missing():
        pytest.skip(reason)
    with Postgres(fsync=False) as postgres:
        yield postgres


@pytest.fixture
def url(cluster):
    return cluster.new_database()
