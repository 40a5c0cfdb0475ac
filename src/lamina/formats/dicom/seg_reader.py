"""DICOM segmentations: binary, fractional and label maps."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset
from pydicom.pixels import iter_pixels

from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import Geometry
from lamina.core.overlaps import Overlaps
from lamina.formats import grids
from lamina.formats.colours import Colour
from lamina.formats.dicom import stacking
from lamina.formats.dicom.frames import Frame, frames_of
from lamina.formats.dicom.headers import FrameHeader, uid_text
from lamina.formats.dicom.places import by_place, even_line, positions_of
from lamina.formats.dicom.seg_fitting import Drawn, Picture, origin_of_seg
from lamina.formats.dicom.seg_items import given_code
from lamina.formats.dicom.seg_note import SegNote
from lamina.formats.limits import check_shape
from lamina.formats.segments import Canvas, check_count
from lamina.formats.stored import LPS, Stored

_ROUNDING_STEPS = 0.35  # the most that `even_line` lets rounding move a slice


def read(seg: Dataset, path: Path) -> Stored:
    frames = frames_of(seg, path)
    headers = [FrameHeader(seg, frame.index) for frame in frames]
    sources = [_source(header) for header in headers]
    segments = {int(item.SegmentNumber): item for item in seg.SegmentSequence if item.SegmentNumber}
    check_count(path, len(segments))
    note = SegNote.of(seg)
    values, names, colours, known = _labels(segments, note)
    if all(frame.position is None for frame in frames):
        geometry, indices = _by_source(frames[0], sources, len(segments), path)
    else:
        geometry, indices = _by_position(frames, note, path)
    times = [
        int(own.number("FrameContentSequence", "TemporalPositionIndex") or 1) - 1 for own in headers
    ]
    shape = (*geometry.shape, max(max(times) + 1, note.times if note else 1))
    canvas = Canvas(shape, set(values.values()), path)
    if fractional := seg.get("SegmentationType") == "FRACTIONAL":
        warn(f"{path} holds fractions. A voxel counts as inside where it is above one half.")
    half = int(seg.MaximumFractionalValue) / 2 if fractional else 0
    for own, k, time, picture in zip(headers, indices, times, _pictures(seg, path), strict=True):
        if seg.get("SegmentationType") == "LABELMAP":
            canvas.voxels[:, :, k, time] = picture.T
        else:
            number = int(own.get("SegmentIdentificationSequence", "ReferencedSegmentNumber"))
            canvas.paint((picture > half).T, values[number], np.s_[:, :, k, time])
    labels, overlaps = canvas.finished(known)
    voxels = labels if shape[3] > 1 else labels[..., 0]
    slices = dict(zip(indices, zip(frames, sources, strict=True), strict=True))
    drawn = Drawn(origin_of_seg(seg, sources), slices)
    # With the empty frames left out, the step between those that remain may be no thickness.
    depth_mm = frames[0].lone_step_mm or 0
    stored = Stored(voxels, geometry, drawn, names=names, colours=colours, overlaps=overlaps)
    codes = {
        names[values[number]]: code
        for number, item in segments.items()
        if (code := given_code(item.get("SegmentedPropertyTypeCodeSequence")))
        and values[number] in names
    }
    return replace(stored, codes=codes, partial=True, slice_depth_mm=depth_mm)


def _source(header: FrameHeader) -> Picture | None:
    """The picture that a frame was drawn on."""
    images = header.get("DerivationImageSequence", "SourceImageSequence")
    if not images or not (uid := uid_text(images[0], "ReferencedSOPInstanceUID")):
        return None
    return uid, int(np.ravel(images[0].get("ReferencedFrameNumber") or 1)[0]) - 1


def _by_source(
    first: Frame, sources: list[Picture | None], segments: int, path: Path
) -> tuple[Geometry, list[int]]:
    """A SEG of a radiograph or of B-scans has no positions. Its slices are its source's frames."""
    files = {source and source[0] for source in sources}
    if len(files) == 1:
        indices = [source[1] if source else 0 for source in sources]
    else:
        ranks = {source: rank for rank, source in enumerate(dict.fromkeys(sources))}
        indices = [ranks[source] for source in sources]
    if min(indices) < 0 or (None in files and len(sources) > segments):
        raise LaminaError(f"{path} does not say which image each frame lies on. Export it again.")
    spacing_mm = (*(first.spacing_mm or (None, None)), first.stated_step_mm)
    return Geometry.unoriented((*first.file.size, max(indices) + 1), spacing_mm), indices


def _by_position(
    frames: list[Frame], note: SegNote | None, path: Path
) -> tuple[Geometry, list[int]]:
    if not all(frame.stacks_with(frames[0]) for frame in frames):
        raise LaminaError(f"{path} has frames in several planes, or some in none. Use NIfTI.")
    if note and (indices := _slice_indices(frames, note.geometry)) is not None:
        return note.geometry, indices
    geometry = _grid(frames, path)
    if (indices := _slice_indices(frames, geometry)) is None:
        raise LaminaError(f"{path} has frames that lie on no one grid. Export it again.")
    return geometry, indices


def _labels(
    segments: dict[int, Dataset], note: SegNote | None
) -> tuple[dict[int, int], dict[int, str], dict[int, Colour], Overlaps]:
    """Each segment's value, each value's name and colour, and any overlaps that are noted."""
    labels = {number: str(item.get("SegmentLabel") or number) for number, item in segments.items()}
    # A note that an editor has carried over to other segments no longer describes them.
    if note and labels == {n: label for n, (label, _) in enumerate(note.segments, 1)}:
        values = {n: value for n, (_, value) in enumerate(note.segments, 1)}
        return values, note.names, note.colours, note.overlaps
    import highdicom

    lab = highdicom.color.CIELabColor
    colours = {
        number: lab.from_dicom_value(item.RecommendedDisplayCIELabValue).to_rgb(clip=True)
        for number, item in segments.items()
        if item.get("RecommendedDisplayCIELabValue")
    }
    return {number: number for number in segments}, labels, colours, {}


def _grid(frames: list[Frame], path: Path) -> Geometry:
    """The even grid through the frames, with the empty ones put back, if there is one."""
    first, places = frames[0], by_place(frames)
    stacking.check_whole_slices(places, path.parent)
    positions = positions_of([place[0] for place in places])
    gaps = np.diff(positions @ first.normal)
    if not gaps.size:
        return stacking.grid_through(first, positions, path)
    # The thickness is the truer step only where rounding alone sets it apart from the least gap.
    thickness = first.reconstruction.thickness_mm or 0
    steps = (first.stated_step_mm, abs(thickness - gaps.min()) < 0.1 and thickness, gaps.min())
    for step in filter(None, steps):
        # Gap by gap, so that the rounding of positions or of the step does not add up.
        counts = np.rint(gaps / step)
        indices = np.concatenate([[0], np.cumsum(counts)])
        close = abs(gaps.sum() - indices[-1] * step) <= 0.02 * gaps.sum() + min(0.1, step / 4)
        if counts.min() >= 1 and close and (line := even_line(positions, indices, step)):
            check_shape(path, (*first.file.size, indices[-1] + 1))
            if indices[-1] < 2**16:
                positions = line[0] + np.outer(np.arange(indices[-1] + 1), line[1])
                break
    return stacking.grid_through(first, positions, path)


def _slice_indices(frames: list[Frame], geometry: Geometry) -> list[int] | None:
    """The slice of each frame, or None if they do not lie on this grid."""
    first = frames[0]
    axes = np.asarray(first.directions).T * (first.spacing_mm or 1)
    found = grids.indices_of(positions_of(frames) @ LPS[:3, :3], geometry)
    slices = np.rint(found[:, 2])
    fits = (
        first.file.size == geometry.shape[:2]
        and np.allclose(LPS[:3, :3] @ axes, geometry.affine[:3, :2], atol=1e-3)
        and np.abs(found[:, :2]).max() <= 0.5
        and np.abs(found[:, 2] - slices).max() <= _ROUNDING_STEPS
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
