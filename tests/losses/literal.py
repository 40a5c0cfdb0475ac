"""MUTATION as the paper writes it, in float64, and cases to hold the fast paths to it."""

from itertools import combinations

import torch
import torch.nn.functional as F

IGNORE = 255


def literal(maps, target, dice_weight=0.7, subsets="all", interpolation="bilinear"):
    maps = [F.interpolate(m.double(), target.shape[1:], mode=interpolation) for m in maps]
    sizes = {"all": range(1, len(maps) + 1), "single": [1], "sum": [len(maps)]}[subsets]
    kept = target != IGNORE
    truth = target[kept].long()
    total = 0
    for subset in (subset for size in sizes for subset in combinations(maps, size)):
        logits = sum(subset).permute(0, 2, 3, 1)[kept]
        dice = []
        for label, p in enumerate(logits.softmax(1).T):
            t = (truth == label).double()
            dice.append(1 - (2 * (p * t).sum() + 1e-5) / ((p**2).sum() + (t**2).sum() + 1e-5))
        total += dice_weight * sum(dice) / len(dice)
        total += (1 - dice_weight) * F.cross_entropy(logits, truth)
    return total


def case(maps=4, classes=5, spread=2.0, device="cpu"):
    """Odd sizes, a fifth of the pixels ignored, and the last class absent."""
    generator = torch.Generator().manual_seed(maps)
    sizes = [(1, 2), (3, 2), (5, 7), (23, 20), (19, 13)][-maps:]
    logits = [spread * torch.randn(3, classes, *size, generator=generator) for size in sizes]
    target = torch.randint(classes - 1, (3, 19, 13), generator=generator)
    target[torch.rand(target.shape, generator=generator) < 0.2] = IGNORE
    return [each.to(device).requires_grad_() for each in logits], target.to(device)


def assert_same(ours, theirs, maps):
    torch.testing.assert_close(ours.double(), theirs.double(), rtol=1e-5, atol=0)
    for a, b in zip(
        torch.autograd.grad(ours, maps), torch.autograd.grad(theirs, maps), strict=True
    ):
        torch.testing.assert_close(a, b, rtol=0, atol=1e-4 * b.abs().max().item())
