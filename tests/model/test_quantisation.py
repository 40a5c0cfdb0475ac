"""When a model file gets an 8-bit network, and how that is used."""

import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

import lamina
from lamina import LaminaError
from lamina.cli import run
from lamina.model import quantisation
from lamina.model.file import read_info, read_weights, write_model
from lamina.model.quantisation import _judge, _Scores
from tests.training.settings import SMALL

pytestmark = pytest.mark.slow
SCAN = "images/phantom10_frame01.nii.gz"


def test_8_bits_are_the_default_and_float32_is_the_plain_path(trained, quantised, phantoms):
    quick, plain = (lamina.load_model(quantised, "cpu", name) for name in ("auto", "float32"))
    assert (quick.precision, plain.precision) == ("int8", "float32")
    before = lamina.load_model(trained.model, "cpu", "float32").probabilities(phantoms / SCAN)
    assert np.array_equal(plain.probabilities(phantoms / SCAN), before)
    assert 0 < np.abs(quick.probabilities(phantoms / SCAN) - before).mean() < 0.002


def test_predicting_in_8_bits_loads_neither_torch_nor_scipy_s_parts(quantised, phantoms, tmp_path):
    script = f"""
import sys
from lamina.cli import run
files = {str(quantised)!r}, {str(phantoms / SCAN)!r}
assert run(["predict", *files, "--out", "masks", "--device", "cpu"]) == 0
print("LOADED", *{{"torch", "onnx", "scipy.ndimage", "matplotlib", "pydicom"}} & sys.modules.keys())
"""
    said = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert said.splitlines()[-1] == "LOADED"


def test_training_adds_it(phantoms, tmp_path):
    result = lamina.train(phantoms, tmp_path, epochs=20, config=SMALL | {"quantise": True})
    assert lamina.load_model(result.model, "cpu").precision == "int8"


def test_a_file_without_it_runs_in_torch_and_says_how_to_add_it(trained):
    assert lamina.load_model(trained.model, "cpu").hardware is not None
    with pytest.raises(LaminaError, match="no 8-bit network.*lamina quantise"):
        lamina.load_model(trained.model, precision="int8")


def test_new_weights_never_keep_the_old_8_bit_network(quantised, tmp_path):
    write_model(tmp_path / "new", read_info(quantised), read_weights(quantised))
    assert lamina.load_model(tmp_path / "new", "cpu").precision != "int8"


def test_a_copy_that_loses_dice_is_not_written(trained, phantoms, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr("lamina.model.int8.MAX_WEIGHT", 1)
    file = shutil.copy(trained.model, tmp_path)
    assert run(["quantise", file, str(phantoms)]) == 1
    assert "would lose" in capsys.readouterr().out
    assert (tmp_path / "model.safetensors").read_bytes() == trained.model.read_bytes()


def test_scans_that_the_model_fails_on_prove_nothing(trained, phantoms, tmp_path):
    info = read_info(trained.model).decoded(largest_only=(), min_component_size={}, logit_bias={})
    renumbered = info.model_copy(update={"values": (0, 2, 3, 1)})
    write_model(tmp_path / "other", renumbered, read_weights(trained.model))
    outcome = quantisation.quantise(tmp_path / "other", phantoms)
    assert not outcome.kept and "not its labels" in outcome.reason


def test_one_harmed_scan_is_enough_to_refuse():
    before = _Scores(np.full((40, 2), 0.9), np.ones((40, 2), bool), np.array([60.0, 50.0]))
    dice = before.dice.copy()
    dice[3] = 0.87, 0.88  # a mean loss of 0.025 / 40
    harmed = _judge(before, replace(before, dice=dice), 16)
    assert not harmed.kept and "one scan would lose 0.025" in harmed.reason
    moved = _judge(before, replace(before, ejection=np.array([60.5, 48.0])), 16)
    assert moved.kept and moved.ejection_change == 2
    assert not _judge(before, replace(before, dice=before.dice - 0.0021), 16).kept


def test_onnxruntime_sends_no_telemetry(quantised, monkeypatch):
    calls = []
    monkeypatch.setattr("onnxruntime.disable_telemetry_events", lambda: calls.append("off"))
    lamina.load_model(quantised, "cpu")
    assert calls == ["off"]
