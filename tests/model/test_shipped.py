"""The models in `models/`."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import lamina
from lamina.core.layers import boundaries
from lamina.formats.heidelberg import read_device_lines
from lamina.model.locating import model_files
from lamina.scoring.overlap import dice

MODELS = Path(__file__).parents[2] / "models"
HEART, RETINA = MODELS / "cardiac-mri.safetensors", MODELS / "retina-oct.safetensors"
NAMES = "cardiac-merit", "cardiac-mri", "retina-lightreseg", "retina-oct"
pytestmark = pytest.mark.filterwarnings("ignore::lamina.LaminaWarning")


@pytest.mark.parametrize("name", NAMES)
def test_a_model_is_small_and_doubts_noise(name):
    assert (MODELS / f"{name}.safetensors").stat().st_size < 25_000_000
    noise = np.random.default_rng(0).random((96, 96, 1), np.float32)
    scan = lamina.Scan(noise, lamina.Geometry.unoriented(noise.shape))
    assert lamina.load_model(name).segment(scan).review.score > 0.5


@pytest.mark.real_data
@pytest.mark.parametrize("model", NAMES[:2])
def test_a_heart_model_agrees_with_the_experts(model, shared):
    name = shared / "acdc/patient021/patient021_frame01"
    mask = lamina.load_model(model).predict(lamina.read_scan(f"{name}.nii.gz"))
    truth = lamina.read_mask(f"{name}_gt.nii.gz")
    assert min(dice(mask.voxels == n, truth.voxels == n) for n in (1, 2, 3)) > 0.85


@pytest.mark.real_data
@pytest.mark.parametrize("model", NAMES[2:])
def test_a_retina_model_finds_the_device_s_ilm(model, shared):
    file = shared / "samples/oct-heidelberg/macula-line.vol"
    mask = lamina.load_model(model).predict(lamina.read_scan(file))
    top = boundaries(mask.slices, range(1, 8), (0, 8))[0]
    assert np.nanmean(np.abs(top - read_device_lines(file)["ILM"])) < 1.5  # rows of 3.87 µm


def test_a_name_stands_for_its_model_unless_a_file_or_a_run_has_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert model_files("cardiac-mri,retina-oct") == [HEART, RETINA]
    Path("cardiac-mri").mkdir()  # of scans, say
    assert "myocardium" in lamina.load_model("cardiac-mri").info.foreground_names
    Path("cardiac-mri/model.safetensors").touch()
    Path("retina-oct").touch()
    own = [Path("cardiac-mri/model.safetensors"), Path("retina-oct")]
    assert model_files(["cardiac-mri", "retina-oct"]) == own
    with pytest.raises(lamina.LaminaError, match=", ".join(NAMES)):
        lamina.load_model("cardiac")


def test_a_wheel_holds_the_models_and_their_terms(tmp_path):
    from hatchling.builders.wheel import WheelBuilder

    for file in WheelBuilder(str(MODELS.parent)).recurse_included_files():
        (tmp_path / file.distribution_path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file.path, tmp_path / file.distribution_path)
    code = "from lamina.model.locating import *; print(*map(locate, shipped_models()), sep='\\n')"
    found = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, text=True)
    files = [Path(line) for line in found.splitlines()]
    assert all(file.is_relative_to(tmp_path) for file in files)
    assert tuple(file.stem for file in files) == NAMES
    assert all(file.read_bytes() == (MODELS / file.name).read_bytes() for file in files)
    assert all(file.stem in file.with_name("TERMS.md").read_text() for file in files)


def test_the_shipped_models_start_without_the_slowest_imports():
    code = (
        f"import sys, lamina.prediction; [*map(lamina.load_model, {NAMES})];"
        "print(*{'timm', 'torchvision', 'torch._dynamo', 'sympy'} & sys.modules.keys(), end='')"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == ""
