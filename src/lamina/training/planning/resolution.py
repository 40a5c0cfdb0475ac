"""What the true masks lose at a resolution. No network can do better than they do."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch.nn import functional

from lamina.core.overlaps import Overlaps, has_label

Scale = tuple[float, float, float]  # between slices, down, across

LEAST_MEAN_DICE, LEAST_LABEL_DICE = 0.95, 0.9
_STEP = 1.15
_SLICES, _MARGIN = 12, 8


@dataclass(frozen=True)
class Outline:
    """A sample of one label in one mask: inside[slice, row, column], around its fullest slice."""

    label: int
    inside: np.ndarray


def outlines_of(
    labels: np.ndarray, foreground: Sequence[int], overlaps: Overlaps | None = None
) -> Iterator[Outline]:
    """Of a mask's labels[slice, row, column]: each whole, since its overlaps may be slivers."""
    for label in foreground:
        inside = has_label(labels, label, overlaps or {})
        areas = np.count_nonzero(inside, axis=(1, 2))
        if areas.any():
            first = max(0, int(areas.argmax()) - _SLICES // 2)
            inside = inside[first : first + _SLICES]
            rows, columns = (np.flatnonzero(inside.any(axis=other)) for other in ((0, 2), (0, 1)))
            box = (slice(max(0, on[0] - _MARGIN), on[-1] + _MARGIN) for on in (rows, columns))
            yield Outline(label, inside[:, *box].copy())


def surviving_dice(outlines: Sequence[Outline], scale: Scale) -> dict[int, float]:
    """Each label's Dice with itself, after it is shrunk as for training and enlarged again."""
    scores = defaultdict(list)
    for outline in outlines:
        shape = outline.inside.shape
        small = [max(1, round(side * min(1, by))) for side, by in zip(shape, scale, strict=True)]
        true = torch.from_numpy(outline.inside)
        shrunk = functional.interpolate(true[None, None].float(), small, mode="nearest-exact")
        back = functional.interpolate(shrunk, shape, mode="trilinear")[0, 0] > 0.5
        scores[outline.label].append(float(2 * (back & true).sum() / (back.sum() + true.sum())))
    return {label: float(np.mean(each)) for label, each in scores.items()}


def fine_enough(outlines: Sequence[Outline], scale: Scale) -> Scale:
    """`scale`, or the first finer one that the masks survive."""
    while outlines and min(scale) < 1:
        scores = list(surviving_dice(outlines, scale).values())
        if np.mean(scores) >= LEAST_MEAN_DICE and min(scores) >= LEAST_LABEL_DICE:
            break
        between, down, across = (max(by, min(1.0, by * _STEP)) for by in scale)
        scale = between, down, across
    return scale


def apparent_thickness(labels: np.ndarray, drawn: np.ndarray) -> float | None:
    """The distance between slices in pixels, judged from labels[slice, row, column] where `drawn`.

    Anatomy is about as often crossed in one direction as in another, so a label changes from one
    slice to the next as many times more often as the slices are further apart than the pixels.
    """
    rates = []
    for axis in range(3):
        lined, known = np.moveaxis(labels, axis, 0), np.moveaxis(drawn, axis, 0)
        both = known[1:] & known[:-1]
        changes = np.count_nonzero((lined[1:] != lined[:-1]) & both)
        rates.append(changes / max(1, int(np.count_nonzero(both))))
    return float(2 * rates[0] / (rates[1] + rates[2])) if all(rates) else None
