"""Ophthalmic tomography: the order of B-scans, their step, and their way on the fundus."""

from pathlib import Path

import numpy as np

from lamina.core.axes import Raster
from lamina.formats.dicom.frames import Frame, grouped
from lamina.formats.dicom.places import SAME_PLACE_MM, positions_of
from lamina.formats.rasters import raster_of, raster_step


def volumes(frames: list[Frame]) -> list[list[Frame]]:
    """The scans among frames that do not stack by position: each file, or a raster of B-scans."""
    scans = []
    for group in grouped(frames, lambda f: (f.file.size, f.file.laterality, f.acquisition)):
        files = grouped(sorted(group, key=lambda frame: frame.order), lambda frame: frame.file)
        if len(files) == len(group) > 2 and _is_raster(whole := _in_order([f for (f,) in files])):
            scans.append(whole)
        else:
            scans += [_in_order(sorted(file, key=lambda frame: frame.index)) for file in files]
    return scans


def step_and_raster(frames: list[Frame], path: Path) -> tuple[float | None, Raster]:
    """The distance between B-scans, which lines, circles and stars lack, and their directions."""
    first = frames[0]
    step_mm = _measured_step_mm(frames) or first.stated_step_mm
    ends = _ends(frames)
    if ends is None:
        return step_mm, Raster()
    if (step := raster_step(ends)) is None:
        return None, Raster()
    if step_mm is None and first.spacing_mm:
        # The first B-scan's length, in millimetres and on the fundus, gives the fundus its scale.
        length_mm = first.file.size[0] * first.spacing_mm[0]
        step_mm = step * length_mm / float(np.linalg.norm(ends[0, 1] - ends[0, 0]))
    return step_mm, raster_of(ends, path)


def _is_raster(frames: list[Frame]) -> bool:
    ends = _ends(frames)
    found = _measured_step_mm(frames) if ends is None else raster_step(ends)
    return frames[0].file.modality == "OPT" and found is not None


def _in_order(frames: list[Frame]) -> list[Frame]:
    """As stored, unless that jumps to and fro across the raster."""
    if (ends := _ends(frames)) is not None:
        along = ends[0, 1] - ends[0, 0]
        depths = ends[:, 0] @ [along[1], -along[0]]
    elif _are_parallel(frames):
        depths = positions_of(frames) @ frames[0].normal
    else:
        return frames
    ordered = [frames[index] for index in np.argsort(depths)]
    return ordered if not _is_raster(frames) and _is_raster(ordered) else frames


def _ends(frames: list[Frame]) -> np.ndarray | None:
    """ends[B-scan, first or last column, x or y] on the fundus picture, if the header tells."""
    stated = [frame.fundus_ends for frame in frames if frame.fundus_ends is not None]
    if len(stated) == len(frames) > 1 and np.ptp(stated, axis=0).any():
        return np.array(stated)
    first = frames[0]
    if first.directions is None or _measured_step_mm(frames) is None:
        return None
    if abs(first.directions[1, 1]) < 0.9:  # its depth does not run into the eye: a placeholder
        return None
    length_mm = first.file.size[0] * (first.spacing_mm or (1,))[0]
    starts = positions_of(frames)
    # Seen from in front, the patient's left is on the right, and the head is up.
    return np.stack([starts, starts + length_mm * first.directions[0]], 1)[..., ::2] * [1, -1]


def _measured_step_mm(frames: list[Frame]) -> float | None:
    if len(frames) < 2 or not _are_parallel(frames):
        return None
    steps = np.diff(positions_of(frames) @ frames[0].normal)
    step = abs(float(steps.mean()))
    even = step > SAME_PLACE_MM / 10 and np.abs(steps - steps.mean()).max() <= 0.25 * step
    return step if even else None


def _are_parallel(frames: list[Frame]) -> bool:
    return all(frame.stacks_with(frames[0]) for frame in frames)
