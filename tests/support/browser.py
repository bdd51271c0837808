"""The page in headless Chromium. With SCREENSHOTS set to a folder, each view is saved there."""

import os
from contextlib import ExitStack, contextmanager
from pathlib import Path
from urllib.parse import urlsplit

from playwright.sync_api import expect

from tests.support.servers import serving


@contextmanager
def opened(browser, url, address="", **options):
    """Fails on any script error, and on any request for another origin."""
    context = browser.new_context(**({"viewport": {"width": 1280, "height": 860}} | options))
    page, faults = context.new_page(), []
    page.set_default_timeout(60_000)
    page.on("pageerror", lambda error: faults.append(error))
    page.on("console", lambda message: "Content Security Policy" in message.text and faults.append(message.text))
    page.on("request", lambda sent: sent.url.removeprefix("blob:").startswith(url) or faults.append(sent.url))
    try:
        page.goto(f"{url}/{address}")
        yield page
    finally:
        context.close()
    assert not faults


class Restartable(ExitStack):
    """A server that comes back at the same address, perhaps with another run."""

    url = "http://127.0.0.1:0"

    def start(self, *arguments, **named):
        self.url = self.enter_context(serving(*arguments, port=urlsplit(self.url).port, **named)).url
        return self

    stop = ExitStack.close


@contextmanager
def after_an_outage(browser, address, *arguments, width=1280, **named):
    """A page that was sent to this address while its server was down, and is told to try again once that is back."""
    viewport = {"width": width, "height": 860}
    with Restartable().start(*arguments, **named) as server, opened(browser, server.url, viewport=viewport) as page:
        page.wait_for_selector(".histogram")
        server.stop()
        go(page, address)
        expect(page.get_by_role("alert").first).to_contain_text("The server doesn't answer.")
        server.start(*arguments, **named)
        page.evaluate("document.querySelector('.failure button')?.click()")  # It may have recovered by itself.
        expect(page.get_by_role("alert")).to_have_count(0)
        yield page


def go(page, address):
    page.evaluate("address => location.assign(address)", address)


def photograph(page, name):
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    if folder := os.environ.get("SCREENSHOTS"):
        page.screenshot(path=Path(folder, f"{name}.png"))


def durations(page, sounds=3):
    expect(page.locator(".time", has_text="/")).to_have_count(sounds)
    return page.locator("audio").evaluate_all("all => all.map(audio => audio.duration)")


def downloaded(page, path):
    with page.expect_download() as download:
        page.get_by_role("button", name="Download").click()
    download.value.save_as(path)
    return path
