from contextlib import ExitStack

import pytest

from benchmarks.reader import Reader
from lamina.labelling import label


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
