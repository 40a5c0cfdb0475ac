"""The list of cases: what it marks, what it finds, and going back."""

import numpy as np
import pytest
from playwright.sync_api import expect

from lamina import LaminaWarning
from lamina.report import write_report
from tests.report.builders import add_case, block, cells, names, report, settle


@pytest.fixture(scope="module")
def mixed(tmp_path_factory):
    root = tmp_path_factory.mktemp("mixed")
    holed = block().astype(np.float32)
    holed[0, 0, 0] = np.nan
    rows = [
        add_case(root, "Müller", block(), block(), patient="Søren"),
        add_case(root, "IMG7731", block(), block()) | {"case": "renamed"},
        add_case(root, "lost", block(), block()),
        add_case(root, "squint", block(), block(), eye="both"),
        add_case(root, "holed", holed, block()),
        add_case(root, "noted", block(), block(), message="A slice is missing."),
        {"case": "torn", "image": "torn.nii", "status": "failed", "message": "It is cut short."},
    ]
    (root / "scans/lost.nii.gz").unlink()
    with pytest.warns(LaminaWarning, match="holed.nii.gz"):
        return report(root, rows)


def test_causes_show_in_the_list_the_case_and_the_summary(mixed, visit):
    page = visit(mixed)
    assert names(page)[0] == "torn"
    expect(page.locator("#list li:first-child")).to_contain_text("It is cut short.")
    page.select_option("#finding-filter", "not_shown")
    assert names(page) == ["lost", "squint"]
    page.click("#list .name >> text=squint")
    assert "is not an eye" in page.inner_text("#failure")
    page.select_option("#finding-filter", "")
    for name, words in (("holed", "holed.nii.gz"), ("noted", "A slice is missing.")):
        page.click(f"#list .name >> text={name}")
        assert words in page.inner_text("#findings")
    page.click("#show-summary")
    assert "lost" in page.locator("#summary .alert p").first.inner_text()


def test_search_finds_accents_files_causes_and_statuses(mixed, visit):
    page = visit(mixed)
    for query, found in {
        "MULLER": ["Müller"],
        "mu\u0308ller soren": ["Müller"],
        "img7731.nii": ["renamed"],
        "failed": ["torn"],
        "slice is missing": ["noted"],
        "nowhere": [],
    }.items():
        page.fill("#search", query)
        assert names(page) == found, query


def test_back_and_forward_stay_in_the_report(mixed, visit):
    page = visit(mixed)
    page.keyboard.press("n")
    page.click("#show-summary")
    page.click("#show-cases")
    page.go_back()
    expect(page.locator("#summary")).to_be_visible()
    for move, name in (
        (page.go_back, "Müller"),
        (page.go_back, "torn"),
        (page.go_forward, "Müller"),
    ):
        move()
        expect(page.locator("#name:visible")).to_have_text(name)


def test_a_drawn_mask_is_not_called_a_prediction(tmp_path, visit):
    add_case(tmp_path, "a", block(), block(), truth=block())
    page = visit(write_report(tmp_path / "masks", tmp_path / "r.html", tmp_path / "truth").page)
    settle(page)
    assert page.inner_text("#prediction figcaption") == "Mask"
    assert cells(page, "Volume, ml")
    assert "Prediction" not in page.inner_text("#cases")
    page.click("#show-summary")
    assert "Mask − truth" in page.text_content("#summary")


def test_a_study_that_cannot_be_measured_still_has_its_page(tmp_path):
    row = add_case(tmp_path, "a", block(), block(), eye="both")
    page = report(tmp_path, [row], 'layers = [1]\n[labels]\n1 = "retina"')
    assert "is not an eye" in page.read_text(encoding="utf-8")
