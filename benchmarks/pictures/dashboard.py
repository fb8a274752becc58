"""Makes docs/images/dashboard.png: the live dashboard during the second of two bursts of work."""

import random
import sys
import time

from benchmarks.support.browser import chromium
from tidemill import Client, LocalCluster, wait


def download(number):
    time.sleep(random.uniform(0.5, 0.9))


def calibrate(*images):
    time.sleep(random.uniform(1.2, 1.8))


def simulate(seed, *calibration):
    time.sleep(random.uniform(0.3, 0.7))


def summarise(*runs):
    time.sleep(0.5)


def main(path: str = "docs/images/dashboard.png") -> None:
    with (
        chromium() as browser,
        browser.new_page(viewport={"width": 1360, "height": 820}, device_scale_factor=1.5) as page,
        LocalCluster("survey", n_workers=0, dashboard_address=":0") as cluster,
        Client(cluster) as client,
    ):
        page.goto(cluster.dashboard_link)
        cluster.adapt(minimum=0, maximum=16)
        images = client.map(download, range(48))
        calibrations = [client.submit(calibrate, *images[n::4]) for n in range(4)]
        wait(calibrations)
        time.sleep(3)
        runs = client.map(simulate, range(400), [calibrations] * 400)
        summaries = [client.submit(summarise, *runs[n::8]) for n in range(8)]
        wait(runs[:260])
        page.screenshot(path=path, full_page=True)
        client.cancel(summaries)


if __name__ == "__main__":
    main(*sys.argv[1:])
