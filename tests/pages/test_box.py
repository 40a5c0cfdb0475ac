"""The box tool in the page. A threshold stands in for the network, so outlines are exact."""

from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
from playwright.sync_api import expect
from scipy import ndimage

from lamina.outlining import sam
from tests.labelling.builders import eventually
from tests.pages.hands import SHAPE, UNDRAWN, Hand, drawn, open_case, picture, tool
from tests.report.builders import TWO_LABELS, save

ORGAN, NEIGHBOUR, DIM = (1, 8, 10, 16, 20), (1, 8, 23, 12, 27), (1, 18, 10, 21, 20)


class Threshold:
    """Finds what is bright in the box. A click adds or removes the piece under it."""

    may_answer = Event()

    def __init__(self, folder):
        pass

    def encode(self, image, box, *_, **__):
        assert self.may_answer.wait(120)
        return image, box

    def segment(self, encoded, clicks=()):
        image, (top, left, bottom, right) = encoded
        inside = np.zeros(image.shape, bool)
        inside[top:bottom, left:right] = image[top:bottom, left:right] > 150
        pieces, _ = ndimage.label(image > 50)
        for row, column, is_inside in clicks:
            inside[pieces == pieces[row, column]] = is_inside
        return inside


@pytest.fixture(scope="module")
def studio(tmp_path_factory, serve, visit):
    data, downloads = tmp_path_factory.mktemp("box") / "scans", []
    image = np.where(picture(ORGAN, NEIGHBOUR) == 1, 200, np.where(picture(DIM) == 1, 90, 10))
    for name in "abc":
        save(data / f"{name}.nii.gz", np.dstack([image.T.astype(np.uint8)] * SHAPE[2]))
    (data / "dataset.toml").write_text(TWO_LABELS)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sam, "BoxSegmenter", Threshold)
        patch.setattr(sam, "weights_folder", lambda *_: data if downloads else None)
        patch.setattr(sam, "download_weights", lambda: downloads.append(1) or data)
        Threshold.may_answer.set()
        reader = serve(data)
        page = visit(reader.url)
        yield SimpleNamespace(page=page, downloads=downloads, mask=lambda: drawn(page, reader))


def begin(studio, name):
    page = studio.page
    open_case(page, name)
    tool(page, "polygon")
    tool(page, "box")
    if not studio.downloads:
        page.click("#question-yes")
        eventually(lambda: studio.downloads, 60)
    page.wait_for_selector("#hint:text('Drag a box')")
    return page, Hand(page)


def refined(page):
    page.wait_for_selector("#hint:text('Click what is missing')")


def test_weights_are_downloaded_only_with_consent(studio):
    page = studio.page
    tool(page, "box")
    expect(page.locator("#question")).to_contain_text("156 MB from huggingface.co")
    page.click("#question .cancel")
    Hand(page).drag((8, 6), (22, 17))
    page.click("#question .cancel")
    assert studio.downloads == [] and (studio.mask() == UNDRAWN).all()
    begin(studio, "a")
    assert studio.downloads == [1]


def test_a_box_is_refined_by_clicks_and_each_step_is_undone(studio):
    page, hand = begin(studio, "b")
    hand.drag((29, 22), (8, 6))
    refined(page)
    assert np.array_equal(studio.mask(), picture(ORGAN, NEIGHBOUR))
    hand.click((25, 10), button="right")
    refined(page)
    hand.click((15, 19))
    refined(page)
    assert np.array_equal(studio.mask(), picture(ORGAN, DIM))
    page.keyboard.press("Control+z")
    expect(page.locator("#notice")).to_contain_text("Undone")
    assert np.array_equal(studio.mask(), picture(ORGAN))


def test_the_page_stays_live_and_finishes_nothing_while_a_box_waits(studio):
    page, hand = begin(studio, "c")
    Threshold.may_answer.clear()
    try:
        hand.drag((8, 6), (22, 22))
        hand.click((15, 19))
        page.mouse.move(*hand.at((15, 12)))
        expect(page.locator("#probe")).to_contain_text("value 200")
        page.click("#finish")
        expect(page.locator("#notice")).to_contain_text("An outline is on its way")
        assert (studio.mask() == UNDRAWN).all()
    finally:
        Threshold.may_answer.set()
    refined(page)
    assert np.array_equal(studio.mask(), picture(ORGAN, DIM))
