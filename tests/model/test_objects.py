"""A scan in memory gives the mask that its file gives, as an object of its own kind."""

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import lamina
from lamina import LaminaError, LaminaWarning

pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


@pytest.fixture(scope="module")
def model(trained):
    return lamina.load_model(trained)


@pytest.fixture(params=["turned", "cine", "scale in pixdim"])
def file(request, phantoms, tmp_path):
    image = nib.load(phantoms / "images/phantom01_frame01.nii.gz")
    if request.param == "turned":
        image = image.as_reoriented([[2, -1], [0, 1], [1, -1]])
    elif request.param == "cine":
        frames = [image, nib.load(phantoms / "images/phantom01_frame02.nii.gz")]
        image = nib.Nifti1Image(np.stack([f.dataobj for f in frames], axis=3), image.affine)
    else:  # as in ACDC
        zooms = image.header.get_zooms()
        image = nib.Nifti1Image(np.asarray(image.dataobj), image.affine / [*zooms, 1])
        image.header.set_zooms(zooms)
    nib.save(image, tmp_path / "scan.nii.gz")
    return tmp_path / "scan.nii.gz"


def test_a_nibabel_image_comes_back_on_its_grid(model, file, tmp_path):
    wanted, image = model.predict(file), nib.load(file)
    assert set(np.unique(wanted.voxels)) == {0, 1, 2, 3}
    mask = model.predict(image)
    assert type(mask) is nib.Nifti1Image and mask.header.get_zooms() == image.header.get_zooms()
    assert (mask.affine == image.affine).all()
    nib.save(mask, tmp_path / "mask.nii")
    saved = np.asarray(nib.load(tmp_path / "mask.nii").dataobj)
    assert saved.dtype == np.uint8 and np.array_equal(saved, wanted.voxels)


def test_a_simpleitk_image_comes_back_on_its_grid(model, file):
    image = sitk.ReadImage(file)
    mask = model.predict(image)
    for fact in ("GetSize", "GetSpacing", "GetOrigin", "GetDirection"):
        assert getattr(mask, fact)() == getattr(image, fact)()
    assert np.array_equal(sitk.GetArrayFromImage(mask).T, model.predict(file).voxels)


def test_an_array_takes_its_spacing_as_across_down_and_between(model, phantoms):
    scan = lamina.read_scan(phantoms / "images/phantom01_frame01.nii.gz")
    between, down, across = scan.geometry.slices_spacing_mm
    wanted = model.predict(scan).slices
    assert np.array_equal(model.predict(scan.slices, spacing_mm=(across, down, between)), wanted)
    wide = np.repeat(scan.slices, 2, axis=2)
    right, swapped = (
        (model.predict(wide, spacing_mm=spacing)[:, :, ::2] != wanted).mean()
        for spacing in ((across / 2, down), (down, across / 2))
    )
    assert right < 0.02 < swapped


def test_pictures_keep_their_shape_and_the_caller_s_array_is_untouched(model, phantoms):
    grey = lamina.read_scan(phantoms / "images/phantom01_frame01.nii.gz").slices[1].astype(float)
    grey = np.round(255 * (grey - grey.min()) / np.ptp(grey))
    wanted = model.predict(grey)
    assert wanted.shape == grey.shape and wanted.any()
    colour = np.dstack([grey] * 3).astype(np.uint8)
    assert (model.predict(colour) == wanted).mean() > 0.999
    picture = model.predict(sitk.GetImageFromArray(colour, isVector=True))
    assert (sitk.GetArrayFromImage(picture) == wanted).mean() > 0.999
    grey[0, 0] = np.nan
    model.predict(grey)
    assert np.isnan(grey[0, 0])


def test_mistakes_are_named(model, phantoms):
    file = phantoms / "images/phantom01_frame01.nii.gz"
    with pytest.warns(LaminaWarning, match="48 slices of only 4 columns"):
        model.predict(nib.load(file).get_fdata())
    with pytest.warns(LaminaWarning, match="spacing_mm is not used"):
        model.predict(nib.load(file), spacing_mm=(1, 1, 1))
    for scan, spacing, words in (
        ([[1, 2]], None, "A list cannot"),
        (np.zeros(5), None, r"shape \(5,\)"),
        (np.zeros((9, 9)), (1, 0), "spacing_mm"),
        (np.zeros((9, 9), complex), None, "complex"),
    ):
        with pytest.raises(LaminaError, match=words):
            model.predict(scan, spacing_mm=spacing)
