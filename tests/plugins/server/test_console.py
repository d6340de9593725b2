"""The web console in real Chromium, against a real server."""

import asyncio
import inspect
import json
import shutil
import signal
import threading
from contextlib import ExitStack
from typing import Literal

import pytest
import uvicorn
from fastapi import FastAPI
from playwright.sync_api import expect, sync_playwright

from regnexe_core import ModelError, RegnexeAgentBuilder, agent_skill, agent_subagent, agent_tool, plugin
from regnexe_core.testing import ScriptedModel, call
from regnexe_plugins.server import create_app, lifespan
from tests.support import model_server
from tests.support.serving import TOKEN, Served, until

CHROMIUM = shutil.which("chromium")
FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]
MARKUP = "<img src=x onerror=alert(1)><b>bold</b>"
REFUND = [
    call("shop.clerk", task="Refund order 7 in full"),
    call("shop.clerk.refund", order=7, note="Arrived broken"),
    "The refund went through.",
    "Order 7 is refunded.",
]

pytestmark = pytest.mark.skipif(not CHROMIUM, reason="chromium is not on PATH")


@plugin(id="shop", name="Shop", description="Orders, refunds and delivery", version="1.2", tags=["retail"])
class Shop:
    @agent_tool("Quote the delivery of a parcel.", read_only=True)
    def quote(
        self,
        city: str,
        parcels: int,
        weight: float,
        express: bool,
        carrier: Literal["post", "courier"],
        sizes: list[int],
        coupon: str | None,
        floor: int | None = 1,
        currency: str = "EUR",
    ) -> list:
        return [city, parcels, weight, express, carrier, sizes, coupon, floor, currency]

    @agent_tool("Send a message to the customer.", requires_approval=True)
    def notify(self, text: str) -> str:
        return f"Sent {text}"

    @agent_tool("Charge a card.", timeout=0.05)
    async def charge(self) -> None:
        await asyncio.sleep(5)

    @agent_skill(id="advisor", description="Advises on delivery.", system_prompt="Help.", allowed_tools=["shop.quote"])
    class Advisor: ...

    @agent_subagent(id="clerk", description="Handles returns and refunds.", system_prompt="Handle returns.")
    class Clerk:
        @agent_tool("Pay an order back.", requires_approval=True)
        def refund(self, order: int, note: str) -> str:
            return f"Refunded order {order}"


class Site:
    """The app in this process, mounted at /agent of a host's own."""

    def __init__(self):
        self.model = ScriptedModel([])
        self.builder = RegnexeAgentBuilder().with_model(self.model).with_plugin(Shop())
        self.running = ExitStack()

    def start(self):
        app = create_app(self.running.enter_context(self.builder.build()), token=TOKEN, drain_seconds=0)
        host = FastAPI(lifespan=lambda _: lifespan(app))
        host.mount("/agent", app)
        config = uvicorn.Config(host, host="127.0.0.1", port=0, log_config=None, timeout_graceful_shutdown=1)
        server = uvicorn.Server(config)
        thread = threading.Thread(target=server.run)
        thread.start()
        self.running.callback(thread.join)
        self.running.callback(setattr, server, "should_exit", True)
        until(lambda: server.started)
        self.url = f"http://127.0.0.1:{server.servers[0].sockets[0].getsockname()[1]}/agent"

    def stop(self):
        self.running.close()


@pytest.fixture
def site():
    site = Site()
    yield site
    site.stop()


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=CHROMIUM, args=FLAGS)


@pytest.fixture
def page(browser, site):
    """Fails any test in which a request leaves the origin, or the page reports an error that was not foreseen."""
    page = browser.new_page()
    page.set_default_timeout(10_000)
    page.foreseen = []
    requests, errors = [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("pageerror", lambda error: errors.append(str(error)))
    page.on("console", lambda message: message.type == "error" and errors.append(message.text))
    yield page
    page.close()
    assert [url for url in requests if not url.startswith(f"{site.url}/") or TOKEN in url] == []
    assert [error for error in errors if not any(each in error for each in page.foreseen)] == []


def enter(page, site, script=()):
    site.model.play(script)
    site.start()
    page.goto(f"{site.url}/#token={TOKEN}")


def send(page, goal):
    page.get_by_label("Goal", exact=True).fill(goal)
    press(page, "Send")


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def visit(page, view):
    page.get_by_role("navigation").get_by_role("link", name=view).click()


def log(page):
    return page.get_by_role("log")


def test_a_sub_agents_call_is_approved_after_the_server_is_killed_and_restarted(page, site, tmp_path):
    imports = "from typing import Literal\nfrom regnexe_core import *\n"
    (tmp_path / "shop.py").write_text(imports + inspect.getsource(Shop))
    script = [
        model_server.call("shop.clerk", task="Refund order 7 in full"),
        model_server.call("shop.clerk.refund", order=7, note="Arrived broken"),
        *REFUND[2:],
    ]
    model = site.running.enter_context(model_server.ModelServer(script))
    server = site.running.enter_context(Served(tmp_path, "-p", "shop.py", env=model.env))
    site.url = server.url
    page.foreseen.append("net::ERR_")
    page.goto(f"{server.url}/#token={TOKEN}")
    send(page, "Refund order 7")
    expect(page.locator(".nested .approval")).to_contain_text("Asked inside shop.clerk")
    expect(page.locator("#count")).to_have_text("1")
    assert TOKEN not in page.url

    server.stop(signal.SIGKILL)
    expect(page.locator("#offline")).to_contain_text("Reconnecting")
    server.start()
    press(page, "Approve")

    expect(page.locator(".turn > .run > .reply .text").last).to_have_text("Order 7 is refunded.")
    expect(page.locator(".nested .call")).to_contain_text("Refunded order 7")
    expect(page.locator(".outcome")).to_contain_text("tokens")
    expect(page.locator(".goal")).to_have_count(1)
    expect(page.locator("#count")).to_be_hidden()
    expect(page.locator("#offline")).to_be_hidden()


def test_text_streams_and_a_retry_voids_it_and_a_run_can_be_cancelled(page, site):
    seen = threading.Semaphore(0)

    async def script(request):
        for deltas in ([("text_delta", "First try")], [("model_retried", "overloaded"), ("text_delta", "Second")]):
            await asyncio.to_thread(seen.acquire, timeout=10)
            for delta in deltas:
                request.on_delta(*delta)
        await asyncio.sleep(20)

    enter(page, site, script)
    send(page, "Think")
    expect(log(page)).to_contain_text("working")
    for text in ("First try", "Second"):
        seen.release()
        expect(page.locator(".reply > .text")).to_have_text(text)
    press(page, "Cancel run")
    expect(page.locator(".outcome")).to_contain_text("cancelled")


def test_a_failed_session_is_reopened_resumed_and_deleted(page, site):
    enter(page, site, [ModelError("The vendor is down"), "Hello again."])
    send(page, "Say hello")
    expect(log(page)).to_contain_text("The vendor is down")
    page.goto(f"{site.url}/")
    page.get_by_role("link", name="Say hello").click()
    press(page, "Resume")
    expect(page.locator(".outcome").last).to_contain_text("completed")
    expect(log(page)).to_contain_text("Hello again.")
    page.foreseen.append("404")  # The open session may be polled once more as it goes.
    page.on("dialog", lambda dialog: dialog.accept())
    press(page, "Delete Say hello")
    expect(page.get_by_text("What should the agent do?")).to_be_visible()
    expect(page.get_by_text("Say hello")).to_have_count(0)


def test_markup_stays_text_and_hidden_characters_show(page, site):
    @plugin(id="odd", name=MARKUP, description=MARKUP, tags=[MARKUP])
    class Odd:
        @agent_tool(MARKUP)
        def noop(self) -> None: ...

    site.builder.with_plugin(Odd())
    enter(page, site, [call("shop.notify", text=f"{MARKUP}\u202e\u200b\x9b"), MARKUP])
    send(page, MARKUP)
    expect(page.locator(".approval mark")).to_have_text([r"\u202e", r"\u200b", r"\u009b"])
    press(page, "Approve")
    expect(page.locator(".reply > .text").last).to_have_text(MARKUP)
    expect(log(page)).to_contain_text(f"Sent {MARKUP}")
    expect(page.locator("main img, main b")).to_have_count(0)
    visit(page, "Marketplace")
    expect(page.get_by_text(MARKUP)).to_have_count(4)
    expect(page.locator("main img, main b")).to_have_count(0)


def test_the_inbox_rejects_edits_and_responds(page, site):
    calls = [call("shop.notify", text=text) for text in ("one", "two")]
    enter(page, site, [[*calls, call("shop.charge")], "Done."])
    send(page, "Tell them")
    expect(page.locator("#count")).to_have_text("3")
    visit(page, "Approvals")
    for shown, verdict, typed, submit in [
        ('"one"', "Reject", "Not today", "Reject the call"),
        ('"two"', "Edit", '{"text": "2"}', "Run as edited"),
        ("may already have taken effect", "Respond", "Charged once", "Send the result"),
    ]:
        card = page.locator(".approval", has_text=shown)
        card.get_by_role("button", name=verdict).click()
        card.get_by_role("textbox").fill(typed)
        press(page, submit)
        expect(card).to_have_count(0)
    expect(page.get_by_text("Nothing waits for you")).to_be_visible()
    page.go_back()
    for verdict, result in {"rejected": "Not today", "edited": "Sent 2", "responded": "Charged once"}.items():
        expect(page.locator(".call", has_text=verdict)).to_contain_text(result)


def test_the_marketplace_is_browsed_and_searched(page, site, tmp_path):
    for number in range(20):
        site.builder.with_skill(f"zone{number:02}", {"description": "Knows a zone.", "system_prompt": "Help."})
    (tmp_path / "broken").mkdir()
    (tmp_path / "broken/plugin.yaml").write_text("[")
    site.builder.with_directory(tmp_path)
    enter(page, site)
    visit(page, "Marketplace")
    expect(page.locator(".capability", has_text="shop.advisor")).to_contain_text("Borrowsshop.quote")
    expect(page.locator(".problems")).to_contain_text("broken")
    press(page, "Next")
    expect(page.get_by_text("21–21 of 21 plugins")).to_be_visible()
    page.get_by_label("Search").fill("returns and refunds")
    expect(page.locator(".capability").first).to_contain_text("Pay an order back.")


def test_a_tool_is_tried_from_its_form(page, site):
    enter(page, site)
    visit(page, "Marketplace")
    press(page, "Try shop.quote")
    for name, text in {"city": "Oslo", "parcels": str(2**53 + 1), "weight": "0.5", "sizes": "[1, 2"}.items():
        page.get_by_label(name, exact=True).fill(text)
    page.get_by_label("express").select_option(label="false")
    page.get_by_label("carrier").select_option(label="courier")
    page.get_by_label("Send null for floor").check()
    press(page, "Run")
    expect(page.get_by_role("alert")).to_contain_text("sizes: this is not JSON")
    page.get_by_label("sizes").fill("[1, 2]")
    press(page, "Run")
    result = json.loads(page.locator(".run > pre").inner_text())
    assert result == ["Oslo", 2**53 + 1, 0.5, False, "courier", [1, 2], None, None, "EUR"]

    press(page, "Try shop.quote")
    press(page, "Try shop.notify")
    page.get_by_label("text", exact=True).fill("hello")
    press(page, "Run")
    press(page, "Approve")
    expect(log(page).locator(".run > pre")).to_have_text("Sent hello")


def test_the_keyboard_alone_signs_in_sends_and_approves(page, site):
    page.foreseen.append("401")
    site.model.play(REFUND)
    site.start()
    page.goto(f"{site.url}/")
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.type("wrong\n")
    expect(page.get_by_role("alert")).to_be_visible()
    page.keyboard.press("ControlOrMeta+A")
    page.keyboard.type(f"{TOKEN}\n")
    expect(page.get_by_label("Goal")).to_be_focused()
    page.keyboard.type("Refund order 7\n")
    approve = page.get_by_role("button", name="Approve")
    expect(approve).to_be_visible()
    for _ in range(5):  # Back past Cancel run, Respond, Edit and Reject.
        page.keyboard.press("Shift+Tab")
    expect(approve).to_be_focused()
    expect(approve).to_have_css("outline-style", "solid")
    page.keyboard.press("Enter")
    expect(log(page)).to_contain_text("Order 7 is refunded.")


def test_no_view_scrolls_sideways_on_a_phone(page, site):
    too_wide = """() => [...document.querySelectorAll("html, main, .scroller, .sessions, pre")]
        .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.tagName + each.className)"""
    page.set_viewport_size({"width": 375, "height": 700})
    enter(page, site, [REFUND[0], call("shop.clerk.refund", order=7, note="n" * 300)])
    send(page, "g" * 300)
    expect(page.locator(".approval")).to_be_visible()
    page.get_by_text("Sessions", exact=True).click()
    assert page.evaluate(too_wide) == []
    visit(page, "Approvals")
    expect(page.get_by_text("Open its session")).to_be_visible()
    assert page.evaluate(too_wide) == []
    visit(page, "Marketplace")
    press(page, "Try shop.quote")
    assert page.evaluate(too_wide) == []
