import csv
import shutil

import nibabel as nib
import numpy as np
import pytest

import lamina
from lamina import LaminaError
from lamina.datasets import open_dataset

pytestmark = pytest.mark.slow  # they need a trained model


@pytest.fixture
def scans(phantoms, tmp_path):
    (tmp_path / "scans").mkdir()
    for name, number in (("a", 9), ("b", 10)):
        source = phantoms / "images" / f"phantom{number:02}_frame01.nii.gz"
        shutil.copy(source, tmp_path / "scans" / f"{name}.nii.gz")
    return tmp_path / "scans"


def rows_of(folder):
    with (folder / "cases.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def test_masks_keep_their_scans_names_and_headers(trained, scans, tmp_path):
    out = lamina.predict(trained.model, scans, tmp_path / "out", uncertainty=True).folder
    for row in rows_of(out):
        image, mask = nib.load(out / row["image"]), nib.load(out / row["label"])
        assert row["label"] == f"{row['case']}.nii.gz" and 0 <= float(row["review_score"]) <= 1
        assert mask.shape == image.shape == nib.load(out / row["uncertainty"]).shape
        assert np.array_equal(mask.affine, image.affine)
    assert [case.name for case in open_dataset(out).cases] == ["a", "b"]


def test_a_bad_file_fails_alone(trained, scans, tmp_path):
    (scans / "a2.nii.gz").write_bytes((scans / "a.nii.gz").read_bytes()[:500])
    result = lamina.predict(trained.model, scans, tmp_path / "out")
    assert [row["status"] for row in rows_of(result.folder)] == ["ok", "failed", "ok"]
    assert "a2.nii.gz" in result.failures[0]["message"]


def test_two_inputs_never_share_an_output(trained, scans, tmp_path):
    shutil.copytree(scans, tmp_path / "more")
    result = lamina.predict(trained.model, [scans, tmp_path / "more"], tmp_path / "out")
    assert len({row["label"] for row in result.rows}) == len(list(result.folder.glob("*.gz"))) == 4


def test_a_later_command_s_namesake_replaces_no_mask(trained, scans, tmp_path):
    shutil.copytree(scans, tmp_path / "more")
    lamina.predict(trained.model, scans / "a.nii.gz", tmp_path / "out")
    later = lamina.predict(trained.model, tmp_path / "more", tmp_path / "out")
    assert [row["status"] for row in later.rows] == ["failed", "ok"]
    assert "same name" in later.failures[0]["message"]


def test_a_rerun_does_only_what_changed(trained, scans, tmp_path):
    def skipped(**options):
        return lamina.predict(trained.model, scans, tmp_path / "out", **options).skipped

    assert (skipped(), skipped()) == (0, 2)
    shutil.copy(scans / "a.nii.gz", scans / "b.nii.gz")
    assert skipped() == 1
    (tmp_path / "out" / "a.nii.gz").unlink()
    assert (skipped(), skipped(flips=False)) == (1, 0)


def test_an_output_folder_inside_the_inputs_is_not_segmented(trained, scans):
    for _ in range(2):
        assert len(lamina.predict(trained.model, scans, scans / "masks").rows) == 2


def test_inputs_and_other_files_are_never_replaced(trained, scans, phantoms, tmp_path):
    with pytest.raises(LaminaError, match="holds the input"):
        lamina.predict(trained.model, scans, scans)
    with pytest.raises(LaminaError, match="holds the input"):
        lamina.predict(trained.model, phantoms, phantoms / "labels", split="test")
    with pytest.raises(LaminaError, match="(cases.csv|dataset.toml) was not written by"):
        lamina.predict(trained.model, scans, phantoms)
    (tmp_path / "expert").mkdir()
    (tmp_path / "expert" / "a.nii.gz").write_bytes(b"an expert's mask")
    assert len(lamina.predict(trained.model, scans, tmp_path / "expert").failures) == 1
    assert (tmp_path / "expert" / "a.nii.gz").read_bytes() == b"an expert's mask"


def test_a_corrected_mask_outlives_any_rerun(trained, scans, tmp_path):
    out = lamina.predict(trained.model, scans, tmp_path / "out").folder
    (out / "a.nii.gz").write_bytes(b"corrected")
    assert not lamina.predict(trained.model, scans, out).failures
    (failure,) = lamina.predict(trained.model, scans, out, flips=False).failures
    assert "so it is kept" in failure["message"] and (out / "a.nii.gz").read_bytes() == b"corrected"


def test_a_name_like_a_formula_stays_text_and_still_opens(trained, scans, tmp_path):
    (scans / "a.nii.gz").rename(scans / "=1+1.nii.gz")
    out = lamina.predict(trained.model, scans, tmp_path / "out").folder
    assert not any(cell.startswith("=") for row in rows_of(out) for cell in row.values())
    assert all(case.label.exists() for case in open_dataset(out).cases)


def test_a_split_is_scored_against_its_data_set(trained, phantoms, tmp_path):
    out = lamina.predict(
        trained.model, phantoms, tmp_path / "out", split="valid", precision="float32"
    )
    scores = lamina.evaluate(out.folder, phantoms)
    assert len(scores.cases) == 2
    assert scores.mean["dice"] == pytest.approx(trained.info.validation.dice, abs=0.005)


def test_scans_that_come_one_by_one_share_a_table(trained, scans, tmp_path):
    for name in "ab":
        result = lamina.predict(trained.model, scans / f"{name}.nii.gz", tmp_path / "out")
    assert [row["case"] for row in result.rows] == ["b"]
    assert [row["case"] for row in rows_of(result.folder) if row["review_score"]] == ["b", "a"]
    with pytest.raises(LaminaError, match="other labels or spacing"):
        lamina.predict(trained.model, scans / "a.nii.gz", result.folder, spacing_mm=(2, 2))


def test_renamed_labels_outlive_a_rerun(trained, scans, tmp_path):
    file = lamina.predict(trained.model, scans, tmp_path / "out").folder / "dataset.toml"
    file.write_text(edited := '[labels]\n1 = "a"\n2 = "b"\n3 = "c"\n')
    lamina.predict(trained.model, scans, file.parent, uncertainty=True)
    with pytest.raises(LaminaError, match="was edited"):
        lamina.predict(trained.model, scans, file.parent, spacing_mm=(2, 2))
    assert file.read_text() == edited


def test_a_file_s_name_is_no_output_folder(trained, scans, tmp_path):
    with pytest.raises(LaminaError, match="named as a file"):
        lamina.predict(trained.model, scans, tmp_path / "mask.nii.gz")


def test_a_run_folder_is_not_taken_for_masks(trained):
    with pytest.raises(LaminaError, match="is a training run"):
        lamina.measure(trained.model.parent)
