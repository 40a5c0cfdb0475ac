"""Labels that overlap, in a mask with one value a voxel: each combination has a value of its own.

A liver (1) with a tumour (2) drawn inside it gives the value 3, and the table `{3: (1, 2)}`. A
value that the table lacks is one label: itself.
"""

from collections.abc import Collection, Iterable, Mapping
from itertools import count

import numpy as np

Overlaps = Mapping[int, tuple[int, ...]]


def labels_in(values: Iterable[int], overlaps: Overlaps) -> list[int]:
    """The labels that voxels of these values have, in ascending order."""
    return sorted({label for value in values for label in overlaps.get(value, (value,))})


def values_of(label: int, overlaps: Overlaps) -> tuple[int, ...]:
    """The values whose voxels have this label."""
    shared = tuple(value for value, labels in overlaps.items() if label in labels)
    return shared if label in overlaps else (label, *shared)


def has_label(voxels: np.ndarray, label: int, overlaps: Overlaps) -> np.ndarray:
    """Where `voxels` have this label, alone or with others."""
    values = values_of(label, overlaps)
    return voxels == values[0] if len(values) == 1 else np.isin(voxels, values)


class Combinations:
    """Gives each set of labels a value: the `known` one, or else the lowest that is not `taken`."""

    def __init__(self, known: Overlaps, taken: Collection[int | None]) -> None:
        self.overlaps = dict(known)
        self._values = {labels: value for value, labels in sorted(known.items(), reverse=True)}
        self._free = (value for value in count(1) if value not in taken and value not in known)

    def value_of(self, labels: Iterable[int]) -> int:
        key = tuple(sorted(set(labels)))
        if len(key) == 1 and key[0] not in self.overlaps:
            return self._values.get(key, key[0])
        if key not in self._values:
            self._values[key] = next(self._free)
            self.overlaps[self._values[key]] = key
        return self._values[key]


def recombined(
    voxels: np.ndarray,
    labels: Mapping[int, Collection[int]],
    known: Overlaps,
    taken: Collection[int | None],
) -> tuple[np.ndarray, dict[int, tuple[int, ...]]]:
    """New voxels and their table, given the `labels` that each value in `voxels` is to have."""
    table = Combinations(known, {*taken, *(label for own in labels.values() for label in own)})
    in_order = sorted(labels, key=lambda value: (len(labels[value]), sorted(labels[value])))
    moves = {value: table.value_of(labels[value]) for value in in_order}
    return with_values_moved(voxels, moves), table.overlaps


def with_values_moved(voxels: np.ndarray, moves: Mapping[int, int]) -> np.ndarray:
    """`voxels` with new values for those in `moves`: in one pass, and in a wider type if needed."""
    changes = sorted((old, new) for old, new in moves.items() if old != new)
    if not changes:
        return voxels
    olds, news = np.array(changes).T
    result = voxels.astype(np.result_type(voxels, *map(np.min_scalar_type, news.tolist())))
    flat = result.ravel(order="K")  # a view, since the copy is contiguous
    for start in range(0, flat.size, 1 << 20):
        chunk = flat[start : start + (1 << 20)]
        at = np.flatnonzero(np.isin(chunk, olds))
        chunk[at] = news[np.searchsorted(olds, chunk[at])]
    return result
