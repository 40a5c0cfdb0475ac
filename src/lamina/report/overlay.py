"""One slice with its labels drawn over it, as a picture."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image

from lamina.core.overlaps import Overlaps, has_label, labels_in
from lamina.core.palette import Colour

FILL_OPACITY = 0.22


def overlay(
    image: np.ndarray,
    labels: np.ndarray,
    colours: Mapping[int, Colour],
    spacing: Sequence[float | None] = (None, None),
    side_px: int = 384,
    overlaps: Overlaps | None = None,
) -> Image.Image:
    """Draw `labels[row, column]` over `image[row, column]`, which may have a last axis of RGB.

    The picture's longer side is `side_px`. Its aspect is true where `spacing`, as (down, across),
    is known. Labels that `colours` lacks are left clear. `overlaps` are those of the mask.
    """
    down, across = spacing
    height, width = np.multiply(labels.shape, (down, across) if down and across else 1)
    scale = side_px / max(height, width)
    size = (max(1, round(width * scale)), max(1, round(height * scale)))

    picture = Image.fromarray(_as_bytes(image)).convert("RGB")
    pixels = np.array(picture.resize(size, Image.Resampling.BICUBIC), dtype=np.float32)
    rows, columns = (
        ((np.arange(new) + 0.5) * old / new).astype(int)
        for new, old in zip(size[::-1], labels.shape, strict=True)
    )
    drawn = labels[np.ix_(rows, columns)]
    present = colours.keys() & labels_in(np.unique(drawn).tolist(), overlaps or {})
    outlined = np.zeros(drawn.shape, bool)
    for label in sorted(present, reverse=True):  # regions first, beneath their parts
        inside = has_label(drawn, label, overlaps or {})
        around = np.pad(inside, 1, mode="edge")
        core = around[:-2, 1:-1] & around[2:, 1:-1] & around[1:-1, :-2] & around[1:-1, 2:]
        fill = core & inside & ~outlined
        pixels[fill] += FILL_OPACITY * (np.array(colours[label]) - pixels[fill])
        pixels[inside & ~core] = colours[label]
        outlined |= inside & ~core
    return Image.fromarray(pixels.round().astype(np.uint8))


def _as_bytes(image: np.ndarray) -> np.ndarray:
    if image.ndim == 3 and image.dtype == np.uint8:
        return np.ascontiguousarray(image)
    values = image.astype(np.float32)
    low, high = np.percentile(values, [0.5, 99.5])
    if low == high:
        low, high = values.min(), values.max()
    return (np.clip((values - low) / (high - low or 1), 0, 1) * 255).round().astype(np.uint8)
