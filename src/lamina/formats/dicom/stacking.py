"""From the positions of frames to a grid. Thickness tags and file names play no part."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from lamina.errors import LaminaError, warn
from lamina.formats.dicom.frames import Frame
from lamina.formats.stored import LPS
from lamina.geometry import Geometry

SAME_PLACE_MM = 0.005
EVEN_STEPS = 0.05  # how far rounding may move a slice, in steps


@dataclass(frozen=True, eq=False)
class Series:
    """The `Source.header` of a DICOM scan: frames[slice][time], and the grid that they make."""

    frames: tuple[tuple[Frame, ...], ...]
    geometry: Geometry


def stack(frames: list[Frame]) -> Series:
    first = frames[0]
    if first.position is None:
        step = first.number("PixelMeasuresSequence", "SpacingBetweenSlices")
        spacing = (*(first.spacing_mm or (None, None)), abs(step) if step else None)
        geometry = Geometry.unoriented((*first.size, len(frames)), spacing)
        return Series(tuple((frame,) for frame in frames), geometry)
    where = first.path.parent if len({frame.path for frame in frames}) > 1 else first.path
    places = [_in_time_order(place) for place in by_place(frames)]
    if len(counts := {len(place) for place in places}) > 1:
        raise LaminaError(
            f"{where} has {min(counts)} images at some positions of a series and {max(counts)} at "
            "others. Copy the missing images, or give each acquisition a folder of its own."
        )
    geometry = grid_through(first, np.array([place[0].position for place in places]), where)
    if geometry.slice_offsets_mm is not None:
        gaps = np.diff(geometry.slice_offsets_mm)
        at = int(np.abs(gaps - np.median(gaps)).argmax())
        warn(
            f"{where} has uneven slices, or lacks some: {places[at][0].path.name} and "
            f"{places[at + 1][0].path.name} (slices {at + 1} and {at + 2}) are {gaps[at]:.4g} mm "
            f"apart, and the median is {np.median(gaps):.4g} mm. Each keeps its true position."
        )
    return Series(tuple(places), geometry)


def by_place(frames: list[Frame]) -> list[list[Frame]]:
    """Frames grouped by their plane, in order along its normal."""
    depths = np.array([frame.position for frame in frames]) @ normal_of(frames[0])
    order = np.argsort(depths, kind="stable")
    starts = np.flatnonzero(np.diff(depths[order]) > SAME_PLACE_MM) + 1
    places = [[frames[index] for index in part] for part in np.split(order, starts)]
    for place in places:
        if np.ptp(np.array([frame.position for frame in place]), axis=0).max() > 0.1:
            raise LaminaError(f"{place[-1].path} has tiles side by side. Export whole slices.")
    return places


def normal_of(frame: Frame) -> np.ndarray:
    normal = np.cross(*np.asarray(frame.directions))
    return normal / np.linalg.norm(normal)


def stated_step_mm(frame: Frame) -> float | None:
    step = frame.number("PixelMeasuresSequence", "SpacingBetweenSlices")
    return abs(step or frame.number("PixelMeasuresSequence", "SliceThickness") or 0) or None


def grid_through(first: Frame, positions: np.ndarray, where: Path) -> Geometry:
    """The grid of slices like `first` at positions[slice, 3]. A tilted gantry gives shear."""
    count = len(positions)
    affine = np.eye(4)
    affine[:3, :2] = np.asarray(first.directions).T * (first.spacing_mm or 1)
    affine[:3, 3] = positions[0]
    offsets = None
    if count == 1:
        affine[:3, 2] = normal_of(first) * (stated_step_mm(first) or 1)
    else:
        affine[:3, 2] = (positions[-1] - positions[0]) / (count - 1)
        i, j, k = np.linalg.solve(affine[:3, :3], (positions - positions[0]).T)
        if np.abs([i, j]).max() > 0.5:
            raise LaminaError(
                f"{where} has slices that lie up to {np.abs([i, j]).max():.1f} pixels to the side "
                "of the others, so they make no grid. Resample the series, or separate its parts."
            )
        if np.abs(k - np.arange(count)).max() > EVEN_STEPS:
            offsets = tuple((k * np.linalg.norm(affine[:3, 2])).tolist())
    in_plane = first.spacing_mm is not None
    known = (in_plane, in_plane, count > 1 or stated_step_mm(first) is not None)
    return Geometry((*first.size, count), LPS @ affine, known, slice_offsets_mm=offsets)


def _in_time_order(place: list[Frame]) -> tuple[Frame, ...]:
    """The frames at one position, less any second copy of a file."""
    if len(place) == 1:
        return (place[0],)
    distinct = {(str(f.header.get("SOPInstanceUID") or f.path), f.order): f for f in place}
    return tuple(distinct[key] for key in sorted(distinct, key=lambda key: key[::-1]))
