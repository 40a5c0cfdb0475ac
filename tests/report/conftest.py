import pytest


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
