"""The models in `models/`, which are also this format version's stored files."""

from pathlib import Path

import numpy as np
import pytest

import lamina
from lamina.formats.heidelberg import read_device_lines
from lamina.layers import boundaries
from lamina.scoring.overlap import dice

MODELS = Path(__file__).parents[2] / "models"
HEART, RETINA = MODELS / "cardiac-mri.safetensors", MODELS / "retina-oct.safetensors"
pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


@pytest.mark.parametrize("file", [HEART, RETINA], ids=lambda file: file.stem)
def test_a_model_is_small_and_doubts_noise(file):
    assert file.stat().st_size <= 16_000_000
    noise = np.random.default_rng(0).random((96, 96, 1), np.float32)
    scan = lamina.Scan(noise, lamina.Geometry.unoriented(noise.shape))
    assert lamina.load_model(file).segment(scan).review.score > 0.5


@pytest.mark.real_data
def test_the_heart_model_agrees_with_the_experts(shared):
    name = shared / "acdc/patient021/patient021_frame01"
    mask = lamina.load_model(HEART).predict(lamina.read_scan(f"{name}.nii.gz"))
    truth = lamina.read_mask(f"{name}_gt.nii.gz")
    assert min(dice(mask.voxels == n, truth.voxels == n) for n in (1, 2, 3)) > 0.85


@pytest.mark.real_data
def test_the_retina_model_finds_the_device_s_ilm(shared):
    file = shared / "samples/oct-heidelberg/macula-line.vol"
    mask = lamina.load_model(RETINA).predict(lamina.read_scan(file))
    top = boundaries(mask.slices, range(1, 8), (0, 8))[0]
    assert np.nanmean(np.abs(top - read_device_lines(file)["ILM"])) < 1.5  # rows of 3.87 µm
