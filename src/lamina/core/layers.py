"""Layers that lie in a fixed order: which way they run, their boundaries, and their order."""

from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np

from lamina.core.geometry import AxisOrder

_MORE_LAYERS = 1.5  # times as many as the columns cross, for another axis to count as depth
_STEEPER = 3  # times as many steps from layer to layer, for the same


def upright(slices: np.ndarray, layers: Sequence[int]) -> AxisOrder:
    """The order that turns [slice, row, column] so that `layers` run down its rows.

    Depth is the axis whose lines cross the most layers, always in one order. A steep retina is
    crossed from the side too, so the rows win unless another axis is far better.

    Args:
        slices: Labels as [slice, row, column].
        layers: The layers' values, from top to bottom.

    Example:
        >>> import numpy as np
        >>> upside_down = np.array([[[2, 2], [1, 1]]])
        >>> lamina.core.layers.upright(upside_down, (1, 2)).apply(upside_down).tolist()
        [[[1, 1], [2, 2]]]
    """
    rank = _ranks(slices, layers)
    merit, flow = np.zeros((2, 3))
    for axis in range(3):
        lines = np.moveaxis(rank, axis, 0)
        upper, lower = lines[:-1], lines[1:]
        touching = (upper > 0) & (lower > 0)
        onward, back = (
            np.count_nonzero(touching & step) for step in (lower > upper, lower < upper)
        )
        crossed = np.sum([(lines == n + 1).any(axis=0) for n in range(len(layers))], axis=0)
        flow[axis] = onward - back
        merit[axis] = crossed.sum() / max(np.count_nonzero(crossed), 1)
        merit[axis] *= abs(flow[axis]) / max(onward + back, 1)
    depth = int(merit.argmax())
    if merit[depth] <= _MORE_LAYERS * merit[1] and abs(flow[depth]) <= _STEEPER * abs(flow[1]):
        depth = 1
    slice_axis, across = (axis for axis in range(3) if axis != depth)
    return AxisOrder((slice_axis, depth, across), (False, bool(flow[depth] < 0), False))


def boundaries(
    slices: np.ndarray, layers: Sequence[int], background: Collection[int] = (0,)
) -> np.ndarray:
    """The rows of the n + 1 boundaries of n layers, as [boundary, slice, column].

    Boundary k is the top edge of layer k, counted in rows from the top edge of the picture; the
    last is the bottom edge of the last layer. Each is the cut that leaves the fewest pixels on
    its wrong side, so a stray pixel does not move it and boundaries never cross. Where another
    label such as fluid hides one, it is bridged from both sides. A column with no layer has NaN.

    Args:
        slices: Labels as [slice, row, column], with the layers running down the rows.
        layers: The layers' values, from top to bottom.
        background: The values above and below the layers.

    Example:
        >>> import numpy as np
        >>> column = np.array([0, 1, 1, 2, 2, 2, 0]).reshape(1, 7, 1)
        >>> lamina.core.layers.boundaries(column, (1, 2)).ravel().tolist()
        [1.0, 3.0, 6.0]
    """
    count, height, width = slices.shape
    result = np.full((len(layers) + 1, count, width), np.nan, np.float32)
    rows = np.arange(height)[:, None]
    for index, picture in enumerate(slices):
        rank = _ranks(picture, layers)
        seen = np.cumsum(rank > 0, axis=0, dtype=np.int32)
        middle = np.argmax(2 * seen >= seen[-1], axis=0)
        empty = np.isin(picture, [value for value in background if value not in layers])
        rank[empty & (rows > middle)] = len(layers) + 1
        counted = (rank > 0) | empty

        cuts = np.empty((len(layers) + 1, 2, width))
        cost = np.zeros((height + 1, width), np.int32)
        for boundary in range(len(layers) + 1):
            # Lowering the cut past a pixel costs 1 if it belongs below, and gains 1 if above.
            np.cumsum(2 * (rank > boundary).astype(np.int8) - counted, axis=0, out=cost[1:])
            best = cost == cost.min(axis=0)
            cuts[boundary] = best.argmax(axis=0), height - best[::-1].argmax(axis=0)
        top, bottom = cuts[0, 1], np.maximum(cuts[-1, 0], cuts[0, 1])
        layered = seen[-1] > 0
        found = [_bridged(high, low, layered) for high, low in np.clip(cuts, top, bottom)]
        found[0], found[-1] = top, bottom
        result[:, index] = np.where(layered, np.maximum.accumulate(found), np.nan)
    return result


def _bridged(highest: np.ndarray, lowest: np.ndarray, layered: np.ndarray) -> np.ndarray:
    """A line between two bounds, drawn straight between the columns where they meet."""
    sure = np.flatnonzero(layered & (highest == lowest))
    if not sure.size:
        return (highest + lowest) / 2
    return np.interp(np.arange(len(highest)), sure, highest[sure]).clip(highest, lowest)


def columns_out_of_order(slices: np.ndarray, layers: Sequence[int]) -> int:
    """How many columns have a layer's pixel below a pixel of a later layer."""
    total = 0
    for picture in slices:
        rank = _ranks(picture, layers)
        wrong = (rank > 0) & (rank < np.maximum.accumulate(rank, axis=0))
        total += int(np.count_nonzero(wrong.any(axis=0)))
    return total


def boundary_names(names: Sequence[str]) -> list[str]:
    """What to call the n + 1 boundaries of the layers with these names.

    Args:
        names: The layers' names, from top to bottom.

    Example:
        >>> lamina.core.layers.boundary_names(["RNFL", "GCL"])
        ['top of RNFL', 'RNFL / GCL', 'bottom of GCL']
    """
    return [f"top of {names[0]}", *map(" / ".join, pairwise(names)), f"bottom of {names[-1]}"]


def _ranks(picture: np.ndarray, layers: Sequence[int]) -> np.ndarray:
    """1 to n for the layers, and 0 for any other label."""
    rank = np.zeros(picture.shape, np.int16)
    for place, value in enumerate(layers, 1):
        rank[picture == value] = place
    return rank
