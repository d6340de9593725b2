"""One test's task queue and store, with clients and workers in the test's own process."""

import asyncio
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

from temporalio.client import Client

from regnexe_core import RegnexeAgentBuilder
from regnexe_core.extend import SessionKey
from regnexe_core.testing import ScriptedModel
from regnexe_plugins.temporal import run_worker
from regnexe_plugins.temporal.workflow import workflow_id
from tests.support import temporal_plugin

OFFICE = ["-p", temporal_plugin.__file__]


@dataclass
class Site:
    address: str
    url: str
    store: str

    @property
    def flags(self):
        return ["--engine", self.url, "--store", self.store]

    def client(self, plugins=(temporal_plugin.Office,)):
        """It has no model, so whatever is answered was answered by a worker."""
        return self._builder(*plugins).with_engine(self.url).build()

    def local(self, script, plugins=(temporal_plugin.Office,)):
        return self._builder(*plugins).with_model(ScriptedModel(script)).build()

    def worker(self, script, **options):
        return self.working(self.local(script, **options))

    @asynccontextmanager
    async def working(self, agent):
        async with agent:
            working = asyncio.create_task(run_worker(agent, self.url, grace_seconds=0))
            try:
                yield
            finally:
                working.cancel()
                await asyncio.wait([working])
                assert working.cancelled(), working.exception()

    async def history(self, session_id, user_id="default"):
        """All that Temporal holds of the session's latest workflow, as bytes."""
        history = await (await self.workflow(session_id, user_id)).fetch_history()
        return b"".join(event.SerializeToString() for event in history.events)

    async def workflow(self, session_id, user_id="default"):
        client = await Client.connect(self.address)
        return client.get_workflow_handle(workflow_id(SessionKey("default", user_id, session_id)))

    def _builder(self, *plugins):
        return RegnexeAgentBuilder().with_plugin(*plugins).with_store(self.store)


def ledger():
    path = Path("ledger.txt")
    return path.read_text().splitlines() if path.exists() else []


async def noted(line):
    async with asyncio.timeout(30):
        while line not in ledger():
            await asyncio.sleep(0.02)
