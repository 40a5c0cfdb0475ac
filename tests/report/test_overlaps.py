import numpy as np

from lamina.report.overlay import overlay
from tests.report.builders import BLUE, YELLOW, add_case, pixels, report, where

DESCRIPTION = '[labels]\n1 = "liver"\n2 = "tumour"\n[overlaps]\n3 = [1, 2]\n'


def crossing():
    """A liver in columns 2 to 13, and a tumour in columns 10 to 17."""
    mask = np.zeros((20, 20, 3), np.uint8)
    mask[2:14, 4:16] += 1
    mask[10:18, 8:12] += 2
    return mask


def test_the_page_outlines_each_structure_whole(tmp_path, visit):
    rows = [add_case(tmp_path, "a", crossing() * 0, crossing())]
    page = visit(report(tmp_path, rows, DESCRIPTION))
    picture = pixels(page)
    liver, tumour = (np.ptp(where(picture, colour), axis=0) for colour in (BLUE, YELLOW))
    assert abs(tumour[1] / liver[1] - 8 / 12) < 0.03
    chips = page.locator("#legend > button").all_text_contents()
    assert chips == ["liver", "tumour"]
    row, column = where(picture, YELLOW).mean(axis=0)
    box = page.locator("#prediction canvas").bounding_box()
    names = set()
    for shift in (-0.25, 0.25):
        page.mouse.move(box["x"] + column + shift * tumour[1], box["y"] + row)
        names.add(page.inner_text("#probe").split(" · value")[0])
    assert names == {"liver · tumour", "tumour"}


def test_a_picture_outlines_each_structure_whole():
    labels = crossing()[..., 0].T
    colours = {1: BLUE, 2: YELLOW}
    picture = overlay(labels * 0, labels, colours, side_px=200, overlaps={3: (1, 2)})
    spans = [where(np.array(picture, int), colour)[:, 1] for colour in (BLUE, YELLOW)]
    assert [(own.min(), own.max()) for own in spans] == [(20, 139), (100, 179)]
