import asyncio
import gc
import weakref

import pytest
import uvloop

from regnexe_core import LLMModel, ModelType
from tests.support.canned_vendor import Canned, CannedVendor, chunk, events


@pytest.mark.filterwarnings("error")
def test_each_event_loop_reuses_its_own_connection_and_closes_it(vendor, model):
    async def ask_twice():
        await model.ask("hi")
        await model.ask("hi")
        return weakref.ref(asyncio.get_running_loop())

    loops = [asyncio.run(ask_twice()) for _ in range(2)]
    assert [closed.wait(5) for closed in vendor.connections] == [True, True]
    gc.collect()
    assert [loop() for loop in loops] == [None, None]


def test_requests_work_on_uvloop(model):
    assert uvloop.run(model.ask("hi")).text == "ok"


async def test_closed_model_can_be_used_again(vendor, model):
    await model.ask("hi")
    await model.aclose()
    assert await asyncio.to_thread(vendor.connections[0].wait, 5)
    assert (await model.ask("hi")).text == "ok"


async def test_requests_at_once_all_succeed(model):
    replies = await asyncio.gather(*(model.ask("hi") for _ in range(60)))
    assert [reply.text for reply in replies] == ["ok"] * 60


async def test_cancelled_request_leaves_nothing_for_the_next(vendor, model):
    await model.ask("hi")
    vendor.answer(Canned(events(chunk(content="old"), done=False), ending="stalled"), events(chunk(content="new")))
    asking = asyncio.create_task(model.ask("hi"))
    while len(vendor.answers) > 1:
        await asyncio.sleep(0.01)
    asking.cancel()
    await asyncio.wait([asking])
    assert (await model.ask("hi")).text == "new"


@pytest.mark.parametrize(
    ("no_proxy", "proxied"),
    [
        *((entry, 0) for entry in ("127.0.0.1", "foo,*", "http://127.0.0.1", "::1, 127.0.0.0/8")),
        *((entry, 1) for entry in ("", "foo,[", "https://127.0.0.1", "http://127.0.0.1:1", "10.0.0.0/8")),
    ],
)
async def test_proxy_variables_are_followed(vendor, monkeypatch, no_proxy, proxied):
    with CannedVendor() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", no_proxy)
        await LLMModel.create(ModelType.OPENAI, vendor.url, "m").ask("hi")
        assert (len(proxy.requests), len(vendor.requests)) == (proxied, 1 - proxied)
