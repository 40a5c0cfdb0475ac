"""Measurements and scores as the tables and curves that stand beside a case.

Cells are finished text, so that the scripts hold no units or rounding.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from statistics import fmean
from typing import Any

from lamina.core.description import Description
from lamina.measures import Measurements
from lamina.measures.rows import WITH_NUMBERS, Fluid, HeartFunction, Region, Thickness, WallSegment
from lamina.measures.wall import SEGMENTS
from lamina.scoring import Evaluation, Score
from lamina.scoring.statistics import grouped

UNKNOWN = "–"


@dataclass(frozen=True)
class TextRow:
    """A row of text. `label` puts that label's colour before it, and `case` makes it a link."""

    cells: Sequence[str]
    label: int | None = None
    case: str | None = None


@dataclass(frozen=True)
class TextTable:
    """A table of finished text. `related` names other cases that its numbers come from."""

    title: str
    columns: Sequence[str]
    rows: Sequence[TextRow]
    note: str = ""
    bulls_eye: Mapping[str, object] | None = None
    related: Sequence[str] = ()


def table(
    title: str, columns: Sequence[str], rows: Iterable[TextRow], *notes: str
) -> list[TextTable]:
    """The table without the columns in which nothing is known; no table if that is all of them."""
    rows = list(rows)
    kept = [n for n in range(len(columns)) if any(row.cells[n] != UNKNOWN for row in rows)]
    if len(kept) < 2:
        return []
    rows = [TextRow([row.cells[n] for n in kept], row.label, row.case) for row in rows]
    note = " ".join(dict.fromkeys(filter(None, map(_sentence, notes))))
    return [TextTable(title, [columns[n] for n in kept], rows, note)]


def number(value: float | None, decimals: int | None = None) -> str:
    """A number as text. Without `decimals`, it has one at everyday sizes and more at small ones."""
    if value is None:
        return UNKNOWN
    if decimals is None:
        size = abs(value)
        decimals = 0 if size >= 1000 or size == 0 else 1 if size >= 1 else 2 if size >= 0.1 else 4
    return f"{value:z,.{decimals}f}".replace("-", "−")


def distance_unit(unit: str, description: Description) -> tuple[float, str]:
    """The factor and the unit with which to show distances in `unit`: microns for a retina."""
    return (1000, "µm") if unit == "mm" and description.modality == "oct" else (1, unit)


def _sentence(text: str) -> str:
    return text if not text or text.endswith(".") else f"{text[0].upper()}{text[1:]}."


Truths = dict[tuple[str, int | None, str], float]  # by quantity, label and case or study

_VENTRICLE = (
    ("End-diastolic volume, ml", "edv_ml"),
    ("End-systolic volume, ml", "esv_ml"),
    ("Stroke volume, ml", "stroke_volume_ml"),
    ("Ejection fraction, %", "ejection_fraction_percent"),
)


def case_panels(
    measured: Measurements,
    description: Description,
    mask_titles: Mapping[str, str] | None = None,
    evaluation: Evaluation | None = None,
) -> dict[str, dict[str, list[dict[str, Any]]]]:
    """The `tables` and `curves` of each case, by its name and ready for JSON.

    `mask_titles` head each case's own numbers, where a truth stands beside them.
    """
    titles = defaultdict(str, mask_titles or {})
    tables, curves = _case_tables(measured, evaluation, description, titles), _case_curves(measured)
    return {
        case: {"tables": [asdict(own) for own in tables[case]], "curves": curves.get(case, [])}
        for case in (*tables, *curves)
    }


def _case_tables(
    measured: Measurements,
    evaluation: Evaluation | None,
    description: Description,
    mask_titles: Mapping[str, str],
) -> dict[str, list[TextTable]]:
    """The tables of each case, by its name. `mask_titles` head each case's own numbers."""
    tables: dict[str, list[TextTable]] = defaultdict(list)
    truths = {
        (agreement.quantity, agreement.label, case): true
        for agreement in reversed(measured.agreement)  # a whole map precedes its sectors
        for case, _, true in agreement.points
    }
    walls = grouped(measured.segments, lambda row: row.study)
    for heart in measured.heart:
        for case in heart.cases:
            ends = (own for own in (heart.ed_case, heart.es_case) if own and own != case)
            tables[case] += [replace(_heart(heart, truths), related=[*ends]), *_indexed(heart)]
            segments = walls.get(heart.study) or walls.get(case, [])
            tables[case] += wall_table("Wall", segments, heart.wall_note)
    for case, layers in grouped(measured.thickness, lambda row: row.case).items():
        tables[case] += _thickness(layers, truths, mask_titles[case])
    for case, fluids in grouped(measured.fluid, lambda row: row.case).items():
        tables[case] += _fluid(fluids)
    told = {*description.layers, *(fluid.label for fluid in measured.fluid)}
    others = (row for row in measured.rows if row.label not in told)
    for case, regions in grouped(others, lambda row: row.case).items():
        tables[case] += _sizes(regions, truths, mask_titles[case])
    for case, scores in grouped(evaluation.rows if evaluation else (), lambda r: r.case).items():
        tables[case] += _scores(scores, description)
    return tables


def _case_curves(measured: Measurements) -> dict[str, list[dict[str, Any]]]:
    """The size of each label through the frames of each 4D case."""
    curves = {}
    for case, regions in grouped(measured.curves, lambda row: row.case).items():
        if all(row.voxels is None for row in regions):  # they are withheld
            continue
        quantity, title, unit = _size(regions)
        frames = sorted({row.frame or 0 for row in regions})
        lines = []
        for label, rows in grouped(regions, lambda row: row.label).items():
            sizes = {row.frame: getattr(row, quantity) for row in rows}
            lines.append({"label": label, "values": [sizes.get(frame, 0) for frame in frames]})
        curves[case] = [{"title": title, "unit": unit, "frames": frames, "lines": lines}]
    return curves


def _heart(heart: HeartFunction, truths: Truths) -> TextTable:
    def cells(*quantities: str) -> Iterator[str]:
        for quantity in quantities:
            yield number(getattr(heart, quantity, None))
            yield number(truths.get((quantity, None, heart.study)))

    def phase(case: str | None, frame: int | None) -> str:
        return f"frame {frame}" if frame else str(case)

    rows = [TextRow([name, *cells(f"lv_{end}", f"rv_{end}")]) for name, end in _VENTRICLE]
    rows.append(TextRow(["Myocardial mass, g", *cells("myocardial_mass_g"), UNKNOWN, UNKNOWN]))
    phases = (
        f"End-diastole is {phase(heart.ed_case, heart.ed_frame)}; "
        f"end-systole is {phase(heart.es_case, heart.es_frame)}."
    )
    columns = ("", "LV", "Truth", "RV", "Truth")
    found = table("Cardiac function", columns, rows, phases if heart.es_case else "", heart.note)
    nothing = TextTable("Cardiac function", (), (), f"No numbers. {why_missing(heart)}")
    return found[0] if found else nothing


def why_missing(heart: HeartFunction) -> str:
    """Why a cardiac cycle lacks numbers, as a sentence."""
    if heart.qc_status in WITH_NUMBERS:
        return heart.note or "A part is not in its masks."
    return f"Its status is {heart.qc_status}. {heart.note}".strip()


def _indexed(heart: HeartFunction) -> list[TextTable]:
    rows = []
    for name, end in _VENTRICLE[:3]:
        keys = (f"{side}_{end.removesuffix('_ml')}_index_ml_m2" for side in ("lv", "rv"))
        rows.append(TextRow([f"{name}/m²", *(number(getattr(heart, key)) for key in keys)]))
    mass = number(heart.myocardial_mass_index_g_m2)
    rows.append(TextRow(["Myocardial mass, g/m²", mass, UNKNOWN]))
    title = f"Indexed to a body surface of {number(heart.body_surface_area_m2, 2)} m²"
    return table(title, ("", "LV", "RV"), rows)


def _thickness(layers: Sequence[Thickness], truths: Truths, mask_title: str) -> list[TextTable]:
    in_um = any(layer.thickness_um is not None for layer in layers)
    quantity, unit = ("thickness_um", "µm") if in_um else ("thickness_px", "pixels")
    rows = []
    for layer in layers:
        values = (getattr(layer, quantity), truths.get((quantity, layer.label, layer.case)))
        rows.append(TextRow([layer.name, *map(number, values)], layer.label))
    notes = (layer.note for layer in layers)
    return table(f"Mean thickness, {unit}", ("", mask_title, "Truth"), rows, *notes)


def _fluid(fluids: Sequence[Fluid]) -> list[TextTable]:
    columns = ("", "Pixels", "Area, mm²", "En face, mm²", "Volume, mm³")
    rows = []
    for fluid in fluids:
        sizes = (fluid.area_mm2, fluid.en_face_area_mm2, fluid.volume_mm3)
        cells = [fluid.name, number(fluid.voxels, 0), *(number(size, 3) for size in sizes)]
        rows.append(TextRow(cells, fluid.label))
    return table("Fluid", columns, rows)


def _size(regions: Sequence[Region]) -> tuple[str, str, str]:
    """The best measure of size that the spacing allows, its title and its unit."""
    region = min(regions, key=lambda region: region.partly_drawn)
    if region.volume_ml is not None:
        return "volume_ml", "Volume", "ml"
    if region.area_mm2 is not None:
        return "area_mm2", "Largest area", "mm²"
    return "voxels", "Size", "pixels"


def _sizes(regions: Sequence[Region], truths: Truths, mask_title: str) -> list[TextTable]:
    first = regions[0]
    quantity, title, unit = _size(regions)
    rows = []
    for region in regions:
        sizes = (getattr(region, quantity), truths.get((quantity, region.label, region.case)))
        cells = [number(size, 0 if quantity == "voxels" else None) for size in sizes]
        name = region.name + " *" * bool(region.cut_off)
        rows.append(TextRow([name, *cells, number(region.intensity_mean)], region.label))
    cut = "* Reaches the edge of the scan, so it may be larger."
    return table(
        f"{title}, {unit}" + (f", in frame {first.frame}" if first.frame else ""),
        ("", mask_title, "Truth", "Mean intensity"),
        rows,
        cut if any(region.cut_off for region in regions) else "",
        *(region.note for region in regions),
    )


def _scores(scores: Sequence[Score], description: Description) -> list[TextTable]:
    scale, unit = distance_unit(scores[0].unit, description)
    rows = []
    for label, frames in grouped(scores, lambda score: score.label).items():
        distances = [scale * score.hd95 for score in frames if score.hd95 is not None]
        distance = number(fmean(distances) if distances else None)
        if len(frames) == 1 and frames[0].outcome != "found":
            distance = "missed" if frames[0].outcome == "missed" else "not in truth"
        dice = number(fmean(score.dice for score in frames), 3)
        rows.append(TextRow([frames[0].name, dice, distance], label))
    note = "Means over the frames." if scores[0].frame else ""
    return table("Against the truth", ("", "Dice", f"HD95, {unit}"), rows, note)


# Each scale is fixed, so that a colour means the same in every heart.
_VIEWS = (
    ("ed_thickness_mm", "End-diastolic thickness", "mm", 20, 1),
    ("es_thickness_mm", "End-systolic thickness", "mm", 20, 1),
    ("thickening_percent", "Thickening", "%", 120, 0),
)


def wall_table(title: str, segments: Sequence[WallSegment], note: str = "") -> list[TextTable]:
    """A bull's-eye of each segment's mean. With no `segments` there is only the `note`, if any."""
    views = []
    for quantity, name, unit, most, decimals in _VIEWS:
        known: list[list[float]] = [[] for _ in SEGMENTS]
        for row in segments:
            if (value := getattr(row, quantity)) is not None:
                known[row.segment - 1].append(value)
        values = [fmean(own) if own else None for own in known]
        texts = [number(value, decimals) for value in values]
        if any(known):
            views.append(
                {"title": name, "unit": unit, "most": most, "values": values, "texts": texts}
            )
    if not views:
        return [TextTable(title, (), (), f"Not measured. {note}")] if note else []
    notes = dict.fromkeys(filter(None, (note, *(row.note for row in segments))))
    return [TextTable(title, (), (), " ".join(notes), {"places": SEGMENTS, "views": views})]
