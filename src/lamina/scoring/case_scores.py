"""Scoring one predicted mask against its truth: labels, surfaces, layer boundaries and lesions.

A border voxel is one with a face on another label or on the edge of the grid. Distances run
between voxel centres, as in MONAI and medpy.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import groupby, product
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

_ROUNDING = 1e-6  # relative: headers store spacing in float32
_REACH_VOXELS = 12
_NEAR_OFFSETS = 400  # beyond this many look-ups, a k-d tree answers sooner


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


@dataclass(frozen=True, eq=False)
class SurfaceDistances:
    """From each predicted border voxel to the true border, and from each true one back."""

    to_truth: np.ndarray
    to_prediction: np.ndarray

    @property
    def pooled(self) -> np.ndarray:
        return np.concatenate([self.to_truth, self.to_prediction])

    def hd95(self) -> float:
        """The larger of the two directed 95th percentiles."""
        return float(max(np.percentile(self.to_truth, 95), np.percentile(self.to_prediction, 95)))

    def pooled_hd95(self) -> float:
        """The 95th percentile of both directions taken together."""
        return float(np.percentile(self.pooled, 95))

    def mean(self) -> float:
        """The mean over the voxels of both borders."""
        return float(self.pooled.mean())

    def dice(self, tolerance: float) -> float:
        """The share of both borders' voxels that lie within `tolerance` of the other border."""
        return float(np.mean(self.pooled <= tolerance * (1 + _ROUNDING)))


def surface_distances(
    prediction: np.ndarray,
    truth: np.ndarray,
    steps: np.ndarray,
    place: Callable[[np.ndarray], np.ndarray] | None = None,
    undrawn: np.ndarray | None = None,
) -> SurfaceDistances:
    """Exact distances between two boolean masks, neither of them empty.

    Row n of `steps` is the move in space of one step along axis n, so `np.diag(spacing)` on a
    plain grid. On an uneven grid, `place` turns indices[n, axis] into positions instead. A face
    on an `undrawn` voxel is no border, unless one of the masks has no other.

    Most border voxels lie close to the other border, and trying the nearest offsets in turn finds
    them far sooner than a tree does. A k-d tree takes the rest.
    """
    lengths, offsets = _nearest_offsets(tuple(map(tuple, steps.tolist())))
    if place is not None:  # the same offset has different lengths in different slices
        lengths, offsets = lengths[:1], offsets[:1]
    margin = np.maximum(np.abs(offsets).max(axis=0), 1)
    shape = tuple(np.array(truth.shape) + 2 * margin)
    strides = np.cumprod((1, *shape[:0:-1]))[::-1]
    borders = [_border(mask, margin, strides) for mask in (prediction, truth)]
    if undrawn is not None:
        drawn = [
            border & _border(mask | undrawn, margin, strides)
            for border, mask in zip(borders, (prediction, truth), strict=True)
        ]
        borders = drawn if all(border.any() for border in drawn) else borders
    voxels = [np.flatnonzero(border) for border in borders]

    def positions(flat: np.ndarray) -> np.ndarray:
        indices = np.column_stack(np.unravel_index(flat, shape)) - margin
        return indices.astype(np.float64) @ steps if place is None else place(indices)

    directed = []
    for start, goal in ((0, 1), (1, 0)):
        distances, far = _look_nearby(voxels[start], borders[goal], lengths, offsets @ strides)
        if far.size:
            from scipy.spatial import KDTree

            tree = KDTree(
                positions(voxels[goal]), leafsize=64, balanced_tree=False, compact_nodes=False
            )
            distances.append(tree.query(positions(far))[0])
        directed.append(np.concatenate(distances))
    return SurfaceDistances(*directed)


def _border(mask: np.ndarray, margin: np.ndarray, strides: np.ndarray) -> np.ndarray:
    """The border voxels of `mask`, padded by `margin` and flattened."""
    flat = np.pad(np.ascontiguousarray(mask, bool), np.column_stack([margin, margin])).ravel()
    inside = flat.copy()
    for stride in strides:
        inside[stride:] &= flat[:-stride]
        inside[:-stride] &= flat[stride:]
    flat ^= inside
    return flat


def _look_nearby(
    voxels: np.ndarray, goal: np.ndarray, lengths: np.ndarray, jumps: np.ndarray
) -> tuple[list[np.ndarray], np.ndarray]:
    """The distances of the voxels that reach `goal` by one of `jumps`, and the other voxels."""
    longest = int(np.abs(jumps).max())
    waiting = voxels - longest  # so that a jump is a view of `goal`, not an addition per voxel
    distances = []
    for length, shell in groupby(zip(lengths, jumps + longest, strict=True), lambda pair: pair[0]):
        found = np.logical_or.reduce([goal[jump:].take(waiting) for _, jump in shell])
        distances.append(np.full(np.count_nonzero(found), length))
        waiting = waiting[~found]
        if not waiting.size:
            break
    return distances, waiting + longest


@lru_cache(maxsize=16)
def _nearest_offsets(steps: tuple[tuple[float, ...], ...]) -> tuple[np.ndarray, np.ndarray]:
    """The lengths of the shortest index offsets, and those offsets, in order and with no gap."""
    matrix, axes = np.array(steps), len(steps)
    offsets = np.indices((2 * _REACH_VOXELS + 1,) * axes).reshape(axes, -1).T - _REACH_VOXELS
    lengths = np.linalg.norm(offsets @ matrix, axis=1)
    # No offset outside the cube is shorter than the distance to its nearest face.
    radius = _REACH_VOXELS / np.linalg.norm(np.linalg.pinv(matrix), axis=0).max()
    order = np.argsort(lengths)[: min(_NEAR_OFFSETS, int(np.count_nonzero(lengths <= radius)))]
    return lengths[order], offsets[order]
