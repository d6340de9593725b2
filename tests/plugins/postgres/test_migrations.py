"""Schemas that earlier releases wrote open whole."""

import subprocess
import sys

import pytest

from tests.support.postgres import sql
from tests.support.serving import until
from tests.support.stores import SAVED_SHOPS, check_saved_shop

pytestmark = pytest.mark.distributed
OPENER = "import sys, regnexe_core; regnexe_core.RegnexeAgentBuilder().with_store(sys.argv[1]).build().sessions()"


def load(url, folder):
    sql(url, (folder / "postgres.sql").read_text())
    # A claim from before the server's start would get its grace period, which this test need not wait for.
    sql(url, "UPDATE regnexe.claims SET taken_at = now()")


@pytest.mark.parametrize("folder", SAVED_SHOPS, ids=lambda folder: folder.parent.name)
def test_a_saved_schema_is_listed_and_carries_on_as_in_its_own_release(url, folder):
    load(url, folder)
    check_saved_shop(url, folder)


def test_a_migration_that_is_killed_midway_loses_nothing(url):
    import psycopg

    load(url, SAVED_SHOPS[0])
    with psycopg.connect(url) as blocker:
        blocker.execute("LOCK regnexe.records")  # The migration comes to this table last.
        with subprocess.Popen([sys.executable, "-c", OPENER, url]) as opener:
            try:
                until(lambda: sql(url, "SELECT 1 FROM pg_locks WHERE NOT granted"), seconds=60)
            finally:
                opener.kill()
    assert sql(url, "SELECT version, to_regclass('regnexe.approvals') FROM regnexe.format") == [(1, None)]
    check_saved_shop(url, SAVED_SHOPS[0])
