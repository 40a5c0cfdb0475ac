"""What every network must do."""

import copy

import pytest
import safetensors.torch
import torch
from torch import nn

from benchmarks.published import published_network
from lamina import MutationLoss
from lamina.networks import fold_for_inference
from tests.networks.builders import VARIANTS, assert_same_maps, build, images


@pytest.fixture(scope="module", params=VARIANTS)
def variant(request):
    return request.param


@pytest.fixture(scope="module")
def network(variant):
    return build(variant).eval()


@pytest.mark.parametrize("size", [(37, 50), (1, 3)])
@torch.no_grad()
def test_any_size_gives_maps_from_coarse_to_fine(network, size):
    maps = network(images(*size))
    assert isinstance(maps, list)
    assert [each.shape[:2] for each in maps] == [(2, 3)] * len(network.head_weights)
    assert [each.shape[2] for each in maps] == sorted(each.shape[2] for each in maps)
    if network.input_size is None:
        assert maps[-1].shape[2:] == size
    assert network.combine(maps, size).shape == (2, 3, *size)


def test_every_parameter_gets_a_gradient(network):
    network = copy.deepcopy(network).train().to(memory_format=torch.channels_last)
    MutationLoss()(network(images()), torch.randint(3, (2, 37, 50))).backward()
    assert not [
        name
        for name, parameter in network.named_parameters()
        if parameter.grad is None or not parameter.grad.isfinite().all()
    ]
    # A bias before a batch norm, or a layer behind a closed ReLU, rightly gets zeros.
    moved = [bool(parameter.grad.any()) for parameter in network.parameters()]
    assert sum(moved) > 0.9 * len(moved)


@pytest.mark.slow
@torch.no_grad()
def test_saved_weights_give_the_same_maps(network, variant):
    saved = safetensors.torch.save(network.state_dict())
    other = build(variant, seed=1).eval()
    other.load_state_dict(safetensors.torch.load(saved))
    assert_same_maps(other(images()), network(images()), tolerance=0)


@pytest.mark.slow
@torch.no_grad()
def test_folding_keeps_the_published_maps_and_spares_the_original(network):
    folded = fold_for_inference(network).to(memory_format=torch.channels_last)
    assert_same_maps(folded(images()), published_network(network)(images()))
    norms = [
        sum(isinstance(module, nn.BatchNorm2d) for module in each.modules())
        for each in (folded, network)
    ]
    assert norms[0] < max(1, norms[1] / 2)


@torch.no_grad()
def test_an_image_does_not_depend_on_its_batch(network):
    assert_same_maps(network(images()[1:]), [each[1:] for each in network(images())])


@pytest.mark.parametrize("name", ["lightreseg", "per-scale"])
def test_bfloat16(name):
    network = build(name).eval()
    with torch.autocast("cpu"):
        maps = network(images(16, 16))
        folded = fold_for_inference(network)(images(16, 16))
    maps[-1].sum().backward()
    for halves in maps, folded:
        assert_same_maps([each.float() for each in halves], network(images(16, 16)), tolerance=0.1)


@pytest.mark.parametrize("name", ["lightreseg-plain", "lightreseg-paper", "concatenating"])
def test_gradients_equal_the_published_way(name):
    network = build(name).double()
    gradients = []
    for each in published_network(network), network.to(memory_format=torch.channels_last):
        torch.manual_seed(0)
        sum(maps.square().mean() for maps in each(images(20, 33).double())).backward()
        gradients.append([torch.cat([weight.grad.flatten() for weight in each.parameters()])])
    assert_same_maps(*gradients, tolerance=1e-6)
