import json
import pickle
import random

import pytest
import torch
from safetensors.torch import save_file

import lamina
from lamina import LaminaError
from lamina.model.file import read_metadata, read_weights, write_tensors


def altered(trained, path, change):
    values, weights = read_metadata(trained.model), read_weights(trained.model)
    change(values, weights)
    write_tensors(path, weights, json.dumps(values))
    return path


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda v, w: v.update(format_version=3), "format version 3.*Upgrade"),
        (lambda v, w: v.pop("values"), "values is missing"),
        (lambda v, w: v["network"].update(name="os.system"), "no network 'os.system'"),
        (lambda v, w: v["network"]["options"].update(widths=[4096] * 6), "do not fit"),
        (lambda v, w: v["network"]["options"].update(weights="other"), "outside the file"),
        (lambda v, w: v["decoding"].update(largest_only=[77]), "not among the values"),
        (lambda v, w: v["provenance"].update(note="x" * 2**24), "the limit is"),
        (lambda v, w: w.popitem(), "do not fit"),
        (lambda v, w: w["head.bias"].fill_(torch.nan), "not finite"),
    ],
)
def test_a_damaged_model_is_refused_by_name(trained, tmp_path, change, cause):
    with pytest.raises(LaminaError, match=f"bad.safetensors.*{cause}"):
        lamina.load_model(altered(trained, tmp_path / "bad.safetensors", change))


def test_foreign_files_are_refused_by_name(tmp_path):
    save_file({"weight": torch.ones(2)}, tmp_path / "other.safetensors")
    (tmp_path / "other.pt").write_bytes(pickle.dumps({"weight": 1}))
    (tmp_path / "empty.safetensors").touch()
    (tmp_path / "other.onnx").write_bytes(b"not a graph")
    for name in ("other.safetensors", "other.pt", "empty.safetensors", "other.onnx", "absent"):
        with pytest.raises(LaminaError, match=name):
            lamina.load_model(tmp_path / name)


def test_corrupted_models_load_or_are_refused(trained, tmp_path):
    content, draw, refused = trained.model.read_bytes(), random.Random(0), 0
    header = 8 + int.from_bytes(content[:8], "little")
    for trial in range(60):
        damaged = bytearray(content[: draw.randrange(len(content))] if trial % 3 == 0 else content)
        if trial % 3:
            damaged[draw.randrange(header)] = draw.randrange(256)
        (tmp_path / "model.safetensors").write_bytes(damaged)
        try:
            lamina.load_model(tmp_path)
        except LaminaError as error:
            refused += "model.safetensors" in str(error)
    assert refused >= 40


def test_the_file_holds_no_path_and_no_case_name(trained, phantoms):
    text = json.dumps(read_metadata(trained.model))
    assert phantoms.name not in text and "phantom01" not in text


def test_a_file_of_the_first_format_opens_with_its_decoding(trained, tmp_path):
    def as_first_written(values, _):
        del values["axis_code"], values["quantisation"]
        values["format_version"] = 1
        values["decoding"] = {"favour": {"1": 0.7}, "least_piece": {"2": 20}}
        values["provenance"]["settings"]["learned_weights"] = True

    decoding = lamina.load_model(altered(trained, tmp_path / "old", as_first_written)).info.decoding
    assert (decoding.logit_bias, decoding.min_component_size) == ({1: 0.7}, {2: 20})
