"""Measuring a set of masks."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import fields, replace
from itertools import chain
from pathlib import Path

from lamina.datasets import Case, Dataset
from lamina.datasets.text import some
from lamina.description import Description
from lamina.errors import LaminaError
from lamina.measures.agreement import compare
from lamina.measures.case import Measured, Options, measure_case, read_case
from lamina.measures.heart import heart_function
from lamina.measures.results import Measurements
from lamina.measures.sources import as_reference, gather, parse_eye
from lamina.measures.structured_report import write_structured_report
from lamina.scan import LabelMap
from lamina.scoring.pairing import Masks, as_dataset, combined, no_mask, pair
from lamina.scoring.results import Failure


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
    """Measure masks: files, folders of them, folders of predictions or data sets.

    `dataset` gives names, spacing, layers, patients and scans that the masks lack. With `truth`,
    the result holds the agreement with those masks. `eye` and `centre`, a (column, slice), place
    the ETDRS grid for cases that do not say. Thickness maps are written to the folder `maps`, and
    a TID 1500 report of each DICOM SEG to the folder `reports`. A case that cannot be measured is
    listed in the result, and the rest are measured.
    """
    options = Options(parse_eye(eye), centre, Path(maps) if maps else None)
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
    whole = _joined(measured)
    whole = replace(whole, failed=tuple(failed), notes=(*notes, *whole.notes))
    return _with_agreement(whole, measured, cases, true, options) if true else whole


def _measure_file(
    source: Dataset, case: Case, options: Options, intensity: bool, reports: str | Path | None
) -> Measured:
    scan, mask, notes = read_case(source, case, intensity)
    result = measure_case(case, mask, scan, source.description, options)
    if reports and mask.source and mask.source.format == "dicom":
        try:
            write_structured_report(mask, mask.source.path, Path(reports, f"{case.name}.sr.dcm"))
        except LaminaError as error:
            notes.append(f"No DICOM report: {error}")
    return replace(result, tables=replace(result.tables, notes=(*result.tables.notes, *notes)))


def _measure_one(
    mask: LabelMap, reference: Dataset | None, truth: Dataset | None, options: Options
) -> Measurements:
    if truth:
        raise LaminaError("Masks are paired with their truth by file name. Save the mask first.")
    description = reference.description if reference else Description()
    mask = replace(mask, geometry=mask.geometry.with_spacing(description.spacing_mm))
    case = Case("mask", (), None, "mask")
    return _joined({case.name: measure_case(case, mask, None, description, options)})


def _joined(measured: Mapping[str, Measured]) -> Measurements:
    """The tables of all cases, with each note once."""
    tables = {
        field.name: tuple(chain(*(getattr(one.tables, field.name) for one in measured.values())))
        for field in fields(Measurements)
    }
    notes = defaultdict(list)
    for name, one in measured.items():
        for note in one.tables.notes:
            notes[note].append(name)
    return replace(
        Measurements(**tables),
        heart=tuple(heart_function([frame for one in measured.values() for frame in one.frames])),
        notes=tuple(f"{some(names, 3)}: {note}" for note, names in notes.items()),
    )


def _with_agreement(
    whole: Measurements,
    measured: Mapping[str, Measured],
    cases: Sequence[tuple[Dataset, Case]],
    truth: Dataset,
    options: Options,
) -> Measurements:
    sources = {case.name: source for source, case in cases}
    done = tuple(case for _, case in cases if case.name in measured)
    pairing = pair(replace(cases[0][0], cases=done), truth)
    true, failed = {}, [*whole.failed, *pairing.failed]
    for case, true_case in pairing.pairs:
        description = combined(truth.description, sources[case.name].description)
        try:
            _, mask, _ = read_case(replace(truth, description=description), true_case, False)
            # The eye belongs to the case, and only one of its two masks may record it.
            eyes = [row.eye for row in measured[case.name].tables.etdrs if row.eye != "unknown"]
            known = Options(parse_eye(eyes[0]) if eyes else None, options.centre)
            true[case.name] = measure_case(case, mask, None, description, known)
        except LaminaError as error:
            failed.append(Failure(case.name, str(error)))
    if not true and not pairing.pairs:
        raise LaminaError(
            f"No mask ({some(measured, 3)}) has one namesake among the true masks in {truth.root}. "
            "Give them the same names; a suffix such as _gt may differ."
        )
    left_out = {"no true mask": pairing.unpaired, "only a true mask": pairing.missing}
    notes = [
        f"Left out of the agreement, with {why}: {some(n)}." for why, n in left_out.items() if n
    ]
    agreement = compare(_joined({name: measured[name] for name in true}), _joined(true))
    return replace(
        whole, agreement=tuple(agreement), failed=tuple(failed), notes=(*whole.notes, *notes)
    )
