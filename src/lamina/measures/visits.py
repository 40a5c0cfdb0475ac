"""The wide table: a row for each patient, visit, condition and eye, with the change over time.

Only true repeats share a row, and are averaged: scans of one occasion that cover the same place.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from statistics import fmean
from typing import NamedTuple

from lamina.core.text import natural, some
from lamina.measures.cardiac import Cycle, stated_frame
from lamina.measures.cases import CaseMeasures
from lamina.measures.occasions import Coverage, Occasion, in_order
from lamina.measures.rows import (
    HeartFunction,
    Verdicts,
    Visit,
    column_stem,
    is_held,
    measured_columns,
)
from lamina.scoring.statistics import grouped

_SEGMENT_COLUMNS = ("ed_thickness_mm", "es_thickness_mm", "thickening_percent")
_UNORDERED = (
    "The order of this patient's visits is unknown, so there is no change. Give cases.csv a "
    "visit_day column."
)


class _Value(NamedTuple):
    number: float
    held: bool


@dataclass(frozen=True)
class _Sample:
    """One scan, the parts of one stack, or the scans of one cardiac cycle.

    `phase` tells scans apart that are no cycle, but are of different moments.
    """

    patient: str
    eye: str
    occasion: Occasion
    cases: tuple[str, ...]
    coverage: Coverage | None
    phase: str
    values: Mapping[str, _Value] = field(default_factory=dict)
    note: str = ""
    is_cycle: bool = False


def visit_rows(
    stacks: Sequence[CaseMeasures], cycles: Sequence[Cycle], verdicts: Verdicts
) -> Iterator[Visit]:
    """The rows of each patient and eye, in order. A visit keeps its row whatever became of it."""
    people = grouped(_samples(stacks, cycles, verdicts), lambda own: (own.patient, own.eye))
    for key in sorted(people, key=lambda key: (natural(key[0]), key[1])):
        visits = grouped(people[key], lambda own: (own.occasion.visit, own.occasion.day))
        order = in_order(list(visits))
        rows = [list(_rows_of_visit(visits[visit], verdicts)) for visit in order.visits]
        start = order.days[order.visits[0]]
        for number, (visit, own) in enumerate(zip(order.visits, rows, strict=True), 1):
            day = order.days[visit]
            for row in own:
                if not order.known:
                    yield replace(row, note=f"{row.note} {_UNORDERED}".strip())
                    continue
                yield replace(
                    row,
                    visit_number=number,
                    days_since_first=None if day is None or start is None else round(day - start),
                    changes=_changes(row, rows[0], len(own)) if number > 1 else {},
                )


def _changes(row: Visit, first: Sequence[Visit], rows_of_visit: int) -> dict[str, float]:
    """Each value less that of the first visit under the same condition, if there is just one."""
    alike = [own for own in first if own.condition.casefold() == row.condition.casefold()]
    if len(first) == rows_of_visit == 1 and not (row.condition and first[0].condition):
        alike = list(first)
    changes = {}
    for column, value in row.values.items():
        before = [own.values[column] for own in alike if column in own.values]
        if len(before) == 1:
            changes[column] = value - before[0]
    return changes


def _rows_of_visit(samples: Sequence[_Sample], verdicts: Verdicts) -> Iterator[Visit]:
    has_phases = len({sample.phase for sample in samples if sample.values}) > 1

    def condition(sample: _Sample) -> str:
        return f"{sample.occasion.condition} {sample.phase * has_phases}".strip()

    for alike in grouped(samples, lambda sample: condition(sample).casefold()).values():
        groups = _repeats(alike)
        note = "The scans of this visit cover different places, so each has its own row."
        for group in groups:
            yield _visit(group, condition(group[0]), note * (len(groups) > 1), verdicts)


def _repeats(samples: Sequence[_Sample]) -> list[list[_Sample]]:
    """The samples, grouped by the place that they cover. One that has no mask joins the first."""
    groups: list[tuple[Coverage, list[_Sample]]] = []
    for sample in samples:
        if sample.coverage:
            same = (own for first, own in groups if first.is_repeated_by(sample.coverage))
            if (group := next(same, None)) is None:
                groups.append((sample.coverage, group := []))
            group.append(sample)
    found = [own for _, own in groups] or [[]]
    found[0] += [sample for sample in samples if not sample.coverage]
    return found


def _visit(samples: Sequence[_Sample], condition: str, note: str, verdicts: Verdicts) -> Visit:
    """An excluded scan gives way to its repeats."""
    everyone = [name for sample in samples for name in sample.cases]
    counted = [own for own in samples if verdicts.status(own.cases) != "excluded"] or samples
    names = tuple(name for sample in counted for name in sample.cases)
    has_cycle = any(sample.is_cycle for sample in counted)
    columns = grouped(
        (
            (column, value)
            for sample in counted
            for column, value in sample.values.items()
            if sample.is_cycle or not (has_cycle and column.startswith("aha"))
        ),
        lambda pair: pair[0],
    )
    lost = any("all" in verdicts.held(sample.cases) for sample in counted)
    held = [key for key, own in columns.items() if lost or any(value.held for _, value in own)]
    kept = {key: columns[key] for key in columns.keys() - set(held)}
    notes = [note, *(sample.note for sample in counted)]
    if (most := max(map(len, kept.values()), default=0)) > 1:
        notes.append(f"Means of {most} scans.")
    if excluded := [name for name in everyone if name not in names]:
        notes.append(f"Excluded, and left out: {some(excluded, 3)}.")
    scores = (verdicts.cases[name].review_score for name in names)
    row = Visit(
        patient=samples[0].patient,
        visit=samples[0].occasion.visit,
        eye=samples[0].eye,
        review_score=max((score for score in scores if score is not None), default=None),
        cases=tuple(everyone),
        note=" ".join(dict.fromkeys(filter(None, notes))),
        condition=condition,
        held_back=tuple(held),
        values={key: fmean(v.number for _, v in kept[key]) for key in columns if key in kept},
    )
    return verdicts.apply(row, names)


def _samples(
    stacks: Sequence[CaseMeasures], cycles: Sequence[Cycle], verdicts: Verdicts
) -> Iterator[_Sample]:
    by_name = {name: stack for stack in stacks for name in stack.names}
    starting = grouped(cycles, lambda cycle: cycle.frames[0].case)
    in_a_cycle = {name for cycle in cycles for name in cycle.row.cases}
    stems: dict[str, str] = {}
    for stack in stacks:
        for cycle in starting.get(stack.case.name, ()):
            row, values = cycle.row, _cycle_values(cycle, verdicts)
            is_lone = row.cases == stack.names and not row.ed_case  # as of late enhancement
            if is_lone:
                values |= _case_values(stack, verdicts, stems)
            wall = f"No wall thickness: {row.wall_note}" if row.wall_note else ""
            notes = [*map(_failure, (by_name[name] for name in row.cases)), row.note, wall]
            yield _Sample(
                row.patient, "", stack.occasion, row.cases, stack.coverage,
                _phase(stack) if is_lone and stack.frames[0].phase else "",
                values, " ".join(filter(None, notes)), bool(row.ed_case),
            )  # fmt: skip
        if stack.case.name not in in_a_cycle:
            notes = [_failure(stack), *(sector.note for sector in stack.etdrs)]
            if stack.parts:
                notes.append(f"Joined from {len(stack.parts)} parts of one stack.")
            cut = [row.name for row in stack.first_frame if row.cut_off and row.volume_ml]
            if cut and not stack.thickness:
                notes.append(f"At the edge of the scan, so perhaps larger: {some(cut)}.")
            yield _Sample(
                stack.case.patient, stack.eye or "", stack.occasion, stack.names, stack.coverage,
                _phase(stack), _case_values(stack, verdicts, stems),
                " ".join(dict.fromkeys(filter(None, notes))),
            )  # fmt: skip


def _failure(stack: CaseMeasures) -> str:
    return f"{stack.case.name} failed: {stack.failure}" if stack.failure else ""


def _phase(stack: CaseMeasures) -> str:
    """The moment that a table or a name gives a scan. Pictures' numbers are places, not times."""
    stated = stated_frame(stack.case)
    if stated.phase in ("ed", "es"):
        return stated.phase.upper()
    is_volume = stack.geometry and min(stack.geometry.shape) > 1
    numbered = f"frame {stated.number}" if stated.number is not None and is_volume else ""
    return stack.case.phase_text or numbered


def _cycle_values(cycle: Cycle, verdicts: Verdicts) -> dict[str, _Value]:
    row, held = cycle.row, verdicts.held(cycle.row.cases)
    numbers = {column: getattr(row, column) for column in measured_columns(HeartFunction)}
    own = [segment for segment in cycle.segments if segment.study == row.study]
    for column in _SEGMENT_COLUMNS:
        numbers |= {f"aha{one.segment:02}_{column}": getattr(one, column) for one in own}
    return {
        column: _Value(number, is_held(column, held, of_a_cycle=True))
        for column, number in numbers.items()
        if number is not None
    }


def _case_values(
    stack: CaseMeasures, verdicts: Verdicts, stems: dict[str, str]
) -> dict[str, _Value]:
    """The size of each structure by its column. `stems` keeps which name each column is for."""
    values: dict[str, _Value] = {}

    def add(name: str, label: int | None, quantity: str, number: float | None) -> None:
        stem = column_stem(name)
        if stems.setdefault(stem, name.casefold()) != name.casefold():
            stem = name  # CD4+ and CD4- are two structures
        if number is not None:  # two structures of one name both count
            before = values.get(column := f"{stem}_{quantity}", _Value(0, False))
            held = is_held(column, verdicts.held(stack.names, label))
            values[column] = _Value(before.number + number, before.held or held)

    for layer in stack.thickness:
        quantity = "thickness_px" if layer.thickness_um is None else "thickness_um"
        add(layer.name, layer.label, quantity, getattr(layer, quantity))
    for sector in stack.etdrs:
        add(sector.name, sector.label, f"{sector.sector.replace(' ', '_')}_um", sector.thickness_um)
    told = {layer.label for layer in stack.thickness}
    for fluid in (fluid for fluid in stack.fluid if fluid.volume_mm3 is not None):
        add(fluid.name, fluid.label, "volume_mm3", fluid.volume_mm3)
        told.add(fluid.label)
    unsized = {row.name.casefold() for row in stack.first_frame if row.partly_drawn}
    for row in stack.first_frame:
        if row.label not in told and row.name.casefold() not in unsized:
            add(row.name, row.label, row.size_column, getattr(row, row.size_column))
    return values
