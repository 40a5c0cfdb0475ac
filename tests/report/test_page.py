import shutil

import numpy as np
import pydicom
import pytest
from playwright.sync_api import expect

from lamina import LabelMap, read_scan
from lamina.cli import run
from lamina.core.errors import LaminaError
from lamina.report import write_report
from tests.report.builders import BLUE, add_case, block, middle, pixels, predictions, report, where


@pytest.fixture
def side_files(monkeypatch):
    monkeypatch.setattr("lamina.report.page.ONE_FILE_BYTES", 0)
    monkeypatch.setattr("lamina.viewer.stack.BLOCK_PIXELS", 2 * 20 * 20)


def test_a_small_report_is_one_file(tmp_path):
    folder = predictions(tmp_path, [add_case(tmp_path, "a", block(), block())])
    assert run(["report", str(folder), "--out", str(tmp_path / "new/page.html")]) == 0
    assert [path.name for path in (tmp_path / "new").iterdir()] == ["page.html"]


def test_a_large_report_loads_only_what_is_shown_and_can_move(tmp_path, visit, side_files):
    image = np.zeros((20, 20, 5), np.int16) + np.int16([-1000, -1000, 40, 40, 240])
    rows = [add_case(tmp_path, name, image, block(image.shape)) for name in "ab"]
    write_report(predictions(tmp_path, rows, 'modality = "ct"'), tmp_path / "out/100% #1.html")
    moved = (tmp_path / "out").rename(tmp_path / "moved")
    page = visit(moved / "100% #1.html")
    assert middle(page)[0] == pytest.approx(127.5, abs=1)
    asked = []
    page.on("request", lambda request: asked.append(request.url.rsplit("/")[-1]))
    page.keyboard.press("ArrowDown")
    page.keyboard.press("ArrowDown")
    assert middle(page)[0] == 255
    assert asked == ["0-2.js"]

    shutil.rmtree(moved / "100% #1_files")
    page.keyboard.press("n")
    expect(page.locator("#failure")).to_contain_text("Keep the folder 100% #1_files beside")
    assert middle(page) == [0, 0, 0]  # not the last case's picture


def test_a_new_report_replaces_only_its_own_scans(tmp_path, side_files):
    rows = [add_case(tmp_path, "a", block(), block())]
    report(tmp_path, rows)
    (old,) = (tmp_path / "report_files").iterdir()
    (tmp_path / "report_files/scans-mine").mkdir()
    page = report(tmp_path, rows)
    (new,) = {path.name for path in (tmp_path / "report_files").iterdir()} - {"scans-mine"}
    assert new != old.name
    assert new in page.read_text(encoding="utf-8")
    assert (tmp_path / "report_files/scans-mine").is_dir()


def test_an_interrupted_report_leaves_the_last_one_whole(tmp_path, side_files, monkeypatch):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    rows = [add_case(tmp_path, "a", block(), block())]
    text = report(tmp_path, rows).read_bytes()
    before = sorted(tmp_path.rglob("*"))
    monkeypatch.setattr("jinja2.environment.TemplateStream.dump", interrupt)
    with pytest.raises(KeyboardInterrupt):
        report(tmp_path, rows)
    assert sorted(tmp_path.rglob("*")) == before
    assert (tmp_path / "report.html").read_bytes() == text


def test_unreadable_files_are_named_and_the_rest_is_shown(tmp_path, visit, capsys):
    folder = predictions(tmp_path, [add_case(tmp_path, name, block(), block()) for name in "abc"])
    (tmp_path / "scans/a.nii.gz").unlink()
    (folder / "b.nii.gz").write_bytes((folder / "b.nii.gz").read_bytes()[:40])
    assert run(["report", str(folder), "--out", str(tmp_path / "r.html")]) == 1
    said = capsys.readouterr().err
    assert [f"{name}.nii.gz" in said for name in "abc"] == [True, True, False]
    page = visit(tmp_path / "r.html")
    assert "b.nii.gz could not be read" in page.inner_text("#failure")
    page.keyboard.press("n")
    assert "without its scan" in page.inner_text("#failure")
    assert len(where(pixels(page), BLUE))
    assert "Failed (1)" in page.text_content("#status-filter")


def test_a_run_in_which_every_case_failed_still_has_a_report(tmp_path, visit):
    row = {"case": "a", "image": "a.nii", "label": "", "status": "failed", "review_score": ""}
    row["message"] = "It is empty."
    page = visit(report(tmp_path, [row]))
    assert page.inner_text("#failure") == "It is empty."
    page.click("#show-summary")
    assert "1 failed" in page.inner_text("#summary")


def test_bad_requests_are_refused_before_anything_is_written(tmp_path):
    row = add_case(tmp_path, "a", block(), block())
    folder = predictions(tmp_path, [row])
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(LaminaError, match=r"ends in \.html"):
        write_report(folder, folder / "cases.csv")
    with pytest.raises(LaminaError, match="nowhere"):
        write_report(folder, tmp_path / "r.html", tmp_path / "nowhere")
    assert sorted(tmp_path.rglob("*")) == before


def test_no_name_or_birth_date_comes_from_a_header(tmp_path):
    header = pydicom.dcmread(pydicom.examples.get_path("ct"))
    header.PatientName, header.PatientBirthDate = "Zzyzx^Phantom", "19010203"
    (tmp_path / "series").mkdir()
    header.save_as(tmp_path / "series/1.dcm")
    scan = read_scan(tmp_path / "series")
    LabelMap((scan.voxels > 500).astype(np.uint8), scan.geometry).save(tmp_path / "masks/a.nii.gz")
    page = report(tmp_path, [{"case": "a", "image": "../series", "label": "a.nii.gz"}])
    text = page.read_text(encoding="utf-8")
    assert '"hounsfield":true' in text  # the series was read
    assert "Zzyzx" not in text
    assert "19010203" not in text
