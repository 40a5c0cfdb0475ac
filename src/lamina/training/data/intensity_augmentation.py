"""Augmentation of intensities: what another scanner, coil or eye would change."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from lamina.training.recipe import Augmentation

_SPACE = (2, 3, 4)  # each effect takes [batch, channel, slice, row, column]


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
            chosen = chosen.to(images.device, non_blocking=True)
            unit[chosen] = effect(unit[chosen])
    return (unit * span + low).reshape(images.shape)


def _between(images: Tensor, low: float, high: float) -> Tensor:
    return images.new_empty(len(images), 1, 1, 1, 1).uniform_(low, high)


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
