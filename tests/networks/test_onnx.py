import pytest
import torch
from torch import nn

from lamina.networks import fold_for_inference
from tests.networks.builders import assert_same_maps, build, images


class Logits(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, images):
        return self.network.combine(self.network(images), images.shape[2:])


@pytest.mark.parametrize("variant", ["lightreseg", "per-scale"])
@torch.no_grad()
def test_a_folded_network_exports_for_any_batch_and_size(variant, monkeypatch):
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    onnxruntime = pytest.importorskip("onnxruntime")
    network = build(variant).eval()
    free = dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC)
    program = torch.onnx.export(
        Logits(fold_for_inference(network)).eval(),
        (images(64, 96),),
        dynamic_shapes=(free,),
        verbose=False,
    )
    session = onnxruntime.InferenceSession(program.model_proto.SerializeToString())
    for example in images(37, 50, batch=3), images(16, 112, batch=1):
        (logits,) = session.run(None, {"images": example.numpy()})
        assert_same_maps([torch.from_numpy(logits)], [Logits(network)(example)])
