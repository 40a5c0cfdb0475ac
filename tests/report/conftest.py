import shutil

import pytest

OFFLINE = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-domain-reliability",
    "--disable-sync",
    "--no-pings",
    "--host-resolver-rules=MAP * ~NOTFOUND",
    "--disable-gpu",
    "--disable-3d-apis",
]


@pytest.fixture(scope="package")
def browser():
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)  # for busy machines
    chromium = shutil.which("chromium")
    if chromium is None:
        pytest.skip("chromium is not on PATH")
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=chromium, args=OFFLINE)
        yield browser
        browser.close()


@pytest.fixture
def visit(browser):
    """Open a page from disk. A script error, or a request beyond the disk, fails the test."""
    context = browser.new_context(viewport={"width": 1280, "height": 720}, offline=True)
    page = context.new_page()
    faults = []
    page.on("pageerror", faults.append)
    page.on("request", lambda r: r.url.startswith(("file:", "blob:")) or faults.append(r.url))
    page.on("console", lambda m: "Content Security Policy" in m.text and faults.append(m.text))

    def visit(path):
        page.goto(path.as_uri())
        return page

    yield visit
    context.close()
    assert faults == []
