import pytest

from tests.pages.conftest import AS_SAFARI, LAPTOP


@pytest.fixture(scope="session")
def offline_tab(browser):
    """One tab for all reports, with the list of its faults."""
    context = browser.new_context(viewport=LAPTOP, offline=True)
    context.add_init_script(AS_SAFARI)
    page = context.new_page()
    page.set_default_timeout(60_000)
    faults = []
    page.on("pageerror", faults.append)
    page.on("request", lambda r: r.url.startswith(("file:", "blob:")) or faults.append(r.url))
    page.on("console", lambda m: "Content Security Policy" in m.text and faults.append(m.text))
    yield page, faults
    context.close()


@pytest.fixture
def visit(offline_tab):
    """Open a page from disk. A script error, or a request beyond the disk, fails the test."""
    page, faults = offline_tab
    faults.clear()

    def visit(path):
        page.mouse.move(0, 0)
        page.goto(path.as_uri())
        return page

    yield visit
    assert faults == []
