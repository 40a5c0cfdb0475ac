"""The sums over pixels that Dice and cross-entropy need, for each subset of the maps.

This is the plain form. `chunked` and `kernel` give the same sums without storing any subset.
"""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from lamina.networks.base import Interpolation, resize

Subsets = tuple[tuple[int, ...], ...]


class Sums(NamedTuple):
    """With p a subset's softmax and t the one-hot target, over the batch's labelled pixels."""

    overlap: Tensor
    """Σ pt, as [subset, class]."""
    squares: Tensor
    """Σ p², as [subset, class]."""
    cross_entropy: Tensor
    """−Σ t log p, as [subset]."""


def plain_sums(
    maps: Sequence[Tensor], target: Tensor, subsets: Subsets, interpolation: Interpolation
) -> Sums:
    """`target` is [batch, row, column], and holds the number of classes where it is ignored."""
    classes = maps[0].shape[1]
    resized = [resize(logits, target.shape[1:], interpolation) for logits in maps]
    truth = target[:, None] == torch.arange(classes, device=target.device)[:, None, None]
    labelled = target[:, None] != classes
    rows = []
    for subset in subsets:
        log_p = torch.stack([resized[index] for index in subset]).sum(0).log_softmax(1)
        p = log_p.exp() * labelled
        rows.append(((p * truth).sum((0, 2, 3)), (p * p).sum((0, 2, 3)), -(log_p * truth).sum()))
    return Sums(*map(torch.stack, zip(*rows, strict=True)))
