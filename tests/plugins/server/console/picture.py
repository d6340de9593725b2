"""Takes the README's picture of the console: `python -m tests.plugins.server.console.picture`."""

import shutil

from playwright.sync_api import sync_playwright

from regnexe_core.testing import call
from tests.plugins.server.console.conftest import FLAGS, TIMEOUT_MS
from tests.plugins.server.console.site import Site, Tab, priced
from tests.support.command_line import CHECKOUT

EARLIER_GOALS = ["Which carrier is the cheapest?", "Do we deliver to Oslo?"]
SCRIPT = [
    *(priced("Yes.") for _ in EARLIER_GOALS),
    priced(call("shop.ship", order=8)),
    priced("A new lamp is on its way as **order 8**. Next is the refund.", call("shop.clerk", task="Refund order 7")),
    priced(call("shop.clerk.refund", order=7, note="Arrived broken")),
]


def take_picture(site, page):
    page.set_default_timeout(TIMEOUT_MS)
    site.model.play(SCRIPT)
    tab = Tab(page, site.url, "default")
    for number, goal in enumerate(EARLIER_GOALS):
        tab.api("POST", f"sessions/{number}/runs", goal=goal, wait=True)
    tab.sign_in().send("The lamp of order 7 arrived broken. Ship a new one and refund it.")
    for part in (".approval", ".markdown strong", ".sessions .badge.warn", "#count"):
        tab.locator(part).wait_for()
    tab.screenshot(path=CHECKOUT / "docs/console.png")


if __name__ == "__main__":
    site = Site().start()
    try:
        with sync_playwright() as playwright:
            browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=FLAGS)
            take_picture(site, browser.new_page(viewport={"width": 1180, "height": 820}, locale="en-US"))
    finally:
        site.stop()
