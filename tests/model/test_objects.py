"""A scan in memory gives the mask that its file gives, as an object of its own kind."""

from dataclasses import replace
from functools import partial

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
import torch

import lamina
from lamina import LaminaError, LaminaWarning
from lamina.model.inference import Member
from lamina.model.info import ModelInfo
from lamina.model.predictor import Model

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
        (
            model.predict(wide, spacing_mm=spacing, orientation="radiological")[:, :, ::2] != wanted
        ).mean()
        for spacing in ((across / 2, down), (down, across / 2))
    )
    assert right < 0.02 < swapped


def test_pictures_keep_their_shape_and_the_caller_s_array_is_untouched(model, phantoms):
    predict = partial(model.predict, orientation="radiological")
    grey = lamina.read_scan(phantoms / "images/phantom01_frame01.nii.gz").slices[1].astype(float)
    grey = np.round(255 * (grey - grey.min()) / np.ptp(grey))
    wanted = predict(grey)
    assert wanted.shape == grey.shape and wanted.any()
    colour = np.dstack([grey] * 3).astype(np.uint8)
    assert (predict(colour) == wanted).mean() > 0.999
    picture = model.predict(sitk.GetImageFromArray(colour, isVector=True))
    assert (sitk.GetArrayFromImage(picture) == wanted).mean() > 0.999
    grey[0, 0] = np.nan
    predict(grey)
    assert np.isnan(grey[0, 0])


def test_mistakes_are_named(model, phantoms):
    file = phantoms / "images/phantom01_frame01.nii.gz"
    with pytest.raises(LaminaError, match="as nibabel's are"):
        sided_model("RAS").predict(nib.load(file).get_fdata())
    with pytest.raises(LaminaError, match="as nibabel's are"):
        lamina.load_model("cardiac-mri").predict(np.zeros((10, 90, 80), np.uint8).T)
    with pytest.raises(LaminaError, match="'LPP' is no orientation"):
        model.predict(np.zeros((4, 9, 9)), orientation="LPP")
    with pytest.warns(LaminaWarning, match="`spacing_mm=` is not used"):
        model.predict(nib.load(file), spacing_mm=(1, 1, 1))
    for scan, spacing, words in (
        ([[1, 2]], None, "type int is not a scan"),
        (np.zeros(5), None, r"shape \(5,\)"),
        (np.zeros((9, 9)), (1, 0), "spacing_mm"),
        (np.zeros((9, 9), complex), None, "complex"),
    ):
        with pytest.raises(LaminaError, match=words):
            model.predict(scan, spacing_mm=spacing)


def towards_the_corner(images):
    """A network that knows its left from its right: it labels what lies past a bright pixel."""
    lit = images.clip(0, 1).cumsum(2).cumsum(3) - 0.5
    return np.concatenate([-lit, lit], axis=1)


def sided_model(axis_code, plane="axial"):
    view = {"plane": plane, "normalisation": "range"}
    values = {"network": {"name": "unet"}, "values": (0, 1), "description": {"modality": "mr"}}
    info = ModelInfo(**values, preprocessing=view, axis_code=axis_code)
    return Model((Member(info, towards_the_corner),), None)


def stored_as(code):
    voxels = np.zeros((30, 32, 34), np.float32)
    voxels[9, 11, 20] = 1
    image = sitk.GetImageFromArray(voxels)
    image.SetSpacing((1.1, 1.1, 1.1))
    return sitk.DICOMOrient(image, code)


@pytest.mark.parametrize("code", ["RAS", "LPS", "PIR", "SLA"])
@pytest.mark.parametrize("plane", ["axial", "sagittal"])
def test_an_array_stored_as_the_training_scans_gives_its_image_s_mask(code, plane):
    image, model = stored_as(code), sided_model(code, plane)
    array, wanted = map(sitk.GetArrayFromImage, (image, model.predict(image)))
    assert wanted.any() and np.array_equal(model.predict(array, spacing_mm=[1.1] * 3), wanted)
    unknown = sided_model(None, plane)
    with pytest.raises(LaminaError, match="`orientation="):
        unknown.predict(array, spacing_mm=[1.1] * 3)
    assert np.array_equal(unknown.predict(array, spacing_mm=[1.1] * 3, orientation=code), wanted)


@pytest.mark.parametrize("stored", ["RAS", "LPS"])
@pytest.mark.parametrize("learned", ["RAS", None])
def test_a_scan_s_own_slices_need_no_orientation(stored, learned):
    scan, model = lamina.formats.as_scan(stored_as(stored)), sided_model(learned)
    wanted = model.predict(scan).slices
    assert np.array_equal(model.predict(scan.slices), wanted)
    assert np.array_equal(model.predict(scan.slices[9]), wanted[9]) and wanted[9].any()
    with pytest.raises(LaminaError, match="`orientation="):
        sided_model(None).predict(scan.slices[:, ::-1])


def test_a_model_of_scans_in_mixed_orders_asks_for_the_orientation(model, phantoms):
    orders = {nib.aff2axcodes(nib.load(file).affine) for file in phantoms.glob("images/*")}
    assert len(orders) > 1
    with pytest.raises(LaminaError, match="does not record one"):
        model.predict(np.zeros((4, 40, 48)))


def test_a_list_gives_a_list_and_each_call_takes_any_image(model, file):
    kinds = [file, nib.load(file), sitk.ReadImage(file)]
    masks = model.predict(kinds)
    assert [type(mask) for mask in masks] == [lamina.LabelMap, nib.Nifti1Image, sitk.Image]
    assert all(np.array_equal(model.segment(each).mask.voxels, masks[0].voxels) for each in kinds)
    assert lamina.load_model(model) is model


def test_probabilities_lie_as_the_mask_does(model, file):
    member = model.members[0]
    raw = member.info.decoded(largest_only=(), min_component_size={})
    model = replace(model, members=(replace(member, info=raw),))
    for image, array_of in [
        (file, lambda mask: mask.voxels),
        (nib.load(file), lambda mask: mask.dataobj),
        (sitk.ReadImage(file), sitk.GetArrayFromImage),
    ]:
        chances, mask = model.probabilities(image), array_of(model.predict(image))
        assert chances.shape == (*mask.shape, 4) and (chances.argmax(-1) == mask).mean() > 0.999
        np.testing.assert_allclose(chances.sum(-1), 1, atol=1e-5)


def test_the_module_gives_the_model_s_logits_and_can_be_trained(trained, phantoms):
    model = lamina.load_model(trained.model, "cpu", "float32", flips=False)
    scan = lamina.read_scan(phantoms / "images/phantom01_frame01.nii.gz")
    images = next(model.info.preprocessing.prepare(scan)).slab(slice(0, 4))[..., :32, :32]
    logits = model.module(images)
    torch.testing.assert_close(logits, model.members[0].engine(images), atol=1e-3, rtol=0)
    logits.sum().backward()
    assert all(weight.grad is not None for weight in model.module.parameters())


def test_a_model_describes_itself_briefly_and_escapes_names(model):
    assert len(repr(model)) < 100 and "unet, 3 label(s)" in repr(model)
    names = model.info.description.model_copy(update={"labels": {1: "<b>"}})
    info = model.info.model_copy(update={"description": names})
    page = replace(model, members=(replace(model.members[0], info=info),))._repr_html_()
    assert "1 &lt;b&gt;" in page and f"{info.validation.dice:.3f}" in page
