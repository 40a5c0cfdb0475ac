"""From logits to classes: layers in order, and stray connected components removed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from lamina.model.arrays import (
    WHOLE,
    Array,
    Box,
    Size,
    best_class,
    best_class_resized,
    like,
    namespace,
    resize,
    resized_columns,
    running_max,
    take_along,
    to_numpy,
    zeros,
)

Bounds = tuple[slice, ...]  # of slices, rows and columns
_CHUNK_VOXELS = 2**20


def ordered_classes(
    logits: Array,
    layers: Sequence[int],
    background: Sequence[int],
    gaps: bool = False,
    size: Size | None = None,
    rows: slice = WHOLE[0],
) -> tuple[Array, Array]:
    """The classes with the largest summed logit whose layers are in order in every column.

    The logits [slice, class, row, column] are resampled to `size` first, and only `rows` are
    decoded. Returns those classes, and each pixel's own best class, as [slice, row, column].
    """
    size = size or logits.shape[2:]
    box: Box = (rows, slice(None))
    if isinstance(logits, np.ndarray):
        # A column whose best classes are in order already cannot be bettered, and most are.
        free = best_class_resized(logits, size, box)
        classes = free.copy()
        slices, columns = np.nonzero(_out_of_order(free, layers, background, gaps))
        if len(slices):
            own = resized_columns(logits, size, rows, slices, columns).swapaxes(0, 1)
            classes[slices, :, columns] = _best_path(own, layers, background, gaps)
    else:
        resized = resize(logits, size, box)
        free, by_column = best_class(resized), resized.permute(1, 0, 3, 2).contiguous()
        classes = _best_path(by_column, layers, background, gaps).swapaxes(1, 2)
    if len(background) > 1:
        scores = resize(logits[:, list(background)], size, box)
        classes = _one_background_a_side(classes, scores, layers, background)
    return classes, free


def _best_path(
    logits: Array, layers: Sequence[int], background: Sequence[int], gaps: bool
) -> Array:
    """The best ordered classes [..., row] of logits[class, ..., row], by dynamic programming.

    A column is a run of states: background, each layer, background. Any state may be empty, and
    any pixel may take a class outside the list instead of its state's (background too, if `gaps`).
    With S the running sum of a state's logits and B the best total of the states before it, the
    best total that ends the state at row r is S[r] + max over q ≤ r of (B[q] − S[q]).
    """
    xp = namespace(logits)
    bound = set(layers) if gaps else {*layers, *background}
    free = [n for n in range(len(logits)) if n not in bound]

    def best_of(classes: Sequence[int]) -> tuple[Array, Array]:
        scores = logits[list(classes)]
        return xp.amax(scores, 0), like(classes, logits)[best_class(scores[None])[0]]

    outside_score, outside = best_of(background)
    free_score, free_class = best_of(free) if free else (None, None)
    states = [outside_score, *(logits[n] for n in layers), outside_score]
    starts, total = [], None
    for score in states:
        score = score if free_score is None else xp.maximum(score, free_score)
        running = zeros((*score.shape[:-1], score.shape[-1] + 1), score)
        running[..., 1:] = score.cumsum(-1)
        if total is not None:
            gain, start = running_max(total - running)
            starts.append(start)
            running = running + gain
        total = running

    rows = like(np.arange(logits.shape[-1]), logits)
    end, state = xp.full_like(outside[..., :1], len(rows)), xp.zeros_like(outside)
    for start in reversed(starts):
        end = take_along(start, end, -1)
        state += rows >= end
    classes = like([-1, *layers, -1], logits)[state]
    classes = xp.where(classes < 0, outside, classes)
    if free_score is None:
        return classes
    return xp.where(free_score > take_along(logits, classes[None], 0)[0], free_class, classes)


def _out_of_order(
    classes: np.ndarray, layers: Sequence[int], background: Sequence[int], gaps: bool
) -> np.ndarray:
    """Which columns of classes[slice, row, column] break the order, as [slice, column]."""
    ranks = np.zeros(256, np.int16)  # 0 for a class that may lie anywhere
    ranks[list(layers)] = np.arange(1, len(layers) + 1)
    ranks[list(background)] = 0 if gaps else -1
    by_column = np.ascontiguousarray(classes.swapaxes(1, 2))
    starts = np.ones(by_column.shape, bool)  # of the runs of one class
    starts[..., 1:] = by_column[..., 1:] != by_column[..., :-1]
    places = np.flatnonzero(starts)
    rank, column = ranks[by_column.ravel()[places]], places // classes.shape[1]
    rank, column = rank[rank != 0], column[rank != 0]
    # A run is out of order after a deeper layer, or after background that lies below a layer.
    follows_layer = (column[1:] == column[:-1]) & (rank[:-1] > 0)
    rank[1:][follows_layer & (rank[1:] < 0)] = len(layers) + 1
    wrong = np.zeros(by_column.shape[:2], bool)
    # The deepest rank so far, which starts afresh in each column.
    deepest = np.maximum.accumulate(column * 512 + rank.clip(0)) - column * 512
    wrong.flat[column[(rank > 0) & (rank < deepest)]] = True
    return wrong


def _one_background_a_side(
    classes: Array, scores: Array, layers: Sequence[int], background: Sequence[int]
) -> Array:
    """Above a slice's layers, and below, keep only the background with the largest summed logit.

    Far from the retina the vitreous and the sclera look alike, so single pixels would flicker.
    `scores` are the backgrounds' logits, as [slice, background, row, column].
    """
    xp, count = namespace(classes), classes.shape[1]
    rows = like(np.arange(1, count + 1)[:, None], classes, np.int16 if count < 2**15 else np.int32)
    in_layer = is_among(classes, layers)
    last = xp.amax(in_layer * rows, 1)[:, None]
    first = count + 1 - xp.amax(in_layer * (count + 1 - rows), 1)[:, None]
    outside = is_among(classes, background) & (last > 0)
    choices = xp.asarray(background, dtype=classes.dtype, device=classes.device)
    for side in (outside & (rows < first), outside & (rows > last)):
        best = (scores * side[:, None]).sum((2, 3)).argmax(1)
        classes = xp.where(side, choices[best][:, None, None], classes)
    return classes


def is_among(classes: Array, wanted: Sequence[int]) -> Array:
    """`isin`, which for a few classes is many times slower than comparing with each."""
    found = classes == wanted[0]
    for index in wanted[1:]:
        found |= classes == index
    return found


def disorder(ordered: Array, free: Array, foreground: Sequence[int]) -> tuple[int, int]:
    """In every fourth column: the foreground pixels that ordering changed, and all of them."""
    ordered, free = (np.ascontiguousarray(to_numpy(each[..., ::4])) for each in (ordered, free))
    labelled = is_among(ordered, foreground) | is_among(free, foreground)
    return int(np.count_nonzero(labelled & (ordered != free))), int(np.count_nonzero(labelled))


def bounds_of(mask: np.ndarray) -> Bounds | None:
    """The smallest box that holds all that is true in mask[slice, row, column], if anything is."""
    plane = np.asarray(mask.any(axis=0))
    rows, columns = np.flatnonzero(plane.any(axis=1)), np.flatnonzero(plane.any(axis=0))
    if not len(rows):
        return None
    slices = np.flatnonzero(mask[:, rows[0] : rows[-1] + 1].any(axis=(1, 2)))
    return tuple(slice(int(held[0]), int(held[-1]) + 1) for held in (slices, rows, columns))


@dataclass(frozen=True)
class Components:
    """The connected components of the class `index` in a volume [slice, row, column].

    They are held as runs of voxels along the rows, and numbered from 0 in the order of those.

    Attributes:
        starts: Each run's first voxel, as a place in the flattened volume.
        lengths: Each run's voxels.
        numbers: Each run's component.
        sizes: Each component's voxels.
    """

    index: int
    shape: tuple[int, ...]
    starts: np.ndarray
    lengths: np.ndarray
    numbers: np.ndarray
    sizes: np.ndarray

    def count(self, where: np.ndarray) -> np.ndarray:
        """How many voxels of each component are true in the volume `where`."""
        counts = np.zeros(len(self.sizes), np.int64)
        for places, numbers in self._voxels(np.ones(len(self.sizes), bool)):
            counts += np.bincount(numbers[where[places]], minlength=len(counts))
        return counts

    def fill(self, volume: np.ndarray, chosen: np.ndarray, value: int) -> None:
        """Set to `value` the voxels of the components that are true in `chosen`."""
        for places, _ in self._voxels(chosen):
            volume[places] = value

    def _voxels(self, chosen: np.ndarray) -> Iterator[tuple[Any, np.ndarray]]:
        """The indices and component numbers of the chosen voxels, a limited number at a time."""
        runs, step = np.flatnonzero(chosen[self.numbers]), _CHUNK_VOXELS // self.shape[2] + 1
        for first in range(0, len(runs), step):
            part = runs[first : first + step]
            places = _ranges(self.starts[part], self.lengths[part])
            yield (
                np.unravel_index(places, self.shape),
                self.numbers[part].repeat(self.lengths[part]),
            )


def components(classes: np.ndarray, wanted: Sequence[int]) -> Iterator[Components]:
    """The components, with 26 neighbours, of each wanted class that classes[slice, ...] holds.

    Masks are long runs of one class, so this is several times quicker than labelling voxels.
    """
    if not len(wanted) or not classes.size:
        return
    parts, plane = [], classes[0].size
    for first in range(0, len(classes), step := _CHUNK_VOXELS // plane + 1):
        voxels = classes[first : first + step].ravel()
        is_start = np.empty(len(voxels), bool)
        np.not_equal(voxels[1:], voxels[:-1], out=is_start[1:])
        is_start[:: classes.shape[2]] = True
        starts = np.flatnonzero(is_start)
        lengths, values = np.diff(starts, append=len(voxels)), voxels[starts]
        kept = is_among(values, wanted)
        parts.append((starts[kept] + first * plane, lengths[kept], values[kept]))
    starts, lengths, values = map(np.concatenate, zip(*parts, strict=True))
    for index in wanted:
        if len(own := np.flatnonzero(values == index)):
            numbers = _joined(starts[own], lengths[own], classes.shape)
            sizes = np.bincount(numbers, lengths[own]).astype(np.int64)
            yield Components(index, classes.shape, starts[own], lengths[own], numbers, sizes)


def _joined(starts: np.ndarray, lengths: np.ndarray, shape: Sequence[int]) -> np.ndarray:
    """Number the runs, so that those which touch have one number."""
    _, rows, columns = shape
    # With a spare column and row, no run touches another across the edge of the volume.
    lines, width = starts // columns, columns + 1
    starts = starts + lines + lines // rows * width
    ends, roots = starts + lengths, np.arange(len(starts))
    # The row below, and the three nearest rows of the next slice.
    offsets = width * np.array([[1], [rows], [rows + 1], [rows + 2]])
    first = np.searchsorted(ends, starts + offsets).ravel()
    counts = np.searchsorted(starts, ends + offsets, "right").ravel() - first
    earlier, later = np.tile(roots, len(offsets)).repeat(counts), _ranges(first, counts)
    while len(earlier):  # each tree joins the first one that it touches
        np.minimum.at(roots, later, earlier)
        while not np.array_equal(roots, higher := roots[roots]):
            roots = higher
        apart = (one := roots[earlier]) != (other := roots[later])
        earlier, later = np.minimum(one[apart], other[apart]), np.maximum(one[apart], other[apart])
    return (np.cumsum(roots == np.arange(len(roots))) - 1)[roots]


def _ranges(starts: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    """The numbers in each `range(start, start + length)`, one range after another."""
    return np.repeat(starts - lengths.cumsum() + lengths, lengths) + np.arange(lengths.sum())


def keep_largest(
    classes: np.ndarray, wanted: Sequence[int], background: int, seeds: np.ndarray | None = None
) -> None:
    """Reduce each wanted class of classes[slice, row, column] to its largest component, in place.

    If any components of a class hold a voxel that is true in `seeds`, those are kept instead.
    """
    for found in components(classes, wanted):
        kept = np.zeros(len(found.sizes), bool) if seeds is None else found.count(seeds) > 0
        kept[found.sizes.argmax()] |= not kept.any()
        found.fill(classes, ~kept, background)


def remove_small(classes: np.ndarray, min_sizes: Mapping[int, float], background: int) -> None:
    """Remove, in place, each class's components of fewer voxels than its minimum size."""
    for found in components(classes, list(min_sizes)):
        found.fill(classes, found.sizes < min_sizes[found.index], background)
