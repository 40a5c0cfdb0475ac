"""DICOM scans and their masks, where names do not pair them.

In an export from a planning system or a PACS, each RTSTRUCT or SEG says which series it is of.
A series whose slices each have a mask of their own is a case for each slice.
"""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lamina import formats
from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.text import folded, safe_name, some
from lamina.datasets.case import SPLIT_NAMES, Case
from lamina.datasets.dataset import Dataset, Problem
from lamina.datasets.listing import find_masks, find_scans, may_be_slice
from lamina.datasets.names import pairing_key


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
    for mask, found in dicom.scans_of(masks, scans).items():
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
        if len(own) > 1 and (together := dicom.combined(own)):  # such as one for each organ
            theirs[scan] = [together]
        elif len(own) > 1:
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


def series_files(scan: Path) -> list[Path]:
    """The files of the DICOM series that `scan` stands for, if it has several."""
    if may_be_slice(scan) and os.path.exists(scan):  # noqa: PTH110 (never raises)
        files = formats.files_of(scan)
        if len(files) > 1 and all(map(may_be_slice, files)):
            return files
    return []


def are_slice_masks(masks: Sequence[Path]) -> bool:
    """Whether masks that are named after files of one series are masks of those files alone."""
    rows = [formats.format_of(mask) for mask in masks]
    flat = any(row and row.picture and row.bare for row in rows)
    return flat or (len(masks) > 1 and all(row and not row.names_its_scan for row in rows))


def alone(file: Path) -> Path:
    """The path that stands for one DICOM file, without the rest of its series."""
    from lamina.formats import dicom

    return dicom.alone(file)


def series_patient(files: Sequence[Path], root: Path) -> str:
    """A patient for all slices of a series, so that they stay in one split."""
    with suppress(ValueError):
        return safe_name(files[0].relative_to(root).as_posix())
    return safe_name(files[0].as_posix())


def with_slices_alone(cases: Sequence[Case], root: Path) -> tuple[Case, ...]:
    """`cases`, where a row that gives one file of a series its own mask means that file alone."""
    series: dict[Path, list[Path]] = {}
    masks: dict[Path, dict[Case, Path]] = {}
    for case in filter(_may_be_one_slice, cases):
        if case.file not in series:
            files = series_files(case.file)
            series |= dict.fromkeys([case.file, *files], files)
        if series[case.file] and case.label:
            masks.setdefault(series[case.file][0], {})[case] = case.label
    chosen = {case for own in masks.values() if are_slice_masks([*own.values()]) for case in own}
    return tuple(
        replace(
            case,
            images=(alone(case.file),),
            patient=case.patient or series_patient(series[case.file], root),
        )
        if case in chosen
        else case
        for case in cases
    )


def _may_be_one_slice(case: Case) -> bool:
    if len(case.images) != 1 or case.label is None or not may_be_slice(case.file):
        return False
    namesakes = len({pairing_key(formats.case_name(p)) for p in (case.file, case.label)}) == 1
    return (namesakes or are_slice_masks([case.label])) and formats.is_scan_file(case.file)
