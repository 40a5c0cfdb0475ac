"""The masks that are scored: which of a cohort's count, and what each holds or leaves undrawn."""

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np

from lamina.cohort import CohortCase, open_predictions, open_reviewed
from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.labels import count_labels
from lamina.core.palette import label_text
from lamina.core.scan import LabelMap
from lamina.core.text import some
from lamina.datasets.dataset import AnyMasks, Dataset
from lamina.datasets.gathering import as_dataset
from lamina.scoring.overlap import Box

_REJECTED = ("flagged", "excluded")


def as_reviewed(masks: AnyMasks) -> Dataset:
    """Masks in any form as a data set. Of a cohort's case, that is the mask that counts."""
    is_path = isinstance(masks, str | os.PathLike)
    return open_reviewed(masks if is_path else as_dataset(bare_masks(masks)))


def as_predictions(masks: AnyMasks) -> tuple[Dataset, list[str]]:
    """Masks to score, which of a cohort are the model's own; and notes that say so."""
    reviewed = as_reviewed(masks)
    cases = [case for case in reviewed.cases if isinstance(case, CohortCase)]
    if not cases or _are_corrections(reviewed, cases):
        return reviewed, []
    ruled = sum(case.corrected or case.decision in _REJECTED for case in cases)
    note = f"The scores of {reviewed.root} are of the model's own predictions"
    if ruled:
        note += (
            f", also where readers corrected, flagged or excluded them ({ruled} of {len(cases)})"
        )
    notes = [f"{note}."]
    if edited := [case.name for case in cases if case.corrected and case.label == case.predicted]:
        notes.append(f"Edited in place, and so no longer the model's own: {some(edited)}.")
    return open_predictions(reviewed), notes


def as_truth(masks: AnyMasks) -> Dataset:
    """True masks. Of a cohort, those that count, less the ones that a reader rejected."""
    truth = as_reviewed(masks)
    kept = (c for c in truth.cases if not (isinstance(c, CohortCase) and c.decision in _REJECTED))
    return replace(truth, cases=tuple(kept))


def bare_masks(masks: AnyMasks) -> AnyMasks:
    """`masks`, with its mask in place of each result of `Model.segment`."""
    if isinstance(masks, Mapping):
        return {name: bare_masks(one) for name, one in masks.items()}
    if isinstance(masks, list | tuple | Iterator) and not hasattr(masks, "review"):
        return [bare_masks(one) for one in masks]
    return masks.mask if hasattr(masks, "review") else masks


def _are_corrections(reviewed: Dataset, cases: list[CohortCase]) -> bool:
    """Whether the corrections' own folder or file was named, as to score a reader."""
    folder = os.path.realpath(reviewed.root)
    return all(
        case.label
        and case.label != case.predicted
        and folder == os.path.realpath(case.label.parent)
        for case in cases
    )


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
