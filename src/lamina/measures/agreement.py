"""Agreement with a truth or a second reading: Bland–Altman limits, the ICC, and their rows.

The other masks are measured as the first ones are, so that like is compared with like.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from statistics import fmean
from typing import TypeVar

import numpy as np

from lamina.cohort import CohortCase, open_cohort
from lamina.core.errors import LaminaError
from lamina.core.geometry import Raster
from lamina.core.overlaps import has_label
from lamina.core.scan import LabelMap
from lamina.core.text import some
from lamina.datasets import Case, Dataset
from lamina.datasets.gathering import under_one_numbering
from lamina.datasets.pairing import Pairing, pair, read_pair
from lamina.measures.cases import CaseMeasures, measure_case, read_case, read_predicted
from lamina.measures.results import Measurements
from lamina.measures.retinal import thickness_maps
from lamina.measures.rows import (
    WITH_NUMBERS,
    Agreement,
    FailedCase,
    HeartFunction,
    ReaderAgreement,
    Tables,
    Verdicts,
    measured_columns,
    without_folders,
)
from lamina.measures.tables import assemble, tabulate
from lamina.scoring.masks import has_undrawn, undrawn_frames, where_drawn
from lamina.scoring.overlap import dice
from lamina.scoring.statistics import grouped

Centre = tuple[float, float] | None

# What a reading says of a case, as against what is known of its scan.
_READING = (
    *("label", "author", "findings", "checks", "decision", "corrected", "reader", "note"),
    *("frames", "edited_frames", "mask_digest"),
)

AnyAgreement = TypeVar("AnyAgreement", bound=Agreement)

LIMIT_DEVIATIONS = 1.96

_HEART = [
    name for name in measured_columns(HeartFunction) if name.endswith(("_ml", "_percent", "_g"))
]
_Key = tuple[str, int | None, str]  # quantity, label, and the part of it that was measured


def bias(measured: Sequence[float], true: Sequence[float]) -> float:
    """The mean of measured − true.

    Args:
        measured: A value for each subject.
        true: The reference value of each.

    Example:
        >>> lamina.measures.agreement.bias([11, 22, 33], [10, 20, 30])
        2.0
    """
    return float(np.subtract(measured, true).mean())


def limits(measured: Sequence[float], true: Sequence[float]) -> tuple[float, float] | None:
    """The 95% limits of agreement: the bias ± 1.96 sample deviations of the differences.

    Args:
        measured: A value for each subject. With fewer than two, there are no limits.
        true: The reference value of each.

    Example:
        >>> [round(end, 2) for end in lamina.measures.agreement.limits([11, 22, 33], [10, 20, 30])]
        [0.04, 3.96]
    """
    if len(true) < 2:
        return None
    spread = LIMIT_DEVIATIONS * float(np.subtract(measured, true).std(ddof=1))
    return bias(measured, true) - spread, bias(measured, true) + spread


def icc(*raters: Sequence[float]) -> float | None:
    """ICC(2,1) of Shrout and Fleiss: two-way random effects, absolute agreement, single measures.

    (MSR − MSE) / (MSR + (k − 1) MSE + k (MSC − MSE) / n), for n subjects and k raters.

    Args:
        raters: Each rater's values, one for each subject.

    Example:
        >>> round(lamina.measures.agreement.icc([11, 22, 33], [10, 20, 30]), 3)
        0.979
    """
    table = np.array(raters, dtype=np.float64).T
    n, k = table.shape
    if n < 2 or np.ptp(table) == 0:
        return None
    subjects, columns = table.mean(axis=1), table.mean(axis=0)
    msr, msc = k * subjects.var(ddof=1), n * columns.var(ddof=1)
    mse = ((table - subjects[:, None] - columns + table.mean()) ** 2).sum() / (n - 1) / (k - 1)
    total = msr + (k - 1) * mse + k * (msc - mse) / n
    return float((msr - mse) / total) if total > 0 else None


def agreement_rows(
    kind: type[AnyAgreement], measured: Tables, reference: Tables, verdicts: Verdicts
) -> Iterator[AnyAgreement]:
    """The agreement of every quantity, over the cases and cycles that have it in both tables.

    Args:
        kind: The type of the rows.
        measured: The tables of the masks, without the numbers that are held back.
        reference: Those of other masks of the same cases, under the same names.
        verdicts: Those on the measured cases, which give each row its status.
    """
    sides = [_values(measured), _values(reference)]
    cycles = {row.study: row.cases for row in measured.heart}
    for key in {**sides[1], **sides[0]}:
        (name, own), (other_name, wanted) = (side.get(key, ("", {})) for side in sides)
        if key[0] in ("volume_ml", "area_mm2", "voxels"):
            own, wanted = (
                dict.fromkeys(_lacking(measured, key[1], wanted), 0.0) | own,
                dict.fromkeys(_lacking(reference, key[1], own), 0.0) | wanted,
            )
        points = tuple(
            (case, own[case], wanted[case]) for case in sorted(own.keys() & wanted.keys())
        )
        if not points:
            continue
        cases, ours, theirs = zip(*points, strict=True)
        lower, upper = limits(ours, theirs) or (None, None)
        behind = [n for case in cases for n in (cycles[case] if key[0] in _HEART else [case])]
        readers = dict.fromkeys(verdicts.cases[case].reader for case in behind)
        yield kind(
            quantity=key[0],
            label=key[1],
            name=other_name or name,
            count=len(points),
            bias=bias(ours, theirs),
            lower_limit=lower,
            upper_limit=upper,
            mean_absolute_error=float(np.abs(np.subtract(ours, theirs)).mean()),
            icc=icc(ours, theirs),
            points=points,
            left_out=tuple(sorted(wanted.keys() - own.keys())),
            qc_status=verdicts.status(behind),
            reader="; ".join(filter(None, readers)),
        )


def _lacking(tables: Tables, label: int | None, cases: Collection[str]) -> set[str]:
    """Those of `cases` whose mask has numbers, but not the label, which so has a size of 0."""
    sound = {row.case for row in tables.cases if row.qc_status in WITH_NUMBERS}
    return sound.intersection(cases) - {row.case for row in tables.rows if row.label == label}


def _values(tables: Tables) -> dict[_Key, tuple[str, dict[str, float]]]:
    found: dict[_Key, tuple[str, dict[str, float]]] = {}
    for key, name, case, value in _entries(tables):
        if value is not None:
            found.setdefault(key, (name, {}))[1][case] = float(value)
    return found


def _entries(tables: Tables) -> Iterator[tuple[_Key, str, str, float | None]]:
    for cycle in tables.heart:
        for quantity in _HEART:
            yield (quantity, None, ""), "heart", cycle.study, getattr(cycle, quantity)
    for layer in tables.thickness:
        quantity = "thickness_px" if layer.thickness_um is None else "thickness_um"
        yield (quantity, layer.label, ""), layer.name, layer.case, getattr(layer, quantity)
    for sector in (sector for sector in tables.etdrs if sector.label is None):
        name = f"{sector.name}, {sector.sector}"
        yield ("thickness_um", None, sector.sector), name, sector.case, sector.thickness_um
    for row in (row for row in tables.rows if not row.partly_drawn):
        yield (row.size_column, row.label, ""), row.name, row.case, getattr(row, row.size_column)


def with_agreement(
    result: Measurements,
    measured: Mapping[str, CaseMeasures],
    verdicts: Verdicts,
    truth: Dataset,
    centre: Centre,
) -> Measurements:
    """`result` with the agreement of its numbers with those of the true masks."""
    sources, cases = zip(*result.sources.values(), strict=True)
    pairing = pair(replace(sources[0], cases=cases), truth)
    if all(measured[case.name].failure for case, _ in pairing.pairs):
        raise LaminaError(
            f"No mask ({some(measured, 3)}) has one namesake among the true masks in {truth.root}. "
            "Give them the same names; a suffix such as _gt may differ."
        )
    failed = {
        row.case: without_folders(row.message, measured[row.case].case, *truth.cases)
        for row in pairing.failed
        if not measured[row.case].failure
    }
    ours, theirs, partial = [], [], []
    for case, true_case in (*pairing.pairs, *pairing.misses):
        source = result.sources[case.name][0]
        described = under_one_numbering([truth, source])[0]
        try:
            own, true, is_whole = _both(source, measured[case.name], described, true_case, centre)
        except LaminaError as error:
            failed.setdefault(case.name, without_folders(str(error), case, true_case))
            continue
        ours.append(own)
        theirs.append(true)
        partial += [] if is_whole else [case.name]
    tables, true_tables = assemble(ours, verdicts)[0], tabulate(theirs)
    unpaired = tuple(_pairing_notes(pairing))
    new = (name for name in failed if not measured[name].failure)
    return replace(
        result,
        agreement=tuple(agreement_rows(Agreement, tables, true_tables, verdicts)),
        failed=(*result.failed, *(verdicts.apply(FailedCase(n, failed[n]), [n]) for n in new)),
        notes=(*result.notes, *_notes(tables, true_tables, partial), *unpaired),
        pairing_notes=unpaired,
    )


def _both(
    source: Dataset, own: CaseMeasures, truth: Dataset, true_case: Case, centre: Centre
) -> tuple[CaseMeasures, CaseMeasures, bool]:
    """The measures of a mask and its truth where the truth is drawn, and whether that is all."""
    case, description = own.case, truth.description

    def placed(mask: LabelMap) -> LabelMap:
        """The eye and the raster belong to the scan, and only one of its masks may record them."""
        geometry = mask.geometry
        if own.geometry and geometry.raster == Raster():
            geometry = replace(geometry, raster=own.geometry.raster)
        return replace(mask, geometry=geometry, laterality=own.eye or mask.laterality)

    true = read_case(truth, true_case, intensity=False)[1]
    if case.images and not (true_case.images or any(true.geometry.known)):  # and so does spacing
        true = read_case(truth, replace(true_case, images=case.images), intensity=False)[1]
    true = placed(true)
    true_maps = thickness_maps(true, description) if description.layers else None
    frames = true_case.frames if isinstance(true_case, CohortCase) else None
    # An expert's mask needs no reader to overrule its checks.
    as_true = replace(case, findings=(), checks=(), decision="accepted", edited_frames=())
    as_true = replace(as_true, frames=frames, author="person")
    theirs = measure_case(as_true, true, description, centre=centre, maps=true_maps, quick=True)
    undrawn = has_undrawn(true, description)
    if not own.failure and (undrawn or (true_maps and true_maps.has_gaps)):
        mask = where_drawn(read_pair(source, case, truth, true_case)[0], true, description)
        maps = true_maps and thickness_maps(mask, description).within(
            true_maps, mask.geometry.shape
        )
        if description.ignore is not None:  # a size counts even if it spills into undrawn voxels
            drawn = np.where(
                mask.voxels == description.ignore, description.background[0], mask.voxels
            )
            mask = replace(mask, voxels=drawn)
        in_drawn_frames = replace(case, frames=None, edited_frames=()) if undrawn else case
        own = measure_case(
            in_drawn_frames, placed(mask), description, centre=centre, maps=maps, quick=True
        )
    if not undrawn:
        return own, theirs, True
    first_drawn = undrawn_frames(true, description).isdisjoint((None, 1))
    sized = {row.label for row in theirs.first_frame if first_drawn and not row.partly_drawn}
    own, theirs = (
        replace(one, regions=[row for row in one.regions if row.label in sized])
        for one in (own, theirs)
    )
    return own, theirs, False


def _notes(ours: Tables, true: Tables, partial: Sequence[str]) -> Iterator[str]:
    if partial:
        yield (
            f"The truth of {some(partial)} is only partly drawn. The agreement covers what is "
            "drawn, and leaves out any size that may go on beyond it."
        )
    ours_found, true_found = (
        {row.study for row in side.heart if row.ed_case and row.lv_ejection_fraction_percent}
        | {row.case for row in side.thickness if row.columns}
        | {row.case for row in side.rows if row.voxels is not None and not side.heart}
        for side in (ours, true)
    )
    if lacking := sorted(true_found - ours_found):
        yield (
            f"The truth gives numbers for {some(lacking)}, and the masks give none. The agreement "
            f"lacks these {len(lacking)} of {len(true_found)}, so it flatters the masks."
        )


def _pairing_notes(pairing: Pairing) -> Iterator[str]:
    for why, names in (("no true mask", pairing.unpaired), ("only a true mask", pairing.missing)):
        if names:
            yield f"Left out of the agreement, with {why}: {some(names)}."


def with_readers(
    result: Measurements,
    measured: Mapping[str, CaseMeasures],
    verdicts: Verdicts,
    folders: Sequence[Path],
    centre: Centre,
) -> Measurements:
    """`result` with the agreement between the two readings of the cohorts in `folders`."""
    first, second, overlaps, notes = [], [], [], []
    for own, again in _read_twice(measured, folders):
        source = result.sources[own.case.name][0]
        try:
            mask = read_case(source, again, intensity=False)[1]
            second.append(
                measure_case(
                    again, mask, source.description, predicted=read_predicted(source, again),
                    eye=own.eye, centre=centre, quick=True,
                )
            )  # fmt: skip
            first.append(own)
            if verdicts.status(own.names) in WITH_NUMBERS:
                overlaps += _dice_by_label(own, read_case(source, own.case, False)[1], mask)
        except LaminaError as error:
            notes.append(f"The second reading of {own.case.name} is left out: {error}")
    tables, other_tables = assemble(first, verdicts)[0], tabulate(second)
    means = {
        label: fmean(score for _, score in own)
        for label, own in grouped(overlaps, lambda pair: pair[0]).items()
    }
    for frame in (frame for one in first for frame in one.frames[:1]):
        means |= {
            part: means[own.labels[0]]
            for part, own in frame.parts.items()
            if own.labels[0] in means
        }
    readers = "; ".join(dict.fromkeys(filter(None, (one.case.reader for one in second))))
    rows = [
        replace(row, dice=means.get(_structure_of(row)), second_reader=readers)
        for row in agreement_rows(ReaderAgreement, tables, other_tables, verdicts)
    ]
    unseen = [one.case.name for one in first if verdicts.status(one.names) == "unreviewed"]
    if unseen:
        notes.append(
            f"No first reader has seen {some(unseen, 3)}, so there the second reading is compared "
            "with the model."
        )
    return replace(result, readers=tuple(rows), notes=(*result.notes, *notes))


def _structure_of(row: Agreement) -> int | str | None:
    """The row's label, or the part of the heart that its quantity is about."""
    part = row.quantity.partition("_")[0].replace("myocardial", "myocardium")
    return part if row.name == "heart" and row.label is None else row.label


def _read_twice(
    measured: Mapping[str, CaseMeasures], folders: Sequence[Path]
) -> Iterator[tuple[CaseMeasures, CohortCase]]:
    """Each case that a second reader accepted or corrected, as that reader left it."""
    by_folder = grouped(measured.values(), lambda one: one.case.folder)
    for folder in dict.fromkeys(folders):
        cohort = open_cohort(folder, second_reading=True)
        cases = {(case.images, case.predicted): case for case in cohort.cases}
        for one in by_folder.get(folder, ()):
            again = cases.get((one.case.images, one.case.predicted))
            if again and again.qc_status in ("accepted", "corrected"):
                yield one, replace(one.case, **{key: getattr(again, key) for key in _READING})


def _dice_by_label(
    own: CaseMeasures, first: LabelMap, second: LabelMap
) -> list[tuple[int | str | None, float]]:
    """In a heart's cine, only at the first reading's two ends: readers correct no others."""
    frames = list(range(first.frame_count))
    if len(own.frames) > 1 and (heart := next(iter(tabulate([own], withhold=False).heart), None)):
        frames = [number - 1 for number in (heart.ed_frame, heart.es_frame) if number] or frames
    second = second.on_grid_of(first)
    scores = (
        (
            row.label,
            dice(*(has_label(m.frame(n).voxels, row.label, m.overlaps) for m in (first, second))),
        )
        for n in frames
        for row in own.first_frame
        if row.label is not None
    )
    return [(label, score) for label, score in scores if score is not None]
