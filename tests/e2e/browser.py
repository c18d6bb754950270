"""Opens local pages in headless Chromium, which has no network."""

import contextlib
import os
import shutil
import sys
from pathlib import Path

import pytest

NAMES = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable")
FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--host-resolver-rules=MAP * ~NOTFOUND",
]


def find_chromium():
    if named := os.environ.get("MESHWRIGHT_CHROMIUM"):
        assert shutil.which(named), f"MESHWRIGHT_CHROMIUM is '{named}', which is no program"
        return shutil.which(named)
    if found := next(filter(None, map(shutil.which, NAMES)), None):
        return found
    return pytest.skip("install Chromium (apt install chromium), or set MESHWRIGHT_CHROMIUM")


@contextlib.contextmanager
def chromium():
    program = find_chromium()
    packages = Path(sys.prefix) / "apart" / "browser"
    assert packages.is_dir(), "Playwright is missing; `tools/dev test --full` installs it"
    sys.path.append(str(packages))
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=FLAGS)
        yield browser
        browser.close()


@contextlib.contextmanager
def opened(browser, path, width=1280, height=900):
    """Fails if the page prints or throws anything, or asks for another file."""
    context = browser.new_context(viewport={"width": width, "height": height}, offline=True)
    page, events = context.new_page(), []
    page.on("console", lambda message: events.append(message.text))
    page.on("pageerror", lambda error: events.append(error.stack))
    page.on("request", lambda request: events.append(request.url))
    try:
        page.goto(path.as_uri())
        assert events == [path.as_uri()], events
        yield page
        assert events == [path.as_uri()], events
    finally:
        context.close()
