"""DICOM segmentations: binary, fractional and label maps."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels import iter_pixels

from lamina.errors import LaminaError, warn
from lamina.formats import grids
from lamina.formats.colours import Colour
from lamina.formats.dicom import stacking
from lamina.formats.dicom.frames import Frame, frames_of
from lamina.formats.dicom.seg_note import SegNote
from lamina.formats.limits import check_shape
from lamina.formats.segments import check_count, paint
from lamina.formats.stored import LPS, Stored
from lamina.formats.values import integer_type
from lamina.geometry import SAME_POSITION_VOXELS, Geometry


def read(seg: Dataset, path: Path) -> Stored:
    frames = frames_of(seg, path)
    if not all(frame.stacks_with(frames[0]) for frame in frames):
        raise LaminaError(f"{path} has frames with no position, or in several planes. Use NIfTI.")
    segments = {int(item.SegmentNumber): item for item in seg.SegmentSequence if item.SegmentNumber}
    check_count(path, len(segments))
    note = SegNote.of(seg)
    values, names, colours = _labels(segments, note)
    geometry = note.geometry if note else None
    if geometry is None or _slice_indices(frames, geometry) is None:
        geometry = _grid(frames, path)
    indices = _slice_indices(frames, geometry)
    if indices is None:
        raise LaminaError(f"{path} has frames that lie on no one grid. Export it again.")
    times = [
        int(f.number("FrameContentSequence", "TemporalPositionIndex") or 1) - 1 for f in frames
    ]
    shape = (*geometry.shape, max(max(times) + 1, note.times if note else 1))
    check_shape(path, shape)
    dtype = integer_type(min(values.values(), default=0), max(values.values(), default=0))
    labels = np.zeros(shape, dtype, order="F")
    if fractional := seg.get("SegmentationType") == "FRACTIONAL":
        warn(f"{path} holds fractions. A voxel counts as inside where it is above one half.")
    half = int(seg.MaximumFractionalValue) / 2 if fractional else 0
    for frame, k, time, picture in zip(frames, indices, times, _pictures(seg, path), strict=True):
        if seg.get("SegmentationType") == "LABELMAP":
            labels[:, :, k, time] = picture.T
        else:
            number = int(frame.get("SegmentIdentificationSequence", "ReferencedSegmentNumber"))
            paint(labels[:, :, k, time], (picture > half).T, values[number], names, path)
    voxels = labels if shape[3] > 1 else labels[..., 0]
    return Stored(voxels, geometry, names=names, colours=colours, partial=True)


def _labels(
    segments: dict[int, Dataset], note: SegNote | None
) -> tuple[dict[int, int], dict[int, str], dict[int, Colour]]:
    """Each segment's value, and each value's name and colour."""
    labels = {number: str(item.get("SegmentLabel") or number) for number, item in segments.items()}
    # A note that an editor has carried over to other segments no longer describes them.
    if note and labels == {n: label for n, (label, _) in enumerate(note.segments, 1)}:
        values = {n: value for n, (_, value) in enumerate(note.segments, 1)}
        return values, note.names, note.colours
    import highdicom

    lab = highdicom.color.CIELabColor
    colours = {
        number: lab.from_dicom_value(item.RecommendedDisplayCIELabValue).to_rgb(clip=True)
        for number, item in segments.items()
        if item.get("RecommendedDisplayCIELabValue")
    }
    return {number: number for number in segments}, labels, colours


def _grid(frames: list[Frame], path: Path) -> Geometry:
    """The even grid through the frames, with the empty ones put back, if there is one."""
    positions = np.array([place[0].position for place in stacking.by_place(frames)])
    depths = (positions - positions[0]) @ stacking.normal_of(frames[0])
    stated = frames[0].number("PixelMeasuresSequence", "SpacingBetweenSlices")
    for step in (abs(stated or 0), np.diff(depths).min()) if len(depths) > 1 else ():
        steps = round(depths[-1] / step) if step else 0
        places = depths / depths[-1] * steps
        fits = np.abs(places - np.rint(places)).max() <= stacking.EVEN_STEPS
        if steps and fits and abs(depths[-1] / steps - step) < 0.02 * step:
            check_shape(path, (*frames[0].size, steps + 1))
            if steps < 2**16:
                positions = np.linspace(positions[0], positions[-1], steps + 1)
                break
    return stacking.grid_through(frames[0], positions, path)


def _slice_indices(frames: list[Frame], geometry: Geometry) -> list[int] | None:
    """The slice of each frame, or None if they do not lie on this grid."""
    first = frames[0]
    axes = np.asarray(first.directions).T * (first.spacing_mm or 1)
    found = grids.indices_of(np.array([f.position for f in frames]) @ LPS[:3, :3], geometry)
    slices = np.rint(found[:, 2])
    fits = (
        first.size == geometry.shape[:2]
        and np.allclose(LPS[:3, :3] @ axes, geometry.affine[:3, :2], atol=1e-3)
        and np.abs(found[:, :2]).max() <= 0.5
        and np.abs(found[:, 2] - slices).max() <= SAME_POSITION_VOXELS
        and 0 <= slices.min() <= slices.max() < geometry.shape[2]
    )
    return slices.astype(int).tolist() if fits else None


def _pictures(seg: Dataset, path: Path) -> Iterator[np.ndarray]:
    if seg.BitsAllocated != 1 or seg.file_meta.TransferSyntaxUID.is_encapsulated:
        yield from iter_pixels(seg)
        return
    # Frames follow each other bit by bit, so one can start in the middle of a byte.
    size, count = seg.Rows * seg.Columns, int(seg.get("NumberOfFrames") or 1)
    packed = np.frombuffer(seg.get("PixelData") or b"", np.uint8)
    if packed.size * 8 < size * count:
        raise LaminaError(f"{path} is cut short. Copy or export it again.")
    for start in range(0, size * count, size):
        bits = np.unpackbits(packed[start // 8 : (start + size) // 8 + 1], bitorder="little")
        yield bits[start % 8 :][:size].reshape(seg.Rows, seg.Columns)
