"""An export from a planning system or a PACS: each RTSTRUCT or SEG says which series it is of."""

import os
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.datasets.case import SPLIT_NAMES, Case
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.listing import find_masks, find_scans, may_be_slice
from lamina.datasets.names import folded
from lamina.datasets.text import some


def open_export(root: Path) -> Dataset | None:
    """The scans below `root` that have a mask there, however the folders are arranged."""
    masks = [path for found in find_masks(root) for path in _dicom_in(found.path)]
    if not masks:
        return None
    scans = {scan.path: scan for scan in find_scans(root)}
    problems: list[Problem] = []
    partners = by_reference(list(scans), masks, problems)
    if not (partners or any(problem.fatal for problem in problems)):
        return None
    if others := [path for path in scans if path not in partners]:
        message = f"Left out, as no RTSTRUCT or SEG refers to them: {some(others)}."
        problems.append(Problem(others[0], message, fatal=False))
    cases = []
    for path, mask in partners.items():
        top = folded(next(iter(path.relative_to(root).parts), ""))
        cases.append(Case(scans[path].name, (path,), mask, split=SPLIT_NAMES.get(top)))
    return Dataset(root, "DICOM export", Description(), tuple(cases), tuple(problems))


def by_reference(
    scans: Sequence[Path], masks: Sequence[Path], problems: list[Problem]
) -> dict[Path, Path]:
    """The mask of each scan that one refers to. Where there is a choice, that is a problem."""
    if not (masks := [mask for mask in masks if _may_be_dicom(mask)]):
        return {}
    from lamina.formats import dicom

    theirs: dict[Path, list[Path]] = {}
    for mask, found in dicom.matching.scans_of(masks, scans).items():
        nearest = _nearest(mask, found)
        if len(nearest) == 1:
            theirs.setdefault(nearest[0], []).append(mask)
        elif nearest:
            message = f"{mask} could be of {some(nearest)}. Pair them in a cases.csv."
            problems.append(Problem(mask, message))
        else:
            message = (
                f"{mask} is left out, as the series that it was drawn on is not there. Add it."
            )
            problems.append(Problem(mask, message, fatal=False))
    for scan, own in theirs.items():
        if len(own) > 1:
            message = f"{some(own)} were all drawn on {scan}. Keep one, or name one in a cases.csv."
            problems.append(Problem(own[0], message))
    return {scan: theirs[scan][0] for scan in scans if scan in theirs}


def _nearest(mask: Path, scans: list[Path]) -> list[Path]:
    """Of copies of one series, those that share the most folders with the mask."""
    shared = {scan: len(Path(os.path.commonpath([scan, mask])).parts) for scan in scans}
    return [scan for scan in scans if shared[scan] == max(shared.values())]


def _dicom_in(path: Path) -> list[Path]:
    if path.suffix.lower() != ".zip":
        return [path] if _may_be_dicom(path) else []
    from lamina.formats import dicom

    with suppress(LaminaError):  # a damaged zip is listed among the scans that are left out
        return [inner for _, inner in dicom.find_masks(path)]
    return []


def _may_be_dicom(path: Path) -> bool:
    return may_be_slice(path) and not path.is_dir()
