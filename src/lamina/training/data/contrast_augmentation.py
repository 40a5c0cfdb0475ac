"""Making up other contrasts: the same anatomy, with other brightnesses for its tissues.

Changes to the whole picture keep the order of the tissues. Another MR sequence does not, and a
contrast agent lights up parts of one, so these changes follow the mask.
"""

import torch
from torch import Tensor
from torch.nn import functional

_SPACE = (2, 3, 4)  # of [batch, channel, slice, row, column]
_CURVE_KNOTS = 6
_KINDS = 8  # classes this far apart change alike
_LESION_CELL_PX = 10


def augment_contrast(images: Tensor, classes: Tensor, chance: float, unlabelled: int) -> Tensor:
    """Give each of images[batch, channel, row, column], or volumes, another contrast by `chance`.

    A mask that is mostly `unlabelled` is not followed: its strokes would show in the picture.
    """
    if not chance or not len(chosen := (torch.rand(len(images)) < chance).nonzero()[:, 0]):
        return images
    chosen = chosen.to(images.device, non_blocking=True)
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
    """Each voxel's own of values[batch, kind, ...], with soft borders as partial volumes have."""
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
    """Through a random curve. Most rise, some turn back on themselves, and a few fall."""
    rising = _between(images, 0.1, 1, _CURVE_KNOTS).cumsum(1)
    rising = (rising - rising[:, :1]) / (rising[:, -1:] - rising[:, :1])
    wild = _between(images, 0, 1, _CURVE_KNOTS)
    curve = rising.lerp(wild, _between(images, -1, 0.6).clamp(min=0))
    curve = torch.where(_between(images, 0, 1) < 0.12, 1 - curve, curve).flatten(1)
    places = (images.clamp(0, 1) * (_CURVE_KNOTS - 1)).flatten(1)
    below = places.long().clamp(max=_CURVE_KNOTS - 2)
    return curve.gather(1, below).lerp(curve.gather(1, below + 1), places - below).view_as(images)
