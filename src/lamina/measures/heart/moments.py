"""One moment of a heart: its ventricles, and what the case says of its place in a cycle."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from lamina.core.geometry import Geometry
from lamina.core.overlaps import has_label
from lamina.core.scan import LabelMap, Scan
from lamina.datasets import Case
from lamina.datasets.case import Phase
from lamina.datasets.names import visit_in
from lamina.measures.heart.wall import NoWallError, Wall, measure_wall
from lamina.measures.results import Region
from lamina.scoring.statistics import grouped

Part = Literal["lv", "rv", "myocardium"]

_CAVITY = "(c|cavity|bloodpool|blood|bp|endo(cardium)?)?"
PARTS: dict[Part, re.Pattern[str]] = {
    "lv": re.compile(rf"(lv|leftventric(le|ular)){_CAVITY}"),
    "rv": re.compile(rf"(rv|rightventric(le|ular)){_CAVITY}"),
    "myocardium": re.compile(r"(lv|leftventric(le|ular))?myo(cardium)?|lvm|mlv"),
}
_PHASE = re.compile(
    r"(?:^|[ _.-])(?:frame[ _-]?(?P<number>\d+)|(?P<ed>ed|(?:end[ _-]?)?diastole)"
    r"|(?P<es>es|(?:end[ _-]?)?systole))(?=$|[ _.-])",
    re.IGNORECASE,
)
_NUMBERED_PHASE = re.compile(r"(?:frame|phase)?[ _-]?(\d+) ?%?", re.IGNORECASE)
_MASK_SUFFIX = re.compile(r"[ _.-](gt|mask|seg|label)$", re.IGNORECASE)


@dataclass(frozen=True)
class Moment:
    """A 3D mask, or one `frame` of a cine. `parts` holds those that have a label."""

    case: str
    frame: int | None
    patient: str
    study: str
    visit: str
    phase: Phase | Literal["other"] | None  # where a table or a name says
    number: int | None  # its place in the cycle, where a table, a name or a cine says
    geometry: Geometry
    parts: Mapping[Part, Region]
    body_surface_area_m2: float | None = None
    wall: Wall | None = None
    wall_note: str = ""  # why it has none, though it has a myocardium

    def size(self, part: Part) -> float:
        region = self.parts[part]
        return region.voxels if region.volume_ml is None else region.volume_ml


def part_named(name: str) -> Part | None:
    letters = re.sub(r"[\W_]", "", name.casefold())
    return next((part for part, pattern in PARTS.items() if pattern.fullmatch(letters)), None)


def names_a_ventricle(names: Iterable[str]) -> bool:
    return any(part_named(name) in ("lv", "rv") for name in names)


def heart_moments(case: Case, geometry: Geometry, rows: Sequence[Region]) -> list[Moment]:
    """The moments of one case, or none if no label is named as a ventricle."""
    stated, found = _as_stated(case, geometry), []
    for frame, own in grouped(rows, lambda row: row.frame).items():
        parts = {part: row for row in own if (part := part_named(row.name))}
        if parts.keys() & {"lv", "rv"}:
            moment = replace(stated, parts=parts)
            if frame:
                moment = replace(moment, frame=frame, study=case.name, phase=None, number=frame)
            found.append(moment)
    return found


def with_walls(moments: Sequence[Moment], mask: LabelMap, scan: Scan | None) -> list[Moment]:
    """The moments of one mask, with the wall of each that may be an end of its cycle."""
    whole = [m for m in moments if m.parts.keys() >= {"lv", "myocardium"} and m.size("lv")]
    whole.sort(key=lambda moment: moment.size("lv"))
    ends = {moment.frame for moment in (*whole[:1], *whole[-1:])}
    made_up = any(one and one.source and one.source.placeholder_pose for one in (mask, scan))
    posed = mask.geometry.oriented and not made_up
    return [_with_wall(m, mask, posed) if m.frame in ends else m for m in moments]


def _with_wall(moment: Moment, mask: LabelMap, posed: bool) -> Moment:
    parts, voxels = moment.parts, mask.frame((moment.frame or 1) - 1).voxels
    if not all(mask.geometry.known):
        return replace(moment, wall_note="The spacing is unknown.")
    if parts["lv"].partly_drawn or parts["myocardium"].partly_drawn:
        return replace(moment, wall_note="The left ventricle is only partly drawn.")
    if "rv" not in parts or not parts["rv"].voxels:
        return replace(moment, wall_note="There is no RV, which shows where the septum is.")
    cavity, right, muscle = (has_label(voxels, parts[p].label, mask.overlaps) for p in PARTS)
    try:
        return replace(moment, wall=measure_wall(cavity, muscle, right, mask.geometry, posed=posed))
    except NoWallError as reason:
        return replace(moment, wall_note=str(reason))


def _as_stated(case: Case, geometry: Geometry) -> Moment:
    visit = case.visit or visit_in(case)
    moment = Moment(case.name, None, case.patient, case.patient, visit, None, None, geometry, {})
    if case.height_cm and case.weight_kg:  # Mosteller, New England Journal of Medicine 1987
        moment = replace(moment, body_surface_area_m2=(case.height_cm * case.weight_kg) ** 0.5 / 60)
    if match := _PHASE.search(case.name):
        study = _MASK_SUFFIX.sub("", _PHASE.sub("", case.name)).strip(" _.-") or "heart"
        moment = replace(
            moment,
            patient=study if case.patient == case.name else case.patient,
            study=study,
            phase="ed" if match["ed"] else "es" if match["es"] else None,
            number=int(match["number"]) if match["number"] else None,
        )
    if numbered := _NUMBERED_PHASE.fullmatch(case.phase_text):
        return replace(moment, number=int(numbered[1]))
    if case.phase_text:
        return replace(moment, phase=case.phase or moment.phase or "other")
    return moment
