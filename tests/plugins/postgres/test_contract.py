import pytest

from regnexe_core.testing import StoreContract
from tests.support.crashes import open_store

pytestmark = pytest.mark.distributed


class TestPostgresStore(StoreContract):
    @pytest.fixture
    def store(self, cluster):
        return open_store(cluster.url)
