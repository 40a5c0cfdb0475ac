"""Scans and masks in memory give what their files give, and show themselves."""

import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import lamina
from lamina import LaminaError, as_mask, as_scan, read_mask, read_scan
from tests.formats.builders import intensities, labels, oblique, reorder, save_nifti

LOADERS = [str, nib.load, sitk.ReadImage]


@pytest.fixture
def files(tmp_path):
    turned = reorder(labels(), oblique(), (2, 0, 1), (1, 0, 1))
    return save_nifti(tmp_path / "a.nii", intensities(), oblique()), save_nifti(
        tmp_path / "m.nii", *turned
    )


@pytest.mark.parametrize("load_scan", [*LOADERS, read_scan])
@pytest.mark.parametrize("load_mask", [*LOADERS, read_mask])
def test_any_mask_lands_on_any_scan(files, load_scan, load_mask):
    scan = as_scan(load_scan(files[0]))
    assert np.array_equal(scan.voxels, intensities())
    assert np.allclose(scan.geometry.affine, oblique(), atol=1e-5)
    assert np.array_equal(as_mask(load_mask(files[1]), load_scan(files[0])).voxels, labels())


def test_reading_and_writing_take_images_too(files, tmp_path):
    image = nib.load(files[0])
    assert np.array_equal(read_mask(files[1], like=image).voxels, labels())
    lamina.formats.write_mask(sitk.ReadImage(files[1]), tmp_path / "out.nii", like=image)
    assert np.array_equal(nib.load(tmp_path / "out.nii").dataobj, labels())


def test_an_array_is_slices_rows_and_columns(files):
    scan = as_scan(intensities().T, spacing_mm=(0.7, 0.9, 2.5))
    assert np.array_equal(scan.voxels, intensities())
    assert scan.geometry.slices_spacing_mm == (2.5, 0.9, 0.7)
    assert np.array_equal(as_mask(labels().T > 0, like=files[0]).voxels, labels() > 0)


def test_an_array_that_could_be_mirrored_is_refused(tmp_path):
    scan = read_scan(save_nifti(tmp_path / "a.nii", intensities(), np.diag([0.7, 0.9, 2.5, 1])))
    with pytest.raises(LaminaError, match="two ways"):
        as_mask(labels().T, like=scan)
    assert np.array_equal(as_mask(labels().T, scan, "scan").voxels, labels())


def test_the_callers_floats_are_left_as_they_are():
    array = labels().T + np.float32(1e-4)
    assert np.array_equal(as_mask(array).slices, labels().T)
    assert array.min() > 0


def test_the_wrong_kind_of_thing_is_named(files):
    with pytest.raises(LaminaError, match="type dict is not a scan"):
        as_scan({})
    with pytest.raises(LaminaError, match="was read as a scan"):
        as_mask(read_scan(files[0]))
    with pytest.raises(LaminaError, match="fractions"):
        as_mask(labels() / 3)


def test_reprs_are_one_short_line(files):
    grid = "11 × 9 × 5 voxels of 0.7 × 0.9 × 2.5 mm, axial"
    scan = read_scan(files[0])
    assert repr(scan) == f"<Scan: {grid}, int16>"
    mask = lamina.LabelMap(labels(), scan.geometry, names={5: "<b>liver"})
    assert repr(mask) == f"<LabelMap: {grid}, <b>liver>"
    assert "&lt;b&gt;liver</p><img" in mask._repr_html_()


def test_a_plot_shows_the_slices_that_the_mask_is_on_in_true_proportions(files):
    figure = read_scan(files[0]).plot(nib.load(files[1]))
    assert [axes.get_title() for axes in figure.axes] == ["slice 1", "slice 2", "slice 3"]
    assert figure.axes[0].get_aspect() == pytest.approx(0.9 / 0.7)
    assert np.array_equal(figure.axes[0].images[1].get_array()[..., 3] > 0, labels()[..., 1].T == 5)
    assert [text.get_text() for text in figure.legends[0].texts] == [
        "label 5",
        "label 100",
        "label 201",
    ]
    with pytest.raises(LaminaError, match="has 5 slices"):
        read_scan(files[0]).plot(slices=5)


def test_importing_is_light_and_a_mask_made_by_hand_can_be_saved(tmp_path):
    code = """
import sys, numpy, lamina, lamina.datasets
heavy = {"SimpleITK", "nibabel", "pydicom", "scipy", "torch", "matplotlib", "PIL", "tifffile"}
assert not heavy & sys.modules.keys(), heavy & sys.modules.keys()
lamina.LabelMap(numpy.ones((2, 3, 1), int), lamina.Geometry.unoriented((2, 3, 1))).save("m.npy")
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert np.load(tmp_path / "m.npy").shape == (1, 3, 2)
