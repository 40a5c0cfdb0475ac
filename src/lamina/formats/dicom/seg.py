"""DICOM segmentations (SEG): binary, fractional and label maps are read, and binary is written.

The writer is Lamina's own, as highdicom refuses anonymised sources and cannot hold a cine's frames.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from dataclasses import replace
from pathlib import Path

import numpy as np
from pydicom import Dataset, uid
from pydicom.tag import Tag

from lamina.core.errors import LaminaError, warn
from lamina.core.geometry import Geometry
from lamina.core.overlaps import has_label, labels_in
from lamina.core.palette import Colour, label_colour, label_text
from lamina.core.scan import LabelMap, Scan
from lamina.formats.anatomy import TISSUE, Term, side_with_code, term_for
from lamina.formats.dicom.derived import (
    Derivation,
    Note,
    code_in,
    code_sequence,
    decimals,
    item,
    segment_title,
    telling_code,
)
from lamina.formats.dicom.dimensions import SAME_PLACE_MM, by_place
from lamina.formats.dicom.headers import Header
from lamina.formats.dicom.images import Image, grouped, images_of
from lamina.formats.dicom.pixels import decode
from lamina.formats.dicom.references import (
    Drawing,
    Drawn,
    check_origin,
    frames_drawn_on,
    origin_of_seg,
    series_of,
    sources_of,
)
from lamina.formats.dicom.series import ImageKey, Series, check_whole_slice
from lamina.formats.dicom.stacking import even_line, grid_through, pixel_axes, positions_of
from lamina.formats.dicom.store import Store
from lamina.formats.grids import indices_of
from lamina.formats.limits import check_shape
from lamina.formats.segments import Canvas, check_count
from lamina.formats.stored import LPS, Stored
from lamina.formats.values import label_values

_KINDS = ("BINARY", "FRACTIONAL", "LABELMAP")
_ROUNDING_STEPS = 0.35  # the most that `even_line` lets rounding move a slice
_SOURCE_IMAGE = ("DCM", "121322", "Source image for image processing operation")
_SEGMENTATION = ("DCM", "113076", "Segmentation")
_DIMENSIONS = (
    ("ReferencedSegmentNumber", "SegmentIdentificationSequence"),
    ("ImagePositionPatient", "PlanePositionSequence"),
    ("TemporalPositionIndex", "FrameContentSequence"),
)
_Sources = list[tuple[ImageKey, ...]]  # for each frame of a SEG


def read_seg(seg: Header, path: Path, store: Store, like: Scan | LabelMap | None) -> Stored:
    """The segments, on the very slices and frames of `like` if the SEG refers to its images."""
    kind = _kind(seg, path)
    images, frames = images_of(seg, path.parent, path.name), list(seg.frames())
    sources = list(map(sources_of, frames))
    origin, note, series = origin_of_seg(seg), Note.of(seg), series_of(like)
    positioned = any(image.position for image in images)
    placed = series.images[0][0].placed if series else positioned
    check_origin(origin, like, path, placed=placed)

    segments = segments_in(seg)
    check_count(path, len(segments))
    titles = _titles(segments)
    if note and (labels := note.labels_of(titles)):
        names, colours, known = note.names, note.colours, note.overlaps
    else:
        labels, known = labels_by_segment(seg), {}
        names = {labels[n]: name for n, name in _with_sides(titles, segments).items()}
        colours = {labels[n]: rgb for n, own in segments.items() if (rgb := _colour(own))}
    only = next(iter(segments)) if len(segments) == 1 and kind != "LABELMAP" else 0
    numbers = [int(frame.number("ReferencedSegmentNumber") or only) for frame in frames]
    if kind != "LABELMAP" and (unknown := set(numbers) - segments.keys()):
        raise _undescribed(path, min(unknown))

    if series and (slices := _scan_slices(images, sources, series, path)):
        geometry = series.geometry
    elif positioned:
        geometry, slices = _by_position(images, note, path)
    else:
        geometry, slices = _by_source(images[0], sources, len(segments), path)
    drawn = Drawn(
        origin, {k: own[0] if own else None for k, own in zip(slices, sources, strict=True)}
    )
    _check_same_images(drawn, geometry, like, path)
    structures = ("labels" if kind == "LABELMAP" else titles[number] for number in numbers)
    drawings = list(map(Drawing, structures, slices, sources))
    count, times = _time_points(images, drawings, note, series, path)

    canvas = Canvas((*geometry.shape, count), set(labels.values()), path)
    least = _least_inside(seg, numbers, titles, path, store) if kind == "FRACTIONAL" else 1
    ((_, _, pictures),) = decode([path], store)
    for number, k, own, picture in zip(numbers, slices, times, pictures, strict=True):
        for time in own:
            if kind == "LABELMAP":
                canvas.voxels[:, :, k, time] = _mapped(picture, seg, labels, path).T
            else:
                canvas.paint((picture >= least).T, labels[number], np.s_[:, :, k, time])
    voxels, overlaps = canvas.finished(known)
    codes = {
        names[labels[number]]: code
        for number, own in segments.items()
        if (code := telling_code(own.item("SegmentedPropertyTypeCodeSequence")))
        and labels[number] in names
    }
    voxels = voxels if count > 1 else voxels[..., 0]
    stored = Stored(voxels, geometry, drawn, names=names, colours=colours, overlaps=overlaps)
    # With the empty frames left out, the step between those that remain may be no thickness.
    depth_mm = images[0].setup.lone_step_mm or 0
    return replace(stored, codes=codes, partial=True, slice_depth_mm=depth_mm)


def _kind(seg: Header, path: Path) -> str:
    """How the pixels are to be read. The other kinds of segmentation hold no voxels of a scan."""
    kind = seg.stored("SegmentationType").strip().upper()
    sop_class = seg.stored("SOPClassUID")
    if kind == "HEIGHTMAP" or sop_class.endswith(".66.8"):
        what = "a height map segmentation, which holds the depths of boundaries"
    elif "NumberOfSurfaces" in seg or sop_class.endswith(".66.5"):
        what = "a surface segmentation, which holds meshes"
    elif "TotalPixelMatrixColumns" in seg:
        what = "a tiled segmentation of a microscope slide"
    elif kind not in _KINDS and (kind or seg.number("BitsAllocated") != 1):
        what = f"a segmentation of the type {kind or '(not stated)'}"
    else:
        return kind or "BINARY"
    raise LaminaError(
        f"{path} is {what}. Lamina reads binary, fractional and label-map segmentations "
        "of scans. Export it as one of those."
    )


def segments_in(seg: Header) -> dict[int, Header]:
    """The description of each segment by its number, less a label map's background."""
    described = {
        int(own.number("SegmentNumber") or 0): own for own in seg.sequence("SegmentSequence")
    }
    return {number: own for number, own in described.items() if number != _background(seg)}


def labels_by_segment(seg: Header) -> dict[int, int]:
    """The label that each segment is read as: its number, unless Lamina's note has another."""
    segments, note = segments_in(seg), Note.of(seg)
    numbers = {number: number or max(segments) + 1 for number in segments}
    return (note and note.labels_of(_titles(segments))) or numbers


def _background(seg: Header) -> int | None:
    """The value of a label map that stands for no segment. Other kinds have none."""
    mapped = seg.stored("SegmentationType").strip().upper() == "LABELMAP"
    return int(seg.number("PixelPaddingValue") or 0) if mapped else None


def _titles(segments: dict[int, Header]) -> dict[int, str]:
    return {number: own.text("SegmentLabel") or str(number) for number, own in segments.items()}


def _with_sides(titles: dict[int, str], segments: dict[int, Header]) -> dict[int, str]:
    """Two segments called "Kidney" may be told apart by the modifiers of their codes alone."""
    uses, names = Counter(titles.values()), dict(titles)
    for number, segment in segments.items():
        if uses[titles[number]] > 1 and (side := side_of(segment)):
            names[number] = f"{titles[number]} {side}"
    return names


def side_of(segment: Header) -> str | None:
    """`left` or `right`, if a segment's codes state its side."""
    kind, region = map(
        segment.item, ("SegmentedPropertyTypeCodeSequence", "AnatomicRegionSequence")
    )
    modifiers = (
        *kind.sequence("SegmentedPropertyTypeModifierCodeSequence"),
        *region.sequence("AnatomicRegionModifierSequence"),
    )
    return next(filter(None, (side_with_code(code_in(own)) for own in modifiers)), None)


def _colour(segment: Header) -> Colour | None:
    if len(lab := segment.numbers("RecommendedDisplayCIELabValue")) != 3:
        return None
    from highdicom.color import CIELabColor

    return CIELabColor.from_dicom_value(list(map(int, lab))).to_rgb(clip=True)


def _undescribed(path: Path, number: int) -> LaminaError:
    return LaminaError(f"{path} holds segment {number}, but does not describe it. Export it again.")


def _mapped(picture: np.ndarray, seg: Header, labels: dict[int, int], path: Path) -> np.ndarray:
    """A frame of a label map, with labels in place of the numbers of segments."""
    table = {_background(seg) or 0: 0, **labels}
    numbers, inverse = np.unique(picture, return_inverse=True)
    if unknown := set(numbers.tolist()) - table.keys():
        raise _undescribed(path, min(unknown))
    return np.array([table[number] for number in numbers.tolist()])[inverse].reshape(picture.shape)


def _least_inside(
    seg: Header, numbers: list[int], titles: dict[int, str], path: Path, store: Store
) -> int:
    """The least value of a fractional SEG that counts as inside: above half of its maximum."""
    ((_, _, pictures),) = decode([path], store)
    highest = dict.fromkeys(numbers, 0)
    for number, picture in zip(numbers, pictures, strict=True):
        highest[number] = max(highest[number], int(picture.max()))
    if max(highest.values()) <= 1:  # a binary mask that was never scaled to the stated maximum
        return 1
    least = int(seg.number("MaximumFractionalValue") or 255) // 2 + 1
    message = f"{path} holds fractions. A voxel counts as inside where it is above one half."
    if faint := [repr(titles[number]) for number, value in highest.items() if 0 < value < least]:
        message += f" That leaves {', '.join(faint)} empty."
    warn(message, "fractional_mask")
    return least


def _time_points(
    images: list[Image],
    drawings: list[Drawing],
    note: Note | None,
    series: Series | None,
    path: Path,
) -> tuple[int, list[Collection[int]]]:
    """How many frames the mask has, and those that each frame of the SEG belongs to."""
    numbered = [max(int(image.moment.temporal or 1), 1) - 1 for image in images]
    count = max(max(numbered) + 1, note.times if note else 1)
    found = series and all(not series.indices.keys().isdisjoint(d.sources) for d in drawings)
    by_reference = found and series and series.frame_count > 1
    # Lamina's own SEG of a still mask refers to the first frame of a cine, and holds for all.
    if (count > 1 and not by_reference) or (note and count == 1):
        return count, [(time,) for time in numbered]
    return frames_drawn_on(drawings, series, path)


def _scan_slices(
    images: list[Image], sources: _Sources, series: Series, path: Path
) -> list[int] | None:
    """The scan's slice for each frame, if each is a picture of the scan. Else geometry decides."""
    first = images[0]
    if any(image.setup.size != series.plane.size for image in images):
        return None
    if series.positions is not None and first.position:
        return _at_scan_positions(images, series)
    if len(series.images) == 1 and len(set(sources)) == 1:
        return [0] * len(images)
    keys = [(own[0][0], own[0][1] or 0) if own else ("", None) for own in sources]
    if all(key in series.indices for key in keys):
        return [series.indices[key][0] for key in keys]
    if first.position:
        return None
    raise LaminaError(
        f"{path} has no positions, and refers to images that its scan lacks. "
        "Pair it with the scan that it was drawn on."
    )


def _at_scan_positions(images: list[Image], series: Series) -> list[int] | None:
    """Positions that were copied from the scan match its own, however they were rounded."""
    own, plane = images[0].setup, series.plane
    if not all(image.position and image.setup.stacks_with(plane) for image in images):
        return None
    at = {image.position: k for k, place in enumerate(series.images) for image in place}
    at = {position: k for position, k in at.items() if k not in series.resampled}
    for position in {image.position for image in images} - at.keys():
        gaps = np.abs(np.subtract(series.positions, position)).max(axis=1)  # type: ignore[arg-type]
        if gaps.min() > SAME_PLACE_MM:
            return None
        at[position] = int(gaps.argmin())
    slices = [at[image.position] for image in images]
    # A SEG on thicker slices skips slices of the scan that it is meant to fill. One that only
    # copied the thickness of overlapping slices does not.
    copied = own.kind.thickness_mm == plane.kind.thickness_mm
    step_mm = own.stated_step_mm if copied else own.lone_step_mm
    thicker = (step_mm or 0) > 1.25 * series.geometry.steps[2] and step_mm != plane.stated_step_mm
    return None if thicker and 1 not in np.diff(sorted(slices)) else slices


def _by_source(
    first: Image, sources: _Sources, segments: int, path: Path
) -> tuple[Geometry, list[int]]:
    """A SEG of a radiograph or of B-scans has no positions. Its slices are its source's frames."""
    keys = [own[0] if own else None for own in sources]
    files = {key and key[0] for key in keys}
    if len(files) == 1:
        slices = [(key and key[1]) or 0 for key in keys]
    else:
        ranks = {key: rank for rank, key in enumerate(dict.fromkeys(keys))}
        slices = [ranks[key] for key in keys]
    if min(slices) < 0 or (None in files and len(keys) > segments):
        raise LaminaError(f"{path} does not say which image each frame lies on. Export it again.")
    spacing_mm = (*(first.setup.spacing_mm or (None, None)), first.setup.stated_step_mm)
    return Geometry.unoriented((*first.setup.size, max(slices) + 1), spacing_mm), slices


def _check_same_images(
    drawn: Drawn, geometry: Geometry, like: Scan | LabelMap | None, path: Path
) -> None:
    """Two SEGs with no positions pair up slice by slice only if those are of the same images."""
    other = like and like.source and like.source.header
    if like and isinstance(other, Drawn) and not geometry.oriented:
        common = drawn.sources.keys() & other.sources.keys()
        if any(drawn.sources[k] != other.sources[k] for k in common):
            raise LaminaError(
                f"{path} and {like.title} have no positions, and lie on different images. "
                "Give their scan as well."
            )


def _by_position(images: list[Image], note: Note | None, path: Path) -> tuple[Geometry, list[int]]:
    if not all(image.position and image.setup.stacks_with(images[0].setup) for image in images):
        raise LaminaError(f"{path} has frames in several planes, or some in none. Use NIfTI.")
    if note and (slices := _slices_on(images, note.geometry)):
        return note.geometry, slices
    geometry = _grid(images, path)
    if not (slices := _slices_on(images, geometry)):
        raise LaminaError(f"{path} has frames that lie on no one grid. Export it again.")
    return geometry, slices


def _grid(images: list[Image], path: Path) -> Geometry:
    """The even grid through the frames, with the empty ones put back, if there is one."""
    plane = images[0].setup
    places = by_place(images, plane)
    for place in places:
        check_whole_slice(place)
    positions = positions_of([place[0] for place in places])
    gaps = np.diff(positions @ np.array(plane.normal))
    if not gaps.size:
        return grid_through(plane, positions, path)
    # The thickness is the truer step only where rounding alone sets it apart from the least gap.
    thickness = plane.kind.thickness_mm or 0
    steps = (plane.stated_step_mm, abs(thickness - gaps.min()) < 0.1 and thickness, gaps.min())
    for step in filter(None, steps):
        # Gap by gap, so that the rounding of positions or of the step does not add up.
        counts = np.rint(gaps / step)
        indices = np.concatenate([[0], np.cumsum(counts)])
        close = abs(gaps.sum() - indices[-1] * step) <= 0.02 * gaps.sum() + min(0.1, step / 4)
        if counts.min() >= 1 and close and (line := even_line(positions, indices, step)):
            check_shape(path, (*plane.size, indices[-1] + 1))
            if indices[-1] < 2**16:
                positions = line[0] + np.outer(np.arange(indices[-1] + 1), line[1])
                break
    return grid_through(plane, positions, path)


def _slices_on(images: list[Image], geometry: Geometry) -> list[int] | None:
    """The slice of each frame, or None if they do not lie on this grid."""
    plane = images[0].setup
    found = indices_of(positions_of(images) @ LPS[:3, :3], geometry)
    slices = np.rint(found[:, 2])
    fits = (
        plane.size == geometry.shape[:2]
        and np.allclose(LPS[:3, :3] @ pixel_axes(plane), geometry.affine[:3, :2], atol=1e-3)
        and np.abs(found[:, :2]).max() <= 0.5
        and np.abs(found[:, 2] - slices).max() <= _ROUNDING_STEPS
        and 0 <= slices.min() <= slices.max() < geometry.shape[2]
    )
    return slices.astype(int).tolist() if fits else None


def write_seg(stored: Stored, path: Path, scratch: Path) -> None:
    """Write a binary SEG, each of whose frames has the position of the image that it refers to."""
    derivation = Derivation(stored, path, "a DICOM SEG", numeric_uids=True)
    seg, labels, overlaps = derivation.dataset, derivation.labels, stored.overlaps
    held = {at: label_values(labels[:, :, *at]) for at in np.ndindex(labels.shape[2:])}
    present = {
        (label, k, time)
        for (k, time), values in held.items()
        for label in labels_in(values, overlaps)
        if label != 0
    }
    # A SEG needs a segment and a frame, even if both are empty.
    frames = sorted(present) or [(min(set(stored.names) - {0}, default=1), 0, 0)]
    numbers = {label: n for n, label in enumerate(sorted({frame[0] for frame in frames}), 1)}
    check_count(path, len(numbers))
    dimensions = 2 + (labels.shape[3] > 1)
    _describe(seg, derivation.series, dimensions)
    shared = (len(overlaps.get(value, ())) > 1 for values in held.values() for value in values)
    seg.SegmentsOverlap = "YES" if any(shared) else "NO"
    seg.SegmentSequence = [_segment(n, label, stored) for label, n in numbers.items()]
    files = {(i.folder, i.name): i for place in derivation.series.images for i in place}
    seg.ReferencedSeriesSequence = [
        item(
            SeriesInstanceUID=derivation.uid(own[0].setup.series.uid, "SeriesInstanceUID"),
            ReferencedInstanceSequence=[derivation.reference(i, to_frame=False) for i in own],
        )
        for own in grouped(files.values(), lambda image: image.setup.series)
    ]
    ranks = {k: rank for rank, k in enumerate(sorted({frame[1] for frame in frames}), 1)}
    seg.PerFrameFunctionalGroupsSequence = [
        _frame(derivation, k, time, [numbers[label], ranks[k], time + 1][:dimensions])
        for label, k, time in frames
    ]
    seg.NumberOfFrames = len(frames)
    pictures = (has_label(labels[:, :, k, t], label, overlaps).T for label, k, t in frames)
    seg.add_new("PixelData", "OB", _packed(pictures))
    titles = [(own.SegmentLabel, n) for own, n in zip(seg.SegmentSequence, numbers, strict=True)]
    derivation.save(scratch, uid.ExplicitVRLittleEndian, titles)


def _describe(seg: Dataset, series: Series, dimensions: int) -> None:
    plane = series.plane
    seg.SOPClassUID, seg.Modality = uid.SegmentationStorage, "SEG"
    seg.ContentDate, seg.ContentTime = seg.SeriesDate, seg.SeriesTime
    seg.ContentDescription = seg.SeriesDescription
    seg.ContentLabel, seg.ContentCreatorName = "SEGMENTATION", ""
    seg.ImageType = ["DERIVED", "PRIMARY"]
    seg.SegmentationType = "BINARY"
    seg.Columns, seg.Rows = plane.size
    seg.SamplesPerPixel, seg.PhotometricInterpretation = 1, "MONOCHROME2"
    seg.BitsAllocated, seg.BitsStored, seg.HighBit, seg.PixelRepresentation = 1, 1, 0, 0
    lossy = series.header.stored("LossyImageCompression") == "01"
    seg.LossyImageCompression = "01" if lossy else "00"
    organisation = uid.generate_uid(None)
    seg.DimensionOrganizationSequence = [item(DimensionOrganizationUID=organisation)]
    seg.DimensionIndexSequence = [
        item(
            DimensionOrganizationUID=organisation,
            DimensionIndexPointer=Tag(name),
            FunctionalGroupPointer=Tag(group),
            DimensionDescriptionLabel=name,
        )
        for name, group in _DIMENSIONS[:dimensions]
    ]
    # Readers rebuild the grid from this step, so it is measured, and not copied from a tag.
    gaps = np.diff(np.asarray(series.positions) @ np.array(plane.normal))
    uneven = series.geometry.slice_offsets_mm is not None
    step = (gaps.min() if uneven else gaps.mean()) if gaps.size else plane.lone_step_mm
    measures = item(PixelSpacing=decimals(np.asarray(plane.spacing_mm)[::-1]))
    measures.SliceThickness = decimals([step or 1])
    if step and (not uneven or np.allclose(gaps / step, np.rint(gaps / step), atol=0.01)):
        measures.SpacingBetweenSlices = decimals([step])
    orientation = item(ImageOrientationPatient=decimals(plane.directions))
    seg.SharedFunctionalGroupsSequence = [
        item(PlaneOrientationSequence=[orientation], PixelMeasuresSequence=[measures])
    ]


def _segment(number: int, label: int, stored: Stored) -> Dataset:
    from highdicom.color import CIELabColor

    lab = CIELabColor.from_rgb(*(stored.colours.get(label) or label_colour(label)))
    term = term_for(stored.names.get(label, ""), stored.codes) or Term(TISSUE, TISSUE)
    title = segment_title(label, stored.names.get(label))
    return item(
        SegmentNumber=number,
        SegmentLabel=title,
        SegmentDescription=f"Label {label_text(label)}",
        SegmentAlgorithmType="AUTOMATIC",
        SegmentAlgorithmName="Lamina",
        SegmentedPropertyCategoryCodeSequence=code_sequence(term.category),
        SegmentedPropertyTypeCodeSequence=code_sequence(term.type, term.side),
        RecommendedDisplayCIELabValue=list(lab.value),
        TrackingID=title,
        TrackingUID=uid.generate_uid(None),
    )


def _frame(derivation: Derivation, k: int, time: int, indices: list[int]) -> Dataset:
    series = derivation.series
    source = derivation.reference(series.images[k][time])
    source.PurposeOfReferenceCodeSequence = code_sequence(_SOURCE_IMAGE)
    source.SpatialLocationsPreserved = "NO" if k in series.resampled else "YES"
    content = item(DimensionIndexValues=indices)
    if len(indices) == 3:
        content.TemporalPositionIndex = time + 1
    derived = item(
        SourceImageSequence=[source], DerivationCodeSequence=code_sequence(_SEGMENTATION)
    )
    position = decimals(np.asarray(series.positions)[k])
    return item(
        DerivationImageSequence=[derived],
        FrameContentSequence=[content],
        PlanePositionSequence=[item(ImagePositionPatient=position)],
        SegmentIdentificationSequence=[item(ReferencedSegmentNumber=indices[0])],
    )


def _packed(pictures: Iterable[np.ndarray]) -> bytes:
    """Bits with no padding between frames, and an even number of bytes in all."""
    packed, left_over = bytearray(), np.zeros(0, bool)
    for picture in pictures:
        bits = np.concatenate([left_over, picture.ravel()])
        whole = bits.size // 8 * 8
        packed += np.packbits(bits[:whole], bitorder="little").tobytes()
        left_over = bits[whole:]
    packed += np.packbits(left_over, bitorder="little").tobytes()
    return bytes(packed + b"\0" * (len(packed) % 2))
