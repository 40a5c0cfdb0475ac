import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lamina.cli import run
from tests.datasets.builders import noise, save, volumes


@pytest.fixture
def data(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    return volumes(tmp_path / "study", ["patient1_a", "patient1_b", "patient2_a"])


def test_check_says_what_it_found(data, capsys):
    assert run(["check", str(data), "--json", "found.json"]) == 0
    output = capsys.readouterr().out
    assert "3 cases of 2 patients" in output
    assert "across 0.8 mm, down 1.2 mm, between slices 4 mm" in output
    found = json.loads(Path("found.json").read_text())
    assert (found["layout"], found["patients"], found["problems"]) == ("two folders", 2, [])
    assert {label["value"]: label["voxels"] for label in found["labels"]} == {0: 972, 1: 54, 2: 54}
    assert Image.open("study-check.png").width > 3 * 320


def test_faults_of_the_listing_and_of_the_files_come_together(data, capsys):
    save(data / "dataset.toml", 'modality = "xray"')
    rows = ["images/patient1_a.nii.gz,labels/gone.nii.gz,train", "images/patient2_a.nii.gz,,trian"]
    save(data / "cases.csv", "\n".join(["image,label,split", *rows]))
    assert run(["check", str(data), "--json", "found.json"]) == 2
    errors = capsys.readouterr().err
    assert all(part in errors for part in ("xray", "gone.nii.gz", "trian"))
    assert sum(p["fatal"] for p in json.loads(Path("found.json").read_text())["problems"]) == 3


def test_nothing_is_written_into_the_data(data, monkeypatch):
    before = sorted(data.rglob("*"))
    monkeypatch.chdir(data)
    assert run(["check", "."]) == 0
    assert sorted(data.rglob("*")) == before
    assert len(list(data.parent.glob("*/study-check.png"))) == 1


def test_the_sheet_has_true_aspect_and_never_replaces_a_scan(tmp_path):
    image = save(tmp_path / "images/a.png", noise(0, (40, 40)))
    mask = np.zeros((40, 40))
    mask[10:30, 10:30] = 1
    save(tmp_path / "labels/a.png", mask[..., None] * [255, 0, 0])
    save(tmp_path / "dataset.toml", "spacing_mm = [2, 1]")
    assert run(["check", str(tmp_path), "--sheet", str(tmp_path / "sheet.png")]) == 0
    below_legend = np.array(Image.open(tmp_path / "sheet.png"))[35:]
    rows, columns = np.nonzero((below_legend == [255, 0, 0]).all(axis=2))
    assert (np.ptp(columns) + 1, np.ptp(rows) + 1) == (160, 80)

    before = image.read_bytes()
    assert run(["check", str(tmp_path), "--sheet", str(image)]) == 2
    assert image.read_bytes() == before
