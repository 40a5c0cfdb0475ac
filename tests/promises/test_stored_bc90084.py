"""What users stored with commit bc90084 opens whole. make_stored_bc90084.py wrote the archive."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import lamina
from lamina.cohort import open_for_training
from lamina.datasets import open_dataset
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

ARCHIVE = "stored-bc90084.tar.xz"
pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")

REVIEWED = {
    "phantom04_frame01": ("corrected", NOTE),
    "phantom04_frame02": ("flagged", ""),
    "phantom03_frame01": ("accepted", ""),
    "phantom01_frame01": ("unreviewed", "ask the cardiologist"),
}
LABELLED = {
    NAMES[0]: ("accepted", ""),
    NAMES[1]: ("corrected", ""),
    NAMES[2]: ("corrected", ""),
    NAMES[3]: ("flagged", "motion"),
    NAMES[4]: ("unreviewed", "née Müller"),
    NAMES[5]: ("corrected", ""),
}


@pytest.mark.parametrize(
    ("model", "folder"), [("run", "masks"), ("model.onnx", "masks"), ("folds", "ensemble")]
)
def test_each_kind_of_model_gives_the_stored_masks(model, folder):
    model = lamina.load_model(model, "cpu", "float32")
    for row in rows(f"{folder}/cases.csv"):
        mask = model.predict(f"data/images/{row['case']}.nii.gz")
        # Another processor may round a near tie the other way.
        assert np.count_nonzero(mask.voxels != voxels(f"{folder}/{row['label']}")) <= 1


def test_the_model_withholds_scans_of_a_kind_that_it_did_not_learn():
    assert withheld_by("run") == ["rings", "stripes"]


def test_the_folds_are_scored_as_before():
    assert command("evaluate folds/out-of-fold data --json out-of-fold.json") == 0
    new, old = (json.loads(Path(f, "out-of-fold.json").read_bytes()) for f in (".", "results"))
    assert_same_table([new["mean"], *new["rows"]], [old["mean"], *old["rows"]])


@pytest.mark.parametrize("path", ["reviewed", "reviewed/review.csv"])
def test_the_review_gives_its_decisions_notes_and_correction(path):
    before = contents("reviewed/corrected")
    assert decided(path) == REVIEWED
    assert command(f"measure {path} --csv new.csv") == 0
    truth = voxels("data/labels/phantom04_frame01.nii.gz")
    assert measured("new.csv", "phantom04_frame01") == counted(truth)
    assert not measured("new.csv", "phantom04_frame02")
    assert {row["case"] for row in rows("new.csv")} == set(NAMES)
    assert command(f"check data {path}") == 0
    write_report(path, "report.html")
    assert "ask the cardiologist" in Path("report.html").read_text("utf-8")
    assert contents("reviewed/corrected") == before


def test_the_review_outlasts_the_same_command_and_its_own_file():
    assert lamina.predict("run", "data", "reviewed", precision="float32").skipped == len(NAMES)
    Path("reviewed/review.csv").unlink()
    assert decided("reviewed") == REVIEWED


def test_dicom_cines_are_still_the_scans_that_were_accepted():
    accepted = dict.fromkeys(["one", "several", "three"], ("accepted", ""))
    assert decided("cines") == accepted
    assert command("measure cines/review.csv --csv cines.csv") == 0
    for table in "cines.csv", "cines-curves.csv":
        assert_same_table(rows(table), rows(f"results/{table}"), changed={"cut_off"})
    result = lamina.predict("run", "export", "cines", precision="float32")
    assert (len(result.rows), result.skipped) == (3, 3) and decided("cines") == accepted


@pytest.mark.parametrize("path", ["masks", "masks-labelled"])
def test_corrected_predictions_give_their_decisions_notes_and_strokes(path):
    before = contents("masks-labelled")
    assert decided(path) == LABELLED
    assert command(f"measure {path} --csv new.csv") == 0
    for name in NAMES[:3] + NAMES[5:6]:
        drawn = voxels(f"masks-labelled/labels/{name}.nii.gz")
        expected = np.where(drawn == 255, voxels(f"masks/{name}.nii.gz"), drawn)
        np.testing.assert_array_equal(voxels(lamina.open_cohort(path)[name].label), expected)
        assert measured("new.csv", name) == counted(expected, LABELS | {4: "thrombus"})
    assert measured("new.csv", NAMES[5])["thrombus"] == 10
    assert contents("masks-labelled") == before
    # What a reader does next is not undone by the old files.
    lamina.open_cohort(path).discard_correction(NAMES[1])
    lamina.open_cohort(path).accept(NAMES[3])
    later = {name: status for name, (status, _) in decided(path).items()}
    assert NAMES[1] not in later and later[NAMES[3]] == "accepted"


def test_corrected_predictions_train_only_what_a_reader_passed():
    cases = open_for_training("masks-labelled").cases
    assert [case.name for case in cases if not case.flagged] == [*NAMES[:3], NAMES[5]]


@pytest.mark.slow
@pytest.mark.parametrize("data", ["data reviewed/review.csv", "masks-labelled"])
def test_the_manual_s_fine_tuning_commands_run(data):
    assert command(f"train {data} --init run --out tuned --epochs 1 --device cpu") == 0
    assert lamina.load_model("tuned").info.description.labels.items() >= LABELS.items()


def test_a_project_whose_predictions_are_gone_is_still_a_data_set():
    shutil.rmtree("masks")
    assert command("measure masks-labelled --csv new.csv") == 0
    assert measured("new.csv", NAMES[2]) == counted(
        voxels(f"masks-labelled/labels/{NAMES[2]}.nii.gz")
    )


def test_masks_drawn_from_nothing_are_still_a_data_set():
    dataset = open_dataset("scans-labelled")
    assert dataset.description.labels == {1: "liver"}
    counts = [int((dataset.read(case)[1].voxels == 1).sum()) for case in dataset.cases]
    assert counts == [300, 50]
    assert command("check scans-labelled") == 0
