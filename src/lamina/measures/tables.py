"""From measured cases to tables: parts are joined, cycles formed, and failed checks withheld."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, Literal, TypeVar

import numpy as np

from lamina.core.description import Description
from lamina.core.errors import Finding
from lamina.core.scan import LabelMap
from lamina.core.text import some
from lamina.datasets.case import Case
from lamina.measures import cardiac, checks
from lamina.measures.cardiac import Cycle, HeartFrame
from lamina.measures.cases import CaseMeasures, measure_case
from lamina.measures.occasions import Coverage, occasions_of
from lamina.measures.regions import SliceSizes
from lamina.measures.results import Measurements
from lamina.measures.rows import CaseStatus, FailedCase, Lesion, Region, Verdicts
from lamina.measures.visits import visit_rows
from lamina.scoring.statistics import grouped

AnyCase = TypeVar("AnyCase", bound=Case)

_ABUTTING_STEPS = 0.3  # two parts whose gap or overlap is under this many slices simply meet
_WIDEST_GAP_MM = 50
_SAME_SECTION = 0.7  # the least ratio of two parts' areas, in slices that both have
_IN_PARTS = Finding(
    "stack_in_parts",
    "withhold",
    "Another scan of this visit continues this one, but the two cannot be joined: there is a gap "
    "between them, or their frames or labels differ.",
)


def tabulate(measured: Sequence[CaseMeasures], *, withhold: bool = True) -> Measurements:
    """The tables of measured cases, in which every row has the status of the cases behind it.

    Args:
        measured: What `measure_case` gave for each case.
        withhold: False keeps every number, for a reader who is about to rule on them.
    """
    return assemble(measured, withhold=withhold)[0]


def assemble(
    measured: Sequence[CaseMeasures], verdicts: Verdicts | None = None, *, withhold: bool = True
) -> tuple[Measurements, Verdicts]:
    """`tabulate`, with the verdicts on the cases. If these are given, nothing is checked again."""
    occasions = occasions_of([one.case for one in measured])
    measured = [replace(one, occasion=occasions[one.case.name]) for one in measured]
    stacks = _stacks(measured)
    cycles = list(cardiac.cycles(frame for stack in stacks for frame in _frames(stack)))
    verdicts = verdicts or _verdicts(measured, stacks, cycles, withhold)
    cut_off = {
        name
        for name, case in verdicts.cases.items()
        if any(finding.code == "stack_cut_off" for finding in case.checks)
    }

    def of_cases(table: str) -> tuple[Any, ...]:
        return tuple(
            verdicts.apply(row, one.names) for one in measured for row in getattr(one, table)
        )

    regions: Sequence[Region] = [
        replace(row, cut_off=True) if row.case in cut_off and cardiac.part_named(row.name) else row
        for row in of_cases("regions")
    ]
    hearts = (replace(c.row, cut_off=True) if cut_off & {*c.row.cases} else c.row for c in cycles)
    case_notes = _case_notes(measured, stacks, cycles)
    cases_by_note = grouped(
        ((note, name) for name, own in case_notes.items() for note in own), lambda pair: pair[0]
    )
    tables = Measurements(
        rows=tuple(row for row in regions if row.frame in (None, 1)),
        curves=tuple(row for row in regions if row.frame),
        channels=of_cases("channels"),
        heart=tuple(verdicts.apply(row, row.cases, of_a_cycle=True) for row in hearts),
        thickness=of_cases("thickness"),
        fluid=of_cases("fluid"),
        etdrs=of_cases("etdrs"),
        segments=tuple(
            verdicts.apply(row, cycle.row.cases, of_a_cycle=True)
            for cycle in cycles
            for row in cycle.segments
        ),
        visits=tuple(visit_rows(stacks, cycles, verdicts)),
        lesions=_of_labels_in_pieces(of_cases("lesions")),
        failed=tuple(
            verdicts.apply(FailedCase(one.case.name, one.failure), one.names)
            for one in measured
            if one.failure and one.case.decision != "excluded"
        ),
        cases=tuple(_case_status(one, verdicts) for one in measured),
        notes=tuple(
            f"{some((name for _, name in own), 3)}: {note}" for note, own in cases_by_note.items()
        ),
        case_notes=case_notes,
    )
    return tables, verdicts


def check_mask(mask: LabelMap, description: Description, case: Case) -> list[Finding]:
    """The findings that one mask gives alone, as `measure` would make them.

    Args:
        mask: The case's mask.
        description: The labels' names.
        case: What is known of the scan and the patient.
    """
    one = measure_case(case, mask, description, quick=True, thickness=False)
    return list(tabulate([one]).cases[0].checks)


def related_cases(cases: Iterable[AnyCase], case: Case) -> list[AnyCase]:
    """The other cases that may be frames of a case's cycle, or parts of its stack."""
    patient = cardiac.stated_frame(case).patient
    own = [other for other in cases if cardiac.stated_frame(other).patient == patient]
    occasions = occasions_of(own)
    key = occasions[case.name].key if case.name in occasions else None
    return [one for one in own if one.name != case.name and occasions[one.name].key == key]


def _frames(stack: CaseMeasures) -> Iterator[HeartFrame]:
    if not _is_one_slice(stack):
        yield from (replace(frame, occasion=stack.occasion) for frame in stack.frames)


def _is_one_slice(stack: CaseMeasures) -> bool:
    return bool(stack.geometry and stack.geometry.slices_shape[0] == 1 and not stack.parts)


def _verdicts(
    measured: Sequence[CaseMeasures],
    stacks: Sequence[CaseMeasures],
    cycles: Sequence[Cycle],
    withhold: bool,
) -> Verdicts:
    """Give each case the findings of its own mask, of its stack and of its cycle."""
    found = {one.case.name: list(one.checks) for one in measured}
    cases, label_checks = {one.case.name: one.case for one in measured}, {}
    for stack in stacks:
        for name in stack.names:
            label_checks[name] = stack.label_checks
            found[name] += [*stack.checks, *stack.label_checks.values()]
            if len(stack.frames) > 1 and _is_one_slice(stack):
                found[name].append(checks.ONE_SLICE)
    for cycle in cycles:
        predicted = all(cases[name].author == "model" for name in cycle.row.cases)
        findings = list(checks.cycle_findings(cycle, predicted=predicted))
        for name in cycle.row.cases:
            found[name] += findings if cases[name].label else []
    checked = {name: case.with_checks(found[name]) for name, case in cases.items()}
    return Verdicts(checked, label_checks, withhold)


def _case_status(one: CaseMeasures, verdicts: Verdicts) -> CaseStatus:
    case = verdicts.cases[one.case.name]
    routine = tuple(finding for finding in case.findings if finding.severity == "note")
    row = CaseStatus(
        case.name, case.patient, one.occasion.visit, case.review_score, case.checks, routine
    )
    return verdicts.apply(row, one.names)


def _case_notes(
    measured: Sequence[CaseMeasures], stacks: Sequence[CaseMeasures], cycles: Sequence[Cycle]
) -> dict[str, tuple[str, ...]]:
    notes = {one.case.name: list(one.notes) for one in measured}
    for cycle in cycles:
        row = cycle.row
        for name in row.cases:
            if not row.ed_case and all(frame.parts for frame in cycle.frames):
                notes[name].append(f"No cardiac function: {row.note}")
            elif row.ed_case and cardiac.is_assumed(cycle.frames):
                notes[name].append(cardiac.ASSUMED_PHASES)
    for stack in stacks:
        if len(stack.frames) == 1 and _is_one_slice(stack):
            note = "No cardiac function: it needs a stack of slices, and this is one slice."
            notes[stack.case.name].append(note)
    return {name: tuple(own) for name, own in notes.items() if own}


def _of_labels_in_pieces(pieces: Sequence[Lesion]) -> tuple[Lesion, ...]:
    several = {piece.name for piece in pieces if piece.lesion > 1}
    return tuple(piece for piece in pieces if piece.name in several or checks.is_lesion(piece.name))


def _stacks(measured: Sequence[CaseMeasures]) -> list[CaseMeasures]:
    """The cases in their order, with the parts of one stack joined where the first of them was."""

    def moment(one: CaseMeasures) -> tuple[object, ...]:
        stated = cardiac.stated_frame(one.case)
        return stated.patient, one.occasion.key, stated.phase, stated.number, one.case.phase_text

    placed = (
        one
        for one in measured
        if one.coverage and one.coverage.placed and not one.thickness
        if one.case.decision != "excluded"
    )
    stack_of: dict[str, CaseMeasures] = {}
    for group in (own for own in grouped(placed, moment).values() if len(own) > 1):
        normal = _coverage(group[0]).normal
        normal = normal * np.sign(normal[np.abs(normal).argmax()])
        group.sort(key=lambda one: _coverage(one).centre_mm @ normal)
        runs, broken = [[group[0]]], set()
        for below, above in pairwise(group):
            fit = _fit(below, above, normal)
            broken |= {below.case.name, above.case.name} if fit == "broken" else set()
            if fit == "joined":
                runs[-1].append(above)
            else:
                runs.append([above])
        for run in runs:
            stack = _joined(run, normal) if len(run) > 1 else run[0]
            if broken & {*stack.names}:
                stack = replace(stack, checks=(*stack.checks, _IN_PARTS))
            stack_of |= dict.fromkeys(stack.names, stack)
    stacks = (stack_of.get(one.case.name, one) for one in measured)
    return list({stack.case.name: stack for stack in stacks}.values())


def _coverage(one: CaseMeasures) -> Coverage:
    assert one.coverage  # only cases that have one are joined
    return one.coverage


def _along(one: CaseMeasures, normal: np.ndarray) -> SliceSizes:
    """A case's slices, in the direction of `normal`."""
    assert one.slices
    way = slice(None, None, 1 if _coverage(one).normal @ normal > 0 else -1)
    areas = {key: own[way] for key, own in one.slices.areas_mm2.items()}
    return SliceSizes(areas, one.slices.centres_mm[way], one.slices.depths_mm[way])


def _fit(
    below: CaseMeasures, above: CaseMeasures, normal: np.ndarray
) -> Literal["joined", "broken", "apart"]:
    """Whether two scans are parts of one stack, and if so whether they can be joined."""
    lower, upper = _coverage(below), _coverage(above)
    gap_mm = lower.gap_to(upper)
    if not lower.is_continued_by(upper) or gap_mm > _WIDEST_GAP_MM:
        return "apart"
    ours, theirs = _areas_by_name(below, normal), _areas_by_name(above, normal)
    in_both = [name for name in ours if name in theirs]
    continues = any(ours[name][-1] and theirs[name][0] for name in in_both)
    gap_steps = gap_mm / min(lower.step_mm, upper.step_mm)
    if gap_steps < -_ABUTTING_STEPS:  # the slices that both have must show the same thing
        count = round(-gap_steps)
        first = sum(ours[name][-count:].sum() for name in in_both)
        second = sum(theirs[name][:count].sum() for name in in_both)
        meets = count > 0 and min(first, second) >= _SAME_SECTION * max(first, second) > 0
    else:  # a patient who was moved between two scans has one organ whole in each
        doubled = any(checks.is_organ(name) or cardiac.part_named(name) for name in in_both)
        meets = gap_steps <= _ABUTTING_STEPS and (continues or not doubled)
    names = {row.label: row.name for row in below.regions}
    same_labels = all(names.get(row.label, row.name) == row.name for row in above.regions)
    same_frames = {row.frame for row in below.regions} == {row.frame for row in above.regions}
    if meets and same_labels and same_frames:
        return "joined"
    # Two slices with a gap between them are samples, and each has its own area.
    is_stack = not (_is_one_slice(below) and _is_one_slice(above))
    return "broken" if continues and is_stack else "apart"


def _areas_by_name(one: CaseMeasures, normal: np.ndarray) -> dict[str, np.ndarray]:
    """The area in each slice of each structure that the first frame holds."""
    areas = _along(one, normal).areas_mm2
    return {row.name: areas[row.frame, row.label] for row in one.first_frame if row.voxels}


def _joined(parts: Sequence[CaseMeasures], normal: np.ndarray) -> CaseMeasures:
    """One stack from its parts, in order along `normal`. A slice that two have counts once."""
    pieces, reached_mm = [], -np.inf
    for part in parts:
        own = _along(part, normal)
        places_mm = own.centres_mm @ normal
        pieces.append((own, places_mm > reached_mm))
        reached_mm = places_mm[-1] + own.depths_mm[-1] / 2
    same = grouped((row for part in parts for row in part.regions), lambda r: (r.frame, r.label))
    slices = SliceSizes(
        {
            key: np.concatenate([own.areas_mm2.get(key, 0 * new)[new] for own, new in pieces])
            for key in same
        },
        # In one line, since the middles of two fields of view need not be.
        np.outer(np.concatenate([own.centres_mm[new] for own, new in pieces]) @ normal, normal),
        np.concatenate([own.depths_mm[new] for own, new in pieces]),
    )
    rows = [_summed(own, slices.areas_mm2[key], slices.depths_mm) for key, own in same.items()]
    first, names = parts[0], tuple(part.case.name for part in parts)
    assert first.geometry
    chosen = next((part.chosen for part in parts if part.chosen), None)
    frames = cardiac.heart_frames(first.case, first.geometry, rows, slices, chosen)
    note = "The stack came in several parts."
    middle_mm = slices.centres_mm[[0, -1]].mean(axis=0) @ normal
    lowest = _coverage(first)
    return replace(
        first,
        regions=rows,
        frames=[replace(frame, joined=names[1:], wall_note=note) for frame in frames],
        checks=(),
        label_checks=dict(checks.cut_off_in_stack(rows, slices)),
        coverage=lowest._replace(
            centre_mm=lowest.centre_mm + (middle_mm - lowest.centre_mm @ normal) * normal,
            size_mm=np.array([slices.depths_mm.sum(), *lowest.size_mm[1:]]),
        ),
        slices=slices,
        parts=names,
    )


def _summed(rows: Sequence[Region], areas_mm2: np.ndarray, depths_mm: np.ndarray) -> Region:
    partly_drawn, at_an_end = any(row.partly_drawn for row in rows), areas_mm2[[0, -1]].any()
    return replace(
        rows[0],
        voxels=sum(row.voxels or 0 for row in rows),
        volume_ml=None if partly_drawn else float(areas_mm2 @ depths_mm) / 1000,
        area_mm2=None if partly_drawn else float(areas_mm2.max()),
        cut_off=bool(at_an_end and not cardiac.part_named(rows[0].name)),
        partly_drawn=partly_drawn,
    )
