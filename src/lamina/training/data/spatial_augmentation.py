"""Spatial augmentation of a batch, as one resampling on the training device."""

import math

import torch
from torch import Tensor
from torch.nn import functional

from lamina.training.recipe import Augmentation

_ELASTIC_CELL_PX = 32
_OPPOSED = torch.tensor([0.5, -0.5])


def augment_geometry(
    images: Tensor, classes: Tensor, shape: tuple[int, ...], changes: Augmentation, outside: int
) -> tuple[Tensor, Tensor]:
    """Flip, rotate, zoom and bend the middle of each crop into a patch of `shape`.

    That is rows and columns, after slices if the crops are volumes. `outside` is the class of
    pixels that come from beyond the crop.
    """
    batch, patch, device = len(images), shape[-2:], images.device
    down, across = (torch.arange(side, device=device) - (side - 1) / 2 for side in patch)
    drawn = _matrices(batch, changes)
    matrices = drawn.to(device, non_blocking=True)[:, None, None]
    points = matrices[..., 0] * across[None, :, None] + matrices[..., 1] * down[:, None, None]
    if changes.elastic_px:
        knots = [side // _ELASTIC_CELL_PX + 2 for side in patch]
        bend = torch.randn(batch, 2, *knots, device=device) * changes.elastic_px
        bend *= torch.rand(batch, 1, 1, 1, device=device)
        points += functional.interpolate(bend, patch, mode="bilinear", align_corners=True).permute(
            0, 2, 3, 1
        )
    if len(shape) == 3:
        points = _through_slices(points, shape[0], drawn.det().abs().sqrt(), changes)
    sides = reversed(images.shape[2:])
    grid = torch.stack([points[..., n] * (2 / side) for n, side in enumerate(sides)], dim=-1)
    images = functional.grid_sample(images.float(), grid, align_corners=False)
    # Sampling gives 0 beyond the crop, so the classes are shifted to make that `outside`.
    shifted = (classes[:, None] - outside).float()
    shifted = functional.grid_sample(shifted, grid, mode="nearest", align_corners=False)
    return images, shifted[:, 0].long() + outside


def _through_slices(points: Tensor, slices: int, zoom: Tensor, changes: Augmentation) -> Tensor:
    """Carry a slice's points[batch, row, column, 2] on to (across, down, between) in each slice.

    Slices too far apart to be tilted are not zoomed either, so that they are never mixed. A tilt
    is two opposed shears, which at these angles is a rotation.
    """
    batch = len(points)
    tilted = torch.rand(batch, 1) < changes.rotation
    slope = torch.empty(batch, 2).uniform_(-1, 1) * math.tan(math.radians(changes.tilt_degrees))
    step = (1 - 2 * (torch.rand(batch) < changes.flip_between)) * zoom ** bool(changes.tilt_degrees)
    drawn = torch.cat([slope * tilted, step[:, None]], dim=1).to(points.device, non_blocking=True)
    slope, step = drawn[:, None, None, None].split([2, 1], dim=-1)
    between = step * (torch.arange(slices, device=points.device) - (slices - 1) / 2).view(
        -1, 1, 1, 1
    )
    points = points[:, None]
    return torch.cat([points - slope * between, between + (slope * points).sum(-1, True)], dim=-1)


def _matrices(batch: int, changes: Augmentation) -> Tensor:
    """For each sample, the 2 × 2 matrix from a patch's (across, down) to its crop's."""

    def chosen(chance: float) -> Tensor:
        return torch.rand(batch) < chance

    turned = chosen(changes.turn_and_flip)
    angle = torch.empty(batch).uniform_(-1, 1) * math.radians(changes.rotation_degrees)
    angle = torch.where(
        turned, torch.randint(4, (batch,)) * (math.pi / 2), angle * chosen(changes.rotation)
    )
    sideways = chosen(0.5)
    flips = torch.stack(
        [
            chosen(changes.flip_across) ^ (turned & sideways),
            chosen(changes.flip_down) ^ (turned & ~sideways),
        ],
        dim=1,
    )
    zoom = changes.zoom ** torch.empty(batch, 1).uniform_(-1, 1)
    if changes.stretch > 1:  # one axis grows as the other shrinks
        zoom = zoom * changes.stretch ** (torch.empty(batch, 1).uniform_(-1, 1) * _OPPOSED)
    rotation = torch.stack([angle.cos(), -angle.sin(), angle.sin(), angle.cos()], dim=1)
    return rotation.view(batch, 2, 2) * (zoom * (1 - 2 * flips))[:, None]
