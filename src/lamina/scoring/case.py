"""Scoring one predicted mask against its truth."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from itertools import product
from statistics import fmean

import numpy as np

from lamina import layers
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.formats.colours import label_text
from lamina.geometry import Geometry
from lamina.scan import LabelMap
from lamina.scoring.overlap import Box, count_overlap
from lamina.scoring.protocols import OCT_TOLERANCE_MM, TOLERANCE, Protocol
from lamina.scoring.results import BoundaryError, Score
from lamina.scoring.surface import surface_distances


@dataclass(frozen=True)
class CaseScores:
    rows: tuple[Score, ...]
    blanks: tuple[Score, ...]  # for each frame, the row of a label that is in neither mask
    boundaries: tuple[BoundaryError, ...]
    columns_out_of_order: int


def label_name(value: int, description: Description, mask: LabelMap | None = None) -> str:
    """The description's name for a label, or else the mask's own, or else its value as text."""
    own = mask.names.get(value) if mask else None
    return description.labels.get(value) or own or label_text(value)


def frames(mask: LabelMap) -> Iterator[tuple[int | None, np.ndarray]]:
    """Each frame's number, from 1, and voxels[i, j, k]. A mask with no frames has no number."""
    if mask.voxels.ndim == 3:
        return iter([(None, mask.voxels)])
    return enumerate(np.moveaxis(mask.voxels, 3, 0), 1)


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
    """Score every label that is in either mask, a frame at a time."""
    prediction = prediction.on_grid_of(truth)
    if prediction.components != truth.components:
        raise LaminaError(
            f"{prediction.title} has {prediction.components} frames, but {truth.title} has "
            f"{truth.components}. Give a true mask for each frame."
        )
    unit = "px" if protocol == "paper" else truth.geometry.unit
    if tolerance is None:
        is_oct = description.modality == "oct" and unit == "mm"
        tolerance = OCT_TOLERANCE_MM if is_oct else TOLERANCE
    rows, blanks, errors, disordered = [], [], [], 0
    for (frame, true), (_, predicted) in zip(frames(truth), frames(prediction), strict=True):
        blank = Score(
            case=case, patient=patient, frame=frame, label=0, name="", outcome="absent",
            dice=0.0, iou=0.0, recall=None, hd95=0.0, mean_surface_distance=0.0, surface_dice=0.0,
            tolerance=tolerance, unit=unit, pixel_accuracy=None, mean_pixel_accuracy=None,
            true_voxels=0, predicted_voxels=0, shared_voxels=0,
        )  # fmt: skip
        blank, scores = _score_frame(predicted, true, truth, description, protocol, blank)
        rows += scores
        blanks.append(blank)
        if description.layers:
            count, found = _score_layers(predicted, true, truth.geometry, description, blank)
            disordered += count
            errors += found
    return CaseScores(tuple(rows), tuple(blanks), tuple(errors), disordered)


def _score_frame(
    predicted: np.ndarray,
    true: np.ndarray,
    truth: LabelMap,
    description: Description,
    protocol: Protocol,
    blank: Score,
) -> tuple[Score, list[Score]]:
    geometry = truth.geometry
    # Work in the order of memory. A picture has no third axis, or all of it would be border.
    axes = sorted(range(3), key=lambda axis: -abs(true.strides[axis]))
    predicted, true = predicted.transpose(axes), true.transpose(axes)
    axes = [axis for axis in axes if geometry.shape[axis] > 1] or [0]
    shape = [geometry.shape[axis] for axis in axes]
    predicted, true = predicted.reshape(shape), true.reshape(shape)
    if description.ignore is not None:
        predicted = np.where(true == description.ignore, true, predicted)
    steps = (geometry.affine[:3, :3].T if blank.unit == "mm" else np.eye(3))[axes]
    uneven = blank.unit == "mm" and geometry.slice_offsets_mm is not None

    found = count_overlap(predicted, true)
    unscored = {*description.background, description.ignore}
    counts = {label: found.counts(label) for label in found.boxes if label not in unscored}
    recalls = [count.recall for count in counts.values() if count.recall is not None]
    blank = replace(
        blank,
        pixel_accuracy=found.pixel_accuracy(description.background, description.ignore),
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
            box = found.boxes[label]
            place = _placer(geometry, axes, box) if uneven else None
            gaps = surface_distances(predicted[box] == label, true[box] == label, steps, place)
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


def _score_layers(
    predicted: np.ndarray,
    true: np.ndarray,
    geometry: Geometry,
    description: Description,
    blank: Score,
) -> tuple[int, list[BoundaryError]]:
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
    return layers.columns_out_of_order(predicted, description.layers), errors
