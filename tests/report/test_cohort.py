"""The report shows what readers made of a cohort, and changes nothing."""

import subprocess
import sys

import pytest

import lamina
from lamina.report import write_report
from tests.report.builders import YELLOW, add_case, block, cells, names, pixels, predictions, where

NOTE = '</script><img src=x onerror="alert(1)"> apex missing'


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("read")
    cases = ("accepted", "corrected", "excluded", "flagged", "untouched")
    folder = predictions(root, [add_case(root, name, block(), block()) for name in cases])
    cohort = lamina.open_cohort(folder)
    cohort.accept("accepted", reader="AB")
    cohort.edit("corrected", ([14] * 4, [12, 13, 14, 15], [1] * 4), 2, reader="AB")
    cohort.exclude("excluded", "artefact", reader="AB")
    cohort.flag("flagged", NOTE, reader="CD")
    return folder


def test_statuses_notes_and_corrections_are_shown_and_no_key_changes_them(folder, tmp_path, visit):
    page = visit(write_report(folder, tmp_path / "report.html").page)
    assert names(page) == ["flagged", "excluded", "untouched", "corrected", "accepted"]
    page.keyboard.type("af")
    assert page.locator("#reading p").all_inner_texts() == ["Read by CD", f"“{NOTE}”"]
    assert page.inner_text("#reading .badge") == "flagged"
    assert page.inner_text("#tables") == "" and not page.locator("img").count()
    page.click("#list .name >> text=corrected")
    assert len(where(pixels(page), YELLOW))
    assert page.inner_text("#prediction figcaption") == "Correction"
    assert cells(page, "Volume, ml")[1][:2] == ["second", "0.0200"]  # 4 voxels of 5 mm³
    page.click("#show-summary")
    assert cells(page, "Measurements")[0][1] == "3 of 5"
    assert [row[-1] for row in cells(page, "held back")] == [NOTE, "artefact"]
    assert page.evaluate("localStorage.length + sessionStorage.length") == 0


@pytest.mark.slow
def test_it_loads_no_torch(folder, tmp_path):
    words = ["report", str(folder), "--out", str(tmp_path / "report.html")]
    script = f"import sys, lamina.cli; sys.exit(lamina.cli.run({words}) or 'torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)
