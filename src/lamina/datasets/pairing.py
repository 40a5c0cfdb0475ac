"""Finding each prediction's true mask, and reading the two on one grid."""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path

import numpy as np

from lamina import formats
from lamina.core.errors import LaminaError
from lamina.core.geometry import SAME_POSITION_VOXELS, Geometry
from lamina.core.scan import LabelMap, Scan
from lamina.core.text import folded
from lamina.datasets.case import Case
from lamina.datasets.dataset import BARE_MASKS, Dataset, GivenMasks, has_scan, is_present
from lamina.datasets.names import pairing_key
from lamina.formats.discovery import container_of
from lamina.formats.limits import check_shape
from lamina.formats.placing import place
from lamina.formats.table import DICOM


@dataclass(frozen=True)
class Failure:
    """A case that gave no result, and why."""

    case: str
    message: str


@dataclass(frozen=True)
class Pairing:
    """Which prediction goes with which true mask.

    `pairs` and `misses` hold (prediction, truth). A miss has no mask, and is also `failed`.
    """

    pairs: tuple[tuple[Case, Case], ...]
    failed: tuple[Failure, ...]
    missing: tuple[str, ...]  # true masks with no prediction
    unpaired: tuple[str, ...]  # predictions with no true mask
    misses: tuple[tuple[Case, Case], ...] = ()


def is_predicted(dataset: Dataset) -> bool:
    """Whether every mask is a model's, and no reviewer has chosen among them."""
    return all(case.author == "model" for case in dataset.cases)


def patient_of(*accounts: Case) -> str:
    """The first patient that these listings of one case state, or else the case's own name."""
    stated = (case.patient for case in accounts if case.patient not in ("", case.name))
    return next(stated, accounts[-1].name)


def no_mask(case: Case) -> Failure:
    """The failure of a case that has no mask, with the cause if `predict` gave one."""
    message = case.prediction.message if case.prediction else ""
    return Failure(case.name, message or f"{case.file} has no mask. Predict or draw one.")


class CaseIndex:
    """The cases of a data set, by the scan that they belong to and by their names."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._cases: dict[object, dict[str, Case]] = {}
        for case in cases:
            for key in _keys(case):
                self._cases.setdefault(key, {})[folded(case.name)] = case

    def candidates(self, case: Case) -> list[Case]:
        """The cases that may be `case`: one if the match is clear."""
        for key in _keys(case):
            found = self._cases.get(key, {})
            # In a bare folder, `a` beside `a_gt` is as likely a scan as a mask.
            same = found.get(folded(case.name))
            if same and (same.images or pairing_key(same.name) != folded(same.name)):
                return [same]
            if found:
                return list(found.values())
        return []


def pair(predictions: Dataset, truth: Dataset) -> Pairing:
    """Pair by scan, or else by name less a suffix such as `_gt`.

    Two lone masks always pair, and two lists of masks pair by position.
    """
    if all(isinstance(side, GivenMasks) and side.listed for side in (predictions, truth)):
        if len(predictions.cases) != len(truth.cases):
            raise LaminaError(
                f"There are {len(predictions.cases)} predicted and {len(truth.cases)} true masks. "
                "Give two lists of one length, or two dicts by name."
            )
        return Pairing(tuple(zip(predictions.cases, truth.cases, strict=True)), (), (), ())
    labelled = [case for case in truth.cases if case.label]
    lone = all(len(d.cases) == 1 and d.layout == BARE_MASKS for d in (predictions, truth))
    index = CaseIndex(labelled)
    claimed: dict[str, Case] = {}
    pairs, failed, unpaired, misses = [], [], [], []
    for case in predictions.cases:
        found = labelled if lone else index.candidates(case)
        if case.label is None:
            failed.append(no_mask(case))
            misses += [(case, found[0])] if len(found) == 1 else []
        elif not found:
            unpaired.append(case.name)
        elif len(found) > 1:
            files = " and ".join(str(other.label) for other in found[:2])
            message = f"{case.label} could be paired with {files}. Keep one mask of that name."
            failed.append(Failure(case.name, message))
        elif found[0].name in claimed:
            message = (
                f"{case.label} pairs with {found[0].label}, as {claimed[found[0].name].name} "
                "does. Keep one prediction for each case."
            )
            failed.append(Failure(case.name, message))
        else:
            pairs.append((case, found[0]))
        for other in found:
            claimed.setdefault(other.name, case)
    splits = {case.split for case in labelled if case.name in claimed}
    if all(case.prediction and case.prediction.from_split for case in predictions.cases):
        splits.discard(None)  # `predict` drew the split, and lists every case of it
    missing = [case.name for case in labelled if case.split in splits and case.name not in claimed]
    return Pairing(tuple(pairs), tuple(failed), tuple(missing), tuple(unpaired), tuple(misses))


def _keys(case: Case) -> list[object]:
    """What may identify a case, surest first."""
    scans = [Path(os.path.realpath(path)) for path in case.images[:1]]
    paths = [path for path in (*case.images[:1], case.label) if path]
    files = [formats.case_name(path) for path in paths if not container_of(path)]
    return [*scans, *map(pairing_key, (case.name, *files))]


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
    path = case.label or case.file
    return is_present(path) and (formats.format_of(path) or DICOM).names_its_scan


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
        own = predictions.read_file(path)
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
