"""Volumes, ejection fractions and mass, from the two ends of a cardiac cycle."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from lamina.measures.heart.cycles import Cycle, NoCycleError, cycles, ends, is_assumed
from lamina.measures.heart.moments import PARTS, Moment, Part
from lamina.measures.results import HeartFunction

MYOCARDIUM_G_PER_ML = 1.05

_ASSUMED = (
    "No phase is stated, so the patient's two masks were taken as end-diastole and end-systole "
    "of one visit. Give cases.csv a phase column to confirm that, or a visit column to part them."
)


def heart_function(moments: Sequence[Moment]) -> Iterator[tuple[HeartFunction, list[str]]]:
    """A row for each cycle, even one that gives no numbers, and the notes for its cases."""
    for cycle in cycles(moments):
        row = _function(cycle)
        notes = [row.note if row.ed_case else f"No cardiac function: {row.note}"]
        if row.ed_case and is_assumed(cycle.moments):
            notes.append(_ASSUMED)
        yield row, list(filter(None, notes))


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
        **values,  # type: ignore[arg-type]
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
