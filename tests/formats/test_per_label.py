"""A folder with a file for each structure."""

import nibabel as nib
import numpy as np
import pytest

from lamina import Geometry, LabelMap, LaminaError, read_mask, read_scan
from lamina.formats import write_per_label
from tests.formats.builders import SHAPE, intensities, labels, oblique, reorder, save_nifti


def organs(folder):
    folder.mkdir()
    liver = (labels() == 5) | (labels() == 100)
    save_nifti(folder / "liver.nii.gz", liver.astype("u1"), oblique())
    turned = reorder((labels() >= 100) * np.float32(255), oblique(), (1, 2, 0), (1, 0, 0))
    save_nifti(folder / "kidney_left.nii", *turned)
    save_nifti(folder / "brain.nii.gz", labels() * 0, oblique())
    (folder / "statistics.json").write_text("{}")
    (folder / "._liver.nii.gz").write_text("a Mac's")
    return folder


def test_files_in_any_storage_order_make_one_mask(tmp_path):
    folder = organs(tmp_path / "a")
    scan = read_scan(save_nifti(folder / "ct.nii.gz", intensities(), oblique()))
    mask = read_mask(folder, like=scan)
    assert mask.names == {1: "brain", 2: "kidney_left", 3: "liver"}
    assert np.array_equal(mask.inside("kidney_left"), labels() >= 100)
    assert np.array_equal(mask.inside("liver"), np.isin(labels(), [5, 100]))


def test_only_the_chosen_files_are_read(tmp_path):
    (organs(tmp_path / "a") / "spleen.nii.gz").write_text("damaged")
    mask = read_mask(tmp_path / "a", structures=["Kidney left"])
    assert np.array_equal(mask.slices, Geometry(SHAPE, oblique()).to_slices(labels() >= 100))
    with pytest.raises(LaminaError, match="spleen.nii.gz"):
        read_mask(tmp_path / "a")


def test_a_whole_mask_is_not_taken_for_a_structure(tmp_path):
    save_nifti(organs(tmp_path / "a") / "all.nii.gz", labels(), oblique())
    with pytest.raises(LaminaError, match="all.nii.gz holds 3 labels"):
        read_mask(tmp_path / "a")
    for n, (name, voxels) in enumerate([("all", labels()), ("seg", (labels() == 5) * np.uint8(9))]):
        (tmp_path / str(n)).mkdir()
        save_nifti(tmp_path / str(n) / f"{name}.nii.gz", voxels, oblique())
        mask = read_mask(tmp_path / str(n))
        assert np.array_equal(mask.voxels, voxels) and not mask.names


@pytest.mark.parametrize(
    ("names", "files"),
    [
        ({5: "left kidney", 100: "Liver"}, ["Liver", "label_201", "left_kidney"]),
        ({5: "../T1/T2", 100: "a", 201: "A"}, ["A.label_201", "_T1_T2.label_5", "a"]),
    ],
)
def test_what_is_written_keeps_names_and_values(tmp_path, names, files):
    mask = LabelMap(labels(), Geometry(SHAPE, oblique()), names=names)
    write_per_label(mask, tmp_path / "a")
    assert sorted(p.name for p in (tmp_path / "a").iterdir()) == [f"{n}.nii.gz" for n in files]
    image = nib.load(tmp_path / "a" / f"{files[0]}.nii.gz")
    assert np.unique(image.dataobj).tolist() == [0, 1] and np.allclose(image.affine, oblique())
    again = read_mask(tmp_path / "a")
    assert np.array_equal(again.voxels, labels()) and names.items() <= again.names.items()
    with pytest.raises(LaminaError, match="new or empty folder"):
        write_per_label(mask, tmp_path / "a")
    assert [path.name for path in tmp_path.iterdir()] == ["a"]
