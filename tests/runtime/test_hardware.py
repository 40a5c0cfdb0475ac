import pytest
import torch

from lamina import LaminaError, LaminaWarning
from lamina.runtime.hardware import Hardware


def old_driver(device):
    raise RuntimeError("The NVIDIA driver on your system is too old.\nUpdate it.")


@pytest.mark.parametrize(
    ("set_device", "cause"),
    [(old_driver, "driver on your system is too old"), (lambda _: None, "capability 7.0")],
)
def test_a_gpu_that_torch_cannot_use_gives_way_to_the_cpu(monkeypatch, set_device, cause):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "set_device", set_device)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda _: (7, 0))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "compute_120"])
    with pytest.warns(LaminaWarning, match=f"{cause}.*on the CPU"):
        assert Hardware.choose().device.type == "cpu"
    with pytest.raises(LaminaError, match=f'{cause}.*device="cpu"'):
        Hardware.choose("cuda")


@pytest.mark.parametrize(
    ("kind", "layout", "waits"),
    [("mps", torch.contiguous_format, True), ("cuda", torch.channels_last, False)],
)
def test_mps_gets_plain_layouts_and_blocking_copies(kind, layout, waits):
    class Spy:
        def to(self, device, non_blocking):
            return not non_blocking

    hardware = Hardware(torch.device(kind), torch.float32)
    assert (hardware.layout, hardware.upload(Spy())) == (layout, waits)
