import numpy as np
import onnx
import pytest
import torch

import lamina
from lamina import LaminaError, LaminaWarning
from lamina.model import onnx as exporting
from lamina.runtime.hardware import Hardware

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def exported(trained, tmp_path_factory):
    path = tmp_path_factory.mktemp("onnx") / "model.onnx"
    exporting.export(trained.model, path)
    return path


def test_the_export_is_one_file_that_predicts_the_same(trained, exported, phantoms):
    scan = lamina.read_scan(phantoms / "images" / "phantom10_frame01.nii.gz")
    ours, theirs = (
        lamina.load_model(m, "cpu", "float32").segment(scan) for m in (trained.model, exported)
    )
    assert np.mean(ours.mask.voxels == theirs.mask.voxels) > 0.999
    assert theirs.review.score == pytest.approx(ours.review.score, abs=1e-3)
    assert list(exported.parent.iterdir()) == [exported]
    assert onnx.load(exported).graph.input[0].type.tensor_type.shape.dim[0].dim_param
    assert b"site-packages" not in exported.read_bytes()


def test_an_export_that_differs_is_not_written(trained, tmp_path, monkeypatch):
    fold = lamina.networks.fold_for_inference

    def wrongly_folded(network):
        folded = fold(network)
        folded.head.bias.add_(1)
        return folded

    monkeypatch.setattr(lamina.networks, "fold_for_inference", wrongly_folded)
    with pytest.raises(LaminaError, match="differs"):
        exporting.export(trained.model, tmp_path / "model.onnx")
    assert not list(tmp_path.iterdir())


def test_a_gpu_that_onnxruntime_cannot_use_is_not_passed_over_in_silence(exported, monkeypatch):
    monkeypatch.setattr("onnxruntime.get_available_providers", lambda: ["CPUExecutionProvider"])
    with pytest.warns(LaminaWarning, match="runs on the CPU.*onnxruntime-gpu"):
        exporting.read_onnx(exported, Hardware(torch.device("cuda", 0), torch.float32))


def test_a_graph_that_reads_other_files_is_refused(exported, tmp_path):
    onnx.save(onnx.load(exported), tmp_path / "split.onnx", save_as_external_data=True)
    with pytest.raises(LaminaError, match="refers to other files"):
        lamina.load_model(tmp_path / "split.onnx")
