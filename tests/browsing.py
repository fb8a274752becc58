"""Looking at the dashboard in a real browser."""

import contextlib
import re

import pytest

from benchmarks.support.browser import CHROMIUM, chromium

expect = pytest.importorskip("playwright.sync_api").expect
expect.set_options(timeout=30_000)
needs_chromium = pytest.mark.skipif(CHROMIUM is None, reason="needs Chromium on PATH")

PAGES = ("scaling", "decisions", "tasks", "verdict", "profile", "workers", "jobs", "errors")
PIXELS = """(canvas, name) => {
    const colour = getComputedStyle(canvas).getPropertyValue(name).trim().split(" ")[0];
    const wanted = [1, 3, 5].map((at) => parseInt(colour.slice(at, at + 2), 16));
    const { data } = canvas.getContext("2d").getImageData(0, 0, canvas.width, canvas.height);
    let count = 0;
    for (let at = 0; at < data.length; at += 4) {
        count += data[at + 3] > 99 && wanted.every((v, i) => Math.abs(data[at + i] - v) < 4);
    }
    return count;
}"""


@contextlib.contextmanager
def new_page():
    """Playwright runs a loop in this thread, so it must not outlast a test."""
    with chromium("--host-resolver-rules=MAP hub.test 127.0.0.1") as browser:
        page, problems = browser.new_page(viewport={"width": 1280, "height": 900}), []
        page.on("pageerror", problems.append)
        page.on("console", lambda line: line.type == "error" and problems.append(line.text))
        yield page
        assert not [each for each in problems if "WebSocket" not in str(each)]


def figure(page, label):
    return page.locator(".figure", has_text=re.compile(f"^{label}")).locator("b")


def show(page, name):
    page.evaluate("name => { location.hash = name; }", name)
    expect(page.locator(f"#page-{name}")).to_be_visible()


def pixels(page, chart, colour):
    return page.locator(f"#{chart}-chart canvas").evaluate(PIXELS, colour)
