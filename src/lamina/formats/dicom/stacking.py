"""From the positions of frames to a grid. Thickness tags and file names play no part."""

import re
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from pydicom import Dataset

from lamina.core.axes import StatedAxis
from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import Geometry
from lamina.formats.dicom import bscans
from lamina.formats.dicom.frames import Frame
from lamina.formats.dicom.places import even_line, positions_of
from lamina.formats.stored import LPS

Places = list[list[Frame]]  # [slice][frame or channel]


@dataclass(frozen=True, eq=False)
class Series:
    """The `Source.header` of a DICOM scan: its frames, their grid, and one file's whole header."""

    frames: Places
    geometry: Geometry
    header: Dataset
    folder: Path


def geometry_of(places: Places, where: Path) -> Geometry:
    """The grid of a scan's slices. `where` is what to call it in a message."""
    slices = [place[0] for place in places]
    first = slices[0]
    if not first.placed:
        step_mm, raster = bscans.step_and_raster(slices, where)
        spacing = (*(first.spacing_mm or (None, None)), step_mm)
        return replace(Geometry.unoriented((*first.file.size, len(slices)), spacing), raster=raster)
    fewest, most = min(places, key=len), max(places, key=len)
    if len(fewest) != len(most):
        raise LaminaError(
            f"{where} has {len(fewest)} images at some positions of a series, such as "
            f"{fewest[0].file.name}, and {len(most)} that differ at others, such as "
            f"{most[0].file.name} and {most[-1].file.name}. Copy the missing images, or remove "
            "those that do not belong."
        )
    geometry = grid_through(first, positions_of(slices), where)
    if geometry.slice_offsets_mm is not None:
        gaps = np.diff(geometry.slice_offsets_mm)
        at = int(np.abs(gaps - np.median(gaps)).argmax())
        warn(
            f"{where} has uneven slices, or lacks some: {slices[at].file.name} and "
            f"{slices[at + 1].file.name} (slices {at + 1} and {at + 2}) are {gaps[at]:.4g} mm "
            f"apart, and the median is {np.median(gaps):.4g} mm. Each keeps its true position."
        )
    return geometry


def check_whole_slices(places: Places, folder: Path) -> None:
    for place in places:
        if len(place) > 1 and np.ptp(positions_of(place), axis=0).max() > 0.1:
            name = place[-1].file.name
            raise LaminaError(f"{folder / name} has tiles side by side. Export whole slices.")


def grid_through(first: Frame, positions: np.ndarray, where: Path) -> Geometry:
    """The grid of slices like `first` at positions[slice, 3]. A tilted gantry gives shear."""
    count = len(positions)
    affine = np.eye(4)
    affine[:3, :2] = np.asarray(first.directions).T * (first.spacing_mm or 1)
    affine[:3, 3] = positions[0]
    offsets = None
    if count == 1:
        affine[:3, 2] = first.normal * (first.lone_step_mm or 1)
    else:
        line = even_line(positions, np.arange(count), first.lone_step_mm)
        ends = (positions[0], (positions[-1] - positions[0]) / (count - 1))
        affine[:3, 3], affine[:3, 2] = line or ends
        i, j, k = np.linalg.solve(affine[:3, :3], (positions - affine[:3, 3]).T)
        if np.abs([i, j]).max() > 0.5:
            raise LaminaError(
                f"{where} has slices that lie up to {np.abs([i, j]).max():.1f} pixels to the side "
                "of the others, so they make no grid. Resample the series, or separate its parts."
            )
        if line is None:
            offsets = tuple((k * np.linalg.norm(affine[:3, 2])).tolist())
    in_plane = first.spacing_mm is not None
    known = (in_plane, in_plane, count > 1 or first.lone_step_mm is not None)
    return Geometry((*first.file.size, count), LPS @ affine, known, slice_offsets_mm=offsets)


def fourth_axis(places: Places) -> StatedAxis | None:
    """Echoes and b-values are channels; and phases or times are frames. None if nothing says."""
    place = places[0]
    if len({frame.contrast for frame in place}) > 1:
        return "channels"
    return "frames" if len({frame.time for frame in place}) > 1 else None


def order_is_known(places: Places) -> bool:
    """Whether programs that sort by position, by number or by name all stack the slices alike."""
    slices = [place[0] for place in places]
    numbers = [(frame.file.number, frame.index) for frame in slices]
    names = [re.sub(r"\d+", lambda digits: digits[0].zfill(64), f.file.name) for f in slices]
    backwards = len(set(names)) > 1 and names == sorted(names, reverse=True)
    one_series = len({frame.file.series for frame in slices}) == 1
    return one_series and numbers == sorted(numbers) and not backwards
