"""What strokes say beyond the voxels under them."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from lamina.model.info import ModelInfo


def thorough_slices(classes: np.ndarray, info: ModelInfo) -> dict[int, list[int]]:
    """The partly drawn slices of classes[slice, row, column] that seem to mark all they show.

    Such a slice has a stroke on every structure, or lies beside drawn slices and has a stroke on
    every structure that both of them have. Each comes with the foreground classes that it lacks.
    """
    counts = np.stack([np.bincount(p.ravel(), minlength=info.unlabelled + 1) for p in classes])
    marked, drawn = counts[:, info.foreground] > 0, counts[:, : len(info.values)].any(axis=1)
    found = {}
    for n in np.flatnonzero(drawn & (counts[:, info.unlabelled] > 0)).tolist():
        beside = [m for m in (n - 1, n + 1) if 0 <= m < len(classes)]
        expected = marked[beside].all(axis=0) if beside and drawn[beside].all() else True
        if not (expected & ~marked[n]).any():
            found[n] = [c for c, seen in zip(info.foreground, marked[n], strict=True) if not seen]
    return found


def spread_background(classes: np.ndarray, info: ModelInfo) -> None:
    """Label as background, in place, what lies beyond a thorough slice's background strokes.

    People draw background close around the structures, and a network that is told nothing of the
    rest of the body finds them all over it.
    """
    for n in thorough_slices(classes, info):
        _spread(classes[n], info.foreground, info.background, info.unlabelled)


def _spread(
    plane: np.ndarray, foreground: Sequence[int], background: Sequence[int], unlabelled: int
) -> None:
    inside, outside = np.isin(plane, foreground), np.isin(plane, background)
    if inside.any() and outside.any():
        to_inside = ndimage.distance_transform_edt(~inside)
        to_outside, nearest = ndimage.distance_transform_edt(~outside, return_indices=True)
        beyond = (to_outside < to_inside) & (to_inside > to_inside[*nearest])
        beyond &= plane == unlabelled
        plane[beyond] = plane[*nearest][beyond]
