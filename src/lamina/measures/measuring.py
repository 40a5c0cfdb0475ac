"""`measure`: from any masks to their tables."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from lamina.cohort import Cohort, is_cohort, open_cohort, store_checks
from lamina.core.errors import LaminaError, collect_findings
from lamina.datasets import Case, Dataset
from lamina.datasets.case import Eye, parse_eye
from lamina.datasets.dataset import AnyMasks
from lamina.datasets.gathering import as_reference, as_sources, gather
from lamina.datasets.pairing import no_mask
from lamina.formats.table import DICOM, format_behind, format_of
from lamina.measures.agreement import Centre, with_agreement, with_readers
from lamina.measures.cases import (
    NO_LAYERS,
    CaseMeasures,
    failed_case,
    measure_case,
    read_case,
    read_predicted,
    reading_again,
    with_rulings,
)
from lamina.measures.results import Measurements, is_results_figure
from lamina.measures.retinal import remove_maps, thickness_maps, write_maps
from lamina.measures.rows import Verdicts
from lamina.measures.structured_report import write_structured_report
from lamina.measures.tables import assemble
from lamina.scoring.masks import as_reviewed, as_truth, bare_masks


def measure(
    masks: AnyMasks,
    dataset: AnyMasks | None = None,
    *,
    truth: AnyMasks | None = None,
    eye: str | None = None,
    centre: tuple[float, float] | None = None,
    maps: str | Path | None = None,
    reports: str | Path | None = None,
    intensity: bool = True,
) -> Measurements:
    """Measure volumes, cardiac function and retinal thickness in masks.

    Of a cohort, each case's correction is measured, or else its prediction. Every case keeps its
    row, with a `qc_status`. A number that fails a check is None until a reader rules on it.

    Args:
        masks: A cohort, a data set, a folder or a file; a `LabelMap`, or a nibabel or SimpleITK
            image; or a list of any of those, or a dict by name.
        dataset: A data set, a dataset.toml or a model, which gives the masks the names, spacing
            and layers that they lack. A data set also gives patients and scans.
        truth: Expert masks, in any form that `masks` takes. The result then has `agreement`.
        eye: `left` or `right`, for OCT volumes whose files do not say.
        centre: The (column, slice) at the centre of the ETDRS grid, for cases that do not say.
        maps: A folder for thickness maps, and for the boundaries of the layers as CSV.
        reports: A folder for a TID 1500 report of each DICOM SEG.
        intensity: Whether to read each scan, for the intensity within each label.

    Example:
        >>> result = lamina.measure("data")
        >>> result.rows[0].volume_ml > 0, len(result.heart), result.heart[0].qc_status
        (True, 10, 'unreviewed')
        >>> result.write_csv("volumes.csv")[1].name
        'volumes-heart.csv'
    """
    given_eye = parse_eye(eye)
    with collect_findings():  # so that routine events are not raised as warnings
        sources, cohorts = _open(masks)
        true = None if truth is None else as_truth(truth)
        reference = true if dataset is None else _as_reference(dataset)
    cases, notes = gather(sources, reference)
    cases = [(source, case) for source, case in cases if not is_results_figure(case.label)]
    if not cases:
        raise LaminaError("There is no mask to measure. Give a mask, a folder or a data set.")

    measured = {
        case.name: _measure_file(source, case, given_eye, centre, maps, intensity)
        for source, case in cases
    }
    if not cohorts and all(one.failure for one in measured.values()):
        raise LaminaError(f"No mask could be measured. {next(iter(measured.values())).failure}")
    result, verdicts = assemble(list(measured.values()))
    if len(cohorts) == len(sources) == 1 and reference is None:
        store_checks(case for case in verdicts.cases.values() if case.label)

    renumbering = dict.fromkeys(note for source, _ in cases for note in source.numbering_notes)
    result = replace(
        result,
        notes=(*notes, *renumbering, *result.notes),
        models=tuple(model for cohort in cohorts for model in cohort.models),
        sources={case.name: (source, case) for source, case in cases},
    )
    with reading_again():
        problems = _write_reports(result.sources, verdicts, Path(reports)) if reports else ()
        result = replace(result, notes=(*result.notes, *problems))
        read_twice = [cohort.folder for cohort in cohorts if cohort.has_second_reading]
        result = with_readers(result, measured, verdicts, read_twice, centre)
    with collect_findings():
        return with_agreement(result, measured, verdicts, true, centre) if true else result


def _open(masks: AnyMasks) -> tuple[list[Dataset], list[Cohort]]:
    """The data sets in what `measure` was given, and the cohorts among them."""
    sources, cohorts = [], []
    for one in as_sources(bare_masks(masks)):
        if isinstance(one, str | os.PathLike) and is_cohort(one):
            cohorts.append(open_cohort(one))
            sources.append(cohorts[-1].dataset)
        else:
            sources.append(as_reviewed(one))
    return sources, cohorts


def _as_reference(dataset: AnyMasks) -> Dataset:
    if not hasattr(dataset, "info"):
        return as_reference(dataset)
    # The spacing of a model's training data says nothing of these masks.
    description = dataset.info.description.model_copy(update={"spacing_mm": None})
    return Dataset(Path("the model"), "description", description, ())


def _measure_file(
    source: Dataset,
    case: Case,
    eye: Eye | None,
    centre: Centre,
    folder: str | Path | None,
    intensity: bool,
) -> CaseMeasures:
    """One case's numbers, and its thickness maps if there is a `folder` for them."""
    description, case = source.description, with_rulings(case)
    if case.label is None:
        return failed_case(case, description, no_mask(case).message)
    try:
        with reading_again(quietly=case.folder is not None) as found:  # `predict` has warned
            wanted = intensity and case.decision not in ("flagged", "excluded")
            scan, mask, notes = read_case(source, case, wanted)
        has_layers = description.layers and not {*description.layers} & {*mask.undrawn}
        maps = thickness_maps(mask, description) if has_layers else None
        predicted = read_predicted(source, case)
        one = measure_case(
            case, mask, description, scan, predicted=predicted, eye=eye, centre=centre, maps=maps
        )
        known = {finding.code for finding in case.findings if finding not in case.checks}
        read = (finding for finding in found if finding.code not in known)
        one = replace(one, checks=(*read, *one.checks), notes=(*one.notes, *notes))
        if folder and not description.layers and NO_LAYERS not in one.notes:
            one = replace(one, notes=(NO_LAYERS, *one.notes))
        if folder and maps and case.with_checks(one.checks).held & {"all", "size"}:
            remove_maps(Path(folder), case.name)
        elif folder and maps:
            depth = mask.geometry.shape[maps.order.axes[1]]
            write_maps(maps, Path(folder), case.name, one.eye, case.centre or centre, depth)
    except LaminaError as error:
        return failed_case(case, description, str(error))
    return one


def _write_reports(
    sources: Mapping[str, tuple[Dataset, Case]], verdicts: Verdicts, folder: Path
) -> Sequence[str]:
    """Report each DICOM SEG whose sizes are not held back. Return what went wrong."""
    problems = []
    for name, source, case in _dicom_masks(sources):
        if verdicts.cases[name].held - {"indexed"}:
            (folder / f"{name}.sr.dcm").unlink(missing_ok=True)  # an earlier run's
            continue
        try:
            mask = source.read_mask(case)
            if mask.source and format_behind(mask.source) is DICOM:
                write_structured_report(mask, mask.source.path, folder / f"{name}.sr.dcm", case)
        except LaminaError as error:
            problems.append(f"{name}: No DICOM report: {error}")
    return problems


def _dicom_masks(
    sources: Mapping[str, tuple[Dataset, Case]],
) -> Iterator[tuple[str, Dataset, Case]]:
    for name, (source, case) in sources.items():
        if case.label and case.label.is_file() and (format_of(case.label) or DICOM) is DICOM:
            yield name, source, case
