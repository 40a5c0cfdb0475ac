"""Volumes, ejection fractions and mass, from the two ends of a cardiac cycle."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lamina.measures.heart.cycles import Cycle, NoCycleError, cycles, ends, is_assumed
from lamina.measures.heart.moments import PARTS, Moment, Part
from lamina.measures.heart.segments import segment_rows
from lamina.measures.results import HeartFunction, WallSegment

MYOCARDIUM_G_PER_ML = 1.05

_ASSUMED = (
    "No phase is stated, so the patient's two masks were taken as end-diastole and end-systole "
    "of one visit. Give cases.csv a phase column to confirm that, or a visit column to part them."
)


def heart_function(
    moments: Sequence[Moment],
) -> Iterator[tuple[HeartFunction, list[WallSegment], list[str]]]:
    """A row for each cycle, even one that gives no numbers; its wall; and notes for its cases."""
    for cycle in cycles(moments):
        row = _function(cycle)
        notes = [row.note if row.ed_case else f"No cardiac function: {row.note}"]
        if row.ed_case and is_assumed(cycle.moments):
            notes.append(_ASSUMED)
        segments = list(_segments(row, cycle.moments))
        own = (s.ed_thickness_mm for s in segments if s.study == row.study and s.ed_thickness_mm)
        reasons = dict.fromkeys(moment.wall_note for moment in cycle.moments if moment.wall_note)
        row = replace(row, thickest_segment_mm=max(own, default=None), wall_note=" ".join(reasons))
        yield row, segments, list(filter(None, notes))


def _segments(row: HeartFunction, moments: Sequence[Moment]) -> Iterator[WallSegment]:
    """Of the cycle's two ends. If it has none, each mask still has a thickness."""
    if row.ed_case:
        walls = {(moment.case, moment.frame): moment.wall for moment in moments}
        ed, es = walls[row.ed_case, row.ed_frame], walls[row.es_case or "", row.es_frame]
        yield from segment_rows(row.study, row.patient, row.ed_case, ed, es)
        return
    for case, one in {moment.case: moment for moment in moments if moment.wall}.items():
        ed, es = (None, one.wall) if one.phase == "es" else (one.wall, None)
        note = "" if one.phase in ("ed", "es") else "The phase is unknown, and is listed as ED."
        study = row.study if len(row.cases) == 1 else case
        yield from segment_rows(study, row.patient, case, ed, es, note)


def _indexed(values: dict[str, float], moments: Sequence[Moment]) -> dict[str, float]:
    """Each volume and the mass over the body's surface area, if any of the moments gives that."""
    area_m2 = next(filter(None, (moment.body_surface_area_m2 for moment in moments)), None)
    if area_m2 is None:
        return {}
    indexed = {"body_surface_area_m2": area_m2}
    for key, value in values.items():
        quantity, unit = key.rsplit("_", 1)
        if unit in ("ml", "g"):
            indexed[f"{quantity}_index_{unit}_m2"] = value / area_m2
    return indexed


def _function(cycle: Cycle) -> HeartFunction:
    moments = cycle.moments
    cases = tuple(dict.fromkeys(moment.case for moment in moments))
    row = HeartFunction(cycle.study, cycle.patient, cases=cases)
    parts = [part for part in PARTS if all(part in moment.parts for moment in moments)]
    if not {"lv", "rv"} & set(parts):
        return replace(row, note="The frames do not name the same ventricle.")
    lead = parts[0]
    try:
        ed, es = ends(moments, lead)
    except NoCycleError as reason:
        return replace(row, note=str(reason))
    notes = []
    if empty := sum(not moment.size(lead) for moment in moments):
        notes.append(f"Frames with no {lead.upper()} were left out: {empty}.")
    values: dict[str, float] = {}
    for part in parts:
        own, note = _myocardium(ed) if part == "myocardium" else _ventricle(part, ed, es)
        values |= own
        notes.append(note)
    if not all(ed.geometry.known):
        notes.append("The spacing is unknown, so there are no volumes.")
    return replace(
        row,
        ed_case=ed.case,
        ed_frame=ed.frame,
        es_case=es.case,
        es_frame=es.frame,
        cut_off=any(moment.parts[part].cut_off for moment in (ed, es) for part in parts),
        note=" ".join(filter(None, notes)),
        phases_from="stated" if ed.phase and es.phase else "volumes",
        **(values | _indexed(values, (ed, es))),  # type: ignore[arg-type]
    )


def _ventricle(part: Part, ed: Moment, es: Moment) -> tuple[dict[str, float], str]:
    full, empty = ed.parts[part], es.parts[part]
    if full.partly_drawn or empty.partly_drawn:
        return {}, f"The {part.upper()} is only partly drawn."
    if not (full.voxels and empty.voxels):
        return {}, f"The {part.upper()} is absent at end-diastole or end-systole."
    values = {f"{part}_ejection_fraction_percent": 100 * (1 - es.size(part) / ed.size(part))}
    if full.volume_ml is not None and empty.volume_ml is not None:
        values[f"{part}_edv_ml"], values[f"{part}_esv_ml"] = full.volume_ml, empty.volume_ml
        values[f"{part}_stroke_volume_ml"] = full.volume_ml - empty.volume_ml
    if es.size(part) > ed.size(part):
        return values, f"The {part.upper()} is larger at end-systole than at end-diastole."
    return values, ""


def _myocardium(ed: Moment) -> tuple[dict[str, float], str]:
    muscle = ed.parts["myocardium"]
    if muscle.partly_drawn:
        return {}, "The myocardium is only partly drawn."
    if not muscle.volume_ml:
        return {}, ""
    return {"myocardial_mass_g": MYOCARDIUM_G_PER_ML * muscle.volume_ml}, ""
