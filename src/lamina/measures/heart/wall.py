"""The left ventricle's wall across its long axis, with the ways to its apex and its septum."""

from dataclasses import dataclass

import numpy as np

from lamina.core.geometry import Geometry
from lamina.measures.heart.rings import Ring, centre_line, rays_in, rings_in
from lamina.measures.heart.sections import (
    SECTION_STEP_MM,
    Crop,
    Sections,
    flattened,
    plane_across,
    unit,
)

_THICK_SLICE_MM = 4
_FEWEST_RINGS = 3
_SHORTEST_MM = 24
_MOST_TILT_DEGREES = 20
_MOST_STRAIGHT_TILT_DEGREES = 4
_STRAIGHT_MM = 0.25
_MOST_OVAL = 1.8  # a cavity's length over its width, in sections that are short-axis
_CLEAR_TAPER = 0.05
_USUAL_APEX_RAS = np.array([-0.64, 0.62, -0.45])


class NoWallError(Exception):
    """The wall cannot be measured. The message says why."""


@dataclass(frozen=True, eq=False)
class Wall:
    """thickness_mm[ring, ray], NaN where a ray meets no muscle. Vectors are in RAS.

    `apex` and `septum` point there, and `anterior` completes them.
    """

    thickness_mm: np.ndarray
    centres_mm: np.ndarray
    rays: np.ndarray
    apex: np.ndarray
    septum: np.ndarray
    anterior: np.ndarray
    note: str


def measure_wall(
    cavity: np.ndarray, muscle: np.ndarray, right: np.ndarray, grid: Geometry, *, posed: bool
) -> Wall:
    """The wall in three masks[i, j, k]. Unless the grid is truly `posed`, it may be mirrored."""
    crop = Crop.of(cavity, muscle, right, grid)
    sections, rings, axis = _as_acquired(crop) or _cut_anew(crop)
    # A section that is not quite across the axis cuts the wall at a slant.
    rays = flattened(rays_in(sections), axis)
    thickness = np.array([ring.thickness_mm for ring in rings]) * np.linalg.norm(rays, axis=1)
    centres = np.array([ring.centre_mm for ring in rings])
    usual = _USUAL_APEX_RAS if posed else grid.affine[:3, grid.slice_axis]
    apex = axis * (_taper(sections, rings) or np.copysign(1, axis @ usual))
    towards = sum(unit(rays)[ring.septal].sum(axis=0) for ring in rings)
    if not np.any(towards):
        middle = grid.positions(np.argwhere(right).mean(axis=0)[None])[0]
        towards = middle - centres.mean(axis=0)
    septum = unit(flattened(np.asarray(towards), axis))
    # Seen from the apex, as scanners store the slices, anterior lies clockwise of the septum.
    across, down = np.delete(grid.affine[:3, :3].T, grid.slice_axis, axis=0)
    viewer = apex if posed else axis * np.copysign(1, axis @ np.cross(down, across))
    slant = _degrees(axis, unit(np.cross(across, down)))
    rough = max(grid.steps) >= _THICK_SLICE_MM and slant > _MOST_TILT_DEGREES
    note = f"Rough: the slices are thick, and {slant:.0f}° off the short axis." if rough else ""
    return Wall(thickness, centres, unit(rays), apex, septum, np.cross(septum, viewer), note)


def _as_acquired(crop: Crop) -> tuple[Sections, list[Ring], np.ndarray] | None:
    """The slices themselves, if they are thick and short-axis."""
    if max(crop.geometry.steps) < _THICK_SLICE_MM:
        return None
    rings = rings_in(sections := crop.as_acquired())
    if len(rings) < _FEWEST_RINGS:
        return None
    axis = centre_line(sections, rings)
    plane = plane_across(axis)
    ovals = [np.linalg.cond(plane @ ring.spread_mm2 @ plane.T) for ring in rings]
    aside = np.array([plane @ ring.centre_mm for ring in rings])
    scatter_mm = np.median(np.linalg.norm(aside - np.median(aside, axis=0), axis=1))
    most = _MOST_STRAIGHT_TILT_DEGREES
    if scatter_mm > _STRAIGHT_MM:  # breath-holds have shifted the slices, so the line says less
        most = _MOST_TILT_DEGREES
        if _degrees(axis, sections.normal) > most:
            axis = crop.long_axis()
            axis *= np.copysign(1, axis @ sections.normal)
    short_axis = _degrees(axis, sections.normal) <= most and np.median(ovals) <= _MOST_OVAL**2
    return (sections, rings, axis) if short_axis else None


def _degrees(first: np.ndarray, second: np.ndarray) -> float:
    """The angle between two lines."""
    return float(np.degrees(np.arccos(min(abs(first @ second), 1))))


def _cut_anew(crop: Crop) -> tuple[Sections, list[Ring], np.ndarray]:
    grid = crop.geometry
    if np.moveaxis(crop.parts[0], grid.slice_axis, 0).any(axis=(1, 2)).sum() < _FEWEST_RINGS:
        raise NoWallError(f"The LV is in fewer than {_FEWEST_RINGS} slices.")
    if grid.slice_offsets_mm is not None:
        raise NoWallError("The slices are uneven, and not thick short-axis ones with a whole wall.")
    axis = crop.long_axis()
    for _ in range(3):
        rings = rings_in(sections := crop.across(axis))
        if len(rings) * SECTION_STEP_MM < _SHORTEST_MM:
            raise NoWallError(f"Myocardium surrounds less than {_SHORTEST_MM} mm of the cavity.")
        axis = centre_line(sections, rings)
        if _degrees(axis, sections.normal) < 2:
            break
    return sections, rings, axis


def _taper(sections: Sections, rings: list[Ring]) -> int:
    """1 if the last section is the apical one, -1 if the first is, and 0 if nothing says."""

    def narrowing(areas: np.ndarray) -> float:
        half = len(areas) // 2
        return float(areas[:half].sum() - areas[-half:].sum()) / max(float(areas.sum()), 1)

    def is_cap(section: int, ring: Ring) -> bool:
        """Whether muscle closes the cavity, in the two sections beyond its last ring."""
        place = (ring.centre_mm - sections.origins_mm[ring.section]) @ to_pixels
        beyond = [n for n in (section, 2 * section - ring.section) if 0 <= n < count]
        row, column = place.round().astype(int)
        return any(sections.shares[1, n, row, column] > 0.5 for n in beyond)

    first, last, count = rings[0], rings[-1], len(sections.origins_mm)
    to_pixels = np.linalg.pinv(sections.steps_mm)
    caps = is_cap(last.section + 1, last) - is_cap(first.section - 1, first)
    left = narrowing(np.array([ring.pixels for ring in rings])) + 2 * _CLEAR_TAPER * caps
    # After an infarct the cavity may widen towards the apex, but the right ventricle never does.
    right = narrowing(sections.shares[2, [ring.section for ring in rings]].sum(axis=(1, 2)))
    return int(np.sign(left + right)) if abs(left + right) > _CLEAR_TAPER else 0
