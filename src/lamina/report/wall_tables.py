"""The left ventricle's wall as a bull's-eye, of one heart or of all."""

from collections.abc import Sequence
from statistics import fmean

from lamina.measures.heart.segments import SEGMENTS
from lamina.measures.results import WallSegment
from lamina.report.text_tables import TextTable, number

# Each scale is fixed, so that a colour means the same in every heart.
_VIEWS = (
    ("ed_thickness_mm", "End-diastolic thickness", "mm", 20, 1),
    ("es_thickness_mm", "End-systolic thickness", "mm", 20, 1),
    ("thickening_percent", "Thickening", "%", 120, 0),
)


def wall_table(title: str, segments: Sequence[WallSegment], note: str = "") -> list[TextTable]:
    """The mean of each segment over its rows. With no rows there is only the `note`, if any."""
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
