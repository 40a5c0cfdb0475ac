"""What users stored with Lamina 0.1.0 opens whole. make_stored.py wrote the archive."""

import csv
import json
import tarfile
from pathlib import Path

import nibabel
import numpy as np
import pytest
import SimpleITK

import lamina
from lamina.cli import run
from lamina.datasets import open_dataset, read_description
from lamina.report import write_report

NAMES = [f"phantom0{patient}_frame0{frame}" for patient in (1, 2, 3, 4) for frame in (1, 2)]
LABELS = {1: "right ventricle", 2: "myocardium", 3: "left ventricle"}
pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    with tarfile.open(Path(__file__).with_name("stored-0.1.0.tar.xz")) as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.chdir(tmp_path)


def command(line):
    return run(line.split())


def voxels(path):
    return np.asarray(nibabel.load(path).dataobj)


def rows(path):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file))


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def assert_same_table(new, old):
    """Every old cell is in the new table, which may have more columns."""
    for now, was in zip(new, old, strict=True):
        for column, cell in was.items():
            try:
                assert float(now[column]) == pytest.approx(float(cell), abs=1e-4), column
            except (TypeError, ValueError):
                assert now[column] == cell, column


@pytest.mark.parametrize("path", ["run", "run/model.safetensors", "model.onnx"])
def test_the_model_gives_the_stored_masks_and_review_scores(path):
    model = lamina.load_model(path, "cpu", "float32")
    assert model.info.description.labels == LABELS
    for row in rows("masks/cases.csv"):
        prediction = model.segment(lamina.read_scan(f"data/images/{row['case']}.nii.gz"))
        expected = voxels(f"masks/{row['label']}")
        assert set(np.unique(expected)) == {0, 1, 2, 3}
        # Another processor may round a near tie the other way.
        assert np.count_nonzero(prediction.mask.voxels != expected) <= 1
        assert prediction.review.score == pytest.approx(float(row["review_score"]), abs=0.01)


def test_the_stopped_run_resumes_from_its_checkpoint_and_finishes():
    from safetensors import safe_open

    with safe_open("stopped/checkpoint.safetensors", "np") as checkpoint:
        position = json.loads(checkpoint.metadata()["lamina"])
    assert 0 < position["progress"] < 1
    assert command("train data --out stopped --resume --device cpu") == 0
    summary = json.loads(Path("stopped/summary.json").read_bytes())
    assert summary["step"] > position["step"]
    assert summary["history"][: len(position["history"])] == position["history"] != []
    assert lamina.load_model("stopped").info.description.labels == LABELS


def test_the_finished_run_is_left_alone_and_still_names_its_validation_cases():
    model = Path("run/model.safetensors").read_bytes()
    assert command("train data --out run --resume") == 0
    assert Path("run/model.safetensors").read_bytes() == model
    assert command("predict run data --split valid --out valid") == 0
    assert [row["case"] for row in rows("valid/cases.csv")] == NAMES[4:6]


def test_the_predictions_are_measured_scored_and_reported_as_before():
    before = contents("masks")
    assert command("measure masks --csv volumes.csv") == 0
    for table in ("volumes.csv", "volumes-heart.csv"):
        assert_same_table(rows(table), rows(f"results/{table}"))
    assert command("evaluate masks data --json scores.json") == 0
    new, old = (json.loads(Path(f, "scores.json").read_bytes()) for f in (".", "results"))
    assert_same_table([new["mean"], *new["rows"]], [old["mean"], *old["rows"]])
    assert not write_report("masks", "report.html", "data").problems
    assert all(name in Path("report.html").read_text("utf-8") for name in NAMES)
    assert before.items() <= contents("masks").items()


def test_the_predictions_folder_takes_the_same_command_again():
    before = rows("masks/cases.csv")
    assert command("predict run data --out masks --uncertainty --precision float32") == 0
    kept = ("case", "image", "label", "status", "patient", "uncertainty", "model")
    assert_same_table(rows("masks/cases.csv"), [{key: row[key] for key in kept} for row in before])


def test_the_predictions_folder_keeps_its_other_cases_and_an_edited_mask():
    edited = Path(f"masks/{NAMES[0]}.nii.gz")
    edited.write_bytes(Path(f"data/labels/{NAMES[0]}.nii.gz").read_bytes())
    work = edited.read_bytes()
    command(f"predict run data/images/{NAMES[0]}.nii.gz --out masks")
    assert edited.read_bytes() == work
    listed = {row["case"] for row in rows("masks/cases.csv") if row["status"] == "ok"}
    assert listed >= set(NAMES[1:])


def test_slicer_segmentations_keep_their_voxels_and_names():
    for name in NAMES[4:6]:
        scan = lamina.read_scan(f"data/images/{name}.nii.gz")
        mask = lamina.read_mask(f"slicer/{name}.seg.nrrd", like=scan)
        expected = SimpleITK.GetArrayFromImage(SimpleITK.ReadImage(f"slicer/{name}.seg.nrrd")).T
        np.testing.assert_array_equal(mask.voxels, expected)
        assert dict(mask.names) == LABELS


def test_the_review_gives_its_accepted_and_corrected_masks_and_trains():
    saved = {row["case"]: row for row in rows("reviewed/review.csv")}
    assert sorted(row["decision"] for row in saved.values()) == ["accepted"] * 3 + ["flagged"]
    dataset = open_dataset("reviewed/review.csv")
    assert {case.name for case in dataset.cases} == saved.keys()
    for case in dataset.cases:
        flagged = saved[case.name]["decision"] == "flagged"
        expected = voxels(f"{'data/labels' if flagged else 'reviewed'}/{case.name}.nii.gz")
        np.testing.assert_array_equal(dataset.read(case)[1].voxels, expected)
        assert case.extra.get("note", "") == ('=apex missed; "basal", née' if flagged else "")
    assert command("measure reviewed/review.csv --csv corrected.csv") == 0
    assert command("train reviewed/review.csv --init run --out tuned --epochs 1 --device cpu") == 0
    assert lamina.load_model("tuned").info.description.labels == LABELS


def test_predicting_into_a_reviewed_folder_loses_no_work():
    work = contents("reviewed/corrected") | {
        Path("reviewed/review.csv"): Path("reviewed/review.csv").read_bytes()
    }
    masks = {file: voxels(file) for file in Path("reviewed").glob("*.nii.gz")}
    command("predict stopped/model.safetensors data --out reviewed")
    assert work.items() <= contents("reviewed").items()
    for file, reviewed in masks.items():
        np.testing.assert_array_equal(voxels(file), reviewed)


@pytest.mark.parametrize("name", ["typed.toml", "written.toml"])
def test_a_description_keeps_every_key(name):
    description = read_description(Path(name))
    assert description.modality == "oct"
    assert tuple(description.spacing_mm) == (0.01133, 0.00387)
    assert (description.background, description.ignore) == ((0, 8), 255)
    assert (description.layers, description.mirror_pairs) == ((1, 2), ((3, 4),))
    assert description.labels == {
        1: "NFL",
        2: 'couche "plexiforme" interne é',
        3: "left cyst",
        4: "right cyst",
        2**24 + 0xFF0000: "fluid",
    }
