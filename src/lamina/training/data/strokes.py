"""What strokes say beyond the voxels under them."""

from collections.abc import Sequence

import numpy as np
from scipy import ndimage

from lamina.model.info import ModelInfo

_WIDEST_GAP_DEGREES = 200


def thorough_slices(classes: np.ndarray, info: ModelInfo) -> dict[int, list[int]]:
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
    if not outside.any() or (inside.any() and not _surrounds(outside, inside)):
        return
    to_outside, nearest = ndimage.distance_transform_edt(~outside, return_indices=True)
    beyond = plane == unlabelled
    if inside.any():
        to_inside = ndimage.distance_transform_edt(~inside)
        beyond &= (to_outside < to_inside) & (to_inside > to_inside[*nearest])
    plane[beyond] = plane[*nearest][beyond]


def _surrounds(outside: np.ndarray, inside: np.ndarray) -> bool:
    """Strokes on one side only are a correction, and the structure may go on past their ends."""
    angles = np.sort(np.arctan2(*(np.argwhere(outside) - np.argwhere(inside).mean(axis=0)).T))
    return np.diff(angles, append=angles[0] + 2 * np.pi).max() < np.radians(_WIDEST_GAP_DEGREES)
