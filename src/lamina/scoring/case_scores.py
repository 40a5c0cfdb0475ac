"""Scoring one predicted mask against its truth: labels, layer boundaries and lesions."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean

import numpy as np

from lamina.core import layers
from lamina.core.description import Description
from lamina.core.geometry import Geometry
from lamina.core.overlaps import has_label, values_of
from lamina.core.scan import LabelMap
from lamina.scoring.masks import (
    label_name,
    laid_on,
    may_be_undrawn,
    numbered_frames,
    undrawn_frames,
    where_drawn,
    widened,
)
from lamina.scoring.overlap import Box, count_overlap, label_boxes
from lamina.scoring.results import OCT_TOLERANCE_MM, TOLERANCE, BoundaryError, Protocol, Score
from lamina.scoring.surface import surface_distances


@dataclass(frozen=True)
class CaseScores:
    """The scores of one case, with the count of frames and the labels that the truth lacks."""

    rows: tuple[Score, ...]
    blanks: tuple[Score, ...]  # for each frame, the row of a label that is in neither mask
    boundaries: tuple[BoundaryError, ...]
    columns_out_of_order: int
    undrawn_frames: int
    undrawn_labels: tuple[int, ...] = ()


def score_case(
    prediction: LabelMap,
    truth: LabelMap,
    description: Description,
    protocol: Protocol = "standard",
    *,
    tolerance: float | None = None,
    case: str = "",
    patient: str = "",
) -> CaseScores:
    """Score every label that is in either mask, in each frame that the truth has drawn."""
    prediction = laid_on(prediction, truth)
    undrawn = undrawn_frames(truth, description)
    unit = "px" if protocol == "paper" else truth.geometry.unit
    if tolerance is None:
        is_oct = description.modality == "oct" and unit == "mm"
        tolerance = OCT_TOLERANCE_MM if is_oct else TOLERANCE
    rows, blanks, errors, disordered = [], [], [], 0
    frames = zip(numbered_frames(truth), numbered_frames(prediction), strict=True)
    for (frame, true), (_, predicted) in frames:
        if frame in undrawn:
            continue
        blank = Score(
            case=case, patient=patient, frame=frame, label=0, name="", outcome="absent",
            dice=0.0, iou=0.0, recall=None, hd95=0.0, mean_surface_distance=0.0, surface_dice=0.0,
            tolerance=tolerance, unit=unit, pixel_accuracy=None, mean_pixel_accuracy=None,
            true_voxels=0, predicted_voxels=0, shared_voxels=0,
        )  # fmt: skip
        blank, scores = _score_frame(
            predicted, true, (prediction, truth), description, protocol, blank
        )
        rows += scores
        blanks.append(blank)
        if description.layers and {*description.layers}.isdisjoint(truth.undrawn):
            count, found = score_layers(predicted, true, truth.geometry, description, blank)
            disordered += count
            errors += found
    return CaseScores(
        tuple(rows), tuple(blanks), tuple(errors), disordered, len(undrawn), truth.undrawn
    )


def _score_frame(
    predicted: np.ndarray,
    true: np.ndarray,
    masks: tuple[LabelMap, LabelMap],
    description: Description,
    protocol: Protocol,
    blank: Score,
) -> tuple[Score, list[Score]]:
    truth, overlaps = masks[1], (masks[0].overlaps, masks[1].overlaps)
    geometry = truth.geometry
    # Work in the order of memory. A picture has no third axis, or all of it would be border.
    axes = sorted(range(3), key=lambda axis: -abs(true.strides[axis]))
    predicted, true = predicted.transpose(axes), true.transpose(axes)
    axes = [axis for axis in axes if geometry.shape[axis] > 1] or [0]
    shape = [geometry.shape[axis] for axis in axes]
    predicted, true = predicted.reshape(shape), true.reshape(shape)
    if description.ignore is not None:
        predicted = np.where(true == description.ignore, true, predicted)
    if truth.undrawn:
        predicted = np.where(may_be_undrawn(predicted, true, masks, description), true, predicted)
    steps = (geometry.affine[:3, :3].T if blank.unit == "mm" else np.eye(3))[axes]
    uneven = blank.unit == "mm" and geometry.slice_offsets_mm is not None

    found = count_overlap(predicted, true)
    unscored = {*description.background, description.ignore, *truth.undrawn}
    boxes = label_boxes(found.boxes, *overlaps)
    counts = {
        label: count
        for label in boxes
        if label not in unscored
        for count in [found.counts_of(*(values_of(label, table) for table in overlaps))]
        if count.true or count.predicted
    }
    recalls = [count.recall for count in counts.values() if count.recall is not None]
    blank = replace(
        blank,
        pixel_accuracy=found.pixel_accuracy(description.background, description.ignore, overlaps),
        mean_pixel_accuracy=fmean(recalls) if recalls else None,
    )
    rows = []
    for label, count in counts.items():
        row = replace(
            blank,
            label=label,
            name=label_name(label, description, truth),
            dice=count.dice or 0.0,
            iou=count.iou or 0.0,
            recall=count.recall,
            true_voxels=count.true,
            predicted_voxels=count.predicted,
            shared_voxels=count.both,
        )
        if count.true and count.predicted:
            box = widened(boxes[label])
            undrawn = true[box] == description.ignore if description.ignore in found.boxes else None
            place = _placer(geometry, axes, box) if uneven else None
            ours = has_label(predicted[box], label, overlaps[0])
            gaps = surface_distances(
                ours, has_label(true[box], label, overlaps[1]), steps, place, undrawn
            )
            row = replace(
                row,
                outcome="found",
                hd95=gaps.pooled_hd95() if protocol == "paper" else gaps.hd95(),
                mean_surface_distance=gaps.mean(),
                surface_dice=gaps.dice(row.tolerance),
            )
        elif count.true:
            far = 0.0 if protocol == "paper" else _diagonal(steps, shape)
            row = replace(row, outcome="missed", hd95=far, mean_surface_distance=far)
        elif protocol == "paper":
            row = replace(row, outcome="spurious", dice=1.0, iou=1.0, surface_dice=1.0)
        else:
            row = replace(row, outcome="spurious", hd95=None, mean_surface_distance=None)
        rows.append(row)
    return blank, rows


def _diagonal(steps: np.ndarray, shape: list[int]) -> float:
    """The longest diagonal of the field of view; a sheared one has several."""
    corners = np.array(list(product((-1, 1), repeat=len(shape)))) * shape
    return float(np.linalg.norm(corners @ steps, axis=1).max())


def _placer(geometry: Geometry, axes: list[int], box: Box) -> Callable[[np.ndarray], np.ndarray]:
    def place(indices: np.ndarray) -> np.ndarray:
        whole = np.zeros((len(indices), 3))
        whole[:, axes] = indices + np.array([side.start for side in box])
        return geometry.positions(whole)

    return place


def score_layers(
    predicted: np.ndarray,
    true: np.ndarray,
    geometry: Geometry,
    description: Description,
    blank: Score,
) -> tuple[int, list[BoundaryError]]:
    """The number of predicted columns that are out of order, and the error of each boundary."""
    order = layers.upright(geometry.to_slices(true), description.layers)
    predicted, true = (order.apply(geometry.to_slices(mask)) for mask in (predicted, true))
    depth_mm = geometry.slices_spacing_mm[order.axes[1]]
    drawn, wanted = (
        layers.boundaries(mask, description.layers, description.background)
        for mask in (predicted, true)
    )
    names = layers.boundary_names([label_name(value, description) for value in description.layers])
    errors = []
    for boundary, name in enumerate(names):
        known = ~np.isnan(wanted[boundary])
        if description.ignore is not None:  # beside unlabelled pixels, the truth is only a bound
            row = np.nan_to_num(wanted[boundary]).astype(int)[:, None]
            beside = np.clip(np.concatenate([row - 1, row], axis=1), 0, true.shape[1] - 1)
            known &= (np.take_along_axis(true, beside, axis=1) != description.ignore).all(axis=1)
        gaps = np.abs(drawn[boundary] - wanted[boundary])[known]
        both = gaps[~np.isnan(gaps)]
        error = float(both.mean(dtype=np.float64)) if both.size else None
        error_um = error * depth_mm * 1000 if error is not None and depth_mm else None
        errors.append(
            BoundaryError(
                blank.case, blank.patient, blank.frame, boundary, name,
                error, error_um, columns=both.size, columns_missed=gaps.size - both.size,
            )
        )  # fmt: skip
    if description.ignore is not None:
        predicted = np.where(true == description.ignore, true, predicted)
    return layers.columns_out_of_order(predicted, description.layers), errors


LESION_IOU = 0.1


@dataclass(frozen=True)
class LesionCounts:
    """The pieces of one label in one case or frame, and how many true ones were found."""

    true: int
    predicted: int
    found: int


def count_lesions(prediction: np.ndarray, truth: np.ndarray, least_iou: float) -> LesionCounts:
    """Match the pieces of two boolean masks. Voxels that share a corner are one piece.

    A piece counts once, so a blot over many lesions finds one of them at most.
    """
    from scipy import ndimage, sparse
    from scipy.sparse.csgraph import maximum_bipartite_matching

    touching = np.ones((3,) * truth.ndim)
    (ours, predicted), (theirs, true) = (ndimage.label(m, touching) for m in (prediction, truth))
    both = prediction & truth
    if not both.any():
        return LesionCounts(true, predicted, 0)
    (rows, columns), shared = np.unique([ours[both], theirs[both]], axis=1, return_counts=True)
    union = np.bincount(ours[prediction])[rows] + np.bincount(theirs[truth])[columns] - shared
    close = shared / union >= least_iou
    graph = sparse.csr_matrix(
        (shared[close], (rows[close], columns[close])), shape=(predicted + 1, true + 1)
    )
    return LesionCounts(true, predicted, int((maximum_bipartite_matching(graph) >= 0).sum()))


def lesions_by_label(
    prediction: LabelMap, truth: LabelMap, description: Description, least_iou: float
) -> list[tuple[int, LesionCounts]]:
    """The counts of each label but the layers, in each frame, where the truth is drawn."""
    prediction = where_drawn(prediction, truth, description)
    skipped = {*description.background, *description.layers, description.ignore, *truth.undrawn}
    counts = []
    for (_, ours), (_, true) in zip(*map(numbered_frames, (prediction, truth)), strict=True):
        axes = np.argsort(np.abs(true.strides))[::-1]  # the order of memory
        ours, true = ours.transpose(axes), true.transpose(axes)
        boxes = label_boxes(count_overlap(ours, true).boxes, prediction.overlaps, truth.overlaps)
        for label in sorted(boxes.keys() - skipped):
            predicted = has_label(ours[boxes[label]], label, prediction.overlaps)
            drawn = has_label(true[boxes[label]], label, truth.overlaps)
            if predicted.any() or drawn.any():
                counts.append((label, count_lesions(predicted, drawn, least_iou)))
    return counts
