import pytest
import torch
from torch import nn

from lamina.runtime.hardware import Hardware, times_transposed

needs_onednn = pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="no oneDNN")


@needs_onednn
@pytest.mark.parametrize("bias", [True, False])
@torch.no_grad()
def test_a_frozen_linear_layer_runs_in_onednn_and_gives_the_same(bias):
    network, rows = nn.Sequential(nn.Linear(96, 200, bias)), torch.randn(96, 30, 20).movedim(0, -1)
    expected = network(rows)
    frozen = Hardware.choose("cpu", "float32").place_frozen(network)
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        found = frozen(rows)
    assert "mkldnn::_linear_pointwise" in {event.key for event in profile.key_averages()}
    torch.testing.assert_close(found, expected)


@pytest.mark.parametrize("side", [5, 200])
def test_times_transposed(side):
    first, second = torch.randn(2, side, 130), torch.randn(2, 130, side + 1)
    expected = (first.double() @ second.double()).float()
    torch.testing.assert_close(times_transposed(first, second.mT), expected, rtol=0, atol=1e-4)
