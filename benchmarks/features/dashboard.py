"""What an open dashboard costs on empty tasks, with Chromium on the same machine.

Rounds with and without the page take turns on one cluster, in an order that cancels drift.
"""

import argparse
import statistics
import sys
import time

from playwright.sync_api import expect

from benchmarks.support.browser import chromium
from tidemill import Client

TASKS, MAPS, BAR = 100_000, 3, 0.95
SETTLE_SECONDS = 2


def rate(client: Client) -> float:
    time.sleep(SETTLE_SECONDS)  # Loading or closing a page is not what is measured.
    began = time.perf_counter()
    for _ in range(MAPS):
        if client.gather(client.map(abs, range(TASKS))) != list(range(TASKS)):
            sys.exit("The results are wrong.")
    return MAPS * TASKS / (time.perf_counter() - began)


def watched_rate(client: Client, page, name: str) -> float:
    page.goto(f"{client.dashboard_link}#{name}")
    finished = page.locator(".figure b").nth(1)
    before = finished.inner_text()
    result = rate(client)
    expect(finished).not_to_have_text(before, timeout=10_000)  # The page has been live.
    page.goto(client.dashboard_link.replace("/status", "/health"))  # It keeps its process.
    return result


def main() -> bool:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pairs", type=int, default=8)
    parser.add_argument("pages", nargs="*", default=["scaling", "tasks"])
    options, ratios = parser.parse_args(), []
    with chromium() as browser, Client(n_workers=2, dashboard_address=":0") as client:
        page = browser.new_page(viewport={"width": 1440, "height": 900})
        watched_rate(client, page, "scaling")
        for name in options.pages:
            pairs = []
            for number in range(options.pairs):
                first = rate(client) if number % 2 else None
                pairs.append((watched_rate(client, page, name), first or rate(client)))
            each = [watched / alone for watched, alone in pairs]
            watched, alone = map(statistics.median, zip(*pairs, strict=True))
            ratios.append(statistics.median(each))
            print(
                f"{name}: {watched:,.0f} tasks a second watched, {alone:,.0f} not. Ratio of pairs: "
                f"median {ratios[-1]:.3f}, {min(each):.3f} to {max(each):.3f}; the bar is {BAR}."
            )
    return min(ratios) > BAR


if __name__ == "__main__":
    sys.exit(not main())
