"""DICOM series whose slices each have a mask of their own, and so are a case each."""

import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from lamina import formats
from lamina.datasets.case import Case
from lamina.datasets.listing import may_be_slice
from lamina.datasets.names import pairing_key, safe_name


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
