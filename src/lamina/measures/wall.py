"""The left ventricle's wall thickness, in the 16 segments of the American Heart Association.

The segments are those of Cerqueira et al., Circulation 2002. The mask is cut into short-axis
sections, and the wall is measured along rays from the middle of the cavity in each.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from lamina.core.geometry import Geometry
from lamina.measures.rows import WallSegment

SECTION_STEP_MM = 1.5

_MARGIN_MM = 8  # enough to see what lies behind the wall
_FINEST_PIXEL_MM = 0.7
_SMOOTHING_MM = 2


@dataclass(frozen=True, eq=False)
class Sections:
    """shares[part, section, row, column] from 0 to 1, of cavity, muscle and right ventricle.

    A pixel lies at `origins_mm[section] + (row, column) @ steps_mm`, in RAS.
    """

    shares: np.ndarray
    origins_mm: np.ndarray
    steps_mm: np.ndarray

    @property
    def normal(self) -> np.ndarray:
        """Across the sections, from the first to the last."""
        normal = unit(np.cross(*self.steps_mm))
        return normal if normal @ (self.origins_mm[-1] - self.origins_mm[0]) >= 0 else -normal


@dataclass(frozen=True, eq=False)
class HeartParts:
    """parts[part, i, j, k] around the left ventricle, from the index `start` of a grid."""

    parts: np.ndarray
    start: np.ndarray
    geometry: Geometry

    @classmethod
    def of(cls, cavity: np.ndarray, muscle: np.ndarray, right: np.ndarray, grid: Geometry) -> Self:
        both, box = cavity | muscle, []
        for axis, step in enumerate(grid.steps):
            held = np.flatnonzero(both.any(axis=tuple(n for n in range(3) if n != axis)))
            margin = int(_MARGIN_MM / step) + 1
            box.append(slice(max(held[0] - margin, 0), held[-1] + margin + 1))
        cavity, muscle, right = (part[tuple(box)] for part in (cavity, muscle, right))
        parts = np.stack([cavity & ~muscle, muscle, right])
        return cls(parts, np.array([side.start for side in box]), grid)

    def as_acquired(self) -> Sections:
        axis = self.geometry.slice_axis
        firsts = self.start + np.outer(np.arange(self.parts.shape[axis + 1]), np.eye(3)[axis])
        return Sections(
            np.moveaxis(self.parts, axis + 1, 1).astype(np.float32),
            self.geometry.positions(firsts),
            np.delete(self.geometry.affine[:3, :3].T, axis, axis=0),
        )

    def across(self, axis: np.ndarray) -> Sections:
        """Sections at right angles to `axis`, by linear interpolation."""
        from scipy.ndimage import affine_transform

        to_world = self.geometry.affine[:3, :3]
        pixel_mm = max(min(self.geometry.steps), _FINEST_PIXEL_MM)
        frame = np.array([axis, *plane_across(axis)])
        along = np.argwhere(self.parts[0] | self.parts[1]) @ to_world.T @ frame.T
        margin = np.array([SECTION_STEP_MM, _MARGIN_MM, _MARGIN_MM])
        low, high = along.min(axis=0) - margin, along.max(axis=0) + margin
        steps = np.array([SECTION_STEP_MM, pixel_mm, pixel_mm])
        shape = tuple(((high - low) / steps).astype(int) + 1)
        matrix = np.linalg.solve(to_world, frame.T * steps)
        offset = np.linalg.solve(to_world, low @ frame)
        shares = [
            affine_transform(part, matrix, offset, shape, np.float32, 1, "grid-constant")
            for part in self.parts.view(np.uint8)
        ]
        first = self.geometry.positions(self.start[None])[0] + low @ frame
        origins = first + np.outer(np.arange(shape[0]), SECTION_STEP_MM * axis)
        return Sections(np.stack(shares), origins, pixel_mm * frame[1:])

    def long_axis(self) -> np.ndarray:
        """The direction that the cavity's wall faces least, and its opening most."""
        from scipy.ndimage import gaussian_filter

        strides = [max(int(_SMOOTHING_MM / step), 1) for step in self.geometry.steps]
        to_world = self.geometry.affine[:3, :3] * strides
        sigma = _SMOOTHING_MM / np.linalg.norm(to_world, axis=0)
        cavity, muscle = (
            gaussian_filter(np.pad(part.astype(np.float32), 1, "edge"), sigma, mode="nearest")
            for part in self.parts[:2, :: strides[0], :: strides[1], :: strides[2]]
        )
        slopes = np.stack(np.gradient(cavity), axis=-1).reshape(-1, 3) @ np.linalg.inv(to_world)
        walled = (muscle / np.maximum(1 - cavity, 1e-3)).ravel().clip(0, 1)
        weights = (2 * walled - 1) / np.maximum(np.linalg.norm(slopes, axis=1), 1e-6)
        return np.linalg.eigh((slopes.T * weights) @ slopes)[1][:, 0]


def unit(vectors: np.ndarray) -> np.ndarray:
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)


def plane_across(axis: np.ndarray) -> np.ndarray:
    """Two unit vectors at right angles to `axis` and to each other."""
    first = unit(np.cross(axis, np.eye(3)[np.abs(axis).argmin()]))
    return np.array([first, np.cross(axis, first)])


def flattened(vectors: np.ndarray, axis: np.ndarray) -> np.ndarray:
    """`vectors` less their part along `axis`."""
    return vectors - np.multiply.outer(vectors @ axis, axis)


RAYS = 180

_SAMPLES_PER_PIXEL = 3
_CLOSED_SHARE = 0.9  # of its rays meet muscle in a ring; the outflow tract opens it further
_WHOLE_SHARE = 0.9  # a section with less cavity only grazes its end
_CONTACT_MM = 3


class Ring(NamedTuple):
    """One section in which muscle surrounds the cavity, with its thickness along each ray."""

    section: int
    centre_mm: np.ndarray
    thickness_mm: np.ndarray
    septal: np.ndarray  # the rays that meet the right ventricle just behind the wall
    spread_mm2: np.ndarray  # the covariance of the cavity's points
    pixels: int


def rays_in(sections: Sections) -> np.ndarray:
    """Unit vectors at even angles in the plane of the sections."""
    angles = (np.arange(RAYS) + 0.5) * 2 * np.pi / RAYS
    return np.stack([np.cos(angles), np.sin(angles)], axis=1) @ plane_across(sections.normal)


def rings_in(sections: Sections) -> list[Ring]:
    """The sections in which muscle surrounds the cavity."""
    rays = rays_in(sections) @ np.linalg.pinv(sections.steps_mm)  # rows and columns in a millimetre
    return [ring for n in range(len(sections.origins_mm)) if (ring := _ring(sections, n, rays))]


def centre_line(sections: Sections, rings: list[Ring]) -> np.ndarray:
    """The direction of the line through the rings' centres, from the first to the last."""
    centres = np.array([ring.centre_mm for ring in rings])
    first, second = np.triu_indices(len(rings), 1)
    moves = centres[second] - centres[first]
    # The median slope, since one breath-hold may have shifted its slice.
    plane = plane_across(sections.normal)
    slope = np.median(moves @ plane.T / (moves @ sections.normal)[:, None], axis=0)
    return unit(sections.normal + slope @ plane)


def _ring(sections: Sections, section: int, rays: np.ndarray) -> Ring | None:
    from scipy.ndimage import label, map_coordinates

    cavity, muscle, right = sections.shares[:, section]
    pieces, count = label(cavity > 0.5)
    if not (count and muscle.any()):
        return None
    cavity = pieces == 1 + np.bincount(pieces.ravel())[1:].argmax()
    shares = sections.shares[0, section] * cavity
    points = np.argwhere(cavity)
    centre = points.mean(axis=0)
    step_mm = np.linalg.norm(sections.steps_mm, axis=1).min() / _SAMPLES_PER_PIXEL
    reach = np.linalg.norm((np.argwhere(muscle) - centre) @ sections.steps_mm, axis=1).max()
    radii = np.arange(step_mm / 2, reach + 2 * _CONTACT_MM, step_mm)
    at = centre[:, None, None] + rays.T[..., None] * radii
    blood, wall, beyond = (
        map_coordinates(part, at, order=1, mode="grid-constant") for part in (shares, muscle, right)
    )
    # The first stretch of muscle past the last blood, so that no papillary muscle counts.
    sample = np.arange(len(radii))
    clear = blood >= _WHOLE_SHARE * blood.max(axis=1, keepdims=True)
    last = np.where(clear & (blood > 0), sample, 0).max(axis=1, keepdims=True)
    met = (wall > 0.01) & (sample >= last - _SAMPLES_PER_PIXEL)
    inside = met & (np.cumsum(np.diff(met, axis=1, prepend=False), axis=1) == 1)
    thickness = (wall * inside).sum(axis=1) * step_mm
    walled = (wall * inside).max(axis=1) > 0.25
    if walled.mean() < _CLOSED_SHARE:
        return None
    outer = np.where(inside, radii, 0).max(axis=1, keepdims=True)
    septal = ((beyond > 0.5) & (radii < outer + _CONTACT_MM)).any(axis=1) & walled
    whole = np.median(shares[cavity]) > _WHOLE_SHARE
    spread = np.cov(points.T, bias=True) + np.eye(2) / 12
    return Ring(
        section,
        sections.origins_mm[section] + centre @ sections.steps_mm,
        np.where(walled & whole, thickness, np.nan),
        septal,
        sections.steps_mm.T @ spread @ sections.steps_mm,
        len(points),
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
    """The wall in three masks[i, j, k]. Unless the header's orientation is real
    (`posed`), the slices are taken to be seen from the apex, as scanners store them.
    """
    crop = HeartParts.of(cavity, muscle, right, grid)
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


def _as_acquired(crop: HeartParts) -> tuple[Sections, list[Ring], np.ndarray] | None:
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


def _cut_anew(crop: HeartParts) -> tuple[Sections, list[Ring], np.ndarray]:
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


class SegmentPlace(NamedTuple):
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
    *(SegmentPlace(f"basal {name}", 0, start, 60) for name, start in _SIXTHS.items()),
    *(SegmentPlace(f"mid {name}", 1, start, 60) for name, start in _SIXTHS.items()),
    *(SegmentPlace(f"apical {name}", 2, start, 90) for name, start in _QUARTERS.items()),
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
