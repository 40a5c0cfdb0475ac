"""Masks in which some structures were never drawn, so that their background may hold them.

The loss is then marginal (Shi et al., Medical Image Analysis, 2021): a voxel is right if the
network gives it any class that would have been drawn as it was.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from lamina.model.info import ModelInfo
from lamina.training.plan import Plan

_NEVER = -1e4  # a logit whose probability is zero, with a gradient that is finite


def class_offset(plan: Plan, undrawn: tuple[int, ...]) -> int:
    """What a batch adds to each class of a mask that lacks `undrawn`, one of `plan.undrawn`.

    So each voxel carries what its mask lacks through any rotation or pasting.
    """
    return (plan.undrawn.index(undrawn) + 1) * (plan.info.unlabelled + 1) if undrawn else 0


def alike_classes(info: ModelInfo, undrawn: tuple[int, ...]) -> Tensor:
    """As [drawn class, class]: whether a voxel drawn as the first may truly be the second."""
    held = [
        {label for label, classes in info.structures.items() if n in classes}
        for n in range(len(info.values))
    ]
    alike = torch.eye(info.unlabelled + 1, len(held), dtype=torch.bool)
    for drawn, seen in enumerate(held):
        for true, labels in enumerate(held):
            alike[drawn, true] |= labels != seen and labels - set(undrawn) == seen
    return alike


class Marginal(nn.Module):
    """Moves the probability of every class that a voxel may be to the one that it was drawn as."""

    alike: Tensor

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.span = plan.info.unlabelled + 1
        tables = [alike_classes(plan.info, undrawn) for undrawn in ((), *plan.undrawn)]
        self.register_buffer("alike", torch.cat(tables), persistent=False)

    def forward(self, maps: list[Tensor], classes: Tensor) -> tuple[list[Tensor], Tensor]:
        """Take maps and classes with their `class_offset`, and give what a plain loss takes."""
        return [self._merged(logits.float(), classes) for logits in maps], classes % self.span

    def _merged(self, logits: Tensor, classes: Tensor) -> Tensor:
        if logits.shape[2:] != classes.shape[1:]:
            coarse = functional.interpolate(
                classes[:, None].float(), logits.shape[2:], mode="nearest-exact"
            )
            classes = coarse[:, 0].long()
        alike = self.alike[classes].movedim(-1, 1)
        drawn = self.alike[classes % self.span].movedim(-1, 1)
        joint = logits.masked_fill(~alike, _NEVER).logsumexp(dim=1, keepdim=True)
        return torch.where(drawn, joint, logits.masked_fill(alike, _NEVER))
