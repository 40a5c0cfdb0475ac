"""Outlines with no training: a box on a few slices, and interpolation between them."""

from collections.abc import Mapping, Sequence
from functools import lru_cache
from numbers import Integral
from pathlib import Path
from typing import Any

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.scan import LabelMap
from lamina.formats import as_scan
from lamina.outlining import sam
from lamina.outlining.interpolation import fill_between

_segmenter = lru_cache(maxsize=1)(sam.BoxSegmenter)


def outline(
    scan: Any,
    boxes: Mapping[int, Sequence[float]],
    *,
    name: str = "structure",
    weights: str | Path | None = None,
) -> LabelMap:
    """Outline one structure from a box on some of its slices, and fill in the slices between.

    Nothing is drawn before the first box or after the last, so put one near each end.

    Args:
        scan: A scan, as `as_scan` takes it. Of a cine, give one frame: `scan.frame(0)`.
        boxes: For each slice k, a box (row0, column0, row1, column1) that holds the structure
            in `scan.voxels[row0:row1, column0:column1, k]`.
        name: The structure's name. Its label is 1.
        weights: A folder with SAM 2.1's `config.json` and `model.safetensors`. By default, they
            are downloaded once (156 MB), unless LAMINA_SAM_WEIGHTS names such a folder.

    Example:
        >>> boxes = {12: (40, 52, 96, 110), 20: (35, 50, 101, 118)}
        >>> lamina.outline("ct.nii.gz", boxes, name="liver").save("liver.nii.gz")  # doctest: +SKIP
    """
    scan = as_scan(scan)
    if scan.frame_count > 1:
        raise LaminaError(
            f"{scan.title} has {scan.frame_count} frames. Give one of them, as `scan.frame(0)`."
        )
    images = np.moveaxis(scan.frame(0).voxels, 2, 0)  # slice, row, column, and any channel
    if images.ndim == 4:
        images = images[..., :3] if scan.rgb else images[..., 0]
    if not boxes:
        raise LaminaError("`boxes=` is empty. Give a box on at least one slice.")
    for index in boxes:
        if not isinstance(index, Integral) or not 0 <= int(index) < len(images):
            raise LaminaError(
                f"`boxes=` names slice {index!r}, but the slices of {scan.title}, along the last "
                f"axis of its voxels, are 0 to {len(images) - 1}."
            )
    on_slices = {index: sam.clipped(box, images.shape[1:3]) for index, box in boxes.items()}

    segmenter = _segmenter(sam.weights_folder(weights) or sam.download_weights())
    rows_mm, columns_mm = scan.geometry.spacing_mm[:2]
    spacing = (rows_mm, columns_mm) if rows_mm and columns_mm else None
    labels = np.zeros(images.shape[:3], np.uint8)
    for index, box in on_slices.items():
        labels[index] = segmenter.segment(segmenter.encode(images[index], box, spacing))
    grey = images.mean(axis=3) if images.ndim == 4 else images
    labels = fill_between(labels, boxes, spacing, images=grey)
    return LabelMap(
        np.moveaxis(labels, 0, 2), scan.geometry, scan.source, scan.laterality, {1: name}
    )
