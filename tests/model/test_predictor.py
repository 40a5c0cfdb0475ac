from dataclasses import replace
from itertools import permutations, product

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk

import lamina
from lamina import Geometry, LaminaError, LaminaWarning, Scan
from lamina.model.engine import TorchEngine
from lamina.model.file import read_model, write_model
from lamina.model.inference import Member
from lamina.scoring.overlap import dice

NAME = "phantom10_frame01.nii.gz"


@pytest.fixture(scope="module")
def model(trained):
    return lamina.load_model(trained.model, "cpu", "float32")


@pytest.fixture(scope="module")
def scan(phantoms):
    return lamina.read_scan(phantoms / "images" / NAME)


def test_the_mask_lies_on_the_anatomy(model, scan, phantoms):
    mask, truth = model.predict(scan), np.asarray(nib.load(phantoms / "labels" / NAME).dataobj)
    assert mask.geometry is scan.geometry and mask.names[1] == "right ventricle"
    assert all(dice(mask.voxels == value, truth == value) > 0.7 for value in (1, 2, 3))


def test_all_48_storage_orders_give_one_mask_in_world_space(model, phantoms, tmp_path):
    image, masks = nib.load(phantoms / "images" / NAME), []
    for axes, signs in product(permutations(range(3)), product((1, -1), repeat=3)):
        nib.save(image.as_reoriented(np.column_stack([axes, signs])), tmp_path / "scan.nii")
        model.predict(lamina.read_scan(tmp_path / "scan.nii")).save(tmp_path / "mask.nii")
        mask = nib.as_closest_canonical(nib.load(tmp_path / "mask.nii", mmap=False))
        np.testing.assert_allclose(mask.affine, nib.as_closest_canonical(image).affine, atol=1e-3)
        masks.append(np.asarray(mask.dataobj))
    assert masks[0].any() and all(np.array_equal(mask, masks[0]) for mask in masks)


@pytest.mark.parametrize("ending", [".nrrd", ".mha"])
def test_other_formats_give_the_same_mask(model, scan, phantoms, tmp_path, ending):
    image = sitk.DICOMOrient(sitk.ReadImage(phantoms / "images" / NAME), "SAL")
    sitk.WriteImage(image, tmp_path / f"scan{ending}")
    mask = model.predict(lamina.read_scan(tmp_path / f"scan{ending}"))
    assert np.array_equal(mask.on_grid_of(scan).voxels, model.predict(scan).voxels)


def test_each_frame_of_a_cine_is_segmented(model, scan):
    mirrored = replace(scan, voxels=scan.voxels[::-1])
    cine = replace(scan, voxels=np.stack([scan.voxels, mirrored.voxels], axis=3))
    frames = [model.predict(scan).voxels, model.predict(mirrored).voxels]
    assert np.array_equal(model.predict(cine).voxels, np.stack(frames, axis=3))


def test_a_finer_scan_gives_the_same_millilitres(model, scan):
    slices = scan.slices.repeat(2, axis=1).repeat(3, axis=2)
    between, down, across = scan.geometry.slices_spacing_mm
    fine = Scan(slices.T, Geometry.unoriented(slices.T.shape, (across / 3, down / 2, between)))
    with pytest.warns(LaminaWarning, match="pixel spacing"):
        count = np.count_nonzero(model.predict(fine).voxels)
    assert count / 6 == pytest.approx(np.count_nonzero(model.predict(scan).voxels), rel=0.05)


def test_another_modality_is_warned_of(model, scan):
    with pytest.warns(LaminaWarning, match="it is CT, and the model learned MR"):
        model.predict(replace(scan, modality="ct"))


def test_the_folded_network_gives_the_plain_one_s_mask(trained, model, scan):
    info, network = read_model(trained.model)
    plain = replace(model, members=(Member(info, TorchEngine(network, model.hardware)),))
    assert (plain.predict(scan).voxels == model.predict(scan).voxels).mean() > 0.999


def test_an_ensemble_averages_its_members(trained, scan, tmp_path):
    info, network = read_model(trained.model)
    for name, shift in (("more", 3.0), ("less", -3.0)):
        weights = {key: tensor.clone() for key, tensor in network.state_dict().items()}
        weights["head.bias"][0] += shift
        write_model(tmp_path / name, info, weights)

    def mask(models):
        return lamina.load_model(models, "cpu", "float32").predict(scan).voxels

    assert not np.array_equal(mask(tmp_path / "more"), mask(trained.model))
    assert np.array_equal(mask(f"{tmp_path / 'more'},{tmp_path / 'less'}"), mask(trained.model))


def test_models_of_other_labels_make_no_ensemble(trained, tmp_path):
    info, network = read_model(trained.model)
    other = info.decoded(largest_only=()).model_copy(update={"values": (0, 1, 2, 9)})
    write_model(tmp_path / "other", other, network.state_dict())
    with pytest.raises(LaminaError, match="differ in their labels"):
        lamina.load_model([trained.model, tmp_path / "other"])


def test_unfamiliar_scans_are_sent_for_review_with_a_reason(model, scan):
    familiar = model.segment(scan).review
    noise = np.random.default_rng(0).normal(0, 2 * scan.voxels.std(), scan.voxels.shape)
    for voxels in (scan.voxels + noise, -scan.voxels.astype(float), np.zeros_like(scan.voxels)):
        review = model.segment(replace(scan, voxels=voxels)).review
        assert familiar.score + 0.2 < review.score <= 1
        assert any("unlike the training scans" in reason for reason in review.reasons)


def test_uncertainty_lies_on_the_boundaries(model, scan):
    from scipy import ndimage

    prediction = model.segment(scan, uncertainty=True)
    labels, percent = prediction.mask.slices, prediction.uncertainty.slices
    border = ndimage.morphological_gradient(labels, (1, 3, 3)) > 0
    assert percent[border].mean() > 3 * percent[~border].mean()


def test_a_device_that_is_absent_is_refused(trained):
    with pytest.raises(LaminaError, match=r"no device 'cuda:99'.*cpu"):
        lamina.load_model(trained.model, device="cuda:99")
