from dataclasses import replace

import numpy as np
import pytest
from playwright.sync_api import expect

from lamina import formats
from lamina.measures.retinal import thickness_maps
from tests.report.builders import (
    BLUE,
    YELLOW,
    add_case,
    cells,
    pixels,
    report,
    where,
)

RETINA = """modality = "oct"
spacing_mm = [0.1, 0.01, 0.2]
layers = [1, 2]
[labels]
1 = "inner"
2 = "outer"
"""


def volume(root, name, **columns):
    """6 × 6 mm, 200 µm thick; 100 more on the fundus's right, and 40 more in its upper half."""
    slices, rows, across = np.indices((30, 60, 60))
    floor = 30 + 10 * (across >= 30) + 4 * (slices >= 15)
    mask = np.select([rows < 10, rows < 20, rows < floor], [0, 1, 2]).astype(np.uint8)
    (root / "masks").mkdir(exist_ok=True)
    np.save(root / f"{name}.npy", mask * 20)
    np.save(root / "masks" / f"{name}.npy", mask)
    return {"case": name, "image": f"../{name}.npy", "label": f"{name}.npy", **columns}


def sector(page, name):
    """The sector's number, and where it is drawn."""
    text = page.locator("#etdrs .value", has_text=name)
    return text.text_content().removesuffix(name), text.bounding_box()


def test_nasal_and_temporal_follow_the_eye(tmp_path, visit):
    rows = [volume(tmp_path, "od", eye="right"), volume(tmp_path, "os", eye="left")]
    page = visit(report(tmp_path, [*rows, volume(tmp_path, "unknown")], RETINA))
    for eye, right, left in (
        ("Right eye", "nasal", "temporal"),
        ("Left eye", "temporal", "nasal"),
        ("Eye unknown", "image right", "image left"),
    ):
        expect(page.locator("#maps")).to_contain_text(eye)
        assert page.inner_text("#orientation").startswith("No " if "unknown" in eye else eye)
        (thick, there), (thin, here) = (sector(page, f"outer {side}") for side in (right, left))
        assert (thick, thin) == ("320", "220")
        assert there["x"] > here["x"]
        letters = page.locator("#etdrs text:not(.value)").all()
        letters.sort(key=lambda letter: letter.bounding_box()["x"])
        ends = [letter.text_content().lower() for letter in letters[::3]]
        assert ends == ([] if "unknown" in eye else [left[0], right[0]])
        page.keyboard.press("n")


def test_the_map_lies_as_its_sectors_do_and_opens_b_scans(tmp_path, visit):
    page = visit(report(tmp_path, [volume(tmp_path, "od", eye="right")], RETINA))
    (thick, upper), (thin, lower) = (sector(page, f"outer {s}") for s in ("superior", "inferior"))
    assert (thick, thin, upper["y"] < lower["y"]) == ("290", "250", True)
    green = pixels(page, "maps")[..., 1]  # which rises along the colour scale
    assert green[-5, 5] < green[5, 5] < green[-5, -5] < green[5, -5]
    page.click("#thickness-map", position={"x": 5, "y": 1})
    expect(page.locator("#slice-text")).to_have_text("30 / 30")
    page.select_option("#maps select", "inner")
    expect(page.locator("#etdrs .value").first).to_have_text("100central")


def test_radial_b_scans_get_no_fundus_map(tmp_path, visit, monkeypatch):
    def as_radial(mask, description):
        return thickness_maps(
            replace(mask, geometry=replace(mask.geometry, raster=None)), description
        )

    monkeypatch.setattr("lamina.viewer.retina.thickness_maps", as_radial)
    page = visit(report(tmp_path, [volume(tmp_path, "star", eye="right")], RETINA))
    expect(page.locator("#maps")).to_contain_text("No thickness map")
    assert not page.locator("#thickness-map").count()


def test_a_b_scan_has_boundaries_at_the_edges_of_its_layers(tmp_path, visit):
    mask = np.repeat(np.uint8([0, 1, 2, 0]), [10, 10, 30, 10])[None].repeat(12, axis=0)
    row = add_case(tmp_path, "line", mask * 20, mask, ending=".png")
    page = visit(report(tmp_path, [row], RETINA))
    column = pixels(page)[:, 400:401]
    (top, *_), (between, *_, floor) = (where(column, colour)[:, 0] for colour in (BLUE, YELLOW))
    assert (floor - between) / (between - top) == pytest.approx(3, abs=0.15)
    assert np.ptp(where(column, BLUE)[:, 0]) < 3  # one line, where an outline has two
    assert cells(page, "Mean thickness, µm") == [
        ["inner", "100.0"],
        ["outer", "300.0"],
        ["all layers", "400.0"],
    ]


def test_the_viewer_and_the_chart_follow_the_table_over_the_header(tmp_path, visit, monkeypatch):
    read = formats.read_scan
    monkeypatch.setattr(formats, "read_scan", lambda path: replace(read(path), laterality="right"))
    row = volume(tmp_path, "a", eye="OS", centre_column=50, centre_slice=22, site="Oslo")
    page = visit(report(tmp_path, [row], RETINA))
    assert sector(page, "central")[0] == "340"  # 200 + 100 + 40: up and to the right
    assert page.inner_text("#orientation").startswith("Left eye")
    assert "Left eye" in page.inner_text("#maps")
    page.hover("#thickness-map", position={"x": 5, "y": 1})
    assert page.inner_text("#maps .readout") == "240 µm"


def test_a_thin_b_scan_opens_tall_with_a_profile_that_can_be_read(tmp_path, visit):
    """6 mm wide; 200 µm thick in its left half, and 300 µm in its right."""
    across, rows = np.indices((60, 60))
    mask = np.select([rows < 10, rows < 20, rows < 30 + 10 * (across >= 30)], [0, 1, 2])
    mask = mask.astype(np.uint8)
    row = add_case(tmp_path, "line", mask * 20, mask, truth=mask, ending=".png")
    page = visit(report(tmp_path, [row], RETINA))

    def height():
        picture = pixels(page)
        return where(picture, YELLOW)[:, 0].max() - where(picture, BLUE)[:, 0].min()

    assert height() > 120
    page.uncheck("#deepen")
    assert height() == pytest.approx(np.ptp(where(pixels(page), BLUE)[:, 1]) * 0.3 / 6, abs=3)

    axis = page.locator("#maps .x-axis text")
    assert axis.all_text_contents() == [*"024", "Along the B-scan (mm)"]
    for millimetres, thickness in ((2, 200), (4, 300)):
        axis.nth(millimetres // 2).hover()
        assert page.locator("#maps .readout span").all_text_contents() == [
            f"At {millimetres} mm",
            f"Truth {thickness} µm",
            f"Prediction {thickness} µm",
        ]
