"""The client of a run on Temporal traces it from the journal."""

import pytest

from regnexe_core.extend import Reply, Text, Usage
from regnexe_core.testing import call
from tests.plugins.otel.test_tracing import Recorder, own_attributes
from tests.support.temporal_plugin import Office

pytestmark = [pytest.mark.distributed, pytest.mark.timeout(60)]


async def test_the_client_sees_who_approved_and_what_the_workers_spent(site):
    seen, usage = Recorder(), Usage(10, 2, cost=0.25)
    script = [Reply((call("office.sign"),), "tool_calls", usage), Reply((Text("Done."),), usage=usage)]
    builder = seen.builder(None).with_plugin(Office).with_store(site.store).with_engine(site.url)
    async with site.worker(script), builder.build() as agent:
        session = agent.create_session()
        (approval,) = (await session.ainvoke("Sign.")).pending
        await session.aresume(approval.approve(by="lena"))
    assert [own_attributes(span).get("usage.cost") for span in seen.named("invoke_agent")] == [0.25, 0.25]
    assert [own_attributes(span).get("approval.by") for span in seen.named("execute_tool office.sign")] == [
        None,
        "lena",
    ]
