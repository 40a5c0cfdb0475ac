import pytest
import torch
from torch import nn

from lamina.model.engine import Combined
from lamina.networks import fold_for_inference
from tests.networks.builders import assert_same_maps, build, images


@pytest.mark.slow
@pytest.mark.parametrize("variant", ["lightreseg", "per-scale"])
@torch.no_grad()
def test_a_folded_network_exports_for_any_batch_and_size(variant, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = pytest.importorskip("onnxruntime")
    network = build(variant).eval()
    if variant == "lightreseg":
        # Tracing is slow, and one of each repeated block shows as much as all of them.
        network.maa = nn.ModuleList([network.maa[0], *(nn.Identity() for _ in range(3))])
        network.reasoning.layers = network.reasoning.layers[:1]
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    program = torch.onnx.export(
        Combined(fold_for_inference(network)).eval(),
        (images(64, 96),),
        dynamic_shapes=(free,),
        verbose=False,
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for example in images(37, 50, batch=3), images(16, 112, batch=1):
        (logits,) = session.run(None, {"images": example.numpy()})
        assert_same_maps([torch.from_numpy(logits)], [Combined(network)(example)])
