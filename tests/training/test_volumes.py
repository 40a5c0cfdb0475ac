"""`unet-3d`, from training to masks and ONNX."""

import itertools

import nibabel
import numpy as np
import pytest
import torch
from torch import nn

import lamina
from lamina.model.file import read_weights
from lamina.model.onnx import export
from lamina.networks import fold_for_inference
from lamina.training.augmentation import augment_geometry
from lamina.training.plan import Augmentation
from lamina.training.trainer import Trainer
from tests.training.shapes import write_nuclei

SMALL = {"network_options": {"widths": [8, 16]}, "learning_rate": 0.02, "validations": 2}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_nuclei(tmp_path_factory.mktemp("nuclei"))


@pytest.fixture(scope="module")
def run(data, tmp_path_factory):
    return lamina.train(data, tmp_path_factory.mktemp("run"), epochs=25, config=SMALL)


def dice(a, b):
    return np.mean(
        [2 * np.sum((a == n) & (b == n)) / (np.sum(a == n) + np.sum(b == n)) for n in (1, 2)]
    )


@pytest.mark.slow
def test_auto_learns_volumes(run):
    assert run.info.network.name == "unet-3d" and run.info.validation.dice > 0.85
    assert run.info.reviewer


@pytest.mark.slow
def test_a_resumed_run_on_thick_slices_ends_as_an_unbroken_one(tmp_path, monkeypatch):
    data, step = write_nuclei(tmp_path / "data", 5, (32, 32, 8), (1, 1, 4)), Trainer.step
    config = SMALL | {"network_options": {"widths": [16, 16, 16]}}
    options = {"network": "unet-3d", "epochs": 4, "config": config}
    unbroken = lamina.train(data, tmp_path / "unbroken", **options)
    assert unbroken.info.network.options["flat_levels"] == 2

    def stopping(self, images, classes, number, *rest):
        if number == 5:
            raise KeyboardInterrupt
        return step(self, images, classes, number, *rest)

    monkeypatch.setattr(Trainer, "step", stopping)
    with pytest.raises(KeyboardInterrupt):
        lamina.train(data, tmp_path / "broken", **options)
    assert (tmp_path / "broken/checkpoint.safetensors").exists()
    monkeypatch.undo()
    resumed = lamina.train(data, tmp_path / "broken", resume=True)
    weights = read_weights(resumed.model), read_weights(unbroken.model)
    torch.testing.assert_close(*weights, rtol=0, atol=0)


@pytest.mark.slow
@pytest.mark.parametrize("between_mm", [0.5, 1.25])
def test_other_slice_distances_are_resampled_and_restored(run, tmp_path, between_mm):
    data = write_nuclei(tmp_path, 1, (20, 24, round(20 / between_mm)), (1, 1, between_mm))
    scan, model = lamina.read_scan(data / "images/case0.nii"), lamina.load_model(run)
    assert next(model.info.preprocessing.prepare(scan)).depth == 20
    true = lamina.read_mask(data / "labels/case0.nii")
    assert dice(model.predict(scan).voxels, true.voxels) > 0.85


@pytest.mark.slow
def test_all_48_storage_orders_give_one_mask(run, data, tmp_path):
    model, image = lamina.load_model(run), nibabel.load(data / "images/case0.nii")
    masks = []
    for axes in itertools.permutations(range(3)):
        for signs in itertools.product((1, -1), repeat=3):
            nibabel.save(image.as_reoriented(np.column_stack([axes, signs])), tmp_path / "scan.nii")
            model.predict(lamina.read_scan(tmp_path / "scan.nii")).save(tmp_path / "mask.nii")
            mask = nibabel.as_closest_canonical(nibabel.load(tmp_path / "mask.nii", mmap=False))
            masks.append(np.asarray(mask.dataobj))
    assert masks[0].any() and all((mask == masks[0]).all() for mask in masks)


@pytest.mark.slow
def test_its_export_and_an_ensemble_with_slices_give_its_mask(run, data, tmp_path):
    scan = lamina.read_scan(data / "images/case0.nii")
    mask = lamina.load_model(run, precision="float32").predict(scan).voxels
    export(run.model, tmp_path / "model.onnx")
    assert dice(lamina.load_model(tmp_path / "model.onnx").predict(scan).voxels, mask) > 0.995
    flat = lamina.train(data, tmp_path / "flat", network="unet", epochs=1, config=SMALL)
    assert dice(lamina.load_model([run.model, flat.model]).predict(scan).voxels, mask) > 0.8


@pytest.mark.slow
def test_one_slice_is_too_few(run, tmp_path):
    data = write_nuclei(tmp_path, 1, (20, 24, 1))
    with pytest.warns(lamina.LaminaWarning, match="1 slice.*learned from volumes"):
        lamina.load_model(run).predict(lamina.read_scan(data / "images/case0.nii"))


@pytest.mark.parametrize("flat_levels", [0, 1, 2])
@torch.no_grad()
def test_it_takes_any_size_and_folds(flat_levels):
    network = lamina.create_network("unet-3d", 3, 2, widths=[4, 8, 8], flat_levels=flat_levels)
    images = torch.randn(2, 2, 5, 9, 14)
    network(images)  # moves the batch norms
    (logits,), folded = network.eval()(images), fold_for_inference(network)
    assert logits.shape == (2, 3, 5, 9, 14)
    assert network.stem[0].kernel_size[0] == (1 if flat_levels else 3)
    assert not any(isinstance(layer, nn.BatchNorm3d) for layer in folded.modules())
    torch.testing.assert_close(folded(images)[0], logits)


def test_a_volume_and_its_classes_are_tilted_together_and_thick_slices_never_mix():
    classes = torch.arange(12).view(1, 12, 1, 1).expand(8, 12, 24, 24)
    turns = {"rotation": 1, "zoom": 1.2}
    torch.manual_seed(0)
    arguments = classes[:, None].float(), classes, (6, 12, 12)
    images, tilted = augment_geometry(*arguments, Augmentation(tilt_degrees=15, **turns), 255)
    assert (images[:, 0] - tilted).abs().max() <= 0.501
    assert (tilted.amax((2, 3)) > tilted.amin((2, 3))).any()
    _, level = augment_geometry(*arguments, Augmentation(flip_between=1, **turns), 255)
    assert (level == torch.arange(8, 2, -1).view(6, 1, 1)).all()
