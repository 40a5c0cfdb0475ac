"""The published way: float32, eager, the literal loss, plain attention, one slice at a time.

Every ratio is measured against this file, so it must not get faster. It also serves the tests as
the plain form of each fast path.
"""

import copy
from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
import torch.nn.functional as F
from scipy.ndimage import zoom
from timm.layers import SEModule
from torch import Tensor, nn

from lamina.networks.backbone import Excitation
from lamina.networks.base import Network
from lamina.networks.cascade import DoublingConv
from lamina.networks.depthwise import Depthwise
from lamina.networks.lightreseg import ScaledPointwise, SelfAttention
from lamina.networks.maa import MAA


def published_network(network: Network) -> Network:
    """A copy with the same weights, in which every layer is computed as its paper writes it."""
    plain = copy.deepcopy(network).to(memory_format=torch.contiguous_format)
    for module in plain.modules():
        if type(module) in _PLAIN:
            module.__class__ = _PLAIN[type(module)]
        if hasattr(module, "fused_attn"):
            module.fused_attn = False
    return plain


def published_loss(maps: Sequence[Tensor], target: Tensor, dice_weight: float = 0.7) -> Tensor:
    """MUTATION as a loop over subsets and classes, which reads each class's Dice as it goes."""
    maps = [F.interpolate(logits, target.shape[1:], mode="bilinear") for logits in maps]
    classes = maps[0].shape[1]
    total = maps[0].new_zeros(())
    scores = []
    for size in range(1, len(maps) + 1):
        for subset in combinations(maps, size):
            logits = sum(subset[1:], subset[0])
            p = logits.softmax(1)
            truth = torch.stack([target == label for label in range(classes)], 1).to(p.dtype)
            dice = 0
            for label in range(classes):
                ours, theirs = p[:, label], truth[:, label]
                both = (ours * ours).sum() + (theirs * theirs).sum()
                loss = 1 - (2 * (ours * theirs).sum() + 1e-5) / (both + 1e-5)
                scores.append(1 - loss.item())
                dice = dice + loss
            cross_entropy = F.cross_entropy(logits, target)
            total = total + dice_weight * dice / classes + (1 - dice_weight) * cross_entropy
    return total


@torch.no_grad()
def published_predict(network: Network, volume: np.ndarray, size: int | None) -> np.ndarray:
    """The classes of a normalised [slice, row, column] volume, from `published_network`'s copy.

    Each slice is resized to `size` × `size` by a cubic spline, unless `size` is None, and its
    classes come back by nearest neighbour.
    """
    network.eval()
    device = next(network.parameters()).device
    rows, columns = volume.shape[1:]
    resized = size is not None and (rows, columns) != (size, size)
    mask = np.zeros(volume.shape, np.uint8)
    for index, image in enumerate(volume):
        if resized:
            image = zoom(image, (size / rows, size / columns), order=3)
        images = torch.tensor(image, dtype=torch.float32, device=device)[None, None]
        logits = network.combine(network(images), image.shape)
        classes = logits.softmax(1).argmax(1)[0].cpu().numpy()
        mask[index] = zoom(classes, (rows / size, columns / size), order=0) if resized else classes
    return mask


class _PlainMaa(MAA):
    def forward(self, maps: Tensor) -> Tensor:
        local = self.local(maps)
        branches = [local, *(strip(local) for strip in self.strips)]
        attended = []
        for alpha, branch in zip(self.alpha, branches, strict=True):
            x = branch.flatten(2)
            factor = {"release": -1, "paper": 1, "mean": -1 / x.shape[2]}[self.form]
            attention = (factor * (x @ x.mT)).softmax(-1)
            attended.append(branch + alpha * (attention @ x).view_as(branch))
        return maps * self.mix(sum(attended) if self.form == "paper" else torch.cat(attended, 1))


class _PlainAttention(SelfAttention):
    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = (
            part.unflatten(2, (self.heads, -1)).transpose(1, 2)
            for part in self.qkv(tokens).chunk(3, dim=2)
        )
        attention = (query @ key.mT * query.shape[-1] ** -0.5).softmax(-1)
        return self.project((attention @ value).transpose(1, 2).flatten(2))


class _PlainPointwise(ScaledPointwise):
    def forward(self, maps: Tensor) -> Tensor:
        scaled = F.conv2d(maps, self.scale.view(-1, 1, 1, 1), groups=maps.shape[1])
        return F.conv2d(scaled, self.weight)


class _PlainDoubling(DoublingConv):
    def forward(self, maps: Tensor) -> Tensor:
        return F.conv2d(F.interpolate(maps, scale_factor=2), self.weight, self.bias, padding=1)


_PLAIN = {
    Depthwise: nn.Conv2d,
    Excitation: SEModule,
    MAA: _PlainMaa,
    SelfAttention: _PlainAttention,
    ScaledPointwise: _PlainPointwise,
    DoublingConv: _PlainDoubling,
}
