"""Random changes to a batch, made on the training device: geometry, contrast, then intensity."""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from lamina.training.plan import Augmentation, Plan

_SPACE = (2, 3, 4)  # of [batch, channel, slice, row, column]
_ELASTIC_CELL_PX = 32
_OPPOSED = torch.tensor([0.5, -0.5])
_CURVE_KNOTS = 6
_KINDS = 8  # of tissue; classes whose numbers are this far apart get the same brightness
_LESION_CELL_PX = 10


def augment(images: Tensor, classes: Tensor, plan: Plan) -> tuple[Tensor, Tensor]:
    """Turn a sampler's crops into the plan's patches, by torch's global random numbers."""
    changes, unlabelled = plan.recipe.augmentation, plan.info.unlabelled
    # The papers fill with background what a rotation brings into a whole slice.
    outside = unlabelled if plan.recipe.patch else 0
    images, classes = augment_geometry(images, classes, plan.patch_shape, changes, outside)
    images = augment_contrast(images, classes, changes.other_contrast, unlabelled)
    return augment_intensity(images, changes), classes


def _upload(tensor: Tensor, device: torch.device) -> Tensor:
    """Only CUDA need not wait for the copy: MPS may read the tensor after it is freed."""
    return tensor.to(device, non_blocking=device.type == "cuda")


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
    matrices = _upload(drawn, device)[:, None, None]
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
    if shifted.is_mps and len(shape) == 3:  # MPS has no nearest sampling of volumes
        shifted, grid = shifted.cpu(), grid.cpu()
    shifted = functional.grid_sample(shifted, grid, mode="nearest", align_corners=False)
    return images, shifted[:, 0].long().to(device) + outside


def _through_slices(points: Tensor, slices: int, zoom: Tensor, changes: Augmentation) -> Tensor:
    """Extend one slice's points[batch, row, column, 2] to (across, down, between) in each slice.

    Slices too far apart to be tilted are not zoomed either, so that they are never mixed. A tilt
    is two opposed shears, which at these angles is a rotation.
    """
    batch = len(points)
    tilted = torch.rand(batch, 1) < changes.rotation
    slope = torch.empty(batch, 2).uniform_(-1, 1) * math.tan(math.radians(changes.tilt_degrees))
    step = (1 - 2 * (torch.rand(batch) < changes.flip_between)) * zoom ** bool(changes.tilt_degrees)
    drawn = _upload(torch.cat([slope * tilted, step[:, None]], dim=1), points.device)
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


def augment_intensity(images: Tensor, changes: Augmentation) -> Tensor:
    """Change images[batch, channel, row, column], or volumes, each by its own draws.

    The changes work on a range of 0 to 1, so they suit any normalisation.
    """
    effects: list[tuple[float, Callable[[Tensor], Tensor]]] = [
        (changes.bias_field, _bias_field),
        (changes.shadows, _shadows),
        (changes.resolution, _resolution),
        (changes.blur, _blur),
        (changes.gamma, _gamma),
        (changes.speckle, _speckle),
        (changes.noise, _noise),
        (changes.contrast, _contrast),
    ]
    if not any(chance for chance, _ in effects):
        return images
    volumes = images if images.ndim == 5 else images[:, :, None]
    low = volumes.amin(dim=_SPACE, keepdim=True)
    span = (volumes.amax(dim=_SPACE, keepdim=True) - low).clamp(min=1e-6)
    unit = (volumes - low) / span
    for chance, effect in effects:
        # Drawn on the host, so that choosing never waits for the device.
        chosen = (torch.rand(len(images)) < chance).nonzero()[:, 0]
        if len(chosen):
            chosen = _upload(chosen, images.device)
            unit[chosen] = effect(unit[chosen])
    return (unit * span + low).reshape(images.shape)


def _smooth_field(images: Tensor, rows: int, columns: int) -> Tensor:
    knots = torch.randn(len(images), 1, rows, columns, device=images.device)
    field = functional.interpolate(knots, images.shape[3:], mode="bilinear", align_corners=True)
    return field[:, :, None]


def _bias_field(images: Tensor) -> Tensor:
    return images * (0.2 * _smooth_field(images, 3, 3)).exp()


def _shadows(images: Tensor) -> Tensor:
    """A few darker columns, as vessels cast."""
    dips = (_smooth_field(images, 1, max(2, images.shape[4] // 4)) - 1).clamp(0, 1)
    return images * (1 - dips * _between(images, 0.3, 0.7))


def _resolution(images: Tensor) -> Tensor:
    factor = float(torch.empty(()).uniform_(0.5, 0.9))
    size = [max(1, round(side * factor)) for side in images.shape[3:]]
    coarse = functional.interpolate(images.flatten(1, 2), size, mode="bilinear")
    return functional.interpolate(coarse, images.shape[3:], mode="bilinear").reshape(images.shape)


def _blur(images: Tensor) -> Tensor:
    """A 3 × 3 median, or motion over three pixels in one of four directions."""
    rows, columns = images.shape[3:]
    padded = functional.pad(images, (1, 1, 1, 1, 0, 0), mode="replicate")
    near = torch.stack(
        [padded[..., r : r + rows, c : c + columns] for r in range(3) for c in range(3)]
    )
    direction = int(torch.randint(4, ()))
    motion = (near[direction] + images + near[8 - direction]) / 3
    return torch.where(_between(images, 0, 1) < 0.5, near.median(dim=0).values, motion)


def _gamma(images: Tensor) -> Tensor:
    """Bend the intensities, and keep their mean and spread as normalisation would."""
    bent = images.clamp(min=0) ** _between(images, -0.45, 0.45).exp()
    (old_std, old_mean), (std, mean) = (
        torch.std_mean(each, dim=_SPACE, keepdim=True) for each in (images, bent)
    )
    return (bent - mean) * old_std / std.clamp(min=1e-6) + old_mean


def _speckle(images: Tensor) -> Tensor:
    return images * (1 + torch.randn_like(images) * _between(images, 0, 0.2))


def _noise(images: Tensor) -> Tensor:
    return images + torch.randn_like(images) * _between(images, 0, 0.05)


def _contrast(images: Tensor) -> Tensor:
    mean = images.mean(dim=_SPACE, keepdim=True)
    return (images - mean) * _between(images, 0.75, 1.25) + mean + _between(images, -0.08, 0.08)


def augment_contrast(images: Tensor, classes: Tensor, chance: float, unlabelled: int) -> Tensor:
    """Give each of images[batch, channel, row, column], or volumes, another contrast by `chance`.

    Changes to the whole image keep the order of the tissues' brightnesses. Another MR sequence
    does not, and a contrast agent lights up parts of one tissue, so these changes follow the mask.
    A mask that is mostly `unlabelled` is not followed: its strokes would show in the image.
    """
    if not chance or not len(chosen := (torch.rand(len(images)) < chance).nonzero()[:, 0]):
        return images
    chosen = _upload(chosen, images.device)
    old = images[chosen] if images.ndim == 5 else images[chosen, :, None]
    classes = classes[chosen].view(len(old), 1, *old.shape[2:]) % (unlabelled + 1)
    drawn = classes != unlabelled
    kinds = classes % _KINDS * drawn * (drawn.float().mean(_SPACE, keepdim=True) > 0.5)
    low = old.amin(_SPACE, keepdim=True)
    new = (old - low) / (old.amax(_SPACE, keepdim=True) - low).clamp(min=1e-6)
    new = _curved(_with_lesions(_with_tissue_gains(new, kinds), kinds))
    new += torch.randn_like(new) * _between(new, 0, 0.04)
    # Normalisation gives any scan much the same mean and spread.
    (old_std, old_mean), (std, mean) = (torch.std_mean(x, _SPACE, keepdim=True) for x in (old, new))
    new = (new - mean) / std.clamp(min=1e-3) * _between(new, 0.7, 1.2) + _between(new, -0.3, 0.3)
    return images.index_copy(0, chosen, (new * old_std + old_mean).view(-1, *images.shape[1:]))


def _between(images: Tensor, low: float, high: float, count: int = 1) -> Tensor:
    return images.new_empty(len(images), count, 1, 1, 1).uniform_(low, high)


def _by_tissue(values: Tensor, kinds: Tensor) -> Tensor:
    """Look up each voxel's kind in values[batch, kind, ...], and blur the tissues' borders."""
    own = values.expand(-1, -1, *kinds.shape[2:]).gather(1, kinds)
    return functional.avg_pool3d(own, (1, 3, 3), 1, (0, 1, 1), count_include_pad=False)


def _with_tissue_gains(images: Tensor, kinds: Tensor) -> Tensor:
    return images * _by_tissue(_between(images, -0.6, 0.4, _KINDS).exp(), kinds)


def _with_lesions(images: Tensor, kinds: Tensor) -> Tensor:
    """Blotches that end at their tissue's border, as a scar or a flow void does."""
    knots = [side // _LESION_CELL_PX + 2 for side in images.shape[3:]]
    fields = torch.randn(len(images), _KINDS, *knots, device=images.device)
    fields = functional.interpolate(fields, images.shape[3:], mode="bilinear")[:, :, None]
    floors = _between(images, 0.1, 1.5, _KINDS)
    floors[:, 0] += 0.7  # the background is most of the picture, and gets fewer
    shares = (3 * (fields - floors)).clamp(0, 0.9)
    levels = _by_tissue(_between(images, 0.15, 1, _KINDS), kinds)
    return images.lerp(levels, _by_tissue(shares, kinds))


def _curved(images: Tensor) -> Tensor:
    """Map intensities through a random curve. Most rise, some are not monotonic, a few fall."""
    rising = _between(images, 0.1, 1, _CURVE_KNOTS).cumsum(1)
    rising = (rising - rising[:, :1]) / (rising[:, -1:] - rising[:, :1])
    wild = _between(images, 0, 1, _CURVE_KNOTS)
    curve = rising.lerp(wild, _between(images, -1, 0.6).clamp(min=0))
    curve = torch.where(_between(images, 0, 1) < 0.12, 1 - curve, curve).flatten(1)
    places = (images.clamp(0, 1) * (_CURVE_KNOTS - 1)).flatten(1)
    below = places.long().clamp(max=_CURVE_KNOTS - 2)
    return curve.gather(1, below).lerp(curve.gather(1, below + 1), places - below).view_as(images)
