"""Cardiac function from the volumes of the ventricles through a cycle."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from lamina.datasets import Case
from lamina.measures.results import HeartFunction, Region
from lamina.scoring.summary import grouped

MYOCARDIUM_G_PER_ML = 1.05

_PARTS = {
    "lv": re.compile(r"(lv|leftventric(le|ular))(c|cavity|bloodpool|blood|bp|endo(cardium)?)?"),
    "rv": re.compile(r"(rv|rightventric(le|ular))(c|cavity|bloodpool|blood|bp|endo(cardium)?)?"),
    "myocardium": re.compile(r"(lv|leftventric(le|ular))?myo(cardium)?|lvm|mlv"),
}
_PHASE = re.compile(
    r"(?:^|[ _.-])(?:frame[ _-]?\d+|(?P<ed>ed|(?:end[ _-]?)?diastole)"
    r"|(?P<es>es|(?:end[ _-]?)?systole))(?=$|[ _.-])",
    re.IGNORECASE,
)
_MASK_SUFFIX = re.compile(r"[ _.-](gt|mask|seg|label)$", re.IGNORECASE)


@dataclass(frozen=True)
class Frame:
    """One moment of a cycle. `parts` holds those of lv, rv and myocardium that have a label."""

    case: str
    number: int | None
    patient: str
    study: str
    phase: str  # "ed" or "es" where a file says so
    numbered: bool  # its name or its place in a cine shows that it is part of a cycle
    shape: tuple[int, ...]
    parts: Mapping[str, Region]

    def size(self, part: str) -> float:
        region = self.parts[part]
        return region.voxels if region.volume_ml is None else region.volume_ml


def heart_frames(case: Case, shape: tuple[int, ...], rows: Sequence[Region]) -> list[Frame]:
    """The frames of one case, or none if no label is named as a ventricle."""
    match = _PHASE.search(case.name)
    patient, study = case.patient, case.patient
    if match:
        study = _MASK_SUFFIX.sub("", _PHASE.sub("", case.name)).strip(" _.-") or "heart"
        patient = study if patient == case.name else patient
    phase = case.extra.get("phase", "").lower() or (match and match.lastgroup) or ""
    found = []
    for number, own in grouped(rows, lambda row: row.frame).items():
        parts = {
            part: row
            for row in own
            for part, pattern in _PARTS.items()
            if pattern.fullmatch(re.sub(r"[\W_]", "", row.name.casefold()))
        }
        if parts.keys() & {"lv", "rv"}:
            frame = Frame(case.name, number, patient, study, phase, bool(match), shape, parts)
            found.append(
                replace(frame, study=case.name, phase="", numbered=True) if number else frame
            )
    return found


def heart_function(frames: Sequence[Frame]) -> list[HeartFunction]:
    """A row for each cine, and for each set of frames that belong together."""
    studies = grouped(frames, lambda frame: (frame.study, frame.patient))
    return [_cycle(HeartFunction(*key), own) for key, own in studies.items()]


def _cycle(row: HeartFunction, frames: Sequence[Frame]) -> HeartFunction:
    parts = [part for part in _PARTS if all(part in frame.parts for frame in frames)]
    if reason := _why_not(frames, parts):
        return replace(row, note=reason)
    lead = parts[0]
    usable = [frame for frame in frames if frame.size(lead)]
    notes = []
    if len(usable) < len(frames):
        notes.append(f"Frames with no {lead.upper()} were left out: {len(frames) - len(usable)}.")
    if len(usable) < 2:
        return replace(
            row, note=" ".join([*notes, "Both end-diastole and end-systole are needed."])
        )
    stated = {frame.phase: frame for frame in usable}
    if {"ed", "es"} <= stated.keys():
        ed, es = stated["ed"], stated["es"]
    else:
        es, *_, ed = sorted(usable, key=lambda frame: frame.size(lead))

    values: dict[str, float] = {}
    for part in (part for part in parts if part != "myocardium"):
        full, empty = ed.parts[part], es.parts[part]
        if not (full.voxels and empty.voxels):
            notes.append(f"The {part.upper()} is absent at end-diastole or end-systole.")
            continue
        values[f"{part}_ejection_fraction_percent"] = 100 * (1 - es.size(part) / ed.size(part))
        if full.volume_ml is not None and empty.volume_ml is not None:
            values[f"{part}_edv_ml"], values[f"{part}_esv_ml"] = full.volume_ml, empty.volume_ml
            values[f"{part}_stroke_volume_ml"] = full.volume_ml - empty.volume_ml
        if es.size(part) > ed.size(part):
            notes.append(f"The {part.upper()} is larger at end-systole than at end-diastole.")
    if "myocardium" in parts and (muscle_ml := ed.parts["myocardium"].volume_ml):
        values["myocardial_mass_g"] = MYOCARDIUM_G_PER_ML * muscle_ml
    if ed.parts[lead].volume_ml is None:
        notes.append("The spacing is unknown, so there are no volumes.")
    return replace(
        row,
        ed_case=ed.case,
        ed_frame=ed.number,
        es_case=es.case,
        es_frame=es.number,
        cut_off=any(frame.parts[part].cut_off for frame in (ed, es) for part in parts),
        note=" ".join(notes),
        **values,  # type: ignore[arg-type]
    )


def _why_not(frames: Sequence[Frame], parts: Sequence[str]) -> str:
    if not {"lv", "rv"} & set(parts):
        return "The frames do not name the same ventricle."
    if len({(frame.shape, frame.parts[parts[0]].volume_ml is None) for frame in frames}) > 1:
        return "The frames are on different grids, so they are not one cycle."
    if len(frames) > 2 and not all(frame.numbered for frame in frames):
        return "Which masks make one cycle is unknown. End their names in _ED and _ES, or _frameNN."
    return ""
