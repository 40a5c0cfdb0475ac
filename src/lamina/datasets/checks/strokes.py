"""Telling scribbles from thin structures: a vessel shows in the scan, and a stroke does not."""

from collections.abc import Collection

import numpy as np

from lamina.core.scan import LabelMap, Scan

STROKE_WIDTH_PX = 6  # or a fiftieth of the picture, if that is more
STROKE_LENGTH = 12  # times its width; a hippocampus reaches 8, and ACDC's scribbles start at 40
CONTRAST = 0.5  # of a structure with what lies beside it, in deviations of that difference
EDGE = 1.15  # the gradient along a structure's outline, over that a little farther out

_SLICES = 5


def are_strokes(scan: Scan, mask: LabelMap, values: Collection[int]) -> bool:
    """Whether all of `values` are long and thin, and at least half are invisible in the scan."""
    step = max(1, mask.geometry.slices_shape[0] // 32) | 1
    labels, images = mask.slices_4d[::step], scan.slices_4d[::step]
    areas = np.isin(labels, list(values)).sum(axis=(1, 2))
    fullest = np.argsort(areas, axis=None)[-_SLICES:]
    index, frame = np.unravel_index(fullest, areas.shape)
    labels = labels[index, :, :, frame]
    regions = [region for value in values if (region := labels == value).any()]
    widest = max(STROKE_WIDTH_PX, min(labels.shape[1:]) / 50)
    widths = [_width(region) for region in regions]
    if not regions or max(widths) > widest:
        return False
    length = sum(r.sum() / width for r, width in zip(regions, widths, strict=True))
    if length < STROKE_LENGTH * max(widths) * sum(r.any(axis=(1, 2)).sum() for r in regions):
        return False
    channels = images[index, :, :, frame][..., None] if mask.components > 1 else images[index]
    hidden = sum(
        not any(_shows(region, channel) for channel in np.moveaxis(channels, 3, 0))
        for region in regions
    )
    return 2 * hidden >= len(regions)


def _width(region: np.ndarray) -> float:
    """Twice the area over the outline, which is the width of a long band."""
    outline = sum(np.count_nonzero(np.diff(region, axis=axis)) for axis in (1, 2))
    return 2 * np.count_nonzero(region) / max(outline, 1)


def _shows(region: np.ndarray, image: np.ndarray) -> bool:
    """Whether the region differs from its surroundings, or has an edge along its outline."""
    from scipy import ndimage

    def grown(by: int) -> np.ndarray:
        return ndimage.maximum_filter(region, (1, 2 * by + 1, 2 * by + 1))

    image = image.astype(np.float32)
    rim = grown(1)
    beside = grown(3) & ~rim
    window = (1, 9, 9)
    weights = ndimage.uniform_filter(beside.astype(np.float32), window)
    near = region & (weights > 0.01)
    if not near.any():
        return True
    difference = image[near] - ndimage.uniform_filter(image * beside, window)[near] / weights[near]
    if abs(difference.mean()) > CONTRAST * difference.std() + 1e-4 * np.abs(image[near]).mean():
        return True
    gradient = ndimage.gaussian_gradient_magnitude(image, 1, axes=(1, 2))
    return bool(gradient[rim & ~region].mean() > EDGE * gradient[beside].mean())
