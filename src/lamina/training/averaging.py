# MOVED
"""A running mean of a network's weights, which is steadier than the weights themselves."""

import torch
from torch import Tensor, nn


@torch.no_grad()
def move_mean(mean: nn.Module, network: nn.Module, steps: int, span: int) -> None:
    """Follow `network` after its step number `steps`, over about the last `span` steps.

    The span starts short, so that the first, untrained weights are soon forgotten.
    """
    share = max(1 / span, 4 / (steps + 3))
    torch._foreach_lerp_(_floats(mean), _floats(network), share)


def _floats(network: nn.Module) -> list[Tensor]:
    return [tensor for tensor in network.state_dict().values() if tensor.is_floating_point()]
