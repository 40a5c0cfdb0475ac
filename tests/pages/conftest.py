"""A browser's tab is dear, so the tests of one module share a server and a tab where they can."""

from contextlib import ExitStack

import pytest

from benchmarks.reader import Reader
from lamina.labelling import label
from tests.pages.hands import settle
from tests.prediction.conftest import project as project

LAPTOP = {"width": 1366, "height": 650}
# The pages support Safari 16.4, so the tests run without what it lacks, by MDN's tables.
AS_SAFARI = """
const remove = (owner, names) => names.split(" ").forEach((name) => delete owner[name]);
remove(PointerEvent.prototype, "getCoalescedEvents getPredictedEvents");
remove(Iterator.prototype, "drop every filter find flatMap forEach map reduce some take toArray");
remove(Set.prototype, "difference intersection union isSubsetOf isSupersetOf isDisjointFrom");
remove(CanvasRenderingContext2D.prototype, "filter reset");
remove(Element.prototype, "checkVisibility");
remove(HTMLElement.prototype, "showPopover");
remove(Response.prototype, "bytes");
remove(ReadableStream.prototype, "values");
remove(Promise, "try withResolvers");
remove(Object, "groupBy");
remove(Map, "groupBy");
remove(AbortSignal, "any");
remove(Uint8Array, "fromBase64");
remove(window, "requestIdleCallback scheduler");
"""


@pytest.fixture(scope="module")
def serve():
    """Start a server, after stopping the last. Gives a `Reader` of it."""
    with ExitStack() as running:

        def serve(data, start=label, **options):
            running.close()
            if start is label:
                options = {"train": False} | options
            served = running.enter_context(start(data, **options))
            reader = Reader(served.address)
            reader.url, reader.folder = served.address, served.folder
            return reader

        yield serve


@pytest.fixture(scope="module")
def context(browser):
    context = browser.new_context(viewport=LAPTOP, device_scale_factor=1.25)
    context.set_default_timeout(60_000)
    context.add_init_script(AS_SAFARI)
    context.faults = []
    yield context
    context.close()


@pytest.fixture(scope="module")
def visit(context):
    """Open an address in a new tab."""

    def visit(url):
        page = context.new_page()
        page.on("pageerror", context.faults.append)
        page.on("console", lambda m: "Security Policy" in m.text and context.faults.append(m.text))
        page.on("dialog", lambda dialog: dialog.accept())
        page.goto(url)
        settle(page)
        return page

    return visit


@pytest.fixture(autouse=True)
def _no_script_error(request):
    yield
    if "context" in request.fixturenames:
        faults = request.getfixturevalue("context").faults
        seen, faults[:] = faults[:], []
        assert seen == []
