"""Scans are told from masks and from Lamina's own output, and no file is passed over in silence."""

import json
import os
import unicodedata
import warnings

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo

from lamina import LaminaError, LaminaWarning
from lamina.datasets import check, open_dataset, open_inputs, open_masks
from lamina.datasets.opening import is_dataset
from tests.datasets.builders import (
    blocks,
    dicom_series,
    messages,
    noise,
    pairs,
    save,
    touch,
    volumes,
)


def inputs(*paths):
    with warnings.catch_warnings(action="ignore", category=LaminaWarning):
        return sorted(case.file.name for case in open_inputs(paths).cases)


def predictions(folder, image="../images/a.nii.gz"):
    touch(folder, "a.nii.gz", "uncertainty/a.nii.gz", "corrected/a.nii.gz")
    save(folder / "cases.csv", f"case,image,label,status,review_score\na,{image},a.nii.gz,ok,0.1")


@pytest.mark.parametrize("depth", ["", "study/site"])
@pytest.mark.parametrize(
    ("scan", "mask"),
    [
        ("scans/a.nii", "segmentations/b.nii"),
        ("train/IMG/a.png", "train/GT/a_mask.png"),
        ("imagesTr/a_0000.nii", "labelsTr/a.nii"),
        ("patient001/patient001_frame01.nii", "patient001/patient001_frame01_gt.nii"),
        ("a.nii.gz", "A_seg.nrrd"),
    ],
)
def test_masks_are_not_segmented(tmp_path, scan, mask, depth):
    touch(tmp_path / depth, scan, mask)
    assert inputs(tmp_path) == [scan.split("/")[-1]]


def test_a_mask_that_is_left_out_is_named_and_can_be_asked_for(tmp_path):
    touch(tmp_path, "a.nii", "a_mask.nii", "b_mask.nii")
    with pytest.warns(LaminaWarning, match="as masks: .*a_mask.nii"):
        assert len(open_inputs([tmp_path]).cases) == 2
    assert inputs(tmp_path / "a_mask.nii") == ["a_mask.nii"]


def test_acdcs_cine_is_segmented_and_several_data_sets_are_joined(tmp_path):
    names = ["patient001_4d.nii", "patient001_frame01.nii", "patient001_frame01_gt.nii"]
    touch(tmp_path / "patient001", *names)
    touch(tmp_path / "other", "images/x.nii", "labels/y.nii")
    assert inputs(tmp_path / "patient001", tmp_path / "other") == [*names[:2], "x.nii"]


def test_laminas_own_output_is_neither_scan_nor_mask_wherever_it_lies(tmp_path):
    touch(tmp_path, "images/a.nii.gz", "images/b-check.png", "labels/a.nii.gz")
    mark = PngInfo()
    mark.add_text("Software", "Lamina")
    for folder in tmp_path / "images", tmp_path / "labels":
        predictions(folder / "first try")
        touch(folder, "run/plan.json", "run/model.safetensors", "run/curves.png", "run/cache/a.npy")
        touch(folder, "a-thickness.png", "a-thickness.npz")
        Image.new("RGB", (4, 4)).save(folder / "sheet.png", pnginfo=mark)
        Image.new("RGB", (4, 4), (18, 18, 20)).save(folder / "data-check.png")
    dataset = open_dataset(tmp_path)
    assert (pairs(dataset), dataset.problems) == ({"a": "a.nii.gz", "b-check": None}, ())
    assert inputs(tmp_path / "images") == ["a.nii.gz", "b-check.png"]
    assert len(open_masks(tmp_path / "labels").cases) == 1


def test_predictions_never_stand_in_for_drawn_masks(tmp_path):
    touch(tmp_path, "images/a.nii.gz", "elsewhere/b.nii.gz")
    predictions(tmp_path / "masks")
    (case,) = open_dataset(tmp_path).cases
    assert (case.label, case.author) == (tmp_path / "masks/a.nii.gz", "model")
    assert inputs(tmp_path) == ["a.nii.gz", "b.nii.gz"]

    touch(tmp_path, "gt/a.nii.gz")
    predictions(tmp_path, "images/a.nii.gz")
    (case,) = open_dataset(tmp_path).cases
    assert (case.label, case.author) == (tmp_path / "gt/a.nii.gz", "person")
    assert is_dataset(tmp_path) and not is_dataset(tmp_path / "masks")


def test_a_link_to_nothing_is_named(tmp_path):
    volumes(tmp_path, "ab")
    for folder in "images", "labels":
        (tmp_path / folder / "lost.nii.gz").symlink_to("annex/x")
    assert "labels/lost.nii.gz is a link" in messages(check(open_dataset(tmp_path)), fatal=True)
    assert "lost.nii.gz" in inputs(tmp_path / "images")


@pytest.mark.parametrize(
    "name", ["Cases.xlsx", "cases.tsv", "cases.csv.txt", "cases (1).csv", "dataset.toml.txt"]
)
def test_a_near_miss_of_a_table_or_a_description_is_named(tmp_path, name):
    touch(tmp_path, name)
    with pytest.raises(LaminaError, match="is not used"):
        open_dataset(tmp_path)
    touch(tmp_path, "images/a.nii", "labels/a.nii")
    assert [problem.file.name for problem in open_dataset(tmp_path).problems] == [name]
    for opener, given in (open_masks, tmp_path), (open_inputs, [tmp_path]):
        with pytest.warns(LaminaWarning, match="is not used"):
            opener(given)


@pytest.mark.parametrize(("typed", "stored"), [("NFC", "NFD"), ("NFD", "NFC")])
def test_either_unicode_form_finds_its_file(tmp_path, typed, stored):
    typed, stored = (unicodedata.normalize(form, "Zoë") for form in (typed, stored))
    touch(tmp_path / "a", f"{stored}/{stored}.nii")
    save(tmp_path / "a/cases.csv", f"image\n{typed}/{typed}.nii")
    assert open_dataset(tmp_path / "a").cases[0].file.exists()
    touch(tmp_path / "b", f"imagesTr/{stored}_0000.nii", f"labelsTr/{typed}.nii")
    assert pairs(open_dataset(tmp_path / "b")) == {stored: f"{typed}.nii"}


@pytest.mark.parametrize("name", ["a|b", "a\\b"])
def test_a_table_may_name_any_file(tmp_path, name):
    touch(tmp_path, f"{name}.nii")
    save(tmp_path / "cases.csv", f"image\n{name}.nii")
    assert open_dataset(tmp_path).cases[0].images == (tmp_path / f"{name}.nii",)


def test_a_name_that_is_not_utf_8_gives_a_case_name_that_is(tmp_path):
    (case,) = open_dataset(volumes(tmp_path, [os.fsdecode(b"M\xfcller")])).cases
    assert case.name == "M_ller" and case.label.exists()


def test_nnunet_may_list_its_cases_anywhere(tmp_path):
    touch(tmp_path, "x/t1.nii", "x/t2.nii", "y/m.nii")
    listed = {"dataset": {"c1": {"images": ["x/t1.nii", "x/t2.nii"], "label": "y/m.nii"}}}
    save(tmp_path / "dataset.json", json.dumps(listed))
    (case,) = open_dataset(tmp_path).cases
    assert (case.name, len(case.images), case.label.name) == ("c1", 2, "m.nii")


def test_a_dicom_series_is_one_mask(tmp_path):
    dicom_series(tmp_path / "images/a", noise(0))
    dicom_series(tmp_path / "labels/a", blocks().astype(np.int16))
    dataset = open_dataset(tmp_path)
    (case,) = dataset.cases
    assert np.array_equal(dataset.read(case)[1].voxels, blocks())


@pytest.mark.parametrize("listed", [False, True])
def test_slices_with_a_picture_each_are_cases_of_one_patient(tmp_path, listed):
    rows = ["image,label"]
    for seed, name in enumerate("ab"):
        dicom_series(tmp_path / "images" / name, noise(seed))
        for k in range(3):
            save(tmp_path / f"labels/{name}/IM{k}.png", blocks((k + 1,))[:, :, 0].T)
            rows.append(f"images/{name}/IM{k},labels/{name}/IM{k}.png")
    if listed:
        save(tmp_path / "cases.csv", "\n".join(rows))
    dataset = open_dataset(tmp_path)
    assert [case.patient == dataset.cases[0].patient for case in dataset.cases] == [
        1,
        1,
        1,
        0,
        0,
        0,
    ]
    scan, mask = dataset.read(dataset.cases[5])
    assert np.array_equal(scan.voxels, noise(1)[:, :, 2:])
    assert np.array_equal(mask.voxels, blocks((3,))[:, :, :1])
