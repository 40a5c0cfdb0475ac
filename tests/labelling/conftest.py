import shutil
from contextlib import ExitStack

import pytest

from benchmarks.reader import Reader
from lamina.labelling import label
from tests.report.conftest import OFFLINE

LOOPBACK_ONLY = [flag.replace("~NOTFOUND", "~NOTFOUND, EXCLUDE 127.0.0.1") for flag in OFFLINE]


@pytest.fixture
def serve():
    """Start a server, without training unless that is asked for. Gives a `Reader` of it."""
    with ExitStack() as running:

        def serve(data, **options):
            running.close()
            served = running.enter_context(label(data, **{"train": False} | options))
            reader = Reader(served.address)
            reader.url, reader.folder = served.address, served.folder
            return reader

        yield serve


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=60_000)  # for busy machines
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=LOOPBACK_ONLY)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Open an address in a new tab. A script error, or a breach of the page's policy, fails."""
    context = browser.new_context(viewport={"width": 1200, "height": 700}, device_scale_factor=1.25)
    context.set_default_timeout(60_000)
    faults = []

    def visit(url):
        page = context.new_page()
        page.on("pageerror", faults.append)
        page.on("console", lambda m: "Content Security Policy" in m.text and faults.append(m.text))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        page.wait_for_selector("#viewer[aria-busy=false]")
        return page

    yield visit
    context.close()
    assert faults == []
