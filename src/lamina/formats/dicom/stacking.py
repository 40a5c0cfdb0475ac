"""From the positions of slices to a grid. Thickness tags and file names play no part.

B-scans have no useful position in the patient. Their order, step and direction come from where they
lie on the fundus picture.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from lamina.core.errors import LaminaError
from lamina.core.geometry import Geometry, Raster, raster_of, raster_step
from lamina.formats.dicom.images import Image, Setup, dot, grouped
from lamina.formats.stored import LPS

_EVEN_STEPS = 0.05  # how far a slice may lie from its place in an even series, in steps
_LEAST_BSCAN_STEP_MM = 0.0005


def positions_of(images: list[Image]) -> np.ndarray:
    return np.array([image.position for image in images])


def pixel_axes(plane: Setup) -> np.ndarray:
    """The steps from one pixel to the next, as [x y z, across or down]."""
    return np.reshape(plane.directions or (), (2, 3)).T * (plane.spacing_mm or 1)


def in_pixels(offsets_mm: np.ndarray, plane: Setup) -> np.ndarray:
    """How far offsets[n, 3] move within a plane, as [n, across or down]."""
    axes = pixel_axes(plane)
    return offsets_mm @ axes / np.square(axes).sum(axis=0)


def sideways_pixels(plane: Setup, positions: np.ndarray) -> float:
    """How far a slice lies from the line through the first and the last."""
    offsets = positions - positions[0]
    depths = offsets @ np.array(plane.normal)
    line = np.outer(depths / (depths[-1] or 1), offsets[-1])
    return float(np.abs(in_pixels(offsets - line, plane)).max())


def grid_through(plane: Setup, positions: np.ndarray, where: Path) -> Geometry:
    """The grid of slices at positions[slice, 3]. A tilted gantry gives shear."""
    count = len(positions)
    affine = np.eye(4)
    affine[:3, :2], affine[:3, 3] = pixel_axes(plane), positions[0]
    offsets = None
    if count == 1:
        affine[:3, 2] = np.array(plane.normal) * (plane.lone_step_mm or 1)
    else:
        line = even_line(positions, np.arange(count), plane.lone_step_mm)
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
    in_plane = plane.spacing_mm is not None
    known = (in_plane, in_plane, count > 1 or plane.lone_step_mm is not None)
    return Geometry((*plane.size, count), LPS @ affine, known, slice_offsets_mm=offsets)


def even_line(
    positions: np.ndarray, indices: np.ndarray, stated_step_mm: float | None
) -> tuple[np.ndarray, np.ndarray] | None:
    """The origin and step of an even series with positions[n, 3] at `indices`, if one fits.

    Positions written with few decimals may each be off by half of the last decimal. Such a series
    is fitted by least squares, as its two ends are no truer than the rest.
    """
    step = (positions[-1] - positions[0]) / indices[-1]
    length = float(np.linalg.norm(step))
    errors = positions - positions[0] - np.outer(indices, step)
    units = np.array([_last_decimal(column) for column in positions.T])
    # Steps of 2 and 3 whole millimetres may be just that, unless the header says 2.5.
    stated = stated_step_mm and abs(stated_step_mm - length) * indices[-1] <= 1
    whole_mm = stated_step_mm is not None and stated and stated_step_mm % 1 != 0
    units[(units > 0.45 * length) | ((units == 1) & (not whole_mm))] = 0
    if (np.abs(errors) <= units + 1e-3 * length).all() and np.abs(errors).max() > 1e-3 * length:
        step, origin = np.polyfit(indices, positions, 1)
        misfit = np.abs(positions - origin - np.outer(indices, step))
        if (misfit <= 0.75 * units + 1e-3 * length).all():
            return origin, step
        step = (positions[-1] - positions[0]) / indices[-1]
    even = np.abs(errors @ step).max() <= _EVEN_STEPS * length**2
    return (positions[0], step) if even else None


def _last_decimal(numbers: np.ndarray) -> float:
    """The coarsest power of ten on whose multiples all the numbers lie, or 0."""
    fitting = (n for n in range(4) if np.abs(numbers - numbers.round(n)).max() < 1e-6)
    return 10.0 ** -next(fitting, np.inf)


def bscan_volumes(images: list[Image]) -> list[list[Image]]:
    """The scans among images that do not stack by position: each file, or a raster of B-scans."""
    scans = []
    for group in grouped(images, lambda i: (i.setup.size, i.setup.laterality, i.acquisition or 0)):
        group.sort(key=lambda image: (image.moment.temporal or 0, image.number or 0))
        files = grouped(group, lambda image: image.name)
        if len(files) == len(group) > 2 and _is_raster(whole := _in_raster_order(group)):
            scans.append(whole)
        else:
            scans += [_in_raster_order(sorted(own, key=lambda i: i.index)) for own in files]
    return scans


def unplaced_grid(images: list[Image], where: Path) -> Geometry:
    """The grid of pictures or B-scans. Lines, circles and stars have no step between them."""
    first = images[0].setup
    step_mm = _measured_step_mm(images) or first.stated_step_mm
    raster: Raster | None = Raster()
    if (ends := _fundus_ends(images)) is not None:
        if (step := raster_step(ends)) is None:
            step_mm = raster = None
        else:
            raster = raster_of(ends, where)
            if step_mm is None and first.spacing_mm:
                # The first B-scan's length, in millimetres and on the fundus, gives the scale.
                length_mm = first.size[0] * first.spacing_mm[0]
                step_mm = step * length_mm / float(np.linalg.norm(ends[0, 1] - ends[0, 0]))
    elif first.modality == "OPT" and _turn(images):
        step_mm = raster = None
    spacing_mm = (*(first.spacing_mm or (None, None)), step_mm)
    return replace(Geometry.unoriented((*first.size, len(images)), spacing_mm), raster=raster)


def _turn(images: list[Image]) -> bool:
    """Whether B-scans face different ways, as in a star."""
    normals = [image.setup.normal for image in images if image.setup.normal]
    return any(abs(dot(normal, normals[0])) < 0.99 for normal in normals)


def _is_raster(images: list[Image]) -> bool:
    if images[0].setup.modality != "OPT":
        return False
    ends = _fundus_ends(images)
    return (_measured_step_mm(images) if ends is None else raster_step(ends)) is not None


def _in_raster_order(images: list[Image]) -> list[Image]:
    """As stored, unless that jumps to and fro across the raster."""
    if (ends := _fundus_ends(images)) is not None:
        along = ends[0, 1] - ends[0, 0]
        depths = ends[:, 0] @ [along[1], -along[0]]
    elif _are_parallel(images):
        depths = positions_of(images) @ np.array(images[0].setup.normal)
    else:
        return images
    ordered = [images[index] for index in np.argsort(depths)]
    return ordered if not _is_raster(images) and _is_raster(ordered) else images


def _fundus_ends(images: list[Image]) -> np.ndarray | None:
    """ends[B-scan, first or last column, x or y] on the fundus picture, if the header tells."""
    stated = [image.fundus_ends for image in images]
    if all(stated) and len(set(stated)) > 1:
        return np.reshape(stated, (-1, 2, 2))[..., ::-1]
    first = images[0].setup
    if first.directions is None or _measured_step_mm(images) is None:
        return None
    if abs(first.directions[4]) < 0.9:  # its depth does not run into the eye: a placeholder
        return None
    starts = positions_of(images)
    stops = starts + first.size[0] * pixel_axes(first)[:, 0]
    # Seen from in front, the patient's left is on the right, and the head is up.
    return np.stack([starts, stops], 1)[..., ::2] * [1, -1]


def _measured_step_mm(images: list[Image]) -> float | None:
    if len(images) < 2 or not _are_parallel(images):
        return None
    steps = np.diff(positions_of(images) @ np.array(images[0].setup.normal))
    step = abs(float(steps.mean()))
    even = step > _LEAST_BSCAN_STEP_MM and np.abs(steps - steps.mean()).max() <= 0.25 * step
    return step if even else None


def _are_parallel(images: list[Image]) -> bool:
    return all(image.position and image.setup.stacks_with(images[0].setup) for image in images)
