"""The Chromium that is on PATH, driven by playwright."""

import contextlib
import shutil

CHROMIUM = shutil.which("chromium") or shutil.which("chromium-browser")
_QUIET = ["--disable-gpu", "--disable-quic", "--no-proxy-server"]


@contextlib.contextmanager
def chromium(*flags: str):
    from playwright.sync_api import sync_playwright

    if CHROMIUM is None:
        raise SystemExit("This needs Chromium on PATH. On Debian: apt-get install chromium")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=CHROMIUM, args=[*_QUIET, *flags])
        try:
            yield browser
        finally:
            browser.close()
