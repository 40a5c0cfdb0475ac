"""Measuring a set of masks."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from lamina.core.description import Description
from lamina.core.errors import LaminaError
from lamina.core.scan import LabelMap
from lamina.core.structures import as_described
from lamina.datasets import Case, Dataset
from lamina.datasets.case import parse_eye
from lamina.datasets.gathering import as_dataset, as_reference, gather
from lamina.datasets.pairing import Failure, Masks, no_mask
from lamina.formats.table import DICOM, format_behind
from lamina.measures.against_truth import with_agreement
from lamina.measures.mask_measures import CaseMeasures, joined, measure_case, read_case
from lamina.measures.results import Measurements
from lamina.measures.retina.tables import RetinaOptions
from lamina.measures.structured_report import write_structured_report
from lamina.measures.visits import visit_rows


def measure(
    masks: Masks | LabelMap | Sequence[Masks],
    dataset: Masks | None = None,
    *,
    truth: Masks | None = None,
    eye: str | None = None,
    centre: tuple[float, float] | None = None,
    maps: str | Path | None = None,
    reports: str | Path | None = None,
    intensity: bool = True,
) -> Measurements:
    """Measure volumes, cardiac function and retinal thickness in masks.

    A case that cannot be measured is listed in the result, and the rest are measured.

    Args:
        masks: Files, folders of them, folders of predictions, data sets, or one `LabelMap`.
        dataset: Gives the names, spacing, layers, patients and scans that the masks lack.
        truth: Expert masks. The result then holds the agreement with them.
        eye: `left` or `right`, for OCT volumes whose files do not say.
        centre: The (column, slice) at the centre of the ETDRS grid, for cases that do not say.
        maps: A folder for thickness maps, and for the boundaries of the layers as CSV.
        reports: A folder for a TID 1500 report of each DICOM SEG.
        intensity: Whether to read each scan, for the intensity within each label.

    Example:
        >>> result = lamina.measure("data")
        >>> result.rows[0].volume_ml > 0, len(result.heart)
        (True, 10)
        >>> result.write_csv("volumes.csv")[1].name
        'volumes-heart.csv'
    """
    options = RetinaOptions(parse_eye(eye), centre, Path(maps) if maps else None)
    true = as_dataset(truth) if truth else None
    reference = as_reference(dataset) if dataset else true
    if isinstance(masks, LabelMap):
        return _measure_one(masks, reference, true, options)
    cases, notes = gather([masks] if isinstance(masks, Masks) else masks, reference)
    if not cases:
        raise LaminaError("There is no mask to measure. Give a mask, a folder or a data set.")

    measured, failed = {}, []
    for source, case in cases:
        if case.label is None:
            failed.append(no_mask(case))
            continue
        try:
            measured[case.name] = _measure_file(source, case, options, intensity, reports)
        except LaminaError as error:
            failed.append(Failure(case.name, str(error)))
    if not measured:
        raise LaminaError(f"No mask could be measured. {failed[0].message}")
    whole = joined(measured)
    whole = replace(whole, failed=tuple(failed))
    eyes = {name: one.eye for name, one in measured.items()}
    whole = replace(whole, visits=tuple(visit_rows(whole, [case for _, case in cases], eyes)))
    if true:
        whole = with_agreement(whole, measured, cases, true, options)
    renumbering = dict.fromkeys(note for source, _ in cases for note in source.numbering_notes)
    return replace(whole, notes=(*notes, *renumbering, *whole.notes))


def _measure_file(
    source: Dataset, case: Case, options: RetinaOptions, intensity: bool, reports: str | Path | None
) -> CaseMeasures:
    scan, mask, notes = read_case(source, case, intensity)
    if case.flagged:
        notes.append("A reviewer flagged this mask, and it has no correction.")
    result = measure_case(case, mask, scan, source.description, options)
    if reports and mask.source and format_behind(mask.source) is DICOM:
        try:
            write_structured_report(mask, mask.source.path, Path(reports, f"{case.name}.sr.dcm"))
        except LaminaError as error:
            notes.append(f"No DICOM report: {error}")
    return replace(result, tables=replace(result.tables, notes=(*result.tables.notes, *notes)))


def _measure_one(
    mask: LabelMap, reference: Dataset | None, truth: Dataset | None, options: RetinaOptions
) -> Measurements:
    if truth:
        raise LaminaError("Masks are paired with their truth by file name. Save the mask first.")
    description = reference.description if reference else Description()
    mask = replace(mask, geometry=mask.geometry.with_spacing(description.spacing_mm))
    mask = as_described(mask, description, ())
    case = Case("mask", (), None, "mask")
    one = measure_case(case, mask, None, description, options)
    whole = joined({case.name: one})
    return replace(whole, visits=tuple(visit_rows(whole, [case], {case.name: one.eye})))
