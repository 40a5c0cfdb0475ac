"""The wide table: a row for each patient, visit and eye, with the change since the first visit."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from statistics import fmean

from lamina.datasets import Case
from lamina.datasets.names import natural, visit_in
from lamina.datasets.text import some
from lamina.measures.results import HeartFunction, Measurements, Visit
from lamina.measures.visit_order import in_order
from lamina.scoring.statistics import grouped

Values = dict[str, float | None]

_UNITS = ("_ml", "_percent", "_g", "_m2", "_mm")
_HEART = [field.name for field in fields(HeartFunction) if field.name.endswith(_UNITS)]
_SEGMENT = ("ed_thickness_mm", "es_thickness_mm", "thickening_percent")
_UNORDERED = (
    "The order of this patient's visits is unknown, so there is no change. Give cases.csv a "
    "visit_day column."
)


@dataclass(frozen=True)
class _Sample:
    """One scan, or the scans of one cardiac cycle."""

    patient: str
    eye: str
    cases: tuple[Case, ...]
    values: Values
    note: str = ""

    @property
    def visit(self) -> str:
        return self.cases[0].visit or visit_in(self.cases[0])


def visit_rows(
    tables: Measurements, cases: Sequence[Case], eyes: Mapping[str, str | None]
) -> Iterator[Visit]:
    """The visits of each patient and eye, in order. A case that failed keeps its row."""
    people = grouped(_samples(tables, cases, eyes), lambda sample: (sample.patient, sample.eye))
    for key in sorted(people, key=lambda key: (natural(key[0]), key[1])):
        visits = grouped(people[key], lambda sample: sample.visit.casefold())
        rows = {own[0].visit: _visit(own) for own in visits.values()}
        days = {own[0].visit: _day(own) for own in visits.values()}
        order = in_order(days)
        first = rows[order.visits[0]]
        for number, name in enumerate(order.visits, 1):
            row, day, start = rows[name], days[name], days[first.visit]
            if not order.known:
                yield replace(row, note=f"{row.note} {_UNORDERED}".strip())
                continue
            shared = [key for key in row.values if key in first.values and number > 1]
            yield replace(
                row,
                visit_number=number,
                days_since_first=None if day is None or start is None else round(day - start),
                changes={key: row.values[key] - first.values[key] for key in shared},
            )


def _day(samples: Sequence[_Sample]) -> float | None:
    days = (case.visit_day for sample in samples for case in sample.cases)
    return min((day for day in days if day is not None), default=None)


def _visit(samples: Sequence[_Sample]) -> Visit:
    cases = [case for sample in samples for case in sample.cases]
    records = [case.prediction for case in cases if case.prediction]
    known = [pair for sample in samples for pair in sample.values.items() if pair[1] is not None]
    columns = grouped(known, lambda pair: pair[0])
    notes = [sample.note for sample in samples]
    if (most := max(map(len, columns.values()), default=0)) > 1:
        notes.append(f"Means of {most} scans.")
    if flagged := [case.name for case in cases if case.flagged]:
        notes.append(f"A reviewer flagged {some(flagged, 3)}.")
    return Visit(
        patient=samples[0].patient,
        visit=samples[0].visit,
        eye=samples[0].eye,
        review_score=max(
            (r.review_score for r in records if r.review_score is not None), default=None
        ),
        cases=tuple(case.name for case in cases),
        note=" ".join(dict.fromkeys(filter(None, notes))),
        values={key: fmean(value or 0 for _, value in own) for key, own in columns.items()},
    )


def _samples(
    tables: Measurements, cases: Sequence[Case], eyes: Mapping[str, str | None]
) -> Iterator[_Sample]:
    by_name, values = {case.name: case for case in cases}, _case_values(tables)
    hearts = grouped(tables.heart, lambda heart: heart.cases[0])
    in_a_cycle = {name for heart in tables.heart for name in heart.cases}
    segments = grouped(tables.segments, lambda row: row.study)
    sectors = grouped(tables.etdrs, lambda row: row.case)
    failures = {failure.case: failure.message for failure in tables.failed}
    for case in cases:
        for heart in hearts.get(case.name, ()):
            own = tuple(by_name[name] for name in heart.cases)
            numbers: Values = {key: getattr(heart, key) for key in _HEART}
            if len(own) == 1 and not heart.ed_case:  # a lone volume, as of late enhancement
                numbers |= values.get(case.name, {})
            for quantity in _SEGMENT:
                rows = segments.get(heart.study, ())
                numbers |= {f"aha{r.segment:02}_{quantity}": getattr(r, quantity) for r in rows}
            wall = f"No wall thickness: {heart.wall_note}" if heart.wall_note else ""
            yield _Sample(heart.patient, "", own, numbers, f"{heart.note} {wall}".strip())
        if case.name not in in_a_cycle:
            eye = eyes.get(case.name) or case.eye or ""
            failed = case.name in failures and case.name not in values
            note = " ".join(
                dict.fromkeys(row.note for row in sectors.get(case.name, ()) if row.note)
            )
            note = f"{case.name} failed: {failures[case.name]}" if failed else note
            yield _Sample(case.patient, eye, (case,), values.get(case.name, {}), note)


def _case_values(tables: Measurements) -> dict[str, Values]:
    """The size of each structure, in the measure that suits it, under the name of its column."""
    values: dict[str, Values] = {}
    owners: dict[str, object] = {}

    def add(case: str, name: str, quantity: str, value: float | None) -> None:
        stem = re.sub(r"\W+", "_", name.casefold()).strip("_")
        if owners.setdefault(stem, name.casefold()) != name.casefold():
            stem = name  # CD4+ and CD4- are two structures
        values.setdefault(case, {})[f"{stem}_{quantity}"] = value

    for layer in tables.thickness:
        quantity = "thickness_px" if layer.thickness_um is None else "thickness_um"
        add(layer.case, layer.name, quantity, getattr(layer, quantity))
    for sector in tables.etdrs:
        quantity = f"{sector.sector.replace(' ', '_')}_um"
        add(sector.case, sector.name, quantity, sector.thickness_um)
    told = {(row.case, row.label) for row in tables.thickness}
    for fluid in (fluid for fluid in tables.fluid if fluid.volume_mm3 is not None):
        add(fluid.case, fluid.name, "volume_mm3", fluid.volume_mm3)
        told.add((fluid.case, fluid.label))
    for row in tables.rows:
        if (row.case, row.label) not in told and not row.partly_drawn:
            sizes = {"volume_ml": row.volume_ml, "area_mm2": row.area_mm2, "voxels": row.voxels}
            quantity = next(name for name, size in sizes.items() if size is not None)
            add(row.case, row.name, quantity, sizes[quantity])
    return values
