import pytest
import torch
from torch import nn

from lamina.model.file import build_network
from lamina.networks import create_network
from lamina.runtime.hardware import Hardware
from lamina.runtime.processes import Processes
from lamina.training.folder import RunFolder
from lamina.training.trainer import Trainer, accelerated
from tests.training.test_planning import plan_for

HALF = Hardware(torch.device("cpu"), torch.bfloat16)


@pytest.mark.slow
def test_steady_steps_average_batch_norms_as_a_momentum_of_one_fiftieth_would(trained):
    plan = RunFolder(trained.model.parent).read_plan(resume=True)
    batch = torch.rand(2, 1, 64, 64), torch.zeros(2, 64, 64, dtype=torch.int16)

    def statistics(momentum, steady):
        torch.manual_seed(0)
        network = build_network(plan.info)
        norms = [module for module in network.modules() if isinstance(module, nn.BatchNorm2d)]
        for norm in norms:
            norm.momentum = momentum
        trainer = Trainer(network, plan, Hardware.choose("cpu", "float32"), Processes())
        trainer.step(*batch, number=0, rate=0, steady=steady)
        assert {norm.momentum for norm in norms} == {momentum}  # or a compiled step would recompile
        return trainer.statistics

    torch.testing.assert_close(statistics(0.1, steady=True), statistics(0.02, steady=False))


class Exact(torch.autograd.Function):
    """Its gradient is a float32 product that bfloat16 would round to 1."""

    @staticmethod
    def forward(context, weight):
        return weight.clone()

    @staticmethod
    def backward(context, gradient):
        return (gradient @ torch.full((1, 1), 1.001)).float()


class Probe(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(1, 1))

    def forward(self, images, classes):
        assert torch.is_autocast_enabled("cpu")
        return Exact.apply(self.weight).sum()


def test_a_captured_backward_pass_is_outside_autocast(monkeypatch):
    probe, captured = Probe(), []

    def capture(module, example):
        captured.extend(torch.autograd.grad(module(*example), probe.weight))

    monkeypatch.setattr(torch.cuda, "make_graphed_callables", capture)
    monkeypatch.setattr("lamina.training.trainer.own_stream", torch.enable_grad)
    monkeypatch.setattr(Hardware, "is_cuda", True)
    accelerated(probe, (torch.ones(1),) * 2, HALF, compiled=False, graphs=True)
    assert captured[0].item() == pytest.approx(1.001)


@pytest.mark.slow
def test_a_compiled_backward_pass_is_outside_autocast(monkeypatch):
    compile_, probe, example = torch.compile, Probe(), (torch.ones(1),) * 2
    monkeypatch.setattr(torch, "compile", lambda call, **_: compile_(call, backend="aot_eager"))
    faster = accelerated(probe, example, HALF, compiled=True, graphs=False)
    with HALF.autocast():
        loss = faster(*example)
    loss.backward()
    assert faster is not probe and probe.weight.grad.item() == pytest.approx(1.001)


def test_a_map_of_two_slices_gets_the_float32_gradient_in_bfloat16(phantoms):
    plan = plan_for(phantoms, network="unet-3d")

    def gradient(hardware):
        torch.manual_seed(0)
        network = create_network("unet-3d", 4, widths=[8, 32])
        objective = Trainer(network, plan, hardware, Processes()).objective
        images = torch.randn(2, 1, 4, 16, 16)
        for size in range(1000, 10**6, 97_000):  # so that uninitialised memory shows
            torch.full((size,), torch.nan)
        with hardware.autocast():
            loss = objective(hardware.arrange(images), (images[:, 0] > 0).long())
        loss.backward()
        return network.encoder[0][1].body[0][0].weight.grad

    half, full = gradient(HALF), gradient(Hardware.choose("cpu", "float32"))
    assert (half - full).norm() < 0.25 * full.norm()
