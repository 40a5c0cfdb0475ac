"""A user's own network, from training to export; and Lamina's patches for a loop of their own."""

import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.utils.data import DataLoader

import lamina
from lamina import LaminaError
from lamina.model.file import read_weights, write_model
from lamina.model.onnx import export
from lamina.training import Patches
from lamina.training.starting_model import transferred
from tests.training.test_few_labels import nuclei, rewrite
from tests.training.test_resuming import begin

SETTINGS = {"patch": [32, 32], "batch": 8, "learning_rate": 0.02, "quantise": False}
pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


class Net(nn.Module):
    """Two maps, and what users' code does: an unused layer, a shared one, `view`, a kept map."""

    multiple = 2

    def __init__(self, classes, channels, dims=2):
        super().__init__()
        conv = nn.Conv2d if dims == 2 else nn.Conv3d
        self.first = self.shared = conv(channels, 16, 3, padding=1)
        self.down, self.unused = conv(16, 16, 2, 2), conv(16, 16, 1)
        self.heads = nn.ModuleList([conv(16, classes, 1), conv(16, classes, 1)])

    def forward(self, images):
        fine = self.first(images).relu()
        fine = fine.view(fine.size(0), -1).view_as(fine)
        self.kept = [fine]
        return [self.heads[0](self.down(fine).relu()), self.heads[1](fine)]


def mixing(classes, channels):
    """Has the classes on the second axis of one weight and on both of another, as MONAI's U-Net."""
    return nn.Sequential(nn.ConvTranspose2d(channels, classes, 1), nn.Conv2d(classes, classes, 1))


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    """The second structure was drawn in only two of the training masks."""
    rows = [*[(1, "train", 2)] * 3, *[(1, "train", "")] * 2, (1, "valid", "")]
    folder = nuclei(tmp_path_factory.mktemp("own") / "data", rows)
    for n in range(3):
        rewrite(folder / f"labels/case{n}.nii", lambda labels: labels * (labels != 2))
    return folder


@pytest.fixture(scope="module")
def run(data):
    return lamina.train(data, data.with_name("run"), network=Net, epochs=15, config=SETTINGS)


@pytest.mark.slow
def test_it_learns_from_partial_labels_predicts_and_exports(data, run, tmp_path):
    assert run.info.network.name == f"{__name__}:Net"
    assert min(run.info.validation.labels.values()) > 0.8
    assert "2 outputs and their sums (MUTATION" in run.model.with_name("methods.md").read_text()
    masks = lamina.predict(run, data, tmp_path / "masks", split="valid", network=Net)
    assert lamina.evaluate(masks.folder, data).mean["dice"] == pytest.approx(run.dice, abs=0.01)
    export(run.model, tmp_path / "own.onnx", network=Net)
    scan = data / "images/case5.nii"
    exported = lamina.load_model(tmp_path / "own.onnx").predict(scan).voxels
    assert np.mean(exported == lamina.load_model(run, network=Net).predict(scan).voxels) > 0.995


@pytest.mark.slow
def test_a_volume_network_gets_volumes(data, tmp_path):
    config = {
        "network": Net,
        "network_options": {"dims": 3},
        "augmentation": {"gamma": 0, "contrast": 0},  # so small a network knows only brightness
        "learning_rate": 0.02,
        "quantise": False,
    }
    run = lamina.train(data, tmp_path, epochs=25, config=config)
    assert run.info.decoding.slab > 1 and run.dice > 0.8


@pytest.mark.slow
def test_a_file_that_names_a_module_never_imports_it(data, run, tmp_path):
    (tmp_path / "planted.py").write_text("open('imported', 'w')\nNet = None")
    network = run.info.network.model_copy(update={"name": "planted:Net"})
    info = run.info.model_copy(update={"network": network})
    write_model(tmp_path / "model.safetensors", info, read_weights(run.model))
    code = f"""
import lamina, pytest
for call in (
    lambda: lamina.load_model("model.safetensors"),
    lambda: lamina.load_model("model.safetensors", network="torch.nn:Identity"),
    lambda: lamina.predict("model.safetensors", {str(data)!r}, "masks"),
    lambda: lamina.train({str(data)!r}, "tuned", init="model.safetensors", epochs=1),
):
    with pytest.raises(lamina.LaminaError, match="planted:Net"):
        call()
"""
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)
    assert not (tmp_path / "imported").exists()


def test_resuming_needs_the_class_again(data, tmp_path):
    begin(data, tmp_path, network=Net, epochs=1, config=SETTINGS)
    with pytest.raises(LaminaError, match="imports no code"):
        lamina.train(data, tmp_path, resume=True)
    assert lamina.train(data, tmp_path, network=Net, resume=True).steps == 5


@pytest.mark.slow
def test_fine_tuning_finds_the_classes_on_any_axis(run, tmp_path):
    network = run.info.network.model_copy(update={"name": f"{__name__}:mixing"})
    old, info = lamina.create_network(mixing, 3), run.info.model_copy(update={"network": network})
    write_model(tmp_path / "old", info, old.state_dict())
    swapped = info.description.model_copy(update={"labels": {1: "small", 2: "large"}})
    new = transferred(tmp_path / "old", info.model_copy(update={"description": swapped}), mixing)
    images = torch.randn(1, 1, 32, 32)
    torch.testing.assert_close(new.logits(images), old.logits(images)[:, [0, 2, 1]])


def test_a_network_that_fails_on_a_patch_is_refused_and_leaves_nothing(data, tmp_path):
    def fixed(classes, channels):
        return nn.Sequential(nn.Conv2d(channels, classes, 1), nn.LayerNorm((50, 50)))

    with pytest.raises(
        LaminaError, match=r"(?s)fails on images of shape \[2, 1, 32, 32\].*input_size"
    ):
        lamina.train(data, tmp_path / "run", network=fixed, epochs=1, config=SETTINGS)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("network", ["unet", "unet-3d"])
def test_patches_differ_follow_the_seed_and_keep_their_labels(tmp_path, network):
    data = nuclei(tmp_path, [(1, "train", "")] * 2 + [(1, "valid", "")])
    patches = Patches(data, network, length=12, config={"blank": 0})

    def epoch(seed):
        torch.manual_seed(seed)
        return next(iter(DataLoader(patches, batch_size=12)))

    images, target = epoch(0)
    assert images.shape == (12, 1, *patches.plan.patch_shape) and target.dtype == torch.long
    assert patches.ignore is None and target.unique().tolist() == [0, 1, 2]
    brightness = [images[:, 0][target == n].mean() for n in range(3)]
    assert brightness[0] + 1 < brightness[1] < brightness[2] - 1
    assert torch.equal(images, epoch(0)[0]) and not torch.equal(images, epoch(1)[0])
    ((whole, truth),) = patches.validation()
    assert whole.ndim == images.ndim and whole[:, 0].shape == truth.shape


def test_patches_do_not_call_background_what_may_be_an_undrawn_structure(tmp_path):
    data = nuclei(tmp_path, [(1, "train", 2), (1, "train", ""), (1, "valid", "")])
    rewrite(data / "labels/case0.nii", lambda labels: labels * (labels != 2))
    torch.manual_seed(0)
    patches = Patches(data, length=60, config={"blank": 0, "augmentation": {"elastic_px": 0}})
    images, target = next(iter(DataLoader(patches, batch_size=60)))
    bright = images[:, 0] > images[:, 0][target == 2].median()
    assert (target[bright] == patches.ignore).any() and not (target[bright] == 0).any()
