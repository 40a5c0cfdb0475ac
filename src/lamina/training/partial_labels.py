"""Learning from masks that were drawn in part: undrawn structures, and scribbles.

Where a structure was never drawn, the mask's background may hold it. The loss is then marginal
(Shi et al., Medical Image Analysis, 2021): a voxel is right if the network gives it any class that
would have been drawn as it was. Scribbles also imply labels beyond the voxels under them.
"""

from collections.abc import Sequence

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor, nn
from torch.nn import functional

from lamina.model.info import ModelInfo
from lamina.training.plan import Plan

_NEVER = -1e4  # a logit whose probability is zero, with a gradient that is finite
_WIDEST_GAP_DEGREES = 200


def class_offset(plan: Plan, undrawn: tuple[int, ...]) -> int:
    """What a batch adds to each class of a mask that lacks `undrawn`, one of `plan.undrawn`.

    So each voxel carries what its mask lacks through any rotation or pasting.
    """
    return (plan.undrawn.index(undrawn) + 1) * (plan.info.unlabelled + 1) if undrawn else 0


def possible_classes(info: ModelInfo, undrawn: tuple[int, ...]) -> Tensor:
    """As [drawn class, class]: whether a voxel drawn as the first may truly be the second."""
    held = [
        {label for label, classes in info.structures.items() if n in classes}
        for n in range(len(info.values))
    ]
    possible = torch.eye(info.unlabelled + 1, len(held), dtype=torch.bool)
    for drawn, seen in enumerate(held):
        for true, labels in enumerate(held):
            possible[drawn, true] |= labels != seen and labels - set(undrawn) == seen
    return possible


class Marginal(nn.Module):
    """The step before a marginal loss.

    It adds the probabilities of all classes that a voxel may truly be to the class that it was
    drawn as, so that an ordinary loss can follow.
    """

    possible: Tensor

    def __init__(self, plan: Plan) -> None:
        super().__init__()
        self.span = plan.info.unlabelled + 1
        tables = [possible_classes(plan.info, undrawn) for undrawn in ((), *plan.undrawn)]
        self.register_buffer("possible", torch.cat(tables), persistent=False)

    def forward(self, maps: list[Tensor], classes: Tensor) -> tuple[list[Tensor], Tensor]:
        """Take maps and classes with their `class_offset`, and give what a plain loss takes."""
        return [self._merged(logits.float(), classes) for logits in maps], classes % self.span

    def _merged(self, logits: Tensor, classes: Tensor) -> Tensor:
        if logits.shape[2:] != classes.shape[1:]:
            coarse = functional.interpolate(
                classes[:, None].float(), logits.shape[2:], mode="nearest-exact"
            )
            classes = coarse[:, 0].long()
        possible = self.possible[classes].movedim(-1, 1)
        drawn = self.possible[classes % self.span].movedim(-1, 1)
        joint = logits.masked_fill(~possible, _NEVER).logsumexp(dim=1, keepdim=True)
        return torch.where(drawn, joint, logits.masked_fill(possible, _NEVER))


def fully_scribbled_slices(classes: np.ndarray, info: ModelInfo) -> dict[int, list[int]]:
    """The partly drawn slices of classes[slice, row, column] that seem to mark all they show.

    Such a slice has a stroke on every structure. Where most slices have strokes, and every
    structure has some, it need only mark those that go on at both sides of it. Each slice comes
    with the foreground classes that it lacks.
    """
    counts = np.stack([np.bincount(p.ravel(), minlength=info.unlabelled + 1) for p in classes])
    marked, drawn = counts[:, info.foreground] > 0, counts[:, : len(info.values)].sum(axis=1) > 0
    throughout = drawn.mean() > 0.5 and marked.any(axis=0).all()
    # An undrawn neighbour may hold anything, and nothing lies beyond the stack.
    possible = np.pad(marked | ~drawn[:, None], ((1, 1), (0, 0)))
    found = {}
    for n in np.flatnonzero(drawn & (counts[:, info.unlabelled] > 0)).tolist():
        expected = possible[n] & possible[n + 2] if throughout else True
        if not (expected & ~marked[n]).any():
            found[n] = [c for c, seen in zip(info.foreground, marked[n], strict=True) if not seen]
    return found


def spread_background(classes: np.ndarray, info: ModelInfo) -> None:
    """Label as background, in place, what lies beyond a fully scribbled slice's background.

    People draw background close around the structures, and a network that is told nothing of the
    rest of the body finds them all over it.
    """
    for n in fully_scribbled_slices(classes, info):
        _spread(classes[n], info.foreground, info.background, info.unlabelled)


def _spread(
    plane: np.ndarray, foreground: Sequence[int], background: Sequence[int], unlabelled: int
) -> None:
    inside, outside = np.isin(plane, foreground), np.isin(plane, background)
    if not outside.any() or (inside.any() and not _surrounds(outside, inside)):
        return
    to_outside, nearest = ndimage.distance_transform_edt(~outside, return_indices=True)
    beyond = plane == unlabelled
    if inside.any():
        to_inside = ndimage.distance_transform_edt(~inside)
        beyond &= (to_outside < to_inside) & (to_inside > to_inside[*nearest])
    plane[beyond] = plane[*nearest][beyond]


def _surrounds(outside: np.ndarray, inside: np.ndarray) -> bool:
    """Whether background strokes surround the structures.

    Strokes on one side only are a correction, and the structure may go on past their ends.
    """
    angles = np.sort(np.arctan2(*(np.argwhere(outside) - np.argwhere(inside).mean(axis=0)).T))
    return np.diff(angles, append=angles[0] + 2 * np.pi).max() < np.radians(_WIDEST_GAP_DEGREES)
