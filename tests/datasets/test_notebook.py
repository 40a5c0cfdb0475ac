"""Masks in memory as a data set, and how data sets and checks show themselves."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import lamina
from lamina import LaminaError
from lamina.datasets import as_dataset, open_dataset
from lamina.datasets.gathering import under_one_numbering
from lamina.datasets.pairing import pair, read_pair
from tests.datasets.builders import blocks, noise, save, volumes


def agreeing(predictions, truth):
    truth, predictions = under_one_numbering([as_dataset(truth), as_dataset(predictions)])
    return [
        (true.name, np.array_equal(*(m.voxels for m in read_pair(predictions, case, truth, true))))
        for case, true in pair(predictions, truth).pairs
    ]


def test_lists_pair_by_position_and_all_else_by_name(tmp_path):
    a, b = save(tmp_path / "a.nii", blocks()), save(tmp_path / "b.nii", blocks((2, 1)))
    assert agreeing([sitk.ReadImage(b), nib.load(a)], [b, lamina.read_mask(b)])[1][1] is False
    assert [same for _, same in agreeing([sitk.ReadImage(b), a], [b, nib.load(a)])] == [True, True]
    by_name = [("b", True), ("a", True)]
    assert agreeing([nib.load(b), lamina.read_mask(a)], tmp_path) == by_name
    assert agreeing({"b": sitk.ReadImage(b), "a": a}, {"a": a, "b": b}) == by_name
    with pytest.raises(LaminaError, match="1 predicted and 2 true"):
        agreeing([a], [a, b])
    with pytest.raises(LaminaError, match="type float is not a mask"):
        as_dataset(0.5)


def test_a_check_is_a_value_with_tables(tmp_path):
    volumes(tmp_path, "ab")
    save(tmp_path / "images/c&d.nii.gz", noise(7))
    save(tmp_path / "labels/c&d.nii.gz", "not an image")
    result = lamina.check(tmp_path)
    assert repr(result) == "<CheckResult: 3 cases, 1 error, 0 warnings>"
    cases = result.to_frame()
    assert cases.case.tolist() == ["a", "b", "c&d"]
    assert cases.loc[0, ["slices", "rows", "columns", "between_mm"]].tolist() == [3, 10, 12, 4]
    assert result.to_frame("labels").voxels.tolist() == [648, 36, 36]
    assert result.to_frame("problems").fatal.tolist() == [True]
    assert "Error: " in str(result) and "c&amp;d.nii.gz" in result._repr_html_()
    assert [axes.get_title() for axes in result.plot().axes] == ["a", "b"]


def test_a_data_set_shows_its_cases_with_the_users_columns(tmp_path):
    volumes(tmp_path, "a")
    save(
        tmp_path / "cases.csv",
        "image;label;Height (m);Arm\nimages/a.nii.gz;labels/a.nii.gz;1,8;<x>",
    )
    dataset = open_dataset(tmp_path)
    assert repr(dataset) == "<Dataset: 1 case of 1 patient, 1 with a mask (cases.csv)>"
    assert dataset.to_frame().loc[0, ["height_cm", "arm"]].tolist() == [180, "<x>"]
    assert "<td>&lt;x&gt;</td>" in dataset._repr_html_()
