import pytest
import torch
import torch.nn.functional as F
from torch import nn

from lamina import create_network
from lamina.networks.depthwise import Depthwise
from lamina.networks.maa import MAA
from tests.networks.builders import RESNET, assert_same_maps, build, images


@pytest.mark.parametrize("kernel", [(5, 5), (7, 7), (1, 7), (1, 11)])
@pytest.mark.parametrize("size", [(2, 2), (9, 14)])
def test_depthwise_gradients_are_torch_s(kernel, size):
    layer = Depthwise(16, *kernel).to(memory_format=torch.channels_last)
    maps = torch.randn(2, 16, *size).contiguous(memory_format=torch.channels_last).requires_grad_()
    ours, theirs = (
        torch.autograd.grad(result.square().sum(), [maps, *layer.parameters()])
        for result in (layer(maps), nn.Conv2d.forward(layer, maps))
    )
    assert_same_maps(ours, theirs)


@pytest.mark.parametrize("kernel", [(5, 5), (1, 11)])
def test_depthwise_gradients_hold_in_bfloat16(kernel):
    layer = Depthwise(16, *kernel).to(memory_format=torch.channels_last)
    maps = torch.randn(2, 16, 9, 14).requires_grad_()
    with torch.autocast("cpu"):
        half = layer(maps)
    ours, theirs = (
        torch.autograd.grad(result.float().square().sum(), [maps, *layer.parameters()])
        for result in (half, nn.Conv2d.forward(layer, maps))
    )
    assert half.dtype == torch.bfloat16
    for own, exact in zip(ours, theirs, strict=True):
        assert (own - exact).norm() < 0.02 * exact.norm()


def test_maa_in_bfloat16_follows_float32():
    maa = MAA(8, "mean")
    nn.init.constant_(maa.alpha, 0.5)
    maps = torch.randn(2, 8, 64, 64, requires_grad=True)
    with torch.autocast("cpu"):
        half = maa(maps)
    ours, theirs = (
        [result, *torch.autograd.grad(result.square().sum(), [maps, maa.alpha])]
        for result in (half, maa(maps))
    )
    for own, exact in zip(ours, theirs, strict=True):
        assert (own - exact).norm() < 0.03 * exact.norm()


@torch.no_grad()
def test_maa_sums_over_pixels_in_float32_under_half_precision():
    maa = MAA(8)
    maa.alpha.fill_(0.5)
    # 1,024 pixels of about 30² each are far past float16's 65,504.
    maps = 50 * torch.randn(1, 8, 32, 32)
    with torch.autocast("cpu", torch.float16):
        assert maa(maps).isfinite().all()


def test_maa_s_mean_form_does_not_depend_on_the_number_of_pixels():
    maa = MAA(8, "mean")
    nn.init.ones_(maa.alpha)
    strip = torch.randn(1, 20, 8)
    assert_same_maps(maa.matrices([strip.repeat(1, 5, 1)] * 4), maa.matrices([strip] * 4))


def test_combine_weighs_the_maps_and_skips_those_of_no_weight():
    network = create_network("maxvit", 1, pretrained=False, **RESNET, head_weights=[0, 1, 2, 0.5])
    maps = [
        torch.full((1, 1, side, side), value)
        for side, value in enumerate([torch.nan, 1.0, 10.0, 200.0], 1)
    ]
    torch.testing.assert_close(network.combine(maps, (5, 7)), torch.full((1, 1, 5, 7), 121.0))


def test_per_scale_statistics_train_as_shared_ones_do():
    networks = [
        create_network("merit-parallel", 3, 2, False, **RESNET, per_scale_statistics=choice)
        for choice in (False, True)
    ]
    networks[1].load_state_dict(networks[0].state_dict(), strict=False)
    assert_same_maps(networks[0](images()), networks[1](images()))
    shared, apart = (network.decoders[0].doubling[0] for network in networks)
    # With momentum 0.1, the second scale's update shrinks the first's by 0.9.
    both = 0.9 * apart.norm.running_mean + apart.second_scale.running_mean
    torch.testing.assert_close(shared.norm.running_mean, both)


@torch.no_grad()
def test_the_first_scale_guides_the_second_and_lends_it_its_maps():
    network = build("concatenating").eval()
    calls = {}
    parts = [network.stem, network.guide, *network.backbones, network.decoders[0]]
    for part in parts:
        part.register_forward_hook(lambda part, given, got: calls.update({part: (given[0], got)}))
    network(images())
    stem, guide, first, second, decoder = (calls[part] for part in parts)

    def resized(maps, side):
        return F.interpolate(maps, (side, side), mode="bilinear")

    torch.testing.assert_close(second[0], resized(stem[1] * resized(guide[1].sigmoid(), 96), 64))
    lent = [
        own + resized(other, own.shape[-1]) for own, other in zip(second[1], first[1], strict=True)
    ]
    assert_same_maps(decoder[0], lent)


def test_maa_s_gradient_stays_exact_when_the_backward_pass_runs_under_autocast():
    from lamina.networks.maa import _Gram

    pixels = torch.randn(1, 64, 4, generator=torch.Generator().manual_seed(0), requires_grad=True)
    with torch.autocast("cpu"):
        with torch.autocast("cpu", enabled=False):
            total = _Gram.apply(pixels).sum()
        total.backward()
    torch.testing.assert_close(pixels.grad, 2 * pixels.sum(2, keepdim=True).expand(-1, -1, 4))
