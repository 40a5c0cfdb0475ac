"""What users stored with commit beb942c opens whole. make_stored_beb942c.py wrote the archive."""

import json
from pathlib import Path

import numpy as np
import pytest
import SimpleITK

import lamina
from lamina.datasets import open_dataset, read_description
from lamina.report import write_report
from tests.promises.stored import (
    LABELS,
    NAMES,
    NOTE,
    assert_same_table,
    command,
    contents,
    counted,
    decided,
    measured,
    rows,
    voxels,
    withheld_by,
)

ARCHIVE = "stored-beb942c.tar.xz"
pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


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


def test_the_model_withholds_scans_of_a_kind_that_it_did_not_learn():
    assert withheld_by("run") == ["rings", "stripes"]


@pytest.mark.slow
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
        assert_same_table(rows(table), rows(f"results/{table}"), changed={"cut_off"})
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


def saved_review():
    saved = {row["case"]: row["decision"] for row in rows("reviewed/review.csv")}
    assert sorted(saved.values()) == ["accepted"] * 3 + ["flagged"]
    return saved, max(saved, key=saved.get)


@pytest.mark.parametrize("path", ["reviewed", "reviewed/review.csv"])
def test_the_review_gives_its_decisions_its_note_and_its_correction(path):
    saved, flagged = saved_review()
    assert decided(path) == dict.fromkeys(saved, ("accepted", "")) | {flagged: ("corrected", NOTE)}
    assert command(f"measure {path} --csv corrected.csv") == 0
    for name in saved:
        expected = voxels(f"{'data/labels' if name == flagged else 'reviewed'}/{name}.nii.gz")
        assert measured("corrected.csv", name) == counted(expected)


def test_the_review_is_still_a_data_set():
    saved, flagged = saved_review()
    dataset = open_dataset("reviewed/review.csv")
    masks = {case.name: dataset.read(case)[1].voxels for case in dataset.cases}
    assert masks.keys() == saved.keys()
    np.testing.assert_array_equal(masks[flagged], voxels(f"data/labels/{flagged}.nii.gz"))
    assert command("check reviewed/review.csv") == 0


@pytest.mark.slow
def test_the_review_trains():
    assert command("train reviewed/review.csv --init run --out tuned --epochs 1 --device cpu") == 0
    assert lamina.load_model("tuned").info.description.labels == LABELS


def test_predicting_into_a_reviewed_folder_loses_no_work():
    saved, flagged = saved_review()
    review = Path("reviewed/review.csv")
    work = contents("reviewed/corrected") | {review: review.read_bytes()}
    assert command("predict stopped/model.safetensors data --out reviewed") == 0
    assert work.items() <= contents("reviewed").items()
    cohort = lamina.open_cohort("reviewed")
    assert (cohort[flagged].qc_status, cohort[flagged].note) == ("corrected", NOTE)
    assert not any(case.qc_status == "accepted" for case in cohort.cases)
    assert saved.items() <= {(row.case, row.decision) for row in cohort.history()}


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
