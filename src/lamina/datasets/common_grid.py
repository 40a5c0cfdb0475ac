"""Reading a prediction and its true mask on one grid."""

from contextlib import suppress
from dataclasses import replace
from itertools import product

import numpy as np

from lamina import formats
from lamina.core.errors import LaminaError
from lamina.core.geometry import SAME_POSITION_VOXELS, Geometry
from lamina.core.scan import LabelMap, Scan
from lamina.datasets.case import Case
from lamina.datasets.dataset import Dataset, has_scan
from lamina.formats.limits import check_shape
from lamina.formats.placing import place
from lamina.formats.table import DICOM


def read_pair(
    predictions: Dataset, case: Case, truth: Dataset, true_case: Case, scan: Scan | None = None
) -> tuple[LabelMap, LabelMap]:
    """The predicted and the true mask. Pass the data sets through `under_one_numbering` first.

    They come on the grid of `scan` if that is given. Otherwise either may be a segmentation that
    covers only part of its scan, and the grid is one that holds both.
    """
    if scan is not None:
        true = truth.read_mask(true_case, scan)
        predicted = predictions.read_mask(case, scan)
    else:
        if not has_scan(true_case) and has_scan(case):
            true_case = replace(true_case, images=case.images)
        elif has_scan(true_case) and not has_scan(case) and _may_be_contours(case):
            case = replace(case, images=true_case.images)
        predicted, true = _read(predictions, case, truth, true_case)
    return predicted, replace(true, names={**predicted.names, **true.names})


def _may_be_contours(case: Case) -> bool:
    return (formats.format_of(case.label or case.file) or DICOM).names_its_scan


def _read(
    predictions: Dataset, case: Case, truth: Dataset, true_case: Case
) -> tuple[LabelMap, LabelMap]:
    def onto(dataset: Dataset, owner: Case, like: LabelMap) -> LabelMap:
        return dataset.described(dataset.read_file(owner.label or owner.file, like), owner)

    try:
        true = truth.read_mask(true_case)
    except LaminaError as refusal:
        if _may_be_contours(true_case) and not has_scan(
            true_case
        ):  # they have no grid of their own
            with suppress(LaminaError):
                predicted = predictions.read_mask(case)
                return predicted, onto(truth, true_case, predicted)
        raise refusal from None
    path = case.label or case.file
    try:
        if _may_be_contours(case):
            return onto(predictions, case, true), true
        own = formats.read_mask(path)
        # A mask with no orientation follows its scan's stored order, which the truth's may not be.
        if true.geometry.oriented and not own.geometry.oriented and has_scan(true_case):
            return predictions.read_mask(case, truth.read_scan(true_case)).on_grid_of(true), true
        return predictions.described(place(own, true, truth.description.mask_header), case), true
    except LaminaError as refusal:
        with suppress(LaminaError):
            predicted = predictions.read_mask(case)
            with suppress(LaminaError):
                return predicted, onto(truth, true_case, predicted)
            if both := _spanning(true, predicted):
                return onto(predictions, case, both), onto(truth, true_case, both)
        raise refusal from None


def _spanning(first: LabelMap, second: LabelMap) -> LabelMap | None:
    """An empty mask on the grid of `first`, grown until it holds `second`."""
    grid, other = first.geometry, second.geometry
    if not (grid.oriented and other.oriented and first.source):
        return None
    own, added = (_outline(geometry, grid) for geometry in (grid, other))
    points = np.concatenate([own, added])
    low, high = np.rint(points.min(axis=0)), np.rint(points.max(axis=0))
    depths = _depths(own[:, 2], added[:, 2])
    shape = (int(high[0] - low[0]) + 1, int(high[1] - low[1]) + 1, len(depths))
    check_shape(first.source.path, shape)
    affine = grid.affine.copy()
    affine[:3, 3] += affine[:3, :3] @ [low[0], low[1], depths[0]]
    gaps = np.diff(depths) if len(depths) > 1 else np.ones(1)
    affine[:3, 2] *= gaps.mean()
    uneven = np.ptp(gaps) > SAME_POSITION_VOXELS * gaps.min()
    offsets = tuple(((depths - depths[0]) * grid.steps[2]).tolist()) if uneven else None
    whole = replace(grid, shape=shape, affine=affine, slice_offsets_mm=offsets)
    blank = np.broadcast_to(np.uint8(0), (*shape, *first.voxels.shape[3:]))
    return replace(first, voxels=blank, geometry=whole)


def _outline(geometry: Geometry, frame: Geometry) -> np.ndarray:
    """The corners of each slice of `geometry`, in steps of `frame`."""
    columns, rows, slices = geometry.shape
    corners = np.array(list(product((0, columns - 1), (0, rows - 1), range(slices))))
    offsets = geometry.positions(corners) - frame.affine[:3, 3]
    return np.linalg.solve(frame.affine[:3, :3], offsets.T).T


def _depths(*slices: np.ndarray) -> np.ndarray:
    """Every slice of both, with the empty ones between them if an even step reaches them all."""
    depths = np.sort(np.concatenate(slices))
    depths = depths[np.diff(depths, prepend=-np.inf) > SAME_POSITION_VOXELS]
    if np.abs(depths - np.rint(depths)).max() <= SAME_POSITION_VOXELS:
        return np.arange(np.rint(depths[0]), np.rint(depths[-1]) + 1)
    return depths
