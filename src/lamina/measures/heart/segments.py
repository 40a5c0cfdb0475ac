"""The 16 segments of the American Heart Association (Cerqueira et al., Circulation 2002)."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from lamina.measures.heart.wall import Wall
from lamina.measures.results import WallSegment


class Place(NamedTuple):
    """A segment's third, from the base, and its angles from mid-septum towards anterior."""

    name: str
    level: int
    start_degrees: int
    width_degrees: int


_SIXTHS = {
    **{"anterior": 60, "anteroseptal": 0, "inferoseptal": 300},
    **{"inferior": 240, "inferolateral": 180, "anterolateral": 120},
}
_QUARTERS = {"anterior": 45, "septal": 315, "inferior": 225, "lateral": 135}
SEGMENTS = (
    *(Place(f"basal {name}", 0, start, 60) for name, start in _SIXTHS.items()),
    *(Place(f"mid {name}", 1, start, 60) for name, start in _SIXTHS.items()),
    *(Place(f"apical {name}", 2, start, 90) for name, start in _QUARTERS.items()),
)


def segment_rows(
    study: str, patient: str, case: str, ed: Wall | None, es: Wall | None, note: str = ""
) -> Iterator[WallSegment]:
    """A row for each segment. Both phases take their directions from end-diastole."""
    if (guide := ed or es) is None:
        return
    means = zip(SEGMENTS, _means(ed, guide), _means(es, guide), strict=True)
    for number, (place, relaxed, contracted) in enumerate(means, 1):
        gain_mm = gain_percent = None
        if relaxed and contracted:
            gain_mm, gain_percent = contracted - relaxed, 100 * (contracted / relaxed - 1)
        yield WallSegment(
            study, patient, case, number, place.name,
            relaxed, contracted, gain_mm, gain_percent, f"{guide.note} {note}".strip(),
        )  # fmt: skip


def _means(wall: Wall | None, guide: Wall) -> list[float | None]:
    if wall is None:
        return [None] * len(SEGMENTS)
    depths = wall.centres_mm @ guide.apex
    step = np.median(np.abs(np.diff(depths)))
    levels = (3 * (depths - depths.min() + step / 2) / (np.ptp(depths) + step)).astype(int)
    degrees = np.degrees(np.arctan2(wall.rays @ guide.anterior, wall.rays @ guide.septum))
    means = []
    for place in SEGMENTS:
        rays = (degrees - place.start_degrees) % 360 < place.width_degrees
        own = wall.thickness_mm[levels == place.level][:, rays]
        means.append(float(np.nanmean(own)) if np.isfinite(own).any() else None)
    return means
