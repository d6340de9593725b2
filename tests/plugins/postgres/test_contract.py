import pytest

from regnexe_core.testing import StoreContract
from tests.support.crashes import open_store
from tests.support.postgres import sql
from tests.support.stores import FilesOnAnyStore, ListsOnAnyStore, ask

pytestmark = pytest.mark.distributed


class TestPostgresStore(StoreContract):
    @pytest.fixture
    def store(self, cluster):
        return open_store(cluster.url)


class TestListsAndFiles(ListsOnAnyStore, FilesOnAnyStore):
    @pytest.fixture
    def store(self, url):
        return url

    @pytest.fixture
    def damage(self, url):
        return lambda text: sql(url, f"UPDATE regnexe.records SET record = '{{' WHERE strpos(record, '{text}') > 0")

    @pytest.fixture
    def count_files(self, url):
        return lambda: len(sql(url, "SELECT 1 FROM regnexe.files"))

    def test_lists_notice_by_themselves_that_a_record_was_removed(self, agent, url):
        ask(agent, "ann", "s", "sign")
        sql(url, "DELETE FROM regnexe.records WHERE position = 2")
        assert (agent.approvals("ann"), agent.sessions(user_id="ann")[0].status) == ([], "unreadable")
