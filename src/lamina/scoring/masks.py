"""What a mask holds: its frames, its labels' names, and the parts that nobody drew."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.labels import count_labels
from lamina.core.palette import label_text
from lamina.core.scan import LabelMap
from lamina.scoring.overlap import Box


def label_name(value: int, description: Description, mask: LabelMap | None = None) -> str:
    """The description's name for a label, or else the mask's own, or else its value as text."""
    own = mask.names.get(value) if mask else None
    return (
        description.labels.get(value)
        or own
        or description.region_labels.get(value)
        or label_text(value)
    )


def numbered_frames(mask: LabelMap) -> Iterator[tuple[int | None, np.ndarray]]:
    """Each frame's number, from 1, and voxels[i, j, k]. A mask with no frames has no number."""
    for number, frame in enumerate(mask.frames(), 1):
        yield number if mask.fourth_axis else None, frame.voxels


def undrawn_frames(truth: LabelMap, description: Description) -> set[int | None]:
    """The numbers of the frames that nobody drew; None stands for a mask that has no frames.

    Experts draw a cine at a few phases, and leave the others empty. A mask that is empty
    throughout says that there is nothing to find, unless it is all `ignore`.
    """
    if truth.frame_count == 1 and truth.voxels.flat[0] != description.ignore:
        return set()
    values = {number: set(count_labels(voxels)) for number, voxels in numbered_frames(truth)}
    blank = {*description.background, description.ignore}
    empty = {number for number, held in values.items() if held <= blank}
    if len(empty) < len(values):
        return empty
    return {number for number, held in values.items() if held == {description.ignore}}


def has_undrawn(truth: LabelMap, description: Description) -> bool:
    marked = description.ignore is not None and (truth.voxels == description.ignore).any()
    return bool(marked or truth.undrawn or undrawn_frames(truth, description))


def laid_on(prediction: LabelMap, truth: LabelMap) -> LabelMap:
    """The prediction on the truth's grid, frame for frame."""
    if prediction.frame_count != truth.frame_count:
        raise LaminaError(
            f"{prediction.title} has {prediction.frame_count} frames, but {truth.title} has "
            f"{truth.frame_count}. Give a true mask with the same frames; those that nobody drew "
            "may be empty."
        )
    prediction = prediction.on_grid_of(truth)
    return replace(prediction, voxels=prediction.voxels.reshape(truth.voxels.shape))


def where_drawn(prediction: LabelMap, truth: LabelMap, description: Description) -> LabelMap:
    """The prediction on the truth's grid, left undrawn wherever the truth is."""
    prediction = laid_on(prediction, truth)
    undrawn = truth.voxels == description.ignore if description.ignore is not None else np.False_
    if frames := [number - 1 for number in undrawn_frames(truth, description) if number]:
        undrawn = undrawn | np.isin(np.arange(truth.frame_count), frames)
    if truth.undrawn:
        masks = prediction, truth
        undrawn = undrawn | may_be_undrawn(prediction.voxels, truth.voxels, masks, description)
    if not undrawn.any():
        return prediction
    return replace(prediction, voxels=np.where(undrawn, truth.voxels, prediction.voxels))


def may_be_undrawn(
    predicted: np.ndarray,
    true: np.ndarray,
    masks: tuple[LabelMap, LabelMap],
    description: Description,
) -> np.ndarray:
    """Where a label that nobody drew is predicted in the background: neither right nor wrong."""
    overlaps, undrawn = masks[0].overlaps, set(masks[1].undrawn)
    values = [value for value in {*undrawn, *overlaps} if {*overlaps.get(value, ())} <= undrawn]
    return np.isin(predicted, values) & np.isin(true, description.background)


def widened(box: Box) -> Box:
    """The box with the voxels that touch it."""
    return tuple(slice(max(side.start - 1, 0), side.stop + 1) for side in box)


def borders_on(voxels: np.ndarray, box: Box, values: tuple[int, ...], other: int) -> bool:
    """Whether a voxel of `values`, which lie within `box`, has a face on the value `other`."""
    from scipy.ndimage import binary_dilation

    near = voxels[widened(box)]
    return bool((binary_dilation(np.isin(near, values)) & (near == other)).any())
