"""Measuring the true masks, so that like is compared with like."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from lamina.core.axes import Raster
from lamina.core.errors import LaminaError
from lamina.core.scan import LabelMap
from lamina.datasets import Case, Dataset
from lamina.datasets.common_grid import read_pair
from lamina.datasets.gathering import under_one_numbering
from lamina.datasets.pairing import Failure, Pairing, pair
from lamina.datasets.text import some
from lamina.measures.agreement import compare
from lamina.measures.mask_measures import CaseMeasures, joined, measure_case, read_case
from lamina.measures.results import Measurements
from lamina.measures.retina.tables import RetinaOptions
from lamina.measures.retina.thickness import thickness_maps
from lamina.scoring.masks import has_undrawn, undrawn_frames, where_drawn


def with_agreement(
    whole: Measurements,
    measured: Mapping[str, CaseMeasures],
    cases: Sequence[tuple[Dataset, Case]],
    truth: Dataset,
    options: RetinaOptions,
) -> Measurements:
    """`whole` with its agreement. `measured` lacks those of `cases` that failed."""
    sources = {case.name: source for source, case in cases}
    pairing = pair(replace(cases[0][0], cases=tuple(case for _, case in cases)), truth)
    if not any(case.name in measured for case, _ in pairing.pairs):
        raise LaminaError(
            f"No mask ({some(measured, 3)}) has one namesake among the true masks in {truth.root}. "
            "Give them the same names; a suffix such as _gt may differ."
        )
    ours: dict[str, CaseMeasures] = {}
    theirs, partial = {}, []
    failed = {failure.case: failure for failure in (*pairing.failed, *whole.failed)}
    for case, true_case in (*pairing.pairs, *pairing.misses):
        own, source = measured.get(case.name), sources[case.name]
        described = under_one_numbering([truth, source])[0]
        try:
            own, true, is_whole = _both(source, case, own, described, true_case, options)
        except LaminaError as error:
            failed.setdefault(case.name, Failure(case.name, str(error)))
            continue
        ours |= {case.name: own} if own else {}
        theirs[case.name] = true
        partial += [] if is_whole else [case.name]
    tables, true_tables = joined(ours), joined(theirs)
    agreement = compare(tables, true_tables, theirs.keys() - ours.keys())
    notes = tuple(_notes(tables, true_tables, partial))
    unpaired = tuple(_pairing_notes(pairing))
    return replace(
        whole,
        agreement=tuple(agreement),
        failed=tuple(failed.values()),
        notes=(*whole.notes, *notes, *unpaired),
        pairing_notes=unpaired,
    )


def _both(
    source: Dataset,
    case: Case,
    own: CaseMeasures | None,
    truth: Dataset,
    true_case: Case,
    options: RetinaOptions,
) -> tuple[CaseMeasures | None, CaseMeasures, bool]:
    """The measures of a mask and its truth where the truth is drawn, and whether that is all."""
    description = truth.description
    # The eye and the raster belong to the scan, and only one of its two masks may record them.
    options = RetinaOptions(own.eye if own else options.eye, options.centre)

    def placed(mask: LabelMap) -> LabelMap:
        raster = own.raster if own and mask.geometry.raster == Raster() else mask.geometry.raster
        geometry = replace(mask.geometry, raster=raster)
        return replace(mask, geometry=geometry, laterality=options.eye or mask.laterality)

    true = read_case(truth, true_case, intensity=False)[1]
    if case.images and not (true_case.images or any(true.geometry.known)):  # and so does spacing
        true = read_case(truth, replace(true_case, images=case.images), intensity=False)[1]
    true = placed(true)
    true_maps = thickness_maps(true, description) if description.layers else None
    theirs = measure_case(case, true, None, description, options, true_maps)
    undrawn = has_undrawn(true, description)
    if own and (undrawn or (true_maps and true_maps.has_gaps)):
        mask = where_drawn(read_pair(source, case, truth, true_case)[0], true, description)
        maps = true_maps and thickness_maps(mask, description).within(
            true_maps, mask.geometry.shape
        )
        if description.ignore is not None:  # a size counts even if it spills into undrawn voxels
            unlabelled = mask.voxels == description.ignore
            mask = replace(
                mask, voxels=np.where(unlabelled, description.background[0], mask.voxels)
            )
        own = measure_case(case, placed(mask), None, description, options, maps)
    if not undrawn:
        return own, theirs, True
    first_drawn = undrawn_frames(true, description).isdisjoint((None, 1))
    sized = {row.label for row in theirs.tables.rows if first_drawn and not row.partly_drawn}
    return own and _only(own, sized), _only(theirs, sized), False


def _only(measures: CaseMeasures, labels: set[int]) -> CaseMeasures:
    rows = tuple(row for row in measures.tables.rows if row.label in labels)
    return replace(measures, tables=replace(measures.tables, rows=rows))


def _notes(ours: Measurements, true: Measurements, partial: Sequence[str]) -> Iterator[str]:
    if partial:
        yield (
            f"The truth of {some(partial)} is only partly drawn. The agreement covers what is "
            "drawn, and leaves out any size that may go on beyond it."
        )
    ours_found, true_found = (
        {row.study for row in side.heart if row.ed_case}
        | {row.case for row in side.thickness if row.columns}
        for side in (ours, true)
    )
    if lacking := sorted(true_found - ours_found):
        yield (
            f"The truth gives cardiac function or thickness for {some(lacking)}, and the masks "
            f"give none. The agreement lacks these {len(lacking)} of {len(true_found)}, so it "
            "flatters the masks."
        )


def _pairing_notes(pairing: Pairing) -> Iterator[str]:
    for why, names in (("no true mask", pairing.unpaired), ("only a true mask", pairing.missing)):
        if names:
            yield f"Left out of the agreement, with {why}: {some(names)}."
