"""Checks on results: incomplete scans, placeholder inputs, and numbers that no patient has.

Each check gives a `Finding`. One of severity `withhold` holds numbers back until a reader rules.
A false alarm costs a reader's time, so every limit lies far outside what is seen in disease:

- Hearts. Kawel-Boehm et al. (Journal of Cardiovascular Magnetic Resonance 2020) give normal ranges
  for adults and children. In the expert masks of 80 ACDC patients (Bernard et al., IEEE TMI 2018),
  with dilated, hypertrophic and infarcted hearts, the left ventricle holds 19 to 374 ml and its
  muscle weighs 34 to 313 g.
- Retinas. The normal central subfield is about 270 µm thick (Grover et al., American Journal of
  Ophthalmology 2009).

To add a check, write a function that yields findings, call it from `mask_findings` or
`cycle_findings`, and list its code in `CODES`.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

import numpy as np

from lamina.core.description import Description
from lamina.core.errors import Finding, Severity
from lamina.core.labels import standard_name
from lamina.core.overlaps import has_label
from lamina.core.scan import LabelMap
from lamina.datasets.case import Case
from lamina.datasets.dataset import has_scan
from lamina.measures.cardiac import Cycle, HeartFrame, SliceAreas
from lamina.measures.regions import SliceSizes, section_sizes
from lamina.measures.retinal import typical_thickness_um
from lamina.measures.rows import HeartFunction, Region

AnyCase = TypeVar("AnyCase", bound=Case)

# What each finding of this module means, as the methods paragraph words it.
CODES = {
    "stack_cut_off": "the stack ends well inside the heart",
    "structure_cut_off": "the scan ends well inside a structure",
    "slice_gap": "slices are missing within the heart",
    "long_axis_shape": "the view is not a short-axis stack",
    "stack_in_parts": "the scan came in parts that do not fit together",
    "partial_cycle": "the frames cover only part of the cardiac cycle",
    "impossible_spacing": "the voxel size is a placeholder",
    "placeholder_body": "the height or weight is a placeholder",
    "placeholder_heart_rate": "the heart rate is a placeholder",
    "impossible_result": "a result is outside what any patient has",
    "empty_mask": "nothing was segmented",
}

ONE_SLICE = Finding(
    "long_axis_shape",
    "withhold",
    "A cine of one slice, such as a long-axis view, gives no volume or ejection fraction.",
)

# The least and the most that a patient has, from a newborn to the largest diseased heart.
HEART_LIMITS = {
    "lv_edv_ml": (2, 1000, "LV end-diastolic volume", " ml"),
    "rv_edv_ml": (0, 1200, "RV end-diastolic volume", " ml"),
    "myocardial_mass_g": (2, 1000, "myocardial mass", " g"),
    "lv_edv_index_ml_m2": (12, 500, "indexed LV end-diastolic volume", " ml/m²"),
    "lv_ejection_fraction_percent": (3, 95, "LV ejection fraction", "%"),
    "rv_ejection_fraction_percent": (-10, 95, "RV ejection fraction", "%"),
    "thickest_segment_mm": (0, 60, "thickest wall segment", " mm"),
}
RETINA_LIMITS_UM = (80, 2000)
HEART_RATE_LIMITS_BPM = (20, 300)
LARGEST_ORGAN_ML = 40_000  # a polycystic liver can reach half of this

_WHOLE_RETINA_LAYERS = 5  # fewer may be only a part of the retina, which can be thin
_COARSEST_VOXEL_MM = 50
_SMALLEST_FIELD_MM = 5  # of a CT or MR scan
# A scan is meant to hold these whole. Vessels, bones, muscles and bowel run out of most scans.
_ORGANS = re.compile(
    r"(?:(?:left|right) )?(liver|spleen|kidney|lung|brain|pancreas|gallbladder|bladder|prostate"
    r"|uterus|hippocampus|thyroid|adrenal|heart|atrium)"
)
_LESIONS = re.compile(
    r"\b(tumor|lesion|nodule|gtv[a-z]?|metastas[ie]s|cancer|carcinoma|mass|cyst|polyp)s?\d*\b"
)
_WELL_INSIDE = 0.55  # of the largest section. ACDC's apical slices reach 0.48.
# The left ventricle's length over its width, with and without its wall. In ACDC's stacks these
# are at least 0.83 and 1.07.
_SHORTEST_WITH_WALL, _SHORTEST_CAVITY = 0.8, 0.95
_LONG_ENOUGH = 1.15  # with its wall; such a ventricle lacks no apex
_STILL_WIDENING = 1.25  # the last section over the one before. At the base it reaches 1.23.
_USUAL_SLICE_MM = 10
_FLATTEST = 0.4
_LONG_AXIS_ELONGATION = 1.6
# In a cine of this many frames, no ventricle falls to this share of both its neighbours' sizes.
_SMOOTH_FRAMES, _SUDDEN_DIP = 12, 0.6


def mask_findings(
    mask: LabelMap,
    description: Description,
    case: Case,
    rows: Sequence[Region],
    frames: Sequence[HeartFrame],
) -> Iterator[Finding]:
    """The checks of one case's inputs, and of all but its heart's numbers."""
    yield from _spacing(mask, description)
    if frames:
        yield from _body(case)
    is_whole = not any(row.partly_drawn for row in rows)
    if (frames or description.layers) and is_whole and not any(row.voxels for row in rows):
        what = "heart" if frames else "retina"
        yield Finding("empty_mask", "withhold", f"The mask holds no {what}.")
    if description.layers and is_whole and (found_um := typical_thickness_um(mask, description)):
        least, most = RETINA_LIMITS_UM
        least *= len(description.layers) >= _WHOLE_RETINA_LAYERS
        if not least <= found_um <= most:
            yield _impossible("thickness of all layers", found_um, least, most, " µm")
    for row in rows:
        if (row.volume_ml or 0) > LARGEST_ORGAN_ML and is_organ(row.name):
            yield _impossible(
                f"volume of {row.name}", row.volume_ml or 0, 0, LARGEST_ORGAN_ML, " ml"
            )


def cut_off_organs(
    mask: LabelMap, case: Case, rows: Sequence[Region]
) -> Iterator[tuple[int | None, Finding]]:
    """The label of each organ or lesion that the scan ends well inside, and a finding for it."""
    cropped = mask.source and mask.source.partial and not has_scan(case)  # to what was drawn
    if cropped or min(mask.geometry.shape) == 1:
        return
    for row in filter(_may_be_cut_off, rows):
        inside = has_label(mask.frame(0).voxels, row.label or 0, mask.overlaps)
        yield from _cut_off(row, section_sizes(inside))


def cut_off_in_stack(
    rows: Sequence[Region], slices: SliceSizes
) -> Iterator[tuple[int | None, Finding]]:
    """As `cut_off_organs`, at the two ends of a stack that was joined from parts."""
    for row in filter(_may_be_cut_off, rows):
        yield from _cut_off(row, [slices.areas_mm2[row.frame, row.label]])


def _may_be_cut_off(row: Region) -> bool:
    is_whole = is_organ(row.name) or is_lesion(row.name)
    return bool(row.cut_off and row.frame in (None, 1) and is_whole)


def _cut_off(row: Region, sections: Sequence[np.ndarray]) -> Iterator[tuple[int | None, Finding]]:
    share = max(max(areas[0], areas[-1]) / areas.max() for areas in sections)
    if share > _WELL_INSIDE:
        message = (
            f"The scan ends well inside the {row.name}, where that has {share:.0%} of its "
            "largest section."
        )
        yield row.label, Finding("structure_cut_off", "withhold", message, "size")


def cycle_findings(cycle: Cycle, *, predicted: bool) -> Iterator[Finding]:
    """The checks of one cardiac cycle, which hold for each of its cases.

    A person may draw only some frames, but a `predicted` cine has the heart in all.
    """
    row = cycle.row
    sized = [frame for frame in cycle.frames if frame.areas]
    ends = {(row.ed_case, row.ed_frame), (row.es_case, row.es_frame)}
    full = max(sized, key=lambda frame: frame.size("lv"), default=None)
    incomplete: list[Finding] = []
    if full and full.areas:
        may_be_systole = full.phase == "es" or (len(sized) == 1 and (full.number or 0) > 1)
        incomplete += _stack(full.areas, full.elongation, may_be_systole)
    for frame in sized:
        if frame.areas and ((frame.case, frame.frame) in ends or frame is full):
            incomplete += _gaps(frame.areas)
    incomplete += _partial_cycle(cycle)
    incomplete += _broken_curve(cycle) if predicted else ()
    # An incomplete scan explains any impossible number that comes of it.
    yield from dict.fromkeys(incomplete or _heart_limits(row, full))


def is_organ(name: str) -> bool:
    """Whether a name is that of an organ, of which a patient has one."""
    return bool(_ORGANS.fullmatch(standard_name(name)))


def is_lesion(name: str) -> bool:
    return bool(_LESIONS.search(standard_name(name)))


def _impossible(what: str, value: float, least: float, most: float, unit: str) -> Finding:
    message = (
        f"The {what} is {value:.4g}{unit}, outside the {least:g} to {most:g}{unit} that patients "
        "have. Check the mask and the spacing."
    )
    return Finding("impossible_result", "withhold", message)


def _spacing(mask: LabelMap, description: Description) -> Iterator[Finding]:
    geometry = mask.geometry
    steps = [step for step in geometry.spacing_mm if step is not None]
    field_mm = max(np.multiply(geometry.shape, geometry.steps))
    is_tiny = description.modality in ("ct", "mr") and field_mm < _SMALLEST_FIELD_MM
    # No OCT has pixels of a millimetre: that is what programs write for want of a spacing.
    is_unit = description.modality == "oct" and len(steps) > 1 and min(steps) >= 1
    if steps and (max(steps) > _COARSEST_VOXEL_MM or is_tiny or is_unit):
        size = " × ".join(f"{step:.4g}" for step in steps)
        message = f"No scanner has voxels of {size} mm. Correct the spacing in the file."
        yield Finding("impossible_spacing", "invalid", message, "size")


def _body(case: Case) -> Iterator[Finding]:
    faults = case.faults
    for column, other in (("height_cm", "weight_kg"), ("weight_kg", "height_cm")):
        if column in faults:  # without the other, there is nothing to hold back
            severity: Severity = "invalid" if getattr(case, other) or other in faults else "warning"
            yield Finding("placeholder_body", severity, faults[column], "indexed")
    if (height := case.height_cm) and (weight := case.weight_kg) and not _is_body(height, weight):
        message = (
            f"No patient is {height:g} cm tall and weighs {weight:g} kg, so nothing is indexed to "
            "body surface area. Give height_cm and weight_kg in cases.csv."
        )
        yield Finding("placeholder_body", "invalid", message, "indexed")
    if "heart_rate_bpm" in faults:
        yield Finding("placeholder_heart_rate", "warning", faults["heart_rate_bpm"])
    elif not _is_heart_rate(case.heart_rate_bpm):
        message = f"The heart rate is {case.heart_rate_bpm:g}, so there is no cardiac output."
        yield Finding("placeholder_heart_rate", "warning", message)


def _is_body(height_cm: float, weight_kg: float) -> bool:
    """By body mass index, which is about 5 in the smallest preterm infants."""
    least, most = (5, 50) if height_cm < 120 else (8, 150)
    return height_cm <= 255 and least <= weight_kg / (height_cm / 100) ** 2 <= most


def without_placeholders(case: AnyCase) -> AnyCase:
    """The case less any height, weight or heart rate that no patient has."""
    if case.height_cm and case.weight_kg and not _is_body(case.height_cm, case.weight_kg):
        case = replace(case, height_cm=None, weight_kg=None)
    return case if _is_heart_rate(case.heart_rate_bpm) else replace(case, heart_rate_bpm=None)


def _is_heart_rate(rate_bpm: float | None) -> bool:
    least, most = HEART_RATE_LIMITS_BPM
    return rate_bpm is None or least <= rate_bpm <= most


def _stack(areas: SliceAreas, elongation: float, may_be_systole: bool) -> Iterator[Finding]:
    """A whole stack may end on the base, where the ventricle is widest. So its length decides.

    In systole a weak apex may be nearly as wide as the base, so there only the length counts.
    """
    cavity, outer = areas.cavity_mm2, areas.outer_mm2
    held = np.flatnonzero(cavity)
    length_mm = areas.depths_mm[outer > 0].sum()
    proportion = length_mm / (2 * np.sqrt(outer.max() / np.pi))
    slimness = areas.depths_mm[held].sum() / (2 * np.sqrt(cavity.max() / np.pi))
    is_short = slimness < _SHORTEST_CAVITY or proportion < _SHORTEST_WITH_WALL
    half = len(held) // 2
    apex = 0 if cavity[held[:half]].sum() < cavity[held[len(held) - half :]].sum() else -1
    at_apex, at_base = cavity[[apex, -1 - apex]] / cavity.max()
    last, inner = outer[[-1, -2] if apex == 0 else [0, 1]] if len(outer) > 1 else (0, 0)
    # The thicker the slices, the further the last one's middle lies from the apex.
    thickness = max(float(np.median(areas.depths_mm)) / _USUAL_SLICE_MM, 1)
    if last == outer.max() and last > _STILL_WIDENING**thickness * inner > 0:
        is_short = is_short or proportion < _LONG_ENOUGH
    lacks_apex = at_apex > _WELL_INSIDE * thickness**0.5 and proportion < _LONG_ENOUGH
    lacks_apex = lacks_apex and not may_be_systole
    is_thin = at_apex or at_base or len(held) <= 3
    if (is_short or lacks_apex) and is_thin and elongation > _LONG_AXIS_ELONGATION:
        message = (
            f"The left ventricle is {elongation:.1f} times as long as it is wide within a "
            f"slice, and only {length_mm:.0f} mm of it is covered, as in a long-axis view."
        )
        yield Finding("long_axis_shape", "withhold", message)
    elif lacks_apex or (is_short and at_base > _WELL_INSIDE):
        message = (
            f"The stack ends well inside the heart: it covers {length_mm:.0f} mm of the left "
            f"ventricle, and its last slice has {at_apex if lacks_apex else at_base:.0%} of the "
            "largest cavity. Slices are missing, or their spacing is wrong."
        )
        yield Finding("stack_cut_off", "withhold", message)
    elif proportion < _FLATTEST:
        message = (
            f"The left ventricle is {length_mm:.0f} mm long and {length_mm / proportion:.0f} mm "
            "wide, as no heart is. Check the mask and the spacing."
        )
        yield Finding("impossible_result", "withhold", message)


def _gaps(areas: SliceAreas) -> Iterator[Finding]:
    wide = np.flatnonzero(areas.cavity_mm2 > 0.25 * areas.cavity_mm2.max())
    steps = np.linalg.norm(np.diff(areas.centres_mm, axis=0), axis=1)
    within = steps[wide[0] : wide[-1]]
    if not areas.cavity_mm2[wide[0] : wide[-1]].all():
        message = "The left ventricle is missing from a slice between its base and its apex."
        yield Finding("slice_gap", "withhold", message)
    elif within.size and within.max() > 1.6 * np.median(steps):
        message = (
            f"Slices are missing within the heart: two lie {within.max():.0f} mm apart, and most "
            f"{np.median(steps):.0f} mm."
        )
        yield Finding("slice_gap", "withhold", message)


def _partial_cycle(cycle: Cycle) -> Iterator[Finding]:
    """A whole cycle ends about where it began. Prospective gating loses only its last tenth."""
    frames = sorted(cycle.frames, key=lambda frame: frame.number or 0)
    fraction = cycle.row.lv_ejection_fraction_percent
    if fraction is None or len(frames) < 3 or cycle.row.phases_from == "stated":
        return
    sizes = [frame.size("lv") for frame in frames]
    # Someone may have drawn only a few frames, or kept the two ends and one between them.
    if not all(sizes) or (len(frames) == 3 and fraction > 35):
        return
    swing = max(sizes) - min(sizes)
    open_share = abs(sizes[-1] - sizes[0]) / swing
    # The steps between a few frames are large, so there the curve must also end on its way.
    on_its_way = sizes[-1] in (min(sizes), max(sizes)) and abs(sizes[-1] - sizes[-2]) > swing / 20
    if open_share > 0.75 and (len(frames) >= 8 or on_its_way):
        message = (
            f"The {len(frames)} frames cover only part of the cardiac cycle: the left ventricle "
            "does not come back to the size that it began with."
        )
        yield Finding("partial_cycle", "withhold", message, "function")


def _broken_curve(cycle: Cycle) -> Iterator[Finding]:
    """A frame that the model lost, wholly or in part, would pass for end-systole."""
    frames = sorted(cycle.frames, key=lambda frame: frame.number or 0)
    if len(frames) < 3 or cycle.row.phases_from != "volumes" or "lv" not in frames[0].parts:
        return
    sizes = np.array([frame.size("lv") for frame in frames])
    beside = np.minimum(np.roll(sizes, 1), np.roll(sizes, -1))
    lost = (sizes == 0) | ((sizes < _SUDDEN_DIP * beside) & (len(sizes) >= _SMOOTH_FRAMES))
    if lost.any():
        message = (
            f"The left ventricle is missing, or much smaller than in the frames beside it, in "
            f"frame {frames[lost.argmax()].number}."
        )
        yield Finding("impossible_result", "withhold", message, "function")


def _heart_limits(row: HeartFunction, full: HeartFrame | None) -> Iterator[Finding]:
    values = vars(row).copy()
    if row.lv_edv_ml is None and full:  # a lone mask, which may be of any phase
        values["lv_edv_ml"] = full.parts["lv"].volume_ml if full.phase != "es" else None
    for column, (least, most, what, unit) in HEART_LIMITS.items():
        if (value := values[column]) is not None and not least <= value <= most:
            finding = _impossible(what, value, least, most, unit)
            yield replace(
                finding,
                affects="function"
                if "ejection" in column
                else "indexed"
                if "index" in column
                else "all",
            )
