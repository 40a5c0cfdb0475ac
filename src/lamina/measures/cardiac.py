"""Cardiac function: which masks make one cycle, its two ends, and the numbers between them."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from lamina.core.geometry import Geometry
from lamina.core.labels import standard_name
from lamina.core.overlaps import has_label
from lamina.core.scan import LabelMap
from lamina.datasets.case import Case, Phase
from lamina.measures.occasions import Occasion
from lamina.measures.regions import SliceSizes
from lamina.measures.rows import HeartFunction, Region, WallSegment
from lamina.measures.wall import NoWallError, Wall, measure_wall, segment_rows
from lamina.scoring.statistics import grouped

Part = Literal["lv", "rv", "myocardium"]
Frames = tuple[int | None, int | None]  # end-diastole and end-systole, counted from 1

MYOCARDIUM_G_PER_ML = 1.05
PARTS: dict[str, Part] = {
    "left ventricle": "lv",
    "right ventricle": "rv",
    "myocardium": "myocardium",
}

_PHASE = re.compile(
    r"(?:^|[ _.-])(?:frame[ _-]?(?P<number>\d+)|(?P<ed>ed|(?:end[ _-]?)?diastole)"
    r"|(?P<es>es|(?:end[ _-]?)?systole))(?=$|[ _.-])",
    re.IGNORECASE,
)
_NUMBERED_PHASE = re.compile(r"(?:frame|phase)?[ _-]?(\d+) ?%?", re.IGNORECASE)
_MASK_SUFFIX = re.compile(r"[ _.-](gt|mask|seg|label)$", re.IGNORECASE)
_COUNTER = re.compile(r"(?<![a-z])(scan|study|series|time(point)?|tp|[tvmy])[ _-]?\d+", re.I)
_STATE_PHASES = "End their names in _ED and _ES, or give cases.csv a phase column."
ASSUMED_PHASES = (
    "No phase is stated, so the patient's two masks were taken as end-diastole and end-systole "
    "of one visit. Give cases.csv a phase column to confirm that, or a visit column to part them."
)


class Size(NamedTuple):
    """One part of the heart in one frame, under all the labels that name it."""

    labels: tuple[int, ...]
    voxels: int
    volume_ml: float | None
    cut_off: bool
    partly_drawn: bool

    @classmethod
    def total(cls, sizes: Sequence["Size"]) -> "Size":
        volumes = [size.volume_ml for size in sizes if size.volume_ml is not None]
        return cls(
            tuple(dict.fromkeys(label for size in sizes for label in size.labels)),
            sum(size.voxels for size in sizes),
            sum(volumes) if len(volumes) == len(sizes) else None,
            any(size.cut_off for size in sizes),
            any(size.partly_drawn for size in sizes),
        )


class SliceAreas(NamedTuple):
    """The left ventricle in each slice of a stack: its cavity, and that with its wall."""

    cavity_mm2: np.ndarray
    outer_mm2: np.ndarray
    centres_mm: np.ndarray  # of the slices, as RAS positions
    depths_mm: np.ndarray


@dataclass(frozen=True)
class HeartFrame:
    """A 3D mask of a heart, or one `frame` of a cine. A case that failed has no `parts`."""

    case: str
    frame: int | None
    patient: str
    study: str
    occasion: Occasion
    phase: Phase | Literal["other"] | None  # where a reader, a table or a name says
    number: int | None  # its place in the cycle, where a table, a name or a cine says
    parts: Mapping[Part, Size]
    geometry: Geometry | None = None
    body_surface_area_m2: float | None = None
    heart_rate_bpm: float | None = None
    areas: SliceAreas | None = None
    elongation: float = 1.0  # the length over the width of the cavity's largest section
    wall: Wall | None = None
    wall_note: str = ""  # why it has none, though it has a myocardium
    joined: tuple[str, ...] = ()  # the cases that hold the other parts of its stack

    def size(self, part: Part) -> float:
        own = self.parts[part]
        return own.voxels if own.volume_ml is None else own.volume_ml


class Cycle(NamedTuple):
    """The frames of one heartbeat, and the rows that come of them."""

    frames: Sequence[HeartFrame]
    row: HeartFunction
    segments: list[WallSegment]


class NoCycleError(Exception):
    """The frames have no end-diastole and end-systole. The message is the row's note."""


def part_named(name: str) -> Part | None:
    return PARTS.get(standard_name(name))


def names_a_ventricle(names: Iterable[str]) -> bool:
    return any(part_named(name) in ("lv", "rv") for name in names)


def stated_frame(case: Case) -> HeartFrame:
    """What a case's name and table say of its place in a cycle, with no mask."""
    frame = HeartFrame(case.name, None, case.patient, case.patient, Occasion(), None, None, {})
    frame = replace(frame, heart_rate_bpm=case.heart_rate_bpm)
    if case.height_cm and case.weight_kg:  # Mosteller, New England Journal of Medicine 1987
        frame = replace(frame, body_surface_area_m2=(case.height_cm * case.weight_kg) ** 0.5 / 60)
    if match := _PHASE.search(case.name):
        study = _MASK_SUFFIX.sub("", _PHASE.sub("", case.name)).strip(" _.-") or "heart"
        frame = replace(
            frame,
            patient=study if case.patient == case.name else case.patient,
            study=study,
            phase="ed" if match["ed"] else "es" if match["es"] else None,
            number=int(match["number"]) if match["number"] else None,
        )
    if numbered := _NUMBERED_PHASE.fullmatch(case.phase_text):
        return replace(frame, number=int(numbered[1]))
    if case.phase_text:
        return replace(frame, phase=case.phase or frame.phase or "other")
    return frame


def heart_frames(
    case: Case,
    geometry: Geometry,
    rows: Sequence[Region],
    slices: SliceSizes | None,
    chosen: Frames | None = None,
) -> list[HeartFrame]:
    """The frames of one case, or none if no label is named as a ventricle.

    `chosen` holds the ends of a cine's cycle, where a reader has settled them.
    """
    named = {name: part_named(name) for name in {row.name for row in rows}}
    if not {"lv", "rv"} & set(named.values()):
        return []
    stated, frames = replace(stated_frame(case), geometry=geometry), []
    phases: dict[int | None, Phase] = dict(zip(chosen or (), ("ed", "es"), strict=False))
    by_frame = grouped(rows, lambda row: row.frame)
    for number, own in by_frame.items():
        parts = {
            part: Size.total([_size(row) for row in same])
            for part, same in grouped(own, lambda row: named[row.name]).items()
            if part
        }
        frame = replace(stated, parts=parts, areas=_slice_areas(parts, number, slices))
        if number and len(by_frame) > 1:
            frame = replace(frame, study=case.name, phase=phases.get(number), number=number)
        frames.append(replace(frame, frame=number))
    return frames


def frames_worked_on(
    predicted: Sequence[float], corrected: Sequence[float], edited: Sequence[int]
) -> Frames:
    """End-diastole and end-systole of a cine in which a reader corrected some frames.

    A reader who corrects only the two ends means those frames, though the model's error may make
    an untouched frame larger or smaller. An end near which nothing was edited stays the
    prediction's, and so do both if only one frame was edited.

    Args:
        predicted: The ventricle's size in each frame of the prediction.
        corrected: The same in the correction.
        edited: The frames that differ, counted from 1.
    """
    low, high = min(predicted), max(predicted)
    if low == high or len(edited) == len(predicted):
        return None, None
    ed, es = predicted.index(high) + 1, predicted.index(low) + 1
    edited = [n for n in edited if corrected[n - 1]]
    near = (high - low) * {1: 0, 2: 0.5}.get(len(edited), 0.25)
    full = [n for n in edited if predicted[n - 1] > high - near]
    empty = [n for n in edited if predicted[n - 1] < low + near]
    return (
        max(full, key=lambda n: corrected[n - 1], default=ed if corrected[ed - 1] else None),
        min(empty, key=lambda n: corrected[n - 1], default=es if corrected[es - 1] else None),
    )


def with_shapes(
    frames: Sequence[HeartFrame], mask: LabelMap, *, wall: bool, posed: bool
) -> list[HeartFrame]:
    """The frames of one mask, with the elongation and wall of each that may be an end of its cycle.

    `posed` says that the header's orientation is the heart's real one.
    """
    sized = [frame for frame in frames if "lv" in frame.parts and frame.size("lv")]
    sized.sort(key=lambda frame: frame.size("lv"))
    ends = {frame.frame for frame in (*sized[:1], *sized[-1:], *(f for f in sized if f.phase))}
    shaped = []
    for frame in frames:
        if frame.frame in ends and frame.areas:
            frame = replace(frame, elongation=_elongation(frame, frame.areas, mask))
        if frame.frame in ends and wall and "myocardium" in frame.parts:
            frame = _with_wall(frame, mask, posed)
        shaped.append(frame)
    return shaped


def cycles(frames: Iterable[HeartFrame]) -> Iterator[Cycle]:
    """The cycle of each study, patient and occasion, even one that gives no numbers."""
    studies = grouped(frames, lambda frame: (frame.study, frame.patient))
    uses = Counter(study for study, _ in studies)
    for (study, patient), of_study in studies.items():
        occasions = grouped(of_study, lambda frame: frame.occasion.key)
        differs = [len(set(values)) > 1 for values in zip(*occasions, strict=True)]
        for own in occasions.values():
            visit, day, condition = own[0].occasion
            words = [visit, "" if day is None else f"day {day:.10g}", condition]
            words = [word for word, tells in zip(words, differs, strict=True) if tells]
            if differs[0] and len({key[0] for key in occasions}) == len(occasions):
                words = [visit]
            name = " ".join(filter(None, [patient if uses[study] > 1 else "", study, *words]))
            row = _function(name, own)
            segments = list(_segments(row, own))
            walls = (s.ed_thickness_mm for s in segments if s.study == name and s.ed_thickness_mm)
            reasons = " ".join(dict.fromkeys(frame.wall_note for frame in own if frame.wall_note))
            row = replace(row, thickest_segment_mm=max(walls, default=None), wall_note=reasons)
            yield Cycle(own, row, segments)


def is_assumed(frames: Sequence[HeartFrame]) -> bool:
    """Whether these are two masks of which nothing says that they are phases of one cycle."""
    return len(frames) == 2 and all(f.phase is None and f.number is None for f in frames)


def _size(row: Region) -> Size:
    return Size(
        (row.label or 0,), row.voxels or 0, row.volume_ml, bool(row.cut_off), row.partly_drawn
    )


def _inside(frame: HeartFrame, part: Part, mask: LabelMap) -> np.ndarray:
    voxels = mask.frame((frame.frame or 1) - 1).voxels
    labels = frame.parts[part].labels
    return np.logical_or.reduce([has_label(voxels, label, mask.overlaps) for label in labels])


def _slice_areas(
    parts: Mapping[Part, Size], frame: int | None, slices: SliceSizes | None
) -> SliceAreas | None:
    if slices is None or "lv" not in parts or parts["lv"].partly_drawn or not parts["lv"].voxels:
        return None
    walled = [parts[part] for part in ("lv", "myocardium") if part in parts]
    areas = [np.sum([slices.areas_mm2[frame, n] for n in own.labels], axis=0) for own in walled]
    return SliceAreas(areas[0], np.sum(areas, axis=0), slices.centres_mm, slices.depths_mm)


def _elongation(frame: HeartFrame, areas: SliceAreas, mask: LabelMap) -> float:
    axis = mask.geometry.slice_axis
    section = _inside(frame, "lv", mask).take(areas.cavity_mm2.argmax(), axis)
    steps = np.delete(mask.geometry.steps, axis)
    spread = np.cov((np.argwhere(section) * steps).T, bias=True)
    narrow, wide = np.linalg.eigvalsh(spread + np.diag(steps**2 / 12))
    return float(np.sqrt(wide / narrow))


def _with_wall(frame: HeartFrame, mask: LabelMap, posed: bool) -> HeartFrame:
    parts = frame.parts
    if not all(mask.geometry.known):
        return replace(frame, wall_note="The spacing is unknown.")
    if parts["lv"].partly_drawn or parts["myocardium"].partly_drawn:
        return replace(frame, wall_note="The left ventricle is only partly drawn.")
    if "rv" not in parts or not parts["rv"].voxels:
        return replace(frame, wall_note="There is no RV, which shows where the septum is.")
    cavity, right, muscle = (_inside(frame, part, mask) for part in PARTS.values())
    try:
        return replace(frame, wall=measure_wall(cavity, muscle, right, mask.geometry, posed=posed))
    except NoWallError as reason:
        return replace(frame, wall_note=str(reason))


def _ends(frames: Sequence[HeartFrame], lead: Part) -> tuple[HeartFrame, HeartFrame]:
    """End-diastole and end-systole: as stated, or else where `lead` is largest and smallest."""
    _check_one_cycle(frames)
    stated = {frame.phase: frame for frame in frames}
    ed, es = stated.get("ed"), stated.get("es")
    for frame, phase in ((ed, "end-diastole"), (es, "end-systole")):
        if frame and not frame.size(lead):
            raise NoCycleError(f"There is no {lead.upper()} at {phase}, in {frame.case}.")
    if ed and es:
        return ed, es
    free = [f for f in frames if f.phase is None and (f.number is not None or is_assumed(frames))]
    needed = 2 - bool(ed) - bool(es)
    if len(free) < needed:
        if sum(frame.phase != "other" for frame in frames) < 2:
            raise NoCycleError("Both end-diastole and end-systole of one visit are needed.")
        raise NoCycleError(f"Which masks make one cycle is unknown. {_STATE_PHASES}")
    sized = sorted((f for f in free if f.size(lead)), key=lambda frame: frame.size(lead))
    if len(sized) < needed:
        raise NoCycleError(
            f"There is no {lead.upper()} in {len(free) - len(sized)} of {len(frames)} frames. "
            "Both end-diastole and end-systole are needed."
        )
    ed, es = ed or sized[-1], es or sized[0]
    if ed.size(lead) <= es.size(lead):
        raise NoCycleError(f"The {lead.upper()} does not contract, so these frames are no cycle.")
    return ed, es


def _check_one_cycle(frames: Sequence[HeartFrame]) -> None:
    phases = Counter(frame.phase for frame in frames)
    numbers = Counter(frame.number for frame in frames if frame.number is not None)
    for count, what in (
        (phases["ed"], "end-diastole"),
        (phases["es"], "end-systole"),
        (max(numbers.values(), default=0), "the same frame"),
    ):
        if count > 1:
            raise NoCycleError(
                f"{count} masks are {what}, so they are not one cycle. If they are of different "
                "visits, give cases.csv a visit column."
            )
    first, *others = (frame.geometry for frame in frames if frame.geometry)
    if any(
        all(grid.known) != all(first.known) or grid.order_onto(first) is None
        for grid in others
        if grid is not first
    ):
        raise NoCycleError("The frames are on different grids, so they are not one cycle.")
    if is_assumed(frames):
        counters = ({found[0] for found in _COUNTER.finditer(f.case)} for f in frames)
        if set.symmetric_difference(*counters):
            raise NoCycleError(f"The two masks may be of two examinations. {_STATE_PHASES}")


def _function(study: str, frames: Sequence[HeartFrame]) -> HeartFunction:
    cases = tuple(dict.fromkeys(name for frame in frames for name in (frame.case, *frame.joined)))
    row = HeartFunction(study, frames[0].patient, cases=cases)
    if lost := [frame.case for frame in frames if not frame.parts]:
        return replace(row, note=f"There is no mask of {' or '.join(lost)}.")
    parts = [part for part in PARTS.values() if all(part in frame.parts for frame in frames)]
    if not {"lv", "rv"} & set(parts):
        return replace(row, note="The frames do not name the same ventricle.")
    lead = parts[0]
    try:
        ed, es = _ends(frames, lead)
    except NoCycleError as reason:
        return replace(row, note=str(reason))
    notes = [f"Joined from {len(ed.joined) + 1} parts of one stack."] if ed.joined else []
    if empty := sum(not frame.size(lead) for frame in frames):
        notes.append(f"Frames with no {lead.upper()} were left out: {empty}.")
    values: dict[str, float] = {}
    for part in parts:
        own, note = _myocardium(ed) if part == "myocardium" else _ventricle(part, ed, es)
        values |= own
        notes.append(note)
    if ed.geometry and not all(ed.geometry.known):
        notes.append("The spacing is unknown, so there are no volumes.")
    by_reader = ed.case == es.case and (ed.phase or es.phase)
    return replace(
        row,
        ed_case=ed.case,
        ed_frame=ed.frame,
        es_case=es.case,
        es_frame=es.frame,
        cut_off=any(frame.parts[part].cut_off for frame in (ed, es) for part in parts),
        note=" ".join(filter(None, notes)),
        phases_from="reader" if by_reader else "stated" if ed.phase and es.phase else "volumes",
        **(values | _indexed(values, ed.body_surface_area_m2 or es.body_surface_area_m2)),  # type: ignore[arg-type]
    )


def _ventricle(part: Part, ed: HeartFrame, es: HeartFrame) -> tuple[dict[str, float], str]:
    full, empty = ed.parts[part], es.parts[part]
    if full.partly_drawn or empty.partly_drawn:
        return {}, f"The {part.upper()} is only partly drawn."
    if not (full.voxels and empty.voxels):
        return {}, f"The {part.upper()} is absent at end-diastole or end-systole."
    values = {f"{part}_ejection_fraction_percent": 100 * (1 - es.size(part) / ed.size(part))}
    if full.volume_ml is not None and empty.volume_ml is not None:
        values[f"{part}_edv_ml"], values[f"{part}_esv_ml"] = full.volume_ml, empty.volume_ml
        values[f"{part}_stroke_volume_ml"] = stroke_ml = full.volume_ml - empty.volume_ml
        if rate := ed.heart_rate_bpm or es.heart_rate_bpm:
            values[f"{part}_cardiac_output_l_min"] = stroke_ml * rate / 1000
    if es.size(part) > ed.size(part):
        return values, f"The {part.upper()} is larger at end-systole than at end-diastole."
    return values, ""


def _myocardium(ed: HeartFrame) -> tuple[dict[str, float], str]:
    muscle = ed.parts["myocardium"]
    if muscle.partly_drawn:
        return {}, "The myocardium is only partly drawn."
    if not muscle.volume_ml:
        return {}, ""
    return {"myocardial_mass_g": MYOCARDIUM_G_PER_ML * muscle.volume_ml}, ""


def _indexed(values: Mapping[str, float], area_m2: float | None) -> dict[str, float]:
    """Each volume, output and the mass over the body's surface area, if that is known."""
    if area_m2 is None:
        return {}
    indexed = {"body_surface_area_m2": area_m2}
    for key, value in values.items():
        quantity, unit = key.rsplit("_", 1)
        if unit in ("ml", "g"):
            indexed[f"{quantity}_index_{unit}_m2"] = value / area_m2
        elif key.endswith("_output_l_min"):
            indexed[key.replace("_output_l_min", "_index_l_min_m2")] = value / area_m2
    return indexed


def _segments(row: HeartFunction, frames: Sequence[HeartFrame]) -> Iterator[WallSegment]:
    """The wall at the cycle's two ends. If it has none, each mask still has a thickness."""
    if row.ed_case:
        walls = {(frame.case, frame.frame): frame.wall for frame in frames}
        ed, es = walls[row.ed_case, row.ed_frame], walls[row.es_case or "", row.es_frame]
        yield from segment_rows(row.study, row.patient, row.ed_case, ed, es)
        return
    for case, one in {frame.case: frame for frame in frames if frame.wall}.items():
        ed, es = (None, one.wall) if one.phase == "es" else (one.wall, None)
        study = row.study if len(row.cases) == 1 else case
        rows = segment_rows(study, row.patient, case, ed, es)
        if one.phase in ("ed", "es"):
            yield from rows
        elif len(frames) == 1 and one.phase is None and (one.number or 0) <= 1:
            note = "The phase is not stated, and is taken as end-diastole."
            yield from (replace(own, note=f"{own.note} {note}".strip()) for own in rows)
        else:
            for own in rows:
                yield replace(own, ed_thickness_mm=None, unphased_thickness_mm=own.ed_thickness_mm)
