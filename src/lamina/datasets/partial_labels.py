"""Masks that are drawn in part: on some slices or frames only, or for some labels only."""

import re
from dataclasses import replace

import numpy as np

from lamina.core.description import Description, Drawn
from lamina.core.errors import LaminaError
from lamina.core.palette import label_text
from lamina.core.scan import LabelMap
from lamina.core.structures import label_named
from lamina.core.tables import id_key
from lamina.core.text import some
from lamina.datasets.case import Case

LABEL_SEPARATOR = "|"
LONE_SLICES = 0.5  # the `abruptness` of slices that were drawn in pairs

_DRAWN: dict[str, Drawn] = {"all": "all", "slices": "slices"}


def as_stated(case: Case, description: Description) -> Case:
    """`case` with the `drawn` and `undrawn` that its row, or else its data set, states."""
    if case.label is None:
        return case
    cell = case.bookkeeping.get("drawn", "").strip()
    if cell and cell.casefold() not in _DRAWN:
        raise LaminaError(
            f"drawn is {cell!r:.40} for {case.name}. Write all or slices, or leave it empty."
        )
    parts = filter(None, map(str.strip, case.bookkeeping.get("undrawn", "").split(LABEL_SEPARATOR)))
    undrawn = tuple(sorted({v for part in parts for v in _labels(part, case, description)}))
    drawn = _DRAWN.get(cell.casefold(), description.drawn)
    if (drawn, undrawn) == (case.drawn, case.undrawn):
        return case
    return replace(case, drawn=drawn, undrawn=undrawn)


def _labels(text: str, case: Case, description: Description) -> tuple[int, ...]:
    """The label that `text` names, or the labels of that region."""
    values = {label_text(v): v for v in description.foreground if v not in description.overlaps}
    number = id_key(text)
    label = values.get(number, label_named(text, description))
    if label in description.region_labels:
        return description.regions[description.region_labels[label]]
    if label is not None and label in values.values():
        return (label,)
    unscored = (*description.background, description.ignore)
    if not description.labels and re.fullmatch(r"\d{1,9}", number) and int(number) not in unscored:
        return (int(number),)
    known = some(description.structures.values(), 20)
    raise LaminaError(
        f"undrawn lists {text!r:.40} for {case.name}, which is not a label. Give "
        + (f"values or names ({known})" if known else "values, or names that dataset.toml lists")
        + f", joined by bars: 1{LABEL_SEPARATOR}2."
    )


def with_ignore(description: Description) -> Description:
    """`description` with a value for unlabelled voxels. No drawing program gives a negative one."""
    if description.ignore is not None:
        return description
    lowest = min(0, *description.labels, *description.background)
    return description.model_copy(update={"ignore": lowest - 1})


def blank_value(description: Description) -> int:
    """What a mask holds before anybody draws. Any other background was drawn, as a label is."""
    return 0 if 0 in description.background else description.background[0]


def with_undrawn_slices(mask: LabelMap, description: Description) -> LabelMap:
    """`mask` with `ignore` throughout each slice, of each frame, in which nothing is drawn."""
    ignore = with_ignore(description).ignore or 0
    marked = mask.voxels != blank_value(description)
    axis = drawn_axis(mask, marked)
    empty = ~marked.any(axis=_others(axis), keepdims=True)
    if not empty.any():
        return mask
    voxels = mask.voxels.astype(np.result_type(mask.voxels, np.min_scalar_type(ignore)))
    np.copyto(voxels, ignore, where=empty)
    return replace(mask, voxels=voxels)


def undrawn_frames(mask: LabelMap, case: Case, description: Description) -> np.ndarray:
    """Which frames of a cine a person left empty, as when only two phases are contoured."""
    if case.author != "person" or mask.components == 1 or is_stated_complete(case, description):
        return np.zeros(mask.components, bool)
    blank = blank_value(description)
    empty = np.array([not (frame.voxels != blank).any() for frame in mask.frames()])
    return empty & (not empty.all())


def with_undrawn_frames(mask: LabelMap, case: Case, description: Description) -> LabelMap:
    """`mask` with `ignore` throughout its `undrawn_frames`, if the description has that value."""
    ignore = description.ignore
    if ignore is None or not (empty := undrawn_frames(mask, case, description)).any():
        return mask
    voxels = mask.voxels.astype(np.result_type(mask.voxels, np.min_scalar_type(ignore)))
    voxels[..., empty] = ignore
    return replace(mask, voxels=voxels)


def is_stated_complete(case: Case, description: Description) -> bool:
    """Whether the case's row or its data set says `drawn = "all"`."""
    stated = "drawn" in description.model_fields_set or case.bookkeeping.get("drawn")
    return bool(stated) and case.drawn == "all"


def drawn_axis(mask: LabelMap, marked: np.ndarray) -> int:
    """The stored axis across the slices that were drawn: the one along which they end abruptly.

    A volume can be drawn in any plane. Thick slices are taken as acquired, short of clear proof.
    """
    axes = mask.geometry.slicing.axes
    scores = {axis: abruptness(slice_areas(marked, axis)) for axis in axes}
    best = max(axes, key=scores.__getitem__)
    return axes[0] if mask.geometry.thick_sliced and scores[best] <= LONE_SLICES else best


def slice_areas(marked: np.ndarray, axis: int) -> np.ndarray:
    """The number of marked voxels as [slice, frame]."""
    return np.count_nonzero(marked, axis=_others(axis)).reshape(marked.shape[axis], -1)


def abruptness(areas: np.ndarray) -> float:
    """The share of the marked voxels' two faces that look onto an empty slice: 1 if all do."""
    empty = np.pad(areas == 0, ((1, 1), (0, 0)), constant_values=True)
    facing = (areas * empty[:-2]).sum() + (areas * empty[2:]).sum()
    return float(facing / max(2 * areas.sum(), 1))


def _others(axis: int) -> tuple[int, ...]:
    return tuple(other for other in range(3) if other != axis)
